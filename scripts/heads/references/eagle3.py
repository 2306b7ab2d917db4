"""EAGLE-3 heads in the layouts of SafeAILab, SpecForge and speculators, each run by its own code."""

from types import SimpleNamespace

import torch
from eagle.model import cnets, modeling_llama_kv
from eagle.model.configs import EConfig
from specforge.algorithms.model_providers import resolve_eagle_capture_layers
from specforge.modeling.auto import AutoDraftModel, AutoDraftModelConfig
from speculators.models.eagle3 import Eagle3DraftModel, Eagle3SpeculatorConfig
from torch.nn.functional import pad
from transformers import AutoConfig

from .checkpoints import (
    DRAFT_VOCABULARY,
    FIXTURES,
    TARGETS,
    VOCABULARY,
    Config,
    load_target,
    random_weights,
    reduced_vocabulary,
    shapes_of,
    speculators_config,
    write_config,
    write_weights,
)
from .recording import STEPS, outputs_of, record, release, states_at, widened
from .targets import LLAMA, QWEN3

ONE_LAYER = {"num_hidden_layers": 1, "intermediate_size": 48}
# Short enough to rescale frequencies that matter within the text's 24 tokens.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def safeailab(case: str) -> None:
    """A float16 pickle, whose config names no layers, head size or rope base."""
    fields = LLAMA | ONE_LAYER | {"architectures": ["LlamaForCausalLM"], "torch_dtype": "float16"}
    fields = {key: fields[key] for key in fields.keys() - {"head_dim", "rope_theta", "attention_bias"}}
    fields |= {"draft_vocab_size": DRAFT_VOCABULARY, "pad_token_id": 0}
    folder = write_config(FIXTURES / case / "head", fields)
    config = EConfig.from_pretrained(folder)
    config.rope_scaling = None  # As in transformers 4, for which this code was written.
    head = cnets.Model(config, total_tokens=STEPS + 1, depth=STEPS - 1, top_k=1)
    weights = random_weights(case, shapes_of(head, without=("embed_tokens",)))
    weights = {name: weight.half() for name, weight in weights.items()} | reduced_vocabulary(case)
    torch.save(weights, folder / "pytorch_model.bin")

    target = load_target("llama")
    head.load_state_dict(weights | {"embed_tokens.weight": target.model.embed_tokens.weight})
    head.eval().init_tree()
    # Their copy of Llama chooses the three layers.
    old_config = AutoConfig.from_pretrained(TARGETS / "llama")
    old_config.rope_theta, old_config.rope_scaling = LLAMA["rope_theta"], None
    their_target = modeling_llama_kv.LlamaModel(old_config).eval()
    their_target.load_state_dict(target.model.state_dict(), strict=False)  # It also lists rope buffers.

    def draft(ids: torch.Tensor) -> torch.Tensor:
        output = their_target(ids[:, :-1], use_cache=False)
        torch.testing.assert_close(output[0], target.model(ids[:, :-1])[0], atol=1e-4, rtol=0)
        head.reset_kv()
        with outputs_of(head.lm_head) as steps:
            chain, *_ = head.topK_genrate(torch.cat(output.hidden_states, dim=-1), ids, None, None)
        logits = widened(torch.cat(steps), head.t2d)
        assert torch.equal(logits.argmax(-1), chain[0, 1:])
        return logits

    record(case, "llama", "SafeAILab/EAGLE cb7e0841", draft)


def specforge(case: str) -> None:
    fields = LLAMA | ONE_LAYER | {"architectures": ["LlamaForCausalLMEagle3"]}
    fields |= {"draft_vocab_size": DRAFT_VOCABULARY, "pad_token_id": 0}
    fields |= {"eagle_config": {"eagle_aux_hidden_state_layer_ids": [0, 2, 5], "use_aux_hidden_state": True}}
    folder = write_config(FIXTURES / case / "head", fields)
    config = AutoDraftModelConfig.from_file(folder / "config.json")
    head = AutoDraftModel.from_config(config, torch_dtype=torch.float32).eval()
    weights = random_weights(case, shapes_of(head, without=("embed_tokens",))) | reduced_vocabulary(case)
    write_weights(folder, weights)

    target = load_target("llama")
    head.load_state_dict(weights | {"embed_tokens.weight": target.model.embed_tokens.weight})
    no_override = SimpleNamespace(model=SimpleNamespace(aux_hidden_state_layer_ids=None))
    # SpecForge hands these to SGLang's `set_eagle3_layers_to_capture`, which adds 1 to each.
    layers = [layer + 1 for layer in resolve_eagle_capture_layers(no_override, config, target.config)]

    def draft(ids: torch.Tensor) -> torch.Tensor:
        # The trainer's unrolling, whose loss needs Triton. Its last row is the chain of guesses.
        hidden = head.project_hidden_states(states_at(target, ids[:, :-1], layers))
        rows = hidden.shape[1]
        mask = head.prepare_decoder_attention_mask(torch.ones(1, rows, dtype=torch.bool), hidden, 1, rows, 0)
        cache: list[list[torch.Tensor]] = [[], []]
        steps = []
        for _ in range(STEPS):
            embedded = head.embed_input_ids(ids[:, -rows:])
            hidden = head.backbone(embedded, hidden, cache, mask, torch.arange(rows)[None])
            steps.append(widened(head.compute_logits(hidden)[0, -1], head.t2d))
            ids = torch.cat([ids, steps[-1].argmax().view(1, 1)], dim=1)
        return torch.stack(steps)

    record(case, "llama", release("specforge"), draft)


def speculators(case: str, target_name: str, layer: Config, **switches: object) -> None:
    fields = speculators_config("eagle3", target_name, STEPS) | {"architectures": ["Eagle3Speculator"]}
    # Always written: speculators takes its absence for false, and vLLM for true.
    fields |= {"norm_before_residual": False, "transformer_layer_config": layer | ONE_LAYER} | switches
    folder = write_config(FIXTURES / case / "head", fields)
    config = Eagle3SpeculatorConfig.from_pretrained(folder)
    config.transformer_layer_config._attn_implementation = "eager"
    target = load_target(target_name)
    weights = random_weights(case, shapes_of(Eagle3DraftModel(config), without=("verifier_",)))
    if not config.embed_requires_grad:
        weights["embed_tokens.weight"] = target.model.embed_tokens.weight.bfloat16()
    if config.draft_vocab_size < VOCABULARY:
        weights |= reduced_vocabulary(case)
    write_weights(folder, weights)
    head = Eagle3DraftModel.from_pretrained(folder, config=config, dtype=torch.float32)
    loaded = head.state_dict()
    assert all(torch.equal(loaded[name].float(), weight.float()) for name, weight in weights.items())

    def draft(ids: torch.Tensor) -> torch.Tensor:
        # `forward` feeds a row the text's next tokens, so the text grows by the head's own guesses.
        # The rows that this adds come after the one that is read, which cannot see them.
        states = states_at(target, ids[:, :-1], head.target_layer_ids)
        row, tokens = states.shape[1] - 1, ids[:, 1:]
        for step in range(STEPS):
            with outputs_of(head.lm_head) as steps:
                head(pad(states, (0, 0, 0, step)), tokens, torch.zeros_like(tokens), ttt_steps=step + 1)
            logits = widened(torch.cat(steps)[:, row], head.t2d)
            tokens = torch.cat([tokens, logits[-1].argmax().view(1, 1)], dim=1)
        return logits

    record(case, target_name, release("speculators"), draft)


if __name__ == "__main__":
    safeailab("eagle3-safeailab")
    specforge("eagle3-specforge")
    speculators("eagle3-speculators", "llama", LLAMA)
    speculators(
        "eagle3-speculators-switches-residual",
        "llama",
        LLAMA | {"head_dim": 32, "rope_scaling": LLAMA3_ROPE},
        norm_before_residual=True,
        eagle_aux_hidden_state_layer_ids=[1, 3, 7],
    )
    speculators(
        "eagle3-speculators-switches-input",
        "llama",
        LLAMA,
        norm_before_fc=True,
        embed_requires_grad=True,
        eagle_aux_hidden_state_layer_ids=[0, 2, 4, 6],
        draft_vocab_size=VOCABULARY,
    )
    speculators(
        "eagle3-speculators-switches-qwen3",
        "qwen3",
        QWEN3,
        fc_norm=True,
        norm_output=True,
        eagle_aux_hidden_state_layer_ids=[1, 4, 6],
    )
