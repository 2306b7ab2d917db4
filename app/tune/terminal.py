"""A concluded report for a terminal."""

from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from ..terminal.text import plain
from .advice import heads_hint, leader
from .diagnosis import FAMILIES, diagnosis_notes
from .records import Advice, Length, Report
from .server_records import ServerReport
from .server_view import TITLES, server_tables
from .tables import (
    TextTable,
    batch_table,
    by_length,
    category_advice_table,
    category_table,
    finalist_table,
    length_table,
    miss_table,
    variant_table,
)

_LONGEST_WORD = 22


def print_report(console: Console, report: Report) -> None:
    _print_advice(console, report.advice)
    if not report.results:
        return
    _print(console, "Speed-up, with 95% intervals over prompts", finalist_table(report))
    _print(console, "Every length: rounds · tokens a pass · predicted speed-up", length_table(report))
    _print(console, "By category: tokens a pass · predicted speed-up", category_table(report))
    _print(console, "The best setting for each category", category_advice_table(report))
    _print(console, "Concurrent requests", batch_table(report))
    _print(console, "Varied settings", variant_table(report))
    _print_misses(console, report)
    for engine in report.engines:
        least = f" {engine.least} or later" if engine.least else ""
        console.print(plain(f"\n{engine.engine}{least} (checked against {engine.version})", "bold"))
        for note in engine.notes:
            console.print(plain(note, "dim"))
        if engine.code:
            console.print(plain(engine.code), soft_wrap=True)  # a wrapped line would not paste
    if hint := heads_hint(report):
        console.print(plain(f"\n{hint}", "dim"))


def print_what_if(console: Console, report: Report, speedups: Mapping[tuple[str, Length], float]) -> None:
    cells = {key: f"{speedup:.2f}×" for key, speedup in speedups.items()}
    _print(console, "Predicted from your step times", by_length(report, cells))
    console.print(
        plain("For advice from these times, save them with draftscope prices, and give --prices.", "dim")
    )


def print_server_report(console: Console, report: ServerReport) -> None:
    _print_advice(console, report.advice)
    for name, table in server_tables(report).items():
        _print(console, TITLES[name], table)


def _print_misses(console: Console, report: Report) -> None:
    """The leading draft's in full, and one sentence for each of the others."""
    for diagnosis in sorted(report.diagnoses, key=lambda one: one.draft != leader(report).draft):
        console.print(plain(f"\n{diagnosis.lead}", "bold"))
        if diagnosis.draft == leader(report).draft:
            for family in FAMILIES:
                _print(console, "", miss_table(diagnosis, family))
            if tokens := [f"{one.token!r} {one.misses:,}" for one in diagnosis.most_missed]:
                console.print(plain(f"\nMost missed: {', '.join(tokens)}"))
    for note in diagnosis_notes(report):
        console.print(plain(note, "dim"))


def _print_advice(console: Console, advice: Advice | None) -> None:
    if advice:
        console.print(plain(advice.headline, "bold green" if advice.draft else "bold"), plain(advice.detail))
        for note in advice.notes:
            console.print(plain(note, "yellow"))


def _print(console: Console, title: str, table: TextTable) -> None:
    if not table.rows:
        return
    crowded = len(table.headings) > 5
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for i, heading in enumerate(table.headings):
        words = [word for cell in (heading, *(row[i] for row in table.rows)) for word in cell.split()]
        # Wide enough for whole words, and no wider if the terminal is narrow.
        width = (
            min(_LONGEST_WORD, max(map(len, words), default=1)) if console.width < 110 and crowded else None
        )
        drawn.add_column(plain(heading), justify="right" if i else "left", overflow="fold", width=width)
    for i, row in enumerate(table.rows):
        cells = (plain(cell.replace("× (", "×\n(")) for cell in row)
        drawn.add_row(*cells, style="bold" if i == table.marked else None)
    console.print(plain(f"\n{title}" if title else "", "bold"), drawn)
