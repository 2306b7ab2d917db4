"""The one cost model. It prices rounds for the verdict, the lesson, Tune and every what-if.

`assets/viewer/costs.js` is the browser's copy, and a test holds the two together.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .settings import LONGEST_DRAFT

EVEN_UP_TO = 1.05  # a smaller speed-up is not worth calling one


class Work(NamedTuple):
    """What some rounds did, whatever machine they ran on."""

    tokens: float
    rounds: Mapping[int, float]  # how many there were of each draft size
    draft_steps: float


class Split(NamedTuple):
    """Decoding time by phase. The rest is sampling, judging and recording."""

    drafting: float
    checking: float
    rest: float


class CostModel(NamedTuple):
    """Times in any one unit."""

    step: float  # one token from the target alone
    checks: Sequence[float]  # item n is a pass that verifies n draft tokens; the last also serves longer ones
    draft_step: float = 0.0
    per_position: float = 0.0  # sampling and recording, where `checks` leaves them out

    def check(self, drafted: int) -> float:
        return self.checks[min(drafted, len(self.checks) - 1)]

    def price(self, work: Work) -> Split:
        checking = positions = 0.0
        for size, rounds in work.rounds.items():
            checking += rounds * self.check(size)
            positions += rounds * (size + 1)
        return Split(work.draft_steps * self.draft_step, checking, positions * self.per_position)

    def speedup(self, work: Work) -> float:
        return work.tokens * self.step / sum(self.price(work))


def linear_costs(step: float, draft_step: float, position: float) -> CostModel:
    """For a target whose pass grows by `position` with each draft token."""
    return CostModel(step, [step + size * position for size in range(LONGEST_DRAFT + 1)], draft_step)


# The rest is the arithmetic of Leviathan, Kalman and Matias (2023), with independent acceptances.


def expected_tokens(alpha: float, gamma: int) -> float:
    """Tokens a round: 1 + α + ... + α^γ. Summed, because the closed form is 0/0 at α = 1."""
    return sum(alpha**i for i in range(gamma + 1))


def expected_speedup(alpha: float, gamma: int, c: float = 0.0, v: float = 1.0) -> float:
    """E / (γc + v), where a draft step costs c target steps and the check v. The paper has v = 1."""
    return CostModel(1, [v], c).speedup(Work(expected_tokens(alpha, gamma), {gamma: 1}, gamma))


def expected_operations(alpha: float, gamma: int) -> float:
    """Positions that the target computes for each token that is kept."""
    return (gamma + 1) / expected_tokens(alpha, gamma)
