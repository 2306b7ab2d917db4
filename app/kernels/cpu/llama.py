"""A whole step of a Llama-family model as one plan."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ...engine.protocols import Seen
from ...trace.tree import depths
from ..architecture import attention_windows, has_llama_step, has_static_rope
from ..base import AttentionCache, BaseDecoder
from ..branches import Branches
from .plan import ATTEND, BLOCK, ROTATE, Runner, fits, make_plan, packed_buffer, packing, product
from .vectors import SPAN
from .weights import matrix_of


def is_supported(model: PreTrainedModel) -> bool:
    if not (has_llama_step(type(model), model.config) and has_static_rope(model)):
        return False
    weights = [module.weight for module in model.modules() if isinstance(module, nn.Linear)]
    return len({w.dtype for w in weights}) == 1 and all(fits(w) and w.is_contiguous() for w in weights)


_KEPT_CACHE = 1024  # a cache above this many positions is given back once texts are short again


def _aligned_zeros(*shape: int) -> Tensor:
    """numpy's zeros take memory only once written, so a generous `max_length` costs nothing."""
    flat = torch.from_numpy(np.zeros(int(np.prod(shape)) + 16, np.float32))
    return flat[-flat.data_ptr() % 64 // 4 :][: len(flat) - 16].view(shape)


class LlamaCache(AttentionCache):
    """Plans point straight at their keys and values, so each cache has a step of its own."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self._model = model
        self.step: _Step | None = None

    def reset(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> None:
        super().reset(prompt_ids, max_length=0, max_draft=max_draft)  # no room, should allocating fail
        if self.step is None or not max_length <= self.step.capacity <= max(4 * max_length, _KEPT_CACHE):
            self.step = None  # frees the old one first
            self.step = _Step(self._model, SPAN * -(-max_length // SPAN))
        self.max_length = max_length

    def gather(self, start: int, slots: list[int]) -> None:
        assert self.step
        for home, slot in enumerate(slots, start):
            self.step.move(slot, home)


class LlamaDecoder(BaseDecoder[LlamaCache]):
    """Reads the model's weights where they lie. Its caches and hidden states are float32."""

    capabilities = frozenset({"hidden states", "trees"})

    def __init__(self, model: PreTrainedModel) -> None:
        self._model, self._embeddings = model, matrix_of(model.model.embed_tokens)
        super().__init__(len(self._embeddings.values))

    def new_cache(self) -> LlamaCache:
        return LlamaCache(self._model)

    def no_hidden_states(self) -> Tensor:
        return self._embeddings.rows(slice(0))

    def run_tree(
        self, cache: LlamaCache, ids: list[int], rows: int, hidden_layers: Sequence[int], branches: Branches
    ) -> Seen:
        assert cache.step, "a cache has no room until it is reset"
        with cache.step.branched(branches):
            return self.run(cache, ids, rows, hidden_layers)

    def run(self, cache: LlamaCache, ids: list[int], rows: int, hidden_layers: Sequence[int]) -> Seen:
        assert cache.step, "a cache has no room until it is reset"
        logits = torch.empty(rows, self._model.lm_head.out_features, dtype=torch.float32)
        indices = range(len(self._model.model.layers) + 1)  # a negative one counts from the end
        hidden = {
            indices[n]: torch.empty(len(ids), self._embeddings.values.shape[1], dtype=torch.float32)
            for n in hidden_layers
        }
        for begin in range(0, len(ids), BLOCK):
            block = ids[begin : begin + BLOCK]
            end = max(0, rows - (len(ids) - begin - len(block)))  # rows of logits up to the end of this block
            embedded = self._embeddings.rows(torch.tensor(block))
            states = {layer: whole[begin : begin + BLOCK] for layer, whole in hidden.items()}
            cache.step.run(embedded, len(cache.ids) + begin, logits[max(0, end - len(block)) : end], states)
        return Seen(logits, {layer: hidden[indices[layer]] for layer in hidden_layers})


class _Step:
    """The plans for a whole step, and the buffers that they point at."""

    @torch.no_grad()
    def __init__(self, model: PreTrainedModel, capacity: int) -> None:
        config, body, head = model.config, model.model, model.lm_head
        heads, kv_heads = config.num_attention_heads, config.num_key_value_heads
        hidden, inner, width = config.hidden_size, config.intermediate_size, body.layers[0].self_attn.head_dim
        widest = max(hidden, inner, heads * width)
        self._hidden, self._packed = _aligned_zeros(BLOCK, hidden), packed_buffer(widest)
        qkv, mixed = (
            _aligned_zeros(BLOCK, (heads + 2 * kv_heads) * width),
            _aligned_zeros(BLOCK, heads * width),
        )
        gate_up = _aligned_zeros(BLOCK, 2 * inner)
        cos, sin = body.rotary_emb(self._hidden, torch.arange(capacity)[None])
        angles = torch.cat([cos[0, :, : width // 2], sin[0, :, : width // 2]], dim=-1)
        cache = _aligned_zeros(len(body.layers), 2, capacity, kv_heads, SPAN * -(-width // SPAN))
        pages = cache.numpy().reshape(len(cache), 2, capacity // SPAN, kv_heads, -1, SPAN, SPAN)
        self._keys, self._values = pages[:, 0], pages[:, 1]
        positions, parents = torch.arange(capacity, dtype=torch.int32).repeat(2, 1)
        self._positions, self._parents = positions.numpy(), parents.numpy()

        stages: list[dict[str, Any]] = []
        self._layer_ends = [0]  # how many stages lie before each of the hidden states
        for layer, (keys, values), window in zip(body.layers, cache, attention_windows(config), strict=False):
            attention, mlp = layer.self_attn, layer.mlp
            shared = {"source": qkv, "stride": qkv.shape[1], "width": width, "keys": keys, "values": values}
            shared |= {"heads": heads, "kv_heads": kv_heads, "window": window or capacity}
            shared |= {"positions": positions, "parents": parents}
            norms = _gains(attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else {}
            projections = attention.q_proj, attention.k_proj, attention.v_proj
            stages += self._linear(self._hidden, qkv, *projections, **_gains(layer.input_layernorm))
            stages.append({"operation": ROTATE, "angles": angles, **shared, **norms})
            cached = len(stages)
            stages.append({"operation": ATTEND, "target": mixed, "scale": attention.scaling, **shared})
            stages += self._linear(mixed, self._hidden, attention.o_proj)
            norms = _gains(layer.post_attention_layernorm)
            stages += self._linear(self._hidden, gate_up, mlp.gate_proj, mlp.up_proj, **norms)
            stages += self._linear(gate_up, self._hidden, mlp.down_proj, gated=True)
            self._layer_ends.append(len(stages))
        self._norm = _gains(body.norm)
        last = self._linear(self._hidden, torch.empty(0, head.out_features), head, **self._norm)

        self._stages = stages + last  # keeps alive every tensor that the plans point at
        self._body, self._head = make_plan(stages), make_plan(last)
        self._cache_end = cached
        self._runner = Runner(widest, capacity)
        self.capacity = capacity

    @contextmanager
    def branched(self, branches: Branches) -> Iterator[None]:
        """Within this, the slots hold a tree. Otherwise a slot is a position."""
        trunk, own = branches.trunk, slice(branches.trunk, branches.slots)
        self._positions[own] = [trunk + depth - 1 for depth in depths(branches.parents)]
        self._parents[own] = [trunk + parent for parent in branches.parents]
        try:
            yield
        finally:
            self._positions[own] = range(trunk, branches.slots)

    def move(self, slot: int, home: int) -> None:
        """Copy one slot's keys and values to another, in every layer."""
        (page, line), (to_page, to_line) = divmod(slot, SPAN), divmod(home, SPAN)
        self._keys[:, to_page, ..., to_line] = self._keys[:, page, ..., line].copy()
        self._values[:, to_page, ..., to_line, :] = self._values[:, page, ..., line, :].copy()

    def run(self, embedded: Tensor, slot: int, logits: Tensor, hidden: Mapping[int, Tensor]) -> None:
        """Cache up to BLOCK tokens, and fill `logits` for the last of them and `hidden` for them all."""
        tokens, rows, done = len(embedded), len(logits), 0
        self._hidden[:tokens] = embedded
        for layer in sorted(hidden):  # the layers share one buffer, so the plan pauses for each copy
            self._runner.run(self._body[done : self._layer_ends[layer]], tokens, slot)
            states, done = self._hidden[:tokens], self._layer_ends[layer]
            if done == len(self._body):
                states = torch.rms_norm(states, states.shape[1:], self._norm["gains"], self._norm["epsilon"])
            hidden[layer].copy_(states)
        # Without logits to give, the last layer has only its cache to fill.
        self._runner.run(self._body[done : None if rows else self._cache_end], tokens, slot)
        if rows:
            self._head["source"][0] = self._hidden[tokens - rows].data_ptr()
            self._head["target"][-1] = logits.data_ptr()
            self._runner.run(self._head, rows)

    def _linear(
        self, source: Tensor, target: Tensor, *layers: nn.Linear, **prepare: Any
    ) -> list[dict[str, Any]]:
        """Pack `source`; write the layers' outputs side by side in `target`, or add to the residual."""
        places = {"source": source, "stride": source.shape[1], "target": self._packed}
        stages, column = [{**packing(matrix_of(layers[0])), **places, **prepare}], 0
        for layer in layers:
            stages.append(
                {
                    **product(matrix_of(layer), layer.bias),
                    "independent": column > 0,
                    "source": self._packed,
                    "target": target[:, column:],
                    "stride": target.shape[1],
                    "residual": target is self._hidden,
                }
            )
            column += layer.out_features
        return stages


def _gains(*norms: Any) -> dict[str, Any]:
    return {"gains": torch.cat([norm.weight.float() for norm in norms]), "epsilon": norms[0].variance_epsilon}
