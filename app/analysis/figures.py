"""Where a run's time went."""

from statistics import fmean
from typing import NamedTuple

from ..trace.records import Trace


class Split(NamedTuple):
    """Decoding time by phase. The rest is sampling, judging and recording."""

    drafting: float
    checking: float
    rest: float


def time_split(trace: Trace) -> Split:
    drafting = sum(round_.draft_seconds for round_ in trace.rounds)
    checking = sum(round_.verify_seconds for round_ in trace.rounds)
    return Split(
        drafting, checking, max(0.0, sum(round_.seconds for round_ in trace.rounds) - drafting - checking)
    )


def round_cost(trace: Trace) -> Split | None:
    """An average round in target steps. Tokens per pass over its sum is the speed-up, exactly."""
    if not (trace.baseline and trace.rounds):
        return None
    unit = trace.baseline.token_seconds * len(trace.rounds)
    return Split(*(seconds / unit for seconds in time_split(trace)))


def draft_cost(trace: Trace) -> float | None:
    """c: the time to draft one token, in target steps."""
    drafted = sum(len(round_.draft_ids) for round_ in trace.rounds)
    if not (trace.baseline and drafted):
        return None
    return time_split(trace).drafting / drafted / trace.baseline.token_seconds


def mean_draft_length(trace: Trace) -> float:
    return fmean(len(round_.draft_ids) for round_ in trace.rounds) if trace.rounds else 0.0


def tokens_per_second(trace: Trace) -> float | None:
    return len(trace.output_ids) / trace.summary.decode_seconds if trace.rounds else None


def memory_bytes(trace: Trace) -> int:
    """Both models' weights. A model that drafts for itself is loaded once."""
    return sum({info.name: info.weight_bytes for info in (trace.target, trace.draft) if info}.values())


def acceptance_by_position(trace: Trace) -> list[tuple[int, int]]:
    """(accepted, judged) for the first draft token of a round, the second, and so on."""
    deepest = max((round_.judged for round_ in trace.rounds), default=0)
    return [
        (
            sum(round_.accepted > i for round_ in trace.rounds),
            sum(round_.judged > i for round_ in trace.rounds),
        )
        for i in range(deepest)
    ]
