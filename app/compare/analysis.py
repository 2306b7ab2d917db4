"""Who won a comparison, and why."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..explore.analysis import draft_cost, has_trees, memory_bytes, round_cost, tokens_per_second
from ..explore.verdict import verdict
from ..trace.records import Trace, timing_problem
from ..trace.settings import DRAFT_SETTINGS
from ..trace.words import gain, short_name
from .records import NOT_RUN, Column, Comparison
from .servers import server_warnings

_LEAST_NOISE = 0.05  # repeats of one run differ by about this much, however narrow each one's interval


class Outcome(NamedTuple):
    winners: list[int]  # columns; more than one is a tie
    headline: str
    reason: str
    warnings: list[str]
    disturbed: bool = False


class _Entry(NamedTuple):
    column: int
    label: str
    trace: Trace
    score: float


def outcome(comparison: Comparison) -> Outcome:
    ran = [(i, column.label, column.trace) for i, column in enumerate(comparison.columns) if column.trace]
    ran = [(i, label, trace) for i, label, trace in ran if trace.decoding.tokens]
    traces = [trace for _, _, trace in ran]
    warnings = server_warnings(comparison.columns) + _warnings(comparison.columns)
    if len(ran) < 2:
        return Outcome([], "Nothing to compare.", "A comparison needs two pairs that ran.", warnings)
    stopped = any(map(_was_stopped, comparison.columns))
    problems = [f"for {label}, {problem}" for _, label, trace in ran if (problem := timing_problem(trace))]
    if stopped or problems:
        most, second, *_ = _ranked(ran, lambda trace: trace.summary.tokens_per_pass)
        why = "It was stopped early" if stopped else f"The timings cannot be trusted: {problems[0]}"
        level = " and ".join(label for _, label, one in ran if one.summary.tokens_per_pass == most.score)
        headline = f"No winner. The most tokens a pass: {level}, at {most.score:.2f}."
        return Outcome([], headline, f"{why}. {_gives(most, second)}.", warnings, not stopped)
    # Speed-ups are fair across targets and machines; without baselines only the speed is known.
    relative = all(trace.baseline for trace in traces)
    if unlike := _unlike(traces, relative=relative):
        most, second, *_ = _ranked(ran, lambda trace: trace.summary.tokens_per_pass)
        return Outcome([], f"No winner: {unlike}.", f"{_gives(most, second)}.", warnings)
    entries = _ranked(ran, (lambda trace: trace.summary.speedup) if relative else tokens_per_second)
    best = entries[0]
    warnings = _idle_trees(entries) + warnings
    tied = [entry for entry in entries if best.score <= entry.score * (1 + _noise(best, entry))]
    figure = f"{best.score:.2f}×" if relative else f"{best.score:.1f} tokens/s"
    if relative and (tone := verdict(best.trace).tone) != "faster":
        how = "Every pair was slower than" if tone == "slower" else "No pair was clearly faster than"
        headline = f"{how} its target alone; the best reached {figure}."
        return Outcome([], headline, _reason(best, entries[1]), warnings)
    winners = [entry.column for entry in tied]
    if len(tied) > 1:
        names = " and ".join(entry.label for entry in tied)
        reason = f"They differ by less than the timing noise, which is about {_noise(*tied[:2]):.0%} here."
        return Outcome(
            winners, f"A tie at about {figure}: {names}.", f"{reason} {_reason(*tied[:2])}", warnings
        )
    return Outcome(winners, f"{best.label} wins at {figure}.", _reason(best, entries[1]), warnings)


def _was_stopped(column: Column) -> bool:
    return column.trace.stop_reason == "stopped" if column.trace else column.error == NOT_RUN


def _unlike(traces: list[Trace], *, relative: bool) -> str | None:
    """Why the columns cannot be ranked, as a clause."""
    if len(_prompts(traces)) > 1:
        return "the columns ran different prompts"
    if not relative and len(_machines(traces)) > 1:
        return "the columns ran on different machines, and not all have a speed-up"
    return None


def _prompts(traces: list[Trace]) -> set[str]:
    return {trace.model_dump_json(include={"prompt", "chat"}) for trace in traces}


def _machines(traces: list[Trace]) -> set[str]:
    """A server does not tell of its hardware."""
    return {trace.environment.hardware for trace in traces if trace.server is None}


def _ranked(ran: list[tuple[int, str, Trace]], score: Callable[[Trace], float | None]) -> list[_Entry]:
    return sorted((_Entry(*run, score(run[2]) or 0.0) for run in ran), key=lambda entry: -entry.score)


def _noise(*entries: _Entry) -> float:
    """The relative difference that the machine alone could cause."""
    intervals = filter(None, (entry.trace.summary.speedup_interval for entry in entries))
    return max(_LEAST_NOISE, math.hypot(*(math.sqrt(high / low) - 1 for low, high in intervals)))


def _idle_trees(entries: list[_Entry]) -> list[str]:
    """A sentence for each tree that outwrites the fastest chain of its own models, and is no faster."""
    notes = []
    for tree in (entry for entry in entries if has_trees(entry.trace)):
        chains = [one for one in entries if not has_trees(one.trace) and _same_work(one.trace, tree.trace)]
        if not chains or tree.score > chains[0].score * (1 + _noise(tree, chains[0])):
            continue
        chain = chains[0]
        more, fewer = (entry.trace.summary.tokens_per_pass or 0.0 for entry in (tree, chain))
        if more > fewer:
            how = "slower" if chain.score > tree.score * (1 + _noise(tree, chain)) else "no faster"
            notes.append(
                f"{tree.label} writes more tokens a pass than {chain.label} "
                f"({more:.2f} against {fewer:.2f}), and is still {how} here.{_checks(tree, chain)}"
            )
    return notes


def _same_work(one: Trace, other: Trace) -> bool:
    """Whether only the shape of their drafts sets them apart."""
    shape = DRAFT_SETTINGS - {"draft_weights"} | {"seed"}
    first, second = (
        (
            trace.prompt_ids,
            trace.target,
            trace.draft,
            trace.environment.hardware,
            trace.settings.model_dump(exclude=shape),
        )
        for trace in (one, other)
    )
    return first == second


def _checks(tree: _Entry, chain: _Entry) -> str:
    ours, theirs = round_cost(tree.trace), round_cost(chain.trace)
    if ours is None or theirs is None:
        return ""
    return (
        f" Its round spends {ours.checking:.2f} target steps on checking and {ours.drafting:.2f} on "
        f"drafting, against {theirs.checking:.2f} and {theirs.drafting:.2f}."
    )


def _gives(first: _Entry, second: _Entry) -> str:
    a, b = (entry.trace.summary.tokens_per_pass or 0.0 for entry in (first, second))
    if not (a and b):
        return f"{(second if a else first).label} gave no counts, so its rounds cannot be compared"
    more = "more tokens than" if a > b else "fewer tokens than" if a < b else "as many tokens as"
    return f"A round of {first.label} gives {more} one of {second.label} ({a:.2f} against {b:.2f})"


def _reason(first: _Entry, second: _Entry) -> str:
    """Agreement (tokens a round) against cost (target steps a round)."""
    gives, tokens = (
        _gives(first, second),
        [entry.trace.summary.tokens_per_pass or 0 for entry in (first, second)],
    )
    ours, theirs = round_cost(first.trace), round_cost(second.trace)
    if ours is None or theirs is None:
        return f"{gives}."
    costs = f"({sum(ours):.2f} target steps against {sum(theirs):.2f})"
    if sum(ours) > sum(theirs):
        return f"{gives}, which pays for its higher cost {costs}."
    if sum(ours) == sum(theirs):
        return f"{gives}, at the same cost."
    return f"{gives}, {'but' if tokens[0] < tokens[1] else 'and'} costs less {costs}."


def _warnings(columns: list[Column]) -> list[str]:
    ran = [(column.label, column.trace) for column in columns if column.trace and column.trace.output_ids]
    traces = [trace for _, trace in ran]
    local = [trace for trace in traces if trace.server is None]
    checks = [
        (
            _prompts(traces),
            "The prompts differ, so the columns did not do the same work.",
        ),
        (
            _machines(traces),
            "The hardware differs. Tokens per pass carry over between machines; times do not.",
        ),
        (
            {trace.target.name for trace in local},
            "The targets differ, so each speed-up is against its own target and the texts are not the same.",
        ),
    ]
    warnings = [warning for values, warning in checks if len(values) > 1]
    own = (f"{label}: {note}" if trace.server else note for label, trace in ran for note in trace.warnings)
    return warnings + list(dict.fromkeys(own))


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
    summary, memory = trace.summary, memory_bytes(trace)
    cells = [
        (tokens_per_second(trace), "{:.1f}"),
        (summary.tokens_per_pass, "{:.2f}"),
        (summary.alpha, "{:.2f}"),
        (summary.acceptance_rate, "{:.0%}"),
        (draft_cost(trace), "{:.2f}"),
        (memory and memory / 1e9, "{:.2f} GB"),
    ]
    speedup = gain(summary.speedup, summary.speedup_interval)
    if summary.timing == "disturbed":
        speedup = f"{gain(summary.speedup)} (disturbed)"
    if trace.server and trace.baseline and trace.baseline.decode_seconds == summary.decode_seconds:
        speedup = speedup if trace.speculative else "baseline"
    return [speedup, *("–" if value is None else form.format(value) for value, form in cells)]


def shared_target(comparison: Comparison) -> str | None:
    """Labels leave the target out when all columns have the same one."""
    names = {column.trace.target.name for column in comparison.columns if column.trace}
    return short_name(names.pop()) if len(names) == 1 else None
