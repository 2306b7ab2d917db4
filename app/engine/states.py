"""The target's hidden states, as a trained head reads them."""

from collections.abc import Generator, Sequence

import torch
from torch import Tensor

from .prefill import prefill
from .protocols import AcceptedPath, Cache, Decoder, PassOutput


class TargetStates:
    """A row for each position of one text, with the chosen layers side by side."""

    def __init__(self, layers: Sequence[int]) -> None:
        self.layers = layers
        self.rows: list[Tensor] = []

    def add(self, seen: PassOutput, path: AcceptedPath = ()) -> None:
        """Those of one pass. Of its guesses, only `path` is kept."""
        if seen.hidden:
            device = seen.hidden[self.layers[-1]].device  # a target may lie on several
            states = torch.cat([seen.hidden[layer].to(device) for layer in self.layers], 1)
            text = len(states) - max(0, len(seen.logits) - 1)
            self.rows += [*states[:text], *(states[text + node] for node in path)]

    def between(self, start: int, end: int) -> Tensor:
        return torch.stack(self.rows[start:end])


class StateReader:
    """Gets the states of a text that no run is reading, as in a replay. It reads each position once."""

    def __init__(self, target: Decoder, cache: Cache, layers: Sequence[int], block: int | None) -> None:
        self.cache, self._target, self._block = cache, target, block
        self._states = TargetStates(layers)

    def read(self, text: list[int]) -> Generator[float, None, list[Tensor]]:
        """The rows for all of `text` but its last token. Yields the share read after each block."""
        cache, rows = self.cache, self._states.rows
        if len(rows) != len(cache.ids) or any(a != b for a, b in zip(cache.ids, text[:-1], strict=False)):
            cache.reset(text, max_length=cache.max_length, max_draft=0)
            rows.clear()
        for share, seen in prefill(self._target, cache, text, self._block, self._states.layers):
            self._states.add(seen)
            yield min(1, share)
        return rows[: len(text) - 1]
