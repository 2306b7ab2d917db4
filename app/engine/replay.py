"""The rounds that a drafter would have had over a known text, at any draft length, without the target.

Greedy output does not depend on the draft, so the cuts follow from where the draft agrees with it.
"""

import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul
from typing import NamedTuple, Protocol, runtime_checkable

from ..trace.tree import follow
from .prefill import shared_length
from .protocols import Proposal

# What a drafter would guess along a known text. It takes the output tokens so far, the most that may be
# drafted, and the floor on joint confidence. Its guesses need only be right up to the first wrong one.
Guesser = Callable[[int, int, float], Proposal]


@runtime_checkable
class DrawnGuesser(Protocol):
    """A `Guesser` of a drafter that can draw its guesses at random."""

    @property
    def sampled(self) -> bool: ...

    def under_sampling(self, p: Sequence[float], draws: random.Random) -> Guesser:
        """Its guesser if it does, given the target's probability of each output token."""


class Opinion(NamedTuple):
    """What a draft made of one position, as the first of a round."""

    confidence: float
    favourites: Sequence[int]  # its two likeliest tokens
    knows_token: bool = True  # whether its vocabulary holds the right one


@runtime_checkable
class GradedGuesser(Protocol):
    """A `Guesser` of a drafter that has a distribution."""

    def opinion(self, done: int) -> Opinion | None: ...


class Replayed(NamedTuple):
    drafted: int
    accepted: int
    emitted: int
    steps: int
    wrong: int | None = None  # the guess at the cut, if there was one and it is known
    rejected: bool = False  # whether it ended on a miss
    tree: Proposal | None = None  # all the guesses, if they were a tree


def replay(
    output: Sequence[int], guesser: Guesser, length: int, *, budget: int, floor: float = 0.0
) -> list[Replayed]:
    return list(replayed_rounds(output, guesser, length, budget=budget, floor=floor))


def replayed_rounds(
    output: Sequence[int], guesser: Guesser, length: int, *, budget: int, floor: float = 0.0
) -> Iterator[Replayed]:
    """`budget` is the most tokens that the run was allowed; the draft shrinks as it nears that.

    For a tree, `length` is its greatest depth.
    """
    done = 0
    while done < len(output):
        guess = guesser(done, min(length, budget - done - 1), floor)
        truth, drafted = output[done : done + len(guess.ids)], len(guess.ids)
        if guess.parents is None:
            accepted, tree = shared_length(guess.ids, truth), None
            goes_on = accepted < drafted
        else:
            path, tree = follow(guess.ids, guess.parents, truth), Proposal(guess.ids, parents=guess.parents)
            accepted, goes_on = len(path), [-1, *path][-1] in guess.parents
        emitted = min(accepted + 1, len(output) - done)
        rejected = goes_on and accepted < emitted
        wrong = guess.ids[accepted] if rejected and not tree else -1
        yield Replayed(drafted, accepted, emitted, guess.steps, None if wrong < 0 else wrong, rejected, tree)
        done += emitted


def confident_length(confidences: Sequence[float], limit: int, floor: float) -> int:
    """How many tokens are drafted before the product of their confidences falls below `floor`."""
    joint = accumulate(confidences[:limit], mul)
    return next((i + 1 for i, confidence in enumerate(joint) if confidence < floor), limit)


@dataclass(frozen=True)
class TeacherForced:
    """A `Guesser` from one pass of a draft model over the output. The lists end where its context does.

    Past a cut the true text's confidences stand in, so under a floor the cuts are exact and the numbers
    drafted are estimates.
    """

    output: Sequence[int]
    end_ids: Collection[int]
    choices: Sequence[int]
    confidences: Sequence[float] = ()
    probabilities: Sequence[float] = ()  # of the true tokens
    sampled: bool = False  # whether a real run would draw its guesses, so that `under_sampling` applies
    favourites: Sequence[Sequence[int]] = ()

    def opinion(self, done: int) -> Opinion | None:
        known = done < len(self.favourites)
        return Opinion(self.confidences[done], self.favourites[done]) if known else None

    def __call__(self, done: int, limit: int, floor: float) -> Proposal:
        if len(self.choices) < len(self.output):
            limit = max(0, min(limit, len(self.choices) - done))
        limit = confident_length(self.confidences[done : done + limit], limit, floor)
        ids = [*self.choices[done : done + limit], *[-1] * limit][:limit]
        judged = ids[: shared_length(ids, self.output[done : done + limit]) + 1]
        # A draft stops at its own end token, be that right or wrong.
        drafted = next((i + 1 for i, token in enumerate(judged) if token in self.end_ids), limit)
        return Proposal(ids[:drafted], steps=drafted)

    def under_sampling(self, p: Sequence[float], draws: random.Random) -> "TeacherForced":
        """The rule emits x as an accepted guess with probability min(p, q), out of p in all.

        So, given the text, each token was an accepted guess with probability min(1, q/p).
        """
        tokens = zip(self.output, p, self.probabilities, strict=False)
        return replace(self, choices=[token if draws.random() * p < q else -1 for token, p, q in tokens])
