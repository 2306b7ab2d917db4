"""Finds the rounds in llama-server's stream.

Each token comes with the running totals of the run, so tokens with equal totals are of one round. But a
token that ends inside a character is counted and never sent. That can hide a round's end, or all of it.
"""

from collections.abc import Iterator
from typing import NamedTuple


class Counters(NamedTuple):
    """Running totals since the first token."""

    milliseconds: float = 0.0
    drafted: int = 0
    accepted: int = 0


class Span(NamedTuple):
    """Output tokens `start` to `end`, made by one pass, or by several that the stream does not tell apart."""

    start: int
    end: int
    passes: int
    drafted: int
    accepted: int
    seconds: float


class RoundFinder:
    """Every pass gives its accepted tokens and one more, so `end = start + accepted + passes`.

    Counts are of output tokens from 1. The first comes from the prefill and belongs to no round.
    """

    def __init__(self) -> None:
        self._start, self._before = 1, Counters()  # the end of the last span
        self._ends, self._settled = {1}, Counters()  # where the last group may have ended
        self._group: Counters | None = None
        self._first = self._last = 0

    def see(self, count: int, counters: Counters) -> Iterator[Span]:
        """Token number `count` has arrived. Raises ValueError if the totals do not add up."""
        if count == 1:
            return
        if counters != self._group:
            if self._group:
                yield from self._close(self._group, range(self._last, count))
            self._group, self._first = counters, count
        self._last = count

    def finish(self, count: int, counters: Counters) -> Iterator[Span]:
        """The run ended after `count` tokens, perhaps in the middle of a round."""
        yield from self.see(count, counters)
        if self._group:
            ends = self._possible_ends(counters, range(count, count + counters.accepted + 1))
            yield self._span(counters, min(ends), count)

    def break_off(self) -> Iterator[Span]:
        """The stream has failed. Its last round counts only if all of its tokens came."""
        if self._group:
            yield from self._close(self._group, range(self._last, self._last + 1))

    def _close(self, counters: Counters, within: range) -> Iterator[Span]:
        self._ends, self._settled = self._possible_ends(counters, within), counters
        if len(self._ends) == 1:
            [end] = self._ends
            yield self._span(counters, end, end)

    def _possible_ends(self, counters: Counters, within: range) -> set[int]:
        """The round starts no later than its first token that was sent. Any before it were hidden whole."""
        accepted = counters.accepted - self._settled.accepted
        least, most = min(self._ends) + accepted + 1, self._first + accepted
        ends = set(range(max(least, within.start), min(most + 1, within.stop)))
        if not ends or not 0 <= accepted <= counters.drafted - self._settled.drafted:
            raise ValueError("the totals do not add up")
        return ends

    def _span(self, counters: Counters, end: int, emitted_end: int) -> Span:
        start, before = self._start, self._before
        self._start, self._before = end, counters
        accepted, seconds = counters.accepted - before.accepted, counters.milliseconds - before.milliseconds
        drafted = counters.drafted - before.drafted
        return Span(start, emitted_end, end - start - accepted, drafted, accepted, max(seconds / 1000, 1e-9))
