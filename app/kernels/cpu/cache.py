"""The keys and values of the compiled step, in pages of SPAN positions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...trace.tree import depths
from ..branches import Branches
from ..cache import AttentionCache
from .vectors import SPAN

_KEPT = 1024  # a cache above this many positions is given back once texts are short again


def aligned_zeros(*shape: int) -> Tensor:
    """numpy's zeros take memory only once written, so a generous `max_length` costs nothing."""
    flat = torch.from_numpy(np.zeros(int(np.prod(shape)) + 16, np.float32))
    return flat[-flat.data_ptr() % 64 // 4 :][: len(flat) - 16].view(shape)


class PagedCache(AttentionCache):
    """`reserve` tells the step how many positions it must be able to rotate and attend over."""

    _plain: int  # below this slot, a slot is known to be its position
    _addresses: tuple[int, ...]

    def __init__(self, layers: int, kv_heads: int, width: int, reserve: Callable[[int], None]) -> None:
        super().__init__()
        self._layers, self._page, self._reserve = layers, (kv_heads, -(-width // SPAN), SPAN, SPAN), reserve
        self._allocate(0)

    def reset(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> None:
        super().reset(prompt_ids, max_length=0, max_draft=max_draft)  # no room, should allocating fail
        if not max_length <= len(self._positions) <= max(4 * max_length, _KEPT):
            self._allocate(0)  # frees the old one first
            self._allocate(-(-max_length // SPAN))
            self._reserve(len(self._positions))
        self.max_length = max_length

    def gather(self, start: int, slots: list[int]) -> None:
        keys, values = self._pages.numpy().swapaxes(0, 1)
        for home, slot in enumerate(slots, start):
            (page, line), (to_page, to_line) = divmod(slot, SPAN), divmod(home, SPAN)
            keys[:, to_page, ..., to_line] = keys[:, page, ..., line].copy()
            values[:, to_page, ..., to_line, :] = values[:, page, ..., line, :].copy()

    def saved(self, length: int) -> Tensor:
        return self._pages[:, :, : -(-length // SPAN)]

    def restore(self, saved: Any) -> None:
        if saved.data_ptr() != self._pages.data_ptr():
            self._pages[:, :, : saved.shape[2]] = saved

    def places(self, count: int, branches: Branches | None) -> list[tuple[int, ...]]:
        """The rows that `operations.PLACE` describes, for the `count` ids of the coming pass."""
        first, trunk = len(self.ids), branches.trunk if branches else len(self.ids)
        changed = slice(min(self._plain, trunk), first + count)
        self._positions[changed], self._plain = range(changed.start, changed.stop), changed.stop
        if branches:
            own, self._plain = slice(trunk, branches.slots), trunk
            self._positions[own] = [trunk + depth - 1 for depth in depths(branches.parents)]
            self._parents[own] = [trunk + parent for parent in branches.parents]
        return [(slot, *self._addresses) for slot in range(first, first + count)]

    def _allocate(self, pages: int) -> None:
        self._pages = aligned_zeros(self._layers, 2, pages, *self._page)
        self._positions, self._parents = np.zeros((2, pages * SPAN), np.int32)
        self._plain = 0
        tables = self._positions.ctypes.data, self._parents.ctypes.data
        self._addresses = self._pages.data_ptr(), self._pages[0, 0].nbytes, *tables
