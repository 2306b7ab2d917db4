"""A concluded report's tables, as text cells. The page and the terminal both print these."""

from collections import defaultdict
from typing import NamedTuple

from ..analysis.advice import finalists
from ..analysis.names import draft_labels
from ..trace.report import Interval, Report, Result


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    marked: int | None = None  # the row that the advice names


def finalist_table(report: Report) -> Table:
    labels, rows, advice = draft_labels(report), finalists(report), report.advice
    chosen = (advice.draft, advice.draft_length) if advice else None
    return Table(
        ["draft", "length", "tokens a pass", "predicted", "real runs", "predicted for those", "measured"],
        [
            [
                labels[row.draft],
                str(row.draft_length),
                f"{row.tokens_per_pass:.2f}",
                _gain(row.predicted_speedup, row.predicted_interval),
                str(row.measured_prompts),
                _gain(row.predicted_on_measured),
                _gain(row.measured_speedup, row.measured_interval),
            ]
            for row in rows
        ],
        next((i for i, row in enumerate(rows) if (row.draft, row.draft_length) == chosen), None),
    )


def length_table(report: Report) -> Table:
    """Each cell is rounds, tokens a pass and the predicted speed-up."""
    rows = defaultdict(list)
    for row in report.results:
        rows[str(row.draft_length)].append(
            f"{_rounds(row)} · {row.tokens_per_pass:.2f} · {_gain(row.predicted_speedup)}"
        )
    return Table(["length", *draft_labels(report).values()], [[name, *cells] for name, cells in rows.items()])


def category_table(report: Report) -> Table:
    """Each cell is tokens a pass and the predicted speed-up."""
    labels, rows, headings = draft_labels(report), defaultdict(list), {}
    for row in report.categories:
        headings[row.draft] = f"{labels[row.draft]}, length {row.draft_length}"
        rows[row.category, row.prompts].append(f"{row.tokens_per_pass:.2f} · {_gain(row.predicted_speedup)}")
    return Table(
        ["category", "prompts", *headings.values()],
        [[name, f"{prompts:,}", *cells] for (name, prompts), cells in rows.items()],
    )


def batch_table(report: Report) -> Table:
    labels = draft_labels(report)
    cells = {
        (row.batch, row.draft): f"{_gain(row.predicted_speedup)} at length {row.draft_length}"
        for row in report.batches
    }
    return Table(
        ["requests", *labels.values()],
        [
            [str(batch), *(cells.get((batch, draft), "–") for draft in labels)]
            for batch in sorted({batch for batch, _ in cells})
        ],
    )


def _rounds(row: Result) -> str:
    return f"{'' if row.rounds_exact else '≈'}{row.rounds:,}"


def _gain(speedup: float | None, interval: Interval | None = None) -> str:
    if speedup is None:
        return "–"
    return f"{speedup:.2f}×" + (f" ({interval[0]:.2f}–{interval[1]:.2f})" if interval else "")
