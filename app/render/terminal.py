"""Tracks and tables for a terminal. Text goes in as `Text`, so nothing in it is read as markup."""

import unicodedata
from collections.abc import Mapping

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from ..analysis.comparison import HEADINGS, outcome, table_row
from ..analysis.verdict import closing_sum, count, pair_name, rule, timing_line, verdict
from ..trace.records import Comparison, Round, Trace

_STYLES = {
    "accepted": ("✓", "green"),
    "rejected": ("✗", "red"),
    "discarded": ("~", "dim"),
    "correction": ("↳", "bold blue"),
    "bonus": ("+", "bold magenta"),
    "agreed": (" ", ""),
}
_TONES = {"faster": "bold green", "slower": "bold red"}
LEGEND = "✓ accepted  ✗ rejected  │ the cut  ~ discarded  ↳ correction  + bonus"


def plain(text: str, style: str = "") -> Text:
    """Text with its control characters spelled out, so that a model cannot drive the terminal."""
    safe = (c if c in "\n\t" or unicodedata.category(c) not in ("Cc", "Cs") else repr(c)[1:-1] for c in text)
    return Text("".join(safe), style=style)


def heading(trace: Trace) -> RenderableType:
    where = f"{trace.environment.hardware}; {trace.target.kernel} kernel, {trace.target.precision}"
    return Group(
        plain(pair_name(trace), "bold"), plain(where, "dim"), plain(rule(trace.settings)), Text(LEGEND)
    )


def track(number: int, round_: Round, labels: Mapping[int, str], width: int) -> RenderableType:
    """The draft's row above the target's, wrapped to `width`."""
    title = f"\nRound {number}  +{count(len(round_.emitted_ids), 'token')}  {round_.seconds * 1000:.0f} ms"
    lines = [Text(title, style="bold")]
    for i in range(len(round_.target_ids)):
        cells = [_cell(*shown, labels) if shown else Text() for shown in _column(round_, i)]
        size = max(cell.cell_len for cell in cells) + 1
        if i == 0 or lines[-1].cell_len + size + 2 > width:
            lines += [Text.assemble(("  draft  ", "yellow")), Text.assemble(("  target ", "blue"))]
        for line, cell in zip(lines[-2:], cells, strict=True):
            cell.pad_right(size - cell.cell_len)
            line.append("│ " if round_.rejected and i == round_.accepted else "", "bold red").append(cell)
    return Group(*lines)


def _column(round_: Round, i: int) -> tuple[tuple[int, str] | None, tuple[int, str]]:
    drafted = i < len(round_.draft_ids)
    if i < round_.accepted:
        return (round_.draft_ids[i], "accepted"), (round_.target_ids[i], "agreed")
    if i < len(round_.emitted_ids):
        own = (round_.emitted_ids[i], "correction" if drafted else "bonus")
        return (round_.draft_ids[i], "rejected") if drafted else None, own
    return (round_.draft_ids[i], "discarded") if drafted else None, (round_.target_ids[i], "discarded")


def _cell(token: int, state: str, labels: Mapping[int, str]) -> Text:
    mark, style = _STYLES[state]
    label = labels.get(token, f"<id {token}>").translate(str.maketrans(" \n\t", "·↵⇥"))
    return plain(f"{mark} {label}", style)


def coloured_text(trace: Trace) -> Text:
    text = Text()
    for round_ in trace.rounds:
        own = "correction" if round_.rejected else "bonus"
        for i, piece in enumerate(round_.pieces):
            text.append(plain(piece, _STYLES["accepted" if i < round_.accepted else own][1]))
    return text


def conclusion(trace: Trace) -> RenderableType:
    said, closing = verdict(trace), closing_sum(trace)
    return Group(
        Text("\n").append(coloured_text(trace)).append("\n"),
        Text.assemble((said.headline, _TONES.get(said.tone, "bold")), " ", said.detail),
        *([Text(closing)] if closing else []),
        Text(timing_line(trace), style="dim"),
        *(plain(note, "yellow") for note in said.notes),
    )


def comparison_report(comparison: Comparison) -> RenderableType:
    result = outcome(comparison)
    table = Table("")
    texts: list[Text] = []
    for column in comparison.columns:
        table.add_column(plain(column.label), justify="right", overflow="fold")
        body = coloured_text(column.trace) if column.trace else plain(f"Failed. {column.error}", "red")
        texts += [plain(f"\n{column.label}", "bold"), body]
    for row in zip(HEADINGS, *map(table_row, comparison.columns), strict=True):
        table.add_row(*row)
    return Group(
        *texts,
        Text(),
        table,
        plain(result.headline, "bold"),
        plain(result.reason),
        *(plain(warning, "yellow") for warning in result.warnings),
    )
