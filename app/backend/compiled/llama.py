"""A whole step of a Llama-family model as one plan."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..bounds import check_feed, check_rewind
from ..family import attention_windows, has_static_rope
from .plan import ATTEND, BLOCK, PACK, PROJECT, ROTATE, Runner, fits, make_plan, packed_buffer
from .vectors import SPAN

_CLASSES = {"LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM"}


def is_supported(model: PreTrainedModel) -> bool:
    if (
        type(model).__name__ not in _CLASSES
        or model.config.hidden_act != "silu"
        or not has_static_rope(model)
    ):
        return False
    weights = [module.weight for module in model.modules() if isinstance(module, nn.Linear)]
    return len({w.dtype for w in weights}) == 1 and all(fits(w) and w.is_contiguous() for w in weights)


_KEPT_CACHE = 1024  # a cache above this many positions is given back once texts are short again


def _aligned_zeros(*shape: int) -> Tensor:
    """numpy's zeros take memory only once written, so a generous `max_length` costs nothing."""
    flat = torch.from_numpy(np.zeros(int(np.prod(shape)) + 16, np.float32))
    return flat[-flat.data_ptr() % 64 // 4 :][: len(flat) - 16].view(shape)


class LlamaDecoder:
    """Reads the model's weights where they lie, and keeps a float32 cache of its own."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._length = self._limit = self._capacity = 0

    def start(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> list[int]:
        self._length = self._limit = 0
        if not max_length <= self._capacity <= max(4 * max_length, _KEPT_CACHE):
            self._capacity = 0
            self._allocate(SPAN * -(-max_length // SPAN))
        self._limit = max_length
        if len(prompt_ids) > 1:
            self.feed(prompt_ids[:-1], 0)
        return list(prompt_ids)

    def feed(self, ids: Sequence[int], rows: int) -> Tensor:
        embeddings = self._model.model.embed_tokens.weight.detach()
        check_feed(ids, rows, vocabulary=len(embeddings), room=self._limit - self._length)
        logits = torch.empty(rows, int(self._head["rows"][-1]), dtype=torch.float32)
        for begin in range(0, len(ids), BLOCK):
            block = list(ids[begin : begin + BLOCK])
            self._hidden[: len(block)] = embeddings.index_select(0, torch.tensor(block))
            end = rows - (len(ids) - begin - len(block))  # rows of logits up to the end of this block
            wanted = min(end, len(block))
            # Without logits to give, the last layer has only its cache to fill.
            self._runner.run(self._body if wanted > 0 else self._cache_only, len(block), self._length + begin)
            if wanted > 0:
                self._head["source"][0] = self._hidden[len(block) - wanted].data_ptr()
                self._head["target"][-1] = logits[end - wanted].data_ptr()
                self._runner.run(self._head, wanted)
        self._length += len(ids)
        return logits

    def rewind(self, count: int) -> None:
        check_rewind(count, self._length)
        self._length -= count

    @torch.no_grad()
    def _allocate(self, capacity: int) -> None:
        config, body, head = self._model.config, self._model.model, self._model.lm_head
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

        stages: list[dict[str, Any]] = []
        for layer, (keys, values), window in zip(body.layers, cache, attention_windows(config), strict=False):
            attention, mlp = layer.self_attn, layer.mlp
            shared = {"source": qkv, "stride": qkv.shape[1], "width": width, "keys": keys, "values": values}
            shared |= {"heads": heads, "kv_heads": kv_heads, "window": window or capacity}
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
        last = self._linear(self._hidden, torch.empty(0, head.out_features), head, **_gains(body.norm))

        self._stages = stages + last  # keeps alive every tensor that the plans point at
        self._body, self._head = make_plan(stages), make_plan(last)
        self._cache_only = self._body[:cached]
        self._runner = Runner(head.weight.dtype, widest, capacity)
        self._capacity = capacity

    def _linear(
        self, source: Tensor, target: Tensor, *layers: nn.Linear, **prepare: Any
    ) -> list[dict[str, Any]]:
        """Pack `source`; write the layers' outputs side by side in `target`, or add to the residual."""
        width, column = layers[0].in_features, 0
        packing = {"source": source, "stride": source.shape[1], "target": self._packed, "width": width}
        stages = [{"operation": PACK, **packing, **prepare}]
        for layer in layers:
            stages.append(
                {
                    "operation": PROJECT,
                    "independent": column > 0,
                    "source": self._packed,
                    "width": width,
                    "weights": layer.weight.detach(),
                    "rows": layer.out_features,
                    "bias": 0 if layer.bias is None else layer.bias.detach().float().contiguous(),
                    "target": target[:, column:],
                    "stride": target.shape[1],
                    "residual": target is self._hidden,
                }
            )
            column += layer.out_features
        return stages


def _gains(*norms: Any) -> dict[str, Any]:
    return {"gains": torch.cat([norm.weight.float() for norm in norms]), "epsilon": norms[0].variance_epsilon}
