"""A matrix as the kernels read it: as stored, or for a draft, rounded to int8."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_AT_ONCE = 1 << 17  # weights; their float32 copy stays in the processor's cache


class Matrix(NamedTuple):
    values: Tensor  # [rows, width]
    scales: Tensor | None = None  # for int8: what each row is multiplied by

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (0 if self.scales is None else self.scales.nbytes)

    def rows(self, which: Tensor | slice) -> Tensor:
        """The float32 weights that these rows stand for."""
        values = self.values[which].float()
        return values if self.scales is None else values * self.scales[which, None]


def to_int8(weight: Tensor) -> Matrix:
    """Each row's largest weight becomes ±127, and the others the nearest integer on that scale."""
    values = torch.empty(weight.shape, dtype=torch.int8)
    scales = torch.empty(len(weight), dtype=torch.float32)
    count = max(1, _AT_ONCE // weight.shape[1])
    for part, rounded, scale in zip(
        *(x.split(count) for x in (weight.detach(), values, scales)), strict=True
    ):
        wide = part.float()
        scale.copy_(wide.abs().amax(1).clamp_(min=1e-20) / 127)
        rounded.copy_((wide / scale[:, None]).round_())
    return Matrix(values, scales)


def matrix_of(layer: Any) -> Matrix:
    return Matrix(layer.weight.detach(), getattr(layer, "row_scales", None))


def quantise(model: nn.Module) -> int:
    """Put int8 in the linear layers, and in an embedding tied to one. Returns the bytes that this saves.

    Only a plan can then run the model. The tensors that it had are let go, not written to.
    """
    parts: list[Any] = [part for part in model.modules() if isinstance(part, nn.Linear | nn.Embedding)]
    made = {part.weight: to_int8(part.weight) for part in parts if isinstance(part, nn.Linear)}
    for weight in model.parameters():
        if weight not in made:
            weight.data = weight.data.clone()  # a view would keep the whole checkpoint mapped
    for part in parts:
        if matrix := made.get(part.weight):
            part.weight, part.row_scales = nn.Parameter(matrix.values, requires_grad=False), matrix.scales
    return sum(weight.nbytes - matrix.nbytes for weight, matrix in made.items())


def dequantise(model: nn.Module) -> None:
    """Make a quantised model one that torch can run, with the same rounded weights."""
    for part in model.modules():
        if hasattr(part, "row_scales"):
            part.weight = nn.Parameter(matrix_of(part).rows(slice(None)), requires_grad=False)
            del part.row_scales
