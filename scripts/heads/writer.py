"""Has the target answer a batch of prompts, and keeps its hidden states as it goes.

All rows advance one token a step, and a row that is still in its prompt is fed the prompt's token. So
there is no padding and no second pass, and the cache is not copied at each step as it is in `generate`.
"""

import torch
from torch import Tensor
from transformers import LlamaForCausalLM
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

TOP_K = 20


def states_of(target: LlamaForCausalLM, ids: list[int]) -> Tensor:
    """The stream before each layer and after the last, by transformers: [tokens, layers + 1, hidden]."""
    last: list[Tensor] = []
    # transformers returns the last state normed, and speculators applies that norm itself.
    with target.model.norm.register_forward_pre_hook(lambda _, given: last.append(given[0])), torch.no_grad():
        states = target.model(torch.tensor([ids]), output_hidden_states=True).hidden_states
    return torch.stack([*states[:-1], *last], dim=2)[0]


def _step(target: LlamaForCausalLM, tokens: Tensor, position: int, cache: Tensor) -> list[Tensor]:
    rows, width = len(tokens), target.config.head_dim
    stream = [target.model.embed_tokens(tokens)]
    cos, sin = target.model.rotary_emb(stream[0], torch.tensor([[position]]))
    for layer, (keys, values) in zip(target.model.layers, cache[:, :, :rows, :, : position + 1], strict=True):
        attention, normed = layer.self_attn, layer.input_layernorm(stream[-1])
        query, key, value = (
            project(normed).view(rows, -1, 1, width)
            for project in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        query, key = apply_rotary_pos_emb(query, key, cos, sin)
        keys[:, :, -1:], values[:, :, -1:] = key, value
        # The query heads that share a key head are passed as that head's queries.
        grouped = query.view(rows, keys.shape[1], -1, width)
        mixed = torch.nn.functional.scaled_dot_product_attention(grouped, keys, values)
        hidden = stream[-1] + attention.o_proj(mixed.reshape(rows, -1))
        stream.append(hidden + layer.mlp(layer.post_attention_layernorm(hidden)))
    return stream


def _choose(logits: Tensor, temperature: float, chance: torch.Generator) -> Tensor:
    if temperature == 0:
        return logits.argmax(-1)
    best, tokens = logits.topk(TOP_K)
    return tokens.gather(1, torch.multinomial((best / temperature).softmax(-1), 1, generator=chance))[:, 0]


@torch.no_grad()
def write(
    target: LlamaForCausalLM,
    opening: list[int],
    prompts: list[list[int]],
    *,
    length: int,
    layers: list[int],
    temperature: float,
    seed: int,
) -> dict[str, Tensor]:
    """Continues each `opening + prompt` until its turn ends or `length` tokens follow the opening.

    The result leaves the opening out. Its `ids` and `layer_N` hold the sequences end to end.
    """
    config, count, chance = target.config, len(prompts), torch.Generator().manual_seed(seed)
    shape = (count, config.num_key_value_heads, len(opening) + length, config.head_dim)
    cache = torch.empty(config.num_hidden_layers, 2, *shape)
    for ours, theirs in zip(cache, target.model(torch.tensor([opening])).past_key_values.layers, strict=True):
        ours[..., : len(opening), :] = torch.stack([theirs.keys, theirs.values])

    ids = torch.tensor([(prompt + [0] * length)[: length + 1] for prompt in prompts])
    starts, lengths = torch.tensor([len(prompt) for prompt in prompts]), torch.full((count,), length)
    states = torch.empty(len(layers), count, length, config.hidden_size, dtype=torch.float16)
    live = torch.arange(count)
    for step in range(length):
        stream = _step(target, ids[live, step], len(opening) + step, cache)
        states[:, live, step] = torch.stack([stream[layer] for layer in layers]).half()
        answering = starts[live] <= step + 1
        logits = target.lm_head(target.model.norm(stream[-1][answering]))
        ids[live[answering], step + 1] = _choose(logits, temperature, chance)
        ended = answering & (ids[live, step + 1] == config.eos_token_id)
        for row in reversed(ended.nonzero()[:, 0].tolist()):
            lengths[live[row]] = step + 1
            cache[:, :, row], live[row] = cache[:, :, len(live) - 1], live[-1]
            live = live[:-1]
        if not len(live):
            break

    written = torch.arange(length) < lengths[:, None]
    named = {f"layer_{layer}": state[written] for layer, state in zip(layers, states, strict=True)}
    return {"ids": ids[:, :length][written], "starts": starts, "lengths": lengths, **named}
