"""Which of a sweep's timings can be used, and whether advice on speed can rest on them."""

from collections.abc import Sequence

from ..trace.steadiness import crowding
from .records import FIXED_LENGTHS, Length, Report, Result, Timing

DOUBTFUL = 0.15  # how far real runs may lie from their prediction
_CHEAPEST_PASS = 0.85  # in single steps; one timing of a longer pass can read a little low


def timing_flaw(timing: Timing) -> str | None:
    if (cheapest := min(timing.passes)) < _CHEAPEST_PASS * timing.passes[0]:
        return f"a pass over {timing.passes.index(cheapest) + 1} positions read as cheaper than one over 1"
    return crowding(timing.contention)


def usable(timings: Sequence[Timing]) -> Sequence[Timing]:
    """Without the flawed ones, unless they all are."""
    return [timing for timing in timings if not timing_flaw(timing)] or timings


def real_runs(report: Report, draft: str, length: Length) -> dict[int, tuple[float, float]]:
    """Seconds alone and with the draft, by prompt. Runs that other programs crowded are left out."""
    return {
        # Sampled runs differ in length, so the baseline is scaled to each run's tokens.
        check.index: ((run.baseline_token_seconds or check.baseline_token_seconds) * run.tokens, run.seconds)
        for check in report.checks
        for run in check.runs
        if (run.draft, run.draft_length) == (draft, length) and not crowding(run.contention)
    }


def miss(row: Result) -> float:
    """How much faster real runs were than predicted."""
    if row.measured_speedup is None or row.predicted_on_measured is None:
        return 0.0
    return row.measured_speedup / row.predicted_on_measured - 1


def sweep_problem(report: Report) -> str | None:
    """Why no advice on speed can be given, as a clause. The report must have its results."""
    if flaw := report.mixed_timings or timing_flaw(usable(report.timings)[0]):
        return flaw
    crowded = [crowding(run.contention) for check in report.checks for run in check.runs]
    if crowded and all(crowded):
        return crowded[0]
    for row in report.results:
        # Only with equal rounds is a miss the clock's doing. Any other length's cost is an estimate.
        if row.rounds_exact and row.draft_length in FIXED_LENGTHS and abs(miss(row)) > DOUBTFUL:
            return miss_clause(report, row)
    return None


def miss_clause(report: Report, row: Result) -> str:
    return (
        f"real runs of {report.draft_labels()[row.draft]} {report.phrase(row.draft_length)} were "
        f"{abs(miss(row)):.0%} {'faster' if miss(row) > 0 else 'slower'} than predicted"
    )
