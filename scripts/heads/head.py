"""Builds the untrained head, and saves a head in speculators' format."""

import tempfile
from pathlib import Path

import torch
from samples import Sample, pack
from speculators.models.eagle3 import Eagle3DraftModel, Eagle3SpeculatorConfig
from torch import Tensor
from transformers import LlamaConfig

SELF_HEADS, COPY_HEADS, HEAD_WIDTH = 8, 4, 64
MLP_WIDTH = 1536
VOCABULARY = 4096
# The first rotary pair that turns less than a radian in some 150 tokens, so that it matches at a distance.
SLOW_PAIR = 14
COPY_GAIN = 0.5


def _vocabulary(samples: list[Sample], size: int, end_of_turn: int) -> Tensor:
    """The tokens that most sequences use. A low id breaks ties, as the tokenizer merged common text first."""
    used = torch.bincount(torch.cat([sample.ids.unique() for sample in samples]), minlength=size)
    score = used + 4000 / (torch.arange(size) + 1000)
    score[end_of_turn] = torch.inf
    return score.topk(VOCABULARY).indices.sort().values


@torch.no_grad()
def _prepare(head: Eagle3DraftModel, samples: list[Sample]) -> None:
    """Sets by hand what a large run would learn early on, and a small one has too little text for."""
    layer, width, rows = head.layers[0], head.hidden_size, pack(samples)
    attention, states = layer.self_attn, rows["hidden_states"][0].chunk(3, dim=-1)
    # A few of the target's channels are far larger than the rest.
    for norm, state in zip(head.fc_norm, states, strict=True):
        norm.weight /= norm(state).square().mean(0).sqrt()
    head.fc.weight.copy_(
        torch.eye(width).repeat(1, 3) * torch.tensor([0.6, 0.4, 0.6]).repeat_interleave(width)
    )
    head.norm.weight.copy_(head.verifier_norm.weight * 0.4)
    layer.mlp.down_proj.weight *= 0.1

    embedded = layer.input_layernorm(head.embed_tokens.weight)
    # The first principal axis is the embeddings' mean, which tells no token from another.
    _, spread, axes = (part[1:] for part in torch.linalg.svd(embedded[head.t2d], full_matrices=False))
    whitened = axes / spread[:, None] * VOCABULARY**0.5
    for projection in (attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj):
        projection.weight *= 0.1

    # The newest token reaches the MLP only through attention. Equal queries and keys attend to it.
    own = SELF_HEADS * HEAD_WIDTH
    for projection in (attention.q_proj, attention.k_proj, attention.v_proj):
        projection.weight[:own, :width] = whitened[:own]
    torch.nn.init.orthogonal_(attention.o_proj.weight[:, :own])

    # The other heads find where the newest token came before, and propose the token that followed it there.
    fused = layer.hidden_norm(
        head.fc(torch.cat([n(s) for n, s in zip(head.fc_norm, states, strict=True)], -1))
    )[1:]
    ridge = fused.T @ fused + 0.05 * len(fused) * torch.eye(width)
    to_token = torch.linalg.solve(ridge, fused.T @ embedded[rows["input_ids"][0, :-1]]).T
    slow = own + (torch.arange(COPY_HEADS * HEAD_WIDTH) % (HEAD_WIDTH // 2) >= SLOW_PAIR).nonzero()[:, 0]
    attention.q_proj.weight[slow, :width] = 1.4 * whitened[: len(slow)]
    attention.k_proj.weight[slow, width:] = 1.4 * whitened[: len(slow)] @ to_token
    attention.v_proj.weight[own:, :width] = whitened[: COPY_HEADS * HEAD_WIDTH]
    attention.o_proj.weight[:, own:] = COPY_GAIN * axes[: COPY_HEADS * HEAD_WIDTH].T


def new_head(target: str, layers: list[int], samples: list[Sample]) -> Eagle3DraftModel:
    """The embeddings and the rows of `lm_head` are the target's, and speculators keeps them frozen."""
    torch.manual_seed(0)
    verifier = LlamaConfig.from_pretrained(target)
    shared = ("vocab_size", "hidden_size", "max_position_embeddings", "rms_norm_eps", "rope_parameters")
    config = LlamaConfig(
        **{name: getattr(verifier, name) for name in shared},
        num_hidden_layers=1,
        num_attention_heads=SELF_HEADS + COPY_HEADS,
        head_dim=HEAD_WIDTH,
        intermediate_size=MLP_WIDTH,
    )
    tokens = _vocabulary(samples, verifier.vocab_size, verifier.eos_token_id)
    head = Eagle3DraftModel.from_training_args(
        config,
        t2d=torch.isin(torch.arange(verifier.vocab_size), tokens),
        d2t=tokens - torch.arange(len(tokens)),
        draft_vocab_size=len(tokens),
        verifier_name_or_path=target,
        target_layer_ids=layers,
        draft_attn_impl="eager",
        norm_before_residual=True,
        fc_norm=True,
        ttt_steps=3,
    )
    _prepare(head, samples[:160])
    return head


def save_head(head: Eagle3DraftModel, folder: Path) -> None:
    """In bfloat16, as a step's cost is mostly reading its weights. A reader never meets half a file."""
    weights = {
        name: one.bfloat16() if one.is_floating_point() else one for name, one in head.state_dict().items()
    }
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        head.save_pretrained(staging, state_dict=weights)
        for path in Path(staging).iterdir():
            path.chmod(0o644)  # safetensors writes for the owner alone.
            path.replace(folder / path.name)


def load_head(folder: Path) -> Eagle3DraftModel:
    config = Eagle3SpeculatorConfig.from_pretrained(folder)
    config.transformer_layer_config._attn_implementation = "eager"
    return Eagle3DraftModel.from_pretrained(folder, config=config, dtype=torch.float32)
