"""The compiled product as a drop-in linear layer, for architectures that have no whole-step plan."""

from collections.abc import Collection

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from .plan import BLOCK, Runner, fits, make_plan, packed_buffer, packing, product
from .weights import Matrix, to_int8


class Workspace:
    """Buffers that all of a model's layers share, as they run one at a time."""

    def __init__(self, width: int) -> None:
        self.runner, self.packed = Runner(), packed_buffer(width)


class CompiledLinear(nn.Module):
    def __init__(self, matrix: Matrix, bias: Tensor | None, workspace: Workspace) -> None:
        super().__init__()
        self.out_features, self.in_features = matrix.values.shape
        # Plain attributes, not parameters: `model.float()` must leave them where the plan points.
        stage = product(matrix, bias)
        self.matrix, self.bias = matrix, stage["bias"]
        # T5 casts its activations to `wo.weight.dtype`, which must therefore be the arithmetic's type.
        self.weight = torch.empty(0, dtype=torch.float32)
        self._workspace = workspace
        self._plan = make_plan(
            [
                {**packing(matrix), "target": workspace.packed, "stride": self.in_features},
                {**stage, "source": workspace.packed, "stride": self.out_features},
            ]
        )
        self._source, self._target = self._plan["source"], self._plan["target"]

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] != self.in_features or not x.is_cpu:
            raise ValueError(
                f"Expected {self.in_features} features on the CPU, not {x.shape[-1]} on {x.device}."
            )
        x = x.float().contiguous()
        y = x.new_empty(*x.shape[:-1], self.out_features)
        tokens = x.numel() // self.in_features
        for begin in range(0, tokens, BLOCK):
            self._source[0] = x.data_ptr() + 4 * begin * self.in_features
            self._target[1] = y.data_ptr() + 4 * begin * self.out_features
            self._workspace.runner.run(self._plan, min(BLOCK, tokens - begin))
        return y


def compile_layers(
    model: nn.Module, *, int8: bool = False, spared: Collection[int] = ()
) -> dict[str, CompiledLinear]:
    """A replacement for each linear layer that fits, by name. The model is left as it was.

    Weights at the addresses in `spared` are never rounded.
    """
    found = {
        name: (module.weight.detach().T if type(module) is Conv1D else module.weight, module.bias)
        for name, module in model.named_modules()
        if type(module) in (nn.Linear, Conv1D)
    }
    found = {name: pair for name, pair in found.items() if fits(pair[0])}
    workspace = Workspace(max((weight.shape[1] for weight, _ in found.values()), default=0))

    def matrix(weight: Tensor) -> Matrix:
        rounds = int8 and weight.data_ptr() not in spared
        return to_int8(weight) if rounds else Matrix(weight.detach().contiguous())

    return {name: CompiledLinear(matrix(weight), bias, workspace) for name, (weight, bias) in found.items()}


def bytes_saved(model: nn.Module, layers: dict[str, CompiledLinear]) -> int:
    """How much smaller the layers' weights are than those that they are about to replace."""
    sizes = {model.get_parameter(f"{name}.weight"): layer.matrix.nbytes for name, layer in layers.items()}
    return sum(weight.nbytes - size for weight, size in sizes.items())
