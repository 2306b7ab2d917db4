"""Picks the lesson's examples from the recordings. Each is found by a rule, so that it survives a new one."""

from itertools import accumulate
from typing import NamedTuple

from ..engine.policy import draft_policy
from ..explore.analysis import costs_of, draft_cost, mean_draft_length, round_cost
from ..explore.trees import ranks
from ..trace.records import Candidate, Position, Trace
from .records import Lesson, Loads, PassCosts

LONGEST = 16  # the longest draft that the arithmetic considers

_RACE_TOKENS = 14


class Sources(NamedTuple):
    lesson: Lesson
    runs: dict[str, Trace]
    titles: dict[str, str]
    deployed: list[Trace]  # a draft model and a head, on one prompt and one baseline
    tree: Trace  # on the prompt of the run "sky"
    loads: Loads


class NearMiss(NamedTuple):
    """A token that was the draft's second choice. A place is a round, and the index among what it emitted."""

    in_chain: tuple[int, int]
    in_tree: tuple[int, int]
    first: Candidate
    second: Candidate


class Distributions(NamedTuple):
    """Two distributions over the same tokens. The last token, None, stands for all the others."""

    context: str
    tokens: list[str | None]
    p: list[float]
    q: list[float]


class Point(NamedTuple):
    """A run's terms in the formula, and what it measured."""

    alpha: float
    gamma: int
    c: float
    v: float
    tokens: float
    cost: float
    checks: list[float]  # v for each draft length from 0


def opening_rounds(trace: Trace) -> int:
    """How many rounds make about a sentence."""
    totals = accumulate(len(round_.emitted_ids) for round_ in trace.rounds)
    return next(count for count, total in enumerate(totals, start=1) if total >= _RACE_TOKENS)


def cut_round(trace: Trace) -> int:
    """The first round with accepted, rejected and discarded guesses."""
    return next(
        i
        for i, round_ in enumerate(trace.rounds)
        if round_.rejected and 2 <= round_.accepted < len(round_.draft_ids) - 1
    )


def bonus_round(trace: Trace) -> int:
    """Of the full rounds that end in a bonus, the one that takes the least room to draw."""
    full = draft_policy(trace.settings).most_guesses + 1
    found = [i for i, round_ in enumerate(trace.rounds) if len(round_.emitted_ids) == full]
    return min(found, key=lambda i: len("".join(trace.rounds[i].pieces)))


def near_miss(chain: Trace, tree: Trace) -> NearMiss:
    """Of the chain's cuts at which the tree kept its second guess, the one that it went furthest beyond."""
    found = []
    for ours, theirs in zip(_places(chain), _places(tree), strict=True):
        cut, saved = chain.rounds[ours[0]], tree.rounds[theirs[0]]
        if cut.states[ours[1]] == "correction" and ranks(saved)[theirs[1] :][:1] == [1]:
            first, second, *_ = sorted(cut.positions[ours[1]].candidates, key=lambda one: -(one.q or 0))
            found.append((saved.accepted - theirs[1], second.q or 0, NearMiss(ours, theirs, first, second)))
    return max(found, key=lambda one: one[:2])[2]


def _places(trace: Trace) -> list[tuple[int, int]]:
    return [(index, i) for index, round_ in enumerate(trace.rounds) for i in range(len(round_.emitted_ids))]


def pass_costs(trace: Trace) -> PassCosts:
    """From the run's own cost model, so that a check has one price in every step."""
    costs = costs_of(trace)
    apart = [costs.step * positions for positions in range(1, len(costs.checks) + 1)]
    return PassCosts(model=trace.target, one_pass=list(costs.checks), a_pass_each=apart)


def read_seconds(sources: Sources) -> float:
    """The time to fetch the target's weights once."""
    return sources.runs["sky"].target.weight_bytes / sources.lesson.read_bytes_per_second


def position_seconds(sources: Sources) -> float:
    """One position's arithmetic, from the longest pass, where arithmetic sets the cost."""
    checks = costs_of(sources.runs["sky"]).checks
    return checks[-1] / len(checks)


def knee(sources: Sources) -> int:
    """How many positions can be computed while the weights are fetched."""
    return round(read_seconds(sources) / position_seconds(sources))


def point_of(trace: Trace) -> Point:
    """The terms are rounded as they are printed, so that a reader's own sum comes out the same."""
    summary, cost, costs = trace.summary, round_cost(trace), costs_of(trace)
    assert cost and summary.alpha and summary.tokens_per_pass, "the shipped runs have drafts and baselines"
    length = trace.settings.draft_length
    gamma = length if isinstance(length, int) else max(1, round(mean_draft_length(trace)))
    checks = [round(seconds / costs.step, 2) for seconds in costs.checks]
    alpha, c = round(summary.alpha, 2), round(draft_cost(trace) or 0.0, 2)
    return Point(alpha, gamma, c, checks[gamma], summary.tokens_per_pass, sum(cost), checks)


def check_costs(point: Point) -> list[float]:
    """v for each length from 0 to LONGEST. Past those that were timed, arithmetic sets it, as in `knee`."""
    timed = point.checks
    beyond = range(len(timed) + 1, LONGEST + 2)
    return timed + [round(timed[-1] * positions / len(timed), 2) for positions in beyond]


def telling_position(trace: Trace) -> Distributions:
    """A judged position of a sampled run that a few bars show, and where a naive rule errs plainly."""
    found, written = [], ""
    for round_ in trace.rounds:
        for position, piece in zip(round_.positions[: round_.judged], round_.pieces, strict=False):
            found.append(_odds(trace, position, written))
            written += piece
        written += "".join(round_.pieces[round_.judged :])
    return max((odds for odds in found if len(odds.tokens) > 1), key=_clarity)


def overdrawn(odds: Distributions) -> int:
    """The token that is most plainly kept some of the time and rejected some of the time."""
    return max(range(len(odds.tokens) - 1), key=lambda i: min(odds.p[i], odds.q[i] - odds.p[i]))


def redrawn_from_p(p: list[float], q: list[float]) -> list[float]:
    """What comes out if a rejected guess is replaced by a draw from p, not from the residual."""
    kept = list(map(min, p, q))
    return [share + (1 - sum(kept)) * wanted for share, wanted in zip(kept, p, strict=True)]


def distance(a: list[float], b: list[float]) -> float:
    """Total variation: the share of draws that land on the wrong token."""
    return sum(abs(x - y) for x, y in zip(a, b, strict=True)) / 2


def _clarity(odds: Distributions) -> tuple[bool, bool, float]:
    over, pooled = overdrawn(odds), max(odds.p[-1], odds.q[-1])
    error = distance(redrawn_from_p(odds.p, odds.q), odds.p)
    return min(odds.p[over], odds.q[over] - odds.p[over]) >= 0.05, len(odds.tokens) >= 4, error - pooled / 2


def _odds(trace: Trace, position: Position, context: str) -> Distributions:
    shown = [candidate for candidate in position.candidates if max(candidate.p, candidate.q or 0) >= 0.03]
    p, q = [candidate.p for candidate in shown], [candidate.q or 0 for candidate in shown]
    tokens = [*(trace.labels[candidate.id] for candidate in shown), None]
    return Distributions(context, tokens, [*p, max(0, 1 - sum(p))], [*q, max(0, 1 - sum(q))])
