"""A concluded report's tables, as text cells. The page and the terminal both print these."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from ..trace.costs import EVEN_UP_TO
from ..trace.words import gain
from .advice import finalists
from .diagnosis import FAMILIES
from .records import Diagnosis, Length, MissGroup, Report, Result, Service


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    marked: int | None = None  # the row that the advice names


def finalist_table(report: Report) -> TextTable:
    labels, rows, advised = report.draft_labels(), finalists(report), report.advised
    columns = None if any(row.measured_prompts for row in rows) else 4  # the rest are for real runs
    return TextTable(
        ["draft", "length", "tokens a pass", "predicted", "real runs", "predicted for those", "measured"][
            :columns
        ],
        [
            [
                labels[row.draft],
                report.length_label(row.draft_length),
                f"{row.tokens_per_pass:.2f}",
                gain(row.predicted_speedup, row.predicted_interval),
                str(row.measured_prompts),
                gain(row.predicted_on_measured),
                gain(row.measured_speedup, row.measured_interval),
            ][:columns]
            for row in rows
        ],
        next((i for i, row in enumerate(rows) if row == advised), None),
    )


def length_table(report: Report) -> TextTable:
    """Each cell is rounds, tokens a pass and the predicted speed-up."""
    cells = {
        (
            row.draft,
            row.draft_length,
        ): f"{_rounds(row)} · {row.tokens_per_pass:.2f} · {gain(row.predicted_speedup)}"
        for row in report.results
    }
    return by_length(report, cells)


def by_length(report: Report, cells: Mapping[tuple[str, Length], str]) -> TextTable:
    """A column for each draft. Not every draft has every length."""
    labels, drafts = report.draft_labels(), dict.fromkeys(draft for draft, _ in cells)
    return TextTable(
        ["length", *(labels[draft] for draft in drafts)],
        [
            [report.length_label(length), *(cells.get((draft, length), "–") for draft in drafts)]
            for length in dict.fromkeys(length for _, length in cells)
        ],
    )


def category_table(report: Report) -> TextTable:
    """Each cell is tokens a pass and the predicted speed-up."""
    labels, rows, headings = report.draft_labels(), defaultdict(list), {}
    for row in report.categories:
        headings[row.draft] = f"{labels[row.draft]}, length {row.draft_length}"
        rows[row.category, row.prompts].append(f"{row.tokens_per_pass:.2f} · {gain(row.predicted_speedup)}")
    return TextTable(
        ["category", "prompts", *headings.values()],
        [[name, f"{prompts:,}", *cells] for (name, prompts), cells in rows.items()],
    )


def category_advice_table(report: Report) -> TextTable:
    labels, rows = report.draft_labels(), []
    for one in report.category_advice:
        advice = f"{labels[one.draft]}, length {one.draft_length}"
        advice = advice if one.predicted_speedup >= EVEN_UP_TO else f"don't speculate (at best {advice})"
        figures = f"{one.tokens_per_pass:.2f}", gain(one.predicted_speedup, one.predicted_interval)
        rows.append([one.subject, f"{one.prompts:,}", advice, *figures])
    return TextTable(["category", "prompts", "advice", "tokens a pass", "predicted"], rows)


def variant_table(report: Report) -> TextTable:
    labels = report.draft_labels()
    return TextTable(
        ["setting", "draft", "best length", "tokens a pass", "predicted"],
        [
            [
                one.subject,
                labels[one.draft],
                str(one.draft_length),
                f"{one.tokens_per_pass:.2f}",
                gain(one.predicted_speedup, one.predicted_interval),
            ]
            for one in report.variants
        ],
    )


def miss_table(diagnosis: Diagnosis, family: str) -> TextTable:
    """A cause has a share of the misses. The other groups also have a miss rate."""

    def cells(group: MissGroup) -> list[str]:
        rate = [] if family == "cause" else [f"{group.misses / max(1, group.tokens):.0%} of {group.tokens:,}"]
        mended = f"{group.tokens_per_pass:.2f} · {gain(group.predicted_speedup)}"
        return [group.label, f"{group.misses / max(1, diagnosis.misses):.0%}", *rate, mended]

    rate = [] if family == "cause" else ["missed"]
    rows = [cells(group) for group in diagnosis.groups if group.family == family]
    return TextTable([FAMILIES[family], "of misses", *rate, "if mended"], rows)


def batch_table(report: Report) -> TextTable:
    """For each load, the target alone and then each draft."""
    labels, rows = report.draft_labels(), []
    if not report.loads:
        predicted = (
            (labels[one.draft], one.batch, one.draft_length, gain(one.predicted_speedup))
            for one in report.batches
        )
        return TextTable(
            ["draft", "requests", "length", "predicted"], [[*map(str, row)] for row in predicted]
        )
    for batch, together in groupby(report.batches, key=lambda one: one.batch):
        own = list(together)
        rows.append(["no draft", str(batch), "", *_service_cells(own[0].alone, "")])
        for one in own:
            cells = _service_cells(one.served, gain(one.measured_speedup))
            rows.append([labels[one.draft], str(batch), str(one.draft_length), *cells])
    times = ["first token, ms: p50 · p95", "each token, ms: p50 · p95"]
    return TextTable(["draft", "requests", "length", "speed-up", "tokens a second", *times], rows)


def _service_cells(service: Service | None, speedup: str) -> list[str]:
    assert service
    times = (
        " · ".join(f"{1000 * one:,.0f}" for one in pair or ()) or "–" for pair in (service.ttft, service.tpot)
    )
    return [speedup, f"{service.tokens_per_second:,.1f}", *times]


def _rounds(row: Result) -> str:
    return f"{'' if row.rounds_exact else '≈'}{row.rounds:,}"
