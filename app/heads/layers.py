"""The parts that EAGLE-3 and DFlash share. transformers has neither, but it has most of their pieces."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from transformers import DynamicCache, LlamaConfig, PreTrainedConfig, PreTrainedModel, Qwen3Config
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS
from transformers.models.gpt_neox.modeling_gpt_neox import GPTNeoXRotaryEmbedding
from transformers.models.llama.modeling_llama import LlamaMLP

from .layouts import Layout
from .target import borrowed_output_layer

Rotation = tuple[Tensor, Tensor]  # cosines and signed sines, a row for each position
Weights = Mapping[str, Tensor]

# These describe the checkpoint or the head, and transformers would take them for a whole model's.
_NOT_THE_LAYERS = ("model_type", "architectures", "auto_map", "pad_token_id", "bos_token_id", "eos_token_id")


def layer_config(layout: Layout) -> PreTrainedConfig:
    kind = Qwen3Config if layout.layer.get("model_type") == "qwen3" else LlamaConfig
    fields = {name: value for name, value in layout.layer.items() if name not in _NOT_THE_LAYERS}
    fields.setdefault("mlp_bias", False)
    rope = fields.get("rope_parameters") or {}
    config = kind(
        **fields | ({"rope_parameters": rope["sliding_attention"]} if "sliding_attention" in rope else {})
    )
    if (rope_type := config.rope_parameters["rope_type"]) not in ("default", *ROPE_INIT_FUNCTIONS):
        raise ValueError(f"its RoPE type {rope_type!r} is not one that transformers knows.")
    return config


def layer_list(layers: Iterable["Layer"]) -> Sequence["Layer"]:
    return cast(Sequence[Layer], nn.ModuleList(layers))


def forget_from(cache: DynamicCache, position: int) -> None:
    if extra := cache.get_seq_length() - position:
        cache.crop(-extra)


class Attention(nn.Module):
    def __init__(self, config: PreTrainedConfig, index: int, width: int, qk_norm: bool) -> None:
        super().__init__()
        self._index, self._size, bias = index, config.head_dim, config.attention_bias
        queries, keys = config.num_attention_heads * self._size, config.num_key_value_heads * self._size
        self.q_proj = nn.Linear(width, queries, bias)
        self.k_proj = nn.Linear(width, keys, bias)
        self.v_proj = nn.Linear(width, keys, bias)
        self.o_proj = nn.Linear(queries, config.hidden_size, bias)
        self.q_norm, self.k_norm = (
            nn.RMSNorm(self._size, config.rms_norm_eps) if qk_norm else nn.Identity() for _ in range(2)
        )

    def remember(self, x: Tensor, rotation: Rotation, cache: DynamicCache) -> tuple[Tensor, Tensor]:
        """Add the keys and values of `x` to the cache, and return all that it holds."""
        keys = _rotated(self._heads(self.k_proj(x), self.k_norm), rotation)
        return cache.update(keys, self._heads(self.v_proj(x)), self._index)

    def forward(
        self, x: Tensor, rotation: Rotation, remembered: tuple[Tensor, Tensor], visible: Tensor | None
    ) -> Tensor:
        queries = _rotated(self._heads(self.q_proj(x), self.q_norm), rotation)
        mixed = nn.functional.scaled_dot_product_attention(queries, *remembered, visible, enable_gqa=True)
        return self.o_proj(mixed[0].transpose(0, 1).flatten(1))

    def _heads(self, x: Tensor, norm: nn.Module | None = None) -> Tensor:
        x = x.unflatten(1, (-1, self._size))
        return (norm(x) if norm else x).transpose(0, 1)[None]


class Layer(nn.Module):
    """A Llama or Qwen3 layer. Each kind of head feeds its attention in its own way."""

    def __init__(self, config: PreTrainedConfig, index: int, width: int, weights: Weights) -> None:
        super().__init__()
        self.self_attn = Attention(config, index, width, f"layers.{index}.self_attn.q_norm.weight" in weights)
        self.mlp = LlamaMLP(config)
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.hidden_norm: nn.Module = nn.Identity()  # EAGLE-3 gives its first layer one
        types = getattr(config, "layer_types", None)
        self.window: int | None = (
            config.sliding_window if types and types[index] == "sliding_attention" else None
        )

    def feed_forward(self, x: Tensor) -> Tensor:
        return x + self.mlp(self.post_attention_layernorm(x))


class LayeredHead(nn.Module):
    """The two ends of a head, under the names of their weights. What it lacks, it takes from the target."""

    block: int | None = None

    def __init__(self, layout: Layout, weights: Weights, target: PreTrainedModel) -> None:
        super().__init__()
        self.layout, self.config = layout, layer_config(layout)
        text, width = target.config.get_text_config(decoder=True), self.config.hidden_size
        self.reads = layout.reads(text.num_hidden_layers)
        self._target_vocabulary = text.vocab_size
        self.fc = nn.Linear(len(self.reads) * layout.target_width, width, bias=False)
        self.norm = nn.RMSNorm(width, self.config.rms_norm_eps)
        own = weights.get("lm_head.weight")
        self.lm_head = (
            borrowed_output_layer(target) if own is None else nn.Linear(width, len(own), bias=False)
        )
        self._borrows_output = own is None
        # Not a parameter: only single rows are read, so the table is never widened.
        self._embeddings = weights.get("embed_tokens.weight", target.get_input_embeddings().weight).detach()
        self._target_ids: Tensor | None = None
        self.vocabulary: frozenset[int] | None = None
        if own is not None and len(own) < layout.target_vocabulary:
            self._target_ids = weights["d2t"].long() + torch.arange(len(own), device=own.device)
            self.vocabulary = frozenset(self._target_ids.tolist())
            if min(self.vocabulary) < 0 or max(self.vocabulary) >= text.vocab_size:
                raise ValueError("its d2t leads outside the target's vocabulary.")
        self._rotary = GPTNeoXRotaryEmbedding(self.config).to(target.device)
        self._rotations = torch.empty(0), torch.empty(0)

    def take(self, weights: Weights) -> tuple[list[str], list[str]]:
        """Load these. Returns the names of those that it lacks, and of those that it has no use for."""
        missing, unexpected = self.load_state_dict(weights, strict=False, assign=True)
        return [
            name for name in missing if not (self._borrows_output and name.startswith("lm_head."))
        ], unexpected

    def embed(self, ids: Sequence[int]) -> Tensor:
        """An id beyond its table is read as 0. That can only cost acceptance."""
        known = [token if token < len(self._embeddings) else 0 for token in ids]
        return self._embeddings[known].to(self.norm.weight)

    def rotation(self, start: int, count: int) -> Rotation:
        """From a table, as a head is so small that working them out would be a good part of its step."""
        if len(self._rotations[0]) < start + count:
            like = self.norm.weight
            cos, sin = self._rotary(like, torch.arange(start + count + 256, device=like.device)[None])
            first, second = sin[0].chunk(2, 1)
            self._rotations = cos[0], torch.cat([-first, second], 1)
        return self._rotations[0][start : start + count], self._rotations[1][start : start + count]

    def spread(self, logits: Tensor) -> Tensor:
        """Its logits over the target's vocabulary, with no chance for a token that it lacks."""
        wide = logits.new_full((len(logits), self._target_vocabulary), -math.inf, dtype=torch.float32)
        if self._target_ids is None:
            wide[:, : logits.shape[1]] = logits[:, : self._target_vocabulary]
            return wide
        return wide.index_copy_(1, self._target_ids, logits.float())


def distances(queries: int, keys: int, device: torch.device) -> Tensor:
    """How far each key lies before each query, where the queries are the last positions."""
    positions = torch.arange(keys, device=device)
    return positions[-queries:, None] - positions


def _rotated(x: Tensor, rotation: Rotation) -> Tensor:
    """`x` holds the last of the rotation's positions. Some models rotate only the start of each head."""
    cos, sin = rotation[0][-x.shape[2] :], rotation[1][-x.shape[2] :]
    if (width := cos.shape[1]) < x.shape[3]:
        return torch.cat([_rotated(x[..., :width], rotation), x[..., width:]], 3)
    return torch.addcmul(x * cos, x.roll(width // 2, 3), sin)
