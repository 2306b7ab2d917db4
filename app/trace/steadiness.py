"""How far a measured speed-up can be trusted. `docs/methods.md` gives the method."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean, linear_regression
from typing import Literal, NamedTuple

Interval = tuple[float, float]
TimingState = Literal["steady", "disturbed"]

MOST_CONTENTION = 0.2  # of the cores that the run needed
CHEAPEST_ROUND = 0.97  # in target steps: a round holds a whole pass, so less than 1 can only be noise
MEASURE_AGAIN = "No load can change the tokens a pass. Measure again when the machine is quiet."

_BLOCKS = 6
_FEWEST_ROUNDS = 3
_WIDEST = 1.10  # of an interval, each way
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571}  # Student's t for 95%, by degrees of freedom


class TimedRound(NamedTuple):
    drafted: int
    tokens: int
    seconds: float
    drafting: float = 0.0  # for a tree, whose size does not tell them: what its draft passes usually take


class Steadiness(NamedTuple):
    interval: Interval | None
    problem: str | None  # why the speed-up cannot be trusted, as a clause


def assess(rounds: Sequence[TimedRound], steps: Sequence[float], contention: float | None) -> Steadiness:
    """`steps` are the baseline's seconds for each token."""
    cost = fmean(round_.seconds for round_ in rounds) / fmean(steps)
    speedup = fmean(round_.tokens for round_ in rounds) / cost
    interval = None
    if min(len(rounds), len(steps)) >= _FEWEST_ROUNDS:
        interval = around(speedup, _block_errors(rounds, steps))
    if problem := crowding(contention):
        return Steadiness(interval, problem)
    if cost < CHEAPEST_ROUND:
        problem = f"a round read as {cost:.2f} of a target step, though it holds a whole pass"
    elif interval is None:
        problem = "the text is too short to tell a gain from noise"
    elif interval[1] > speedup * _WIDEST:
        problem = f"it varied so much that it could be anything from {interval[0]:.2f}× to {interval[1]:.2f}×"
    return Steadiness(interval, problem)


def crowding(contention: float | None) -> str | None:
    if contention is None or contention <= MOST_CONTENTION:
        return None
    return f"other programs took {contention:.0%} of the cores that the models needed"


def around(value: float, errors: Sequence[float]) -> Interval:
    """A 95% interval, from two or more independent relative errors."""
    freedom = len(errors) - 1
    t = _T.get(freedom, 1.96 + 2.4 / freedom + 3 / freedom**2)
    spread = math.exp(min(20, t * math.sqrt(sum(error**2 for error in errors) / freedom / len(errors))))
    return value / spread, value * spread


def _block_errors(rounds: Sequence[TimedRound], steps: Sequence[float]) -> list[float]:
    """For each stretch of the text: how much slower than usual the baseline was, less the same for the run.

    The two alternated, so whatever slowed both alike cancels.
    """
    sizes, seconds = [round_.drafted for round_ in rounds], [round_.seconds for round_ in rounds]
    rest = [round_.seconds - round_.drafting for round_ in rounds]
    slope, base = linear_regression(sizes, rest) if len(set(sizes)) > 1 else (0, fmean(rest))
    done = list(accumulate((round_.tokens for round_ in rounds), initial=0))
    scale = min(1, len(steps) / done[-1])  # a sampled baseline may have ended sooner
    blocks, usual_step, errors = min(_BLOCKS, len(rounds), len(steps)), fmean(steps), []
    for first, last in pairwise(len(rounds) * block // blocks for block in range(blocks + 1)):
        usual = max(1e-9, sum(base + slope * one.drafted + one.drafting for one in rounds[first:last]))
        beside = steps[int(done[first] * scale) : math.ceil(done[last] * scale)]
        errors.append(math.log(fmean(beside) / usual_step) - math.log(sum(seconds[first:last]) / usual))
    return errors
