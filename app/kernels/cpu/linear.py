"""The compiled product as a drop-in linear layer, for architectures that have no whole-step plan."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from .plan import BLOCK, PACK, PROJECT, Runner, fits, make_plan, packed_buffer


class Workspace:
    """Buffers that all of a model's layers share, as they run one at a time."""

    def __init__(self, dtypes: set[torch.dtype], width: int) -> None:
        self.runners = {dtype: Runner(dtype) for dtype in dtypes}
        self.packed = packed_buffer(width)


class CompiledLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, workspace: Workspace) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        # Plain attributes, not parameters: `model.float()` must leave them where the plan points.
        self.stored = weight.detach().contiguous()
        self.bias = None if bias is None else bias.detach().float().contiguous()
        # T5 casts its activations to `wo.weight.dtype`, which must therefore be the arithmetic's type.
        self.weight = torch.empty(0, dtype=torch.float32)
        self._workspace = workspace
        packed, rows, width = workspace.packed, self.out_features, self.in_features
        product = {"weights": self.stored, "bias": 0 if self.bias is None else self.bias, "rows": rows}
        self._plan = make_plan(
            [
                {"operation": PACK, "target": packed, "width": width, "stride": width},
                {"operation": PROJECT, "source": packed, "width": width, "stride": rows, **product},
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
            self._workspace.runners[self.stored.dtype].run(self._plan, min(BLOCK, tokens - begin))
        return y


def compile_layers(model: PreTrainedModel) -> dict[str, CompiledLinear]:
    """A replacement for each linear layer that fits, by name. The model is left as it was."""
    found = {
        name: (module.weight.detach().T if type(module) is Conv1D else module.weight, module.bias)
        for name, module in model.named_modules()
        if type(module) in (nn.Linear, Conv1D)
    }
    found = {name: pair for name, pair in found.items() if fits(pair[0])}
    weights = [weight for weight, _ in found.values()]
    workspace = Workspace({w.dtype for w in weights}, max((w.shape[1] for w in weights), default=0))
    return {name: CompiledLinear(weight, bias, workspace) for name, (weight, bias) in found.items()}
