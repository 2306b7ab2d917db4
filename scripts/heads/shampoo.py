"""Shampoo in blocks, for a run of a few hundred steps on a CPU.

torch's Muon whitens each update afresh in bfloat16, which most CPUs emulate. This reuses its whitening
matrices for many steps, and works in float32.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.85
MEMORY = 0.9
DAMPING = 0.01
POWER = -0.5
MEASURE_EVERY = 3
INVERT_EVERY = 18
CAPPED = 48


def _whitener(moment: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(moment / moment.diagonal().mean())
    return (vectors * (values.clamp(min=0) + DAMPING) ** POWER) @ vectors.T


def _cap(update: Tensor) -> Tensor:
    """Levels the largest singular values. Old whitening misses new directions, and training then diverges."""
    left, values, right = torch.svd_lowrank(update, q=CAPPED, niter=1)
    return update - (left * (values - values[:, -1:])[:, None]) @ right.mT


class Shampoo(torch.optim.Optimizer):
    """Moves each block of `width` columns by `lr` in root mean square."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float, width: int) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "width": width})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for matrix in group["params"]:
            count, state = max(1, matrix.shape[1] // group["width"]), self.state[matrix]
            gradient = torch.stack(matrix.grad.chunk(count, dim=1))
            step = state.get("step", 0)
            state["step"] = step + 1
            if step % MEASURE_EVERY == 0 or step < INVERT_EVERY:
                state["rows"] = MEMORY * state.get("rows", 0) + gradient @ gradient.mT
                state["columns"] = MEMORY * state.get("columns", 0) + gradient.mT @ gradient
            # The statistics change fastest at the start.
            if step % INVERT_EVERY == 0 or step in (2, 6, 12):
                state["left"] = torch.stack([_whitener(block) for block in state["rows"]])
                state["right"] = torch.stack([_whitener(block) for block in state["columns"]])
            state["momentum"] = MOMENTUM * state.get("momentum", 0) + gradient
            update = _cap(state["left"] @ (gradient + MOMENTUM * state["momentum"]) @ state["right"])
            update /= update.square().mean((1, 2), keepdim=True).sqrt()
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(torch.cat(list(update), dim=1), alpha=group["lr"])
