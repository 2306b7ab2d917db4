"""Who won a comparison, and why."""

from statistics import fmean, stdev
from typing import NamedTuple

from ..explore.analysis import draft_cost, memory_bytes, round_cost, tokens_per_second
from ..trace.records import Trace
from .records import Column, Comparison

LEAST_NOISE = 0.05
_PARTS = 4


class Outcome(NamedTuple):
    winners: list[int]  # columns; more than one is a tie
    headline: str
    reason: str
    warnings: list[str]


class _Entry(NamedTuple):
    column: int
    label: str
    trace: Trace
    score: float


def timing_noise(traces: list[Trace]) -> float:
    """The relative difference that the machine alone could cause.

    A baseline's steps all do the same work, so the spread between its quarters is noise.
    """
    spreads = [LEAST_NOISE]
    for steps in (trace.baseline.step_seconds for trace in traces if trace.baseline):
        if len(steps) >= 2 * _PARTS:
            edges = [len(steps) * i // _PARTS for i in range(_PARTS + 1)]
            means = [fmean(steps[edges[i] : edges[i + 1]]) for i in range(_PARTS)]
            # Two standard errors of the difference between two runs.
            spreads.append(2 * (2 / _PARTS) ** 0.5 * stdev(means) / fmean(means))
    return max(spreads)


def outcome(comparison: Comparison) -> Outcome:
    ran = [(i, column.label, column.trace) for i, column in enumerate(comparison.columns) if column.trace]
    ran = [(i, label, trace) for i, label, trace in ran if trace.rounds]
    traces = [trace for _, _, trace in ran]
    warnings = _warnings(traces)
    if len(ran) < 2:
        return Outcome([], "Nothing to compare.", "A comparison needs two pairs that ran.", warnings)
    # Speed-ups are fair across targets and machines; without baselines only the speed is known.
    relative = all(trace.baseline for trace in traces)
    scores = [(trace.summary.speedup if relative else tokens_per_second(trace)) or 0.0 for trace in traces]
    entries = sorted(
        (_Entry(*run, score) for run, score in zip(ran, scores, strict=True)), key=lambda e: -e.score
    )
    best, noise = entries[0], timing_noise(traces)
    tied = [entry for entry in entries if best.score <= entry.score * (1 + noise)]
    figure = f"{best.score:.2f}×" if relative else f"{best.score:.1f} tokens/s"
    winners = [entry.column for entry in tied]
    if relative and best.score < 1:
        headline = f"Every pair was slower than its target alone; the best reached {figure}."
        return Outcome([], headline, _reason(best, entries[1]), warnings)
    if len(tied) > 1:
        names = " and ".join(entry.label for entry in tied)
        reason = f"They differ by less than the timing noise, which is about {noise:.0%} here."
        return Outcome(
            winners, f"A tie at about {figure}: {names}.", f"{reason} {_reason(*tied[:2])}", warnings
        )
    return Outcome(winners, f"{best.label} wins at {figure}.", _reason(best, entries[1]), warnings)


def _reason(first: _Entry, second: _Entry) -> str:
    """Agreement (tokens a round) against cost (target steps a round)."""
    tokens = [entry.trace.summary.tokens_per_pass or 0.0 for entry in (first, second)]
    more = (
        "more tokens"
        if tokens[0] > tokens[1]
        else "fewer tokens"
        if tokens[0] < tokens[1]
        else "as many tokens"
    )
    than = "as" if tokens[0] == tokens[1] else "than"
    gives = f"A round of {first.label} gives {more} {than} one of {second.label}"
    gives += f" ({tokens[0]:.2f} against {tokens[1]:.2f})"
    ours, theirs = round_cost(first.trace), round_cost(second.trace)
    if ours is None or theirs is None:
        return f"{gives}."
    costs = f"({sum(ours):.2f} target steps against {sum(theirs):.2f})"
    if sum(ours) > sum(theirs):
        return f"{gives}, which pays for its higher cost {costs}."
    if sum(ours) == sum(theirs):
        return f"{gives}, at the same cost."
    return f"{gives}, {'but' if tokens[0] < tokens[1] else 'and'} costs less {costs}."


def _warnings(traces: list[Trace]) -> list[str]:
    checks = [
        ({trace.prompt for trace in traces}, "The prompts differ, so the columns did not do the same work."),
        (
            {trace.environment.hardware for trace in traces},
            "The hardware differs. Tokens per pass carry over between machines; times do not.",
        ),
        (
            {trace.target.name for trace in traces},
            "The targets differ, so each speed-up is against its own target and the texts are not the same.",
        ),
    ]
    warnings = [warning for values, warning in checks if len(values) > 1]
    if any(trace.stop_reason == "stopped" for trace in traces):
        warnings.append("A run was stopped early, so its figures cover fewer tokens.")
    return warnings + list(dict.fromkeys(warning for trace in traces for warning in trace.warnings))


HEADINGS = [
    "speed-up",
    "tokens/s",
    "tokens per pass",
    "α",
    "acceptance rate",
    "draft cost c",
    "memory (weights)",
]


def table_row(column: Column) -> list[str]:
    """One cell for each of `HEADINGS`."""
    trace = column.trace
    if trace is None:
        return ["–"] * len(HEADINGS)
    summary = trace.summary
    cells = [
        (summary.speedup, "{:.2f}×"),
        (tokens_per_second(trace), "{:.1f}"),
        (summary.tokens_per_pass, "{:.2f}"),
        (summary.alpha, "{:.2f}"),
        (summary.acceptance_rate, "{:.0%}"),
        (draft_cost(trace), "{:.2f}"),
        (memory_bytes(trace) / 1e9, "{:.2f} GB"),
    ]
    return ["–" if value is None else form.format(value) for value, form in cells]
