"""Where a tree lies in a cache. A node takes the next free slot, but its position is its depth."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..trace.tree import ancestors, depths


@dataclass(frozen=True)
class Branches:
    """One pass over a tree. An id sees the trunk, its ancestors and itself."""

    trunk: int  # the slots before this hold plain text, in which a slot is a position
    parents: Sequence[int]  # for each slot from there on: its parent, counted from there, or -1 for the trunk
    count: int  # the pass fills the last `count` of these slots; earlier passes filled the others

    @property
    def slots(self) -> int:
        """How many are in use after the pass."""
        return self.trunk + len(self.parents)

    @cached_property
    def positions(self) -> Tensor:
        """[slots]. The last `count` are those of the pass."""
        own = torch.tensor(depths(self.parents)) + self.trunk - 1
        return torch.cat([torch.arange(self.trunk), own])

    @cached_property
    def visible(self) -> Tensor:
        """[count, slots]: which slots each id of the pass may attend to, before any sliding window."""
        size = len(self.parents)
        lines = [{*before, node} for node, before in enumerate(ancestors(self.parents))][-self.count :]
        own = torch.tensor([[node in line for node in range(size)] for line in lines])
        return torch.cat([own.new_ones(self.count, self.trunk), own], 1)

    @property
    def ages(self) -> Tensor:
        """[count, slots]: how many positions each slot lies before each id, or -1 if it is out of sight."""
        return (self.positions[-self.count :, None] - self.positions).masked_fill_(~self.visible, -1)


def move_slots(tensors: Sequence[Tensor], start: int, slots: list[int]) -> None:
    """`gather` for keys and values of the shape [batch, heads, slots, width], on any devices."""
    indices = {device: torch.tensor(slots, device=device) for device in {tensor.device for tensor in tensors}}
    for tensor in tensors:
        tensor[..., start : start + len(slots), :] = tensor.index_select(-2, indices[tensor.device])
