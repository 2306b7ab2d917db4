"""The rounds that a greedy run would have had with any fixed draft length, without running it.

Greedy output does not depend on the draft, so the cuts follow from where the draft agrees with it.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from ..trace.records import Trace
from .lookup import look_up

WHAT_IF_LENGTH = 8  # a run times passes far enough to price drafts up to this long


class Replayed(NamedTuple):
    drafted: int
    accepted: int
    emitted: int


# (output tokens so far, most that may be drafted) -> the guesses, right at least up to the first wrong one
Guesser = Callable[[int, int], Sequence[int]]


def model_guesser(choices: Sequence[int]) -> Guesser:
    """From the draft's first choice at each output token. After a cut only the count is meaningful."""
    return lambda done, limit: [*choices[done : done + limit], *[-1] * limit][:limit]


def within_context(guess: Guesser, reach: int) -> Guesser:
    """For a draft whose context ends after `reach` output tokens."""
    return lambda done, limit: guess(done, max(0, min(limit, reach - done)))


def while_confident(guess: Guesser, confidences: Sequence[float], floor: float) -> Guesser:
    """Stops once the product of a draft's confidences is below `floor`, as `auto` does.

    Past a cut the true text's confidences stand in, so the cuts are exact and the counts drafted are not.
    """

    def stopping(done: int, limit: int) -> Sequence[int]:
        joint = accumulate(confidences[done : done + limit], mul)
        return guess(done, next((i + 1 for i, sure in enumerate(joint) if sure < floor), limit))

    return stopping


def lookup_guesser(prompt_ids: Sequence[int], output_ids: Sequence[int], end_ids: Collection[int]) -> Guesser:
    """Lookup is done again at each round's start, because its guess depends on where that falls."""

    def guess(done: int, limit: int) -> Sequence[int]:
        match = look_up([*prompt_ids, *output_ids[:done]], limit, end_ids)
        return match.ids if match else []

    return guess


def replay(
    output_ids: Sequence[int], guess: Guesser, length: int, *, budget: int, end_ids: Collection[int]
) -> list[Replayed]:
    """`budget` is the most tokens that the run was allowed; the draft shrinks as it nears that."""
    rounds, done = [], 0
    while done < len(output_ids):
        guesses = guess(done, min(length, budget - done - 1))
        truth = output_ids[done : done + len(guesses)]
        accepted = next((i for i, token in enumerate(truth) if token != guesses[i]), len(truth))
        # A draft stops at its own end token, be that right or wrong.
        drafted = next(
            (i + 1 for i, token in enumerate(guesses[: accepted + 1]) if token in end_ids), len(guesses)
        )
        emitted = min(accepted + 1, len(output_ids) - done)
        rounds.append(Replayed(drafted, accepted, emitted))
        done += emitted
    return rounds


@dataclass(frozen=True)
class Prices:
    """Measured seconds. `passes[n]` is a target pass that checks n draft tokens."""

    passes: Sequence[float]
    draft_step: float
    per_position: float = 0.0  # sampling and recording

    def speculative(self, rounds: Sequence[Replayed]) -> float:
        return sum(self.alone(1, round_.drafted) + round_.drafted * self.draft_step for round_ in rounds)

    def alone(self, passes: int, drafted: int = 0) -> float:
        return passes * (self.passes[drafted] + (drafted + 1) * self.per_position)


class WhatIf(NamedTuple):
    length: int
    rounds: list[Replayed]
    speedup: float


def what_if(trace: Trace) -> list[WhatIf]:
    """A finished greedy run under each fixed draft length. Empty where replay would not be exact."""
    if not (trace.settings.greedy and trace.pass_seconds and trace.rounds):
        return []
    if trace.drafter == "lookup":
        guess = lookup_guesser(trace.prompt_ids, trace.output_ids, trace.end_ids)
    elif trace.draft_choices is not None:
        guess = model_guesser(trace.draft_choices)
    else:
        return []
    tokens, drafted = len(trace.output_ids), sum(len(round_.draft_ids) for round_ in trace.rounds)
    rest = sum(
        max(0, round_.seconds - round_.draft_seconds - round_.verify_seconds) for round_ in trace.rounds
    )
    prices = Prices(
        passes=trace.pass_seconds,
        draft_step=sum(round_.draft_seconds for round_ in trace.rounds) / max(drafted, 1),
        per_position=rest / (drafted + len(trace.rounds)),
    )
    budget = max(tokens, trace.settings.max_new_tokens) if trace.stop_reason == "end_token" else tokens
    results = []
    for length in range(1, len(trace.pass_seconds)):
        rounds = replay(trace.output_ids, guess, length, budget=budget, end_ids=trace.end_ids)
        results.append(WhatIf(length, rounds, prices.alone(tokens) / prices.speculative(rounds)))
    return results
