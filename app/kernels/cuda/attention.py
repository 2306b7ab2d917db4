"""Grouped-query attention that reads the cache where it lies.

Given a mask and several positions, transformers copies every key and value once for each query head. Here
the query heads that share a key head become further rows of one query instead.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedConfig

from ..packed import attending_with

_NAME = "draftscope_grouped"


def group_size(model: nn.Module) -> int:
    """How many query heads share each key head."""
    return max(getattr(module, "num_key_value_groups", 1) for module in model.modules())


def grouped_attention(config: PreTrainedConfig) -> AbstractContextManager[None]:
    """Within this, a mask must hold its rows once for each head of a group."""
    return attending_with(config, _NAME)


def _attend(
    _module: nn.Module,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor,
    *,
    scaling: float,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    _batch, heads, positions, width = query.shape
    rows = query.reshape(1, keys.shape[1], -1, width)
    if softcap is None:
        mixed = nn.functional.scaled_dot_product_attention(rows, keys, values, mask, scale=scaling)
    else:
        scores = torch.tanh(rows @ keys.mT * scaling / softcap) * softcap + mask
        mixed = scores.softmax(-1, dtype=torch.float32).to(values.dtype) @ values
    by_position = mixed.unflatten(2, (-1, positions)).permute(0, 3, 1, 2, 4)
    return by_position.reshape(1, positions, heads, -1).contiguous(), None


AttentionInterface.register(_NAME, _attend)
