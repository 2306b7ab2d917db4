"""What a head remembers of the tree that it is growing."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..kernels.branches import Branches


class Nodes:
    """The head's output at each node stands in for the target's state when its children are read."""

    def __init__(self, root: Tensor, trunk: int) -> None:
        self._states, self._trunk = root, trunk
        self._parents: list[int] = []

    def add(self, parents: Sequence[int]) -> tuple[Tensor, Branches]:
        """The states that the next level starts from, and where it lies. Hand its outputs to `keep`."""
        self._parents = [*self._parents, *parents]
        states = self._states[[parent + 1 for parent in parents]]
        return states, Branches(self._trunk, self._parents, len(parents))

    def keep(self, outputs: Tensor) -> None:
        self._states = torch.cat([self._states, outputs])
