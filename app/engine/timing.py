"""Stopwatches that wrap a decoder or a drafter, so that the round itself knows nothing of time."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median

from torch import Tensor

from .decoder import Decoder
from .drafters import Draft, Drafter

# Seconds, read only once the device has finished all the work that it was given.
Clock = Callable[[], float]


class TimedDecoder:
    def __init__(self, decoder: Decoder, clock: Clock) -> None:
        self._decoder, self._clock = decoder, clock
        self._laps: list[float] = []

    def start(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> list[int]:
        return self._decoder.start(prompt_ids, max_length=max_length, max_draft=max_draft)

    def feed(self, ids: Sequence[int], rows: int) -> Tensor:
        began = self._clock()
        logits = self._decoder.feed(ids, rows)
        self._laps.append(self._clock() - began)
        return logits

    def rewind(self, count: int) -> None:
        self._decoder.rewind(count)

    def take_laps(self) -> list[float]:
        """The time of each pass since the last call."""
        laps, self._laps = self._laps, []
        return laps


class TimedDrafter:
    def __init__(self, drafter: Drafter, clock: Clock) -> None:
        self._drafter, self._clock = drafter, clock
        self.start = drafter.start
        self.seconds = 0.0

    def propose(self, sequence: list[int], limit: int) -> Draft:
        began = self._clock()
        draft = self._drafter.propose(sequence, limit)
        self.seconds = self._clock() - began
        return draft


def time_passes(
    decoder: Decoder, prompt_ids: Sequence[int], *, longest: int, repeats: int, clock: Clock
) -> Iterator[list[float]]:
    """Time one pass over 1, 2, ... `longest` positions after the prompt.

    Yields after every pass, with the medians so far. Lengths take turns, so that a slow spell of the
    machine falls on all of them alike.
    """
    timed = TimedDecoder(decoder, clock)
    sequence = timed.start(prompt_ids, max_length=len(prompt_ids) + longest, max_draft=longest - 1)
    # Varied tokens, since a mixture of experts would send equal ones down one path.
    filler = [sequence[-1], *(prompt_ids[i % len(prompt_ids)] for i in range(longest - 1))]
    laps: list[list[float]] = [[] for _ in range(longest)]
    for _ in range(repeats):
        for positions in range(1, longest + 1):
            timed.feed(filler[:positions], positions)
            timed.rewind(positions)
            laps[positions - 1] += timed.take_laps()
            yield [median(times) for times in laps if times]
