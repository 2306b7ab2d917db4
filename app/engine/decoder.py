"""How the engine sees a model."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor


class Decoder(Protocol):
    """One model with one KV cache. Calls may come from different threads, one at a time."""

    def start(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> list[int]:
        """Empty the cache, read the prompt, and return the ids that the output continues.

        Those ids are the prompt itself, or the start token of an encoder-decoder. All but the last are
        now cached. The cache will never hold more than `max_length` ids, and no round will draft more
        than `max_draft`.
        """

    def feed(self, ids: Sequence[int], rows: int) -> Tensor:
        """Cache `ids` in one pass and return the last `rows` rows of float32 logits: [rows, vocabulary]."""

    def rewind(self, count: int) -> None:
        """Forget the last `count` cached ids."""


class Reader:
    """Keeps a decoder's cache in step with a text, so that no caller has to count positions."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._cached: list[int] = []

    def start(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> list[int]:
        sequence = self._decoder.start(prompt_ids, max_length=max_length, max_draft=max_draft)
        self._cached = sequence[:-1]
        return sequence

    def logits(self, sequence: list[int], rows: int = 1) -> Tensor:
        """Predict what follows each of the last `rows` ids. Only ids that are not cached are computed."""
        keep = min(len(self._cached), len(sequence) - rows)
        if self._cached[:keep] != sequence[:keep]:
            keep = next(i for i in range(keep) if self._cached[i] != sequence[i])
        self._decoder.rewind(len(self._cached) - keep)
        self._cached = list(sequence)
        return self._decoder.feed(sequence[keep:], rows)
