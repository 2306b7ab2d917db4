"""DFlash: a few layers that fill in a block of mask tokens in one pass.

The target's hidden states are fused, and become extra keys and values in every layer.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedModel

from ..engine.protocols import SharedKV
from .layers import Layer, LayeredHead, Weights, distances, forget_from, layer_list
from .layouts import Layout


class DFlash(LayeredHead):
    def __init__(self, layout: Layout, weights: Weights, target: PreTrainedModel) -> None:
        super().__init__(layout, weights, target)
        config = self.config
        self.block = layout.block_size - 1  # the first row holds the text's last token
        # dflash's drafters take Gemma's embedding as it is scaled. speculators trains on the bare table.
        scaled = not layout.speculators and "embed_tokens.weight" not in weights
        usual = getattr(target.get_input_embeddings(), "scalar_embed_scale", 1.0) if scaled else 1.0
        self.embedding_scale: float = layout.input_embedding_scale or usual
        self.hidden_norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.layers = layer_list(
            Layer(config, index, config.hidden_size, weights) for index in range(config.num_hidden_layers)
        )

    def begin(self, target_kv: Callable[[], SharedKV]) -> "_Run":
        return _Run(self)

    def context(self, states: Tensor) -> Tensor:
        return self.hidden_norm(self.fc(states.to(self.norm.weight)))

    def forward(self, context: Tensor, last_id: int, guesses: int, cache: DynamicCache) -> Tensor:
        """The block is only as long as the draft, as in the servers. It stays in the cache."""
        layout = self.layout
        masks = [layout.mask_token_id or 0] * guesses
        state = self.embed([last_id, *masks]) * self.embedding_scale
        rotation = self.rotation(cache.get_seq_length(), len(context) + len(state))
        for layer in self.layers:
            x = layer.input_layernorm(state)
            remembered = layer.self_attn.remember(torch.cat([context, x]), rotation, cache)
            visible = self._visible(layer.window, len(x), remembered[0].shape[2])
            state = layer.feed_forward(state + layer.self_attn(x, rotation, remembered, visible))
        logits = self.lm_head(self.norm(state[-guesses:])) * layout.output_multiplier
        cap = layout.final_logit_softcapping
        return self.spread(torch.tanh(logits / cap) * cap if cap else logits)

    def _visible(self, window: int | None, rows: int, keys: int) -> Tensor | None:
        causal = bool(window) if self.layout.causal is None else self.layout.causal
        if not (causal or window):
            return None
        behind = distances(rows, keys, self.norm.weight.device)
        window = window or keys
        # In speculators, all of a block's rows share the first one's window.
        near = behind[:1] <= window if self.layout.speculators else behind.abs() < window
        return near & (behind >= 0) if causal else near


class _Run:
    def __init__(self, head: DFlash) -> None:
        self._head, self.cache = head, DynamicCache()

    def prefill(self, start: int, states: Tensor, next_ids: Sequence[int]) -> None:
        forget_from(self.cache, start)
        context, rotation = self._head.context(states), self._head.rotation(start, len(states))
        for layer in self._head.layers:
            layer.self_attn.remember(context, rotation, self.cache)

    def first(self, start: int, states: Tensor, next_ids: Sequence[int], limit: int) -> Tensor:
        forget_from(self.cache, start)
        return self._head(self._head.context(states), next_ids[-1], limit, self.cache)

    def further(self, guess: int) -> Tensor:
        raise ValueError("A block drafter makes all its guesses in its first step.")

    def branch(self, guesses: Sequence[int], parents: Sequence[int]) -> Tensor:
        return self.further(guesses[0])
