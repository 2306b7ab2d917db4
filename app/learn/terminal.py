"""The one-pass table for a terminal."""

import rich.table
from rich.console import Group, RenderableType
from rich.text import Text

from ..terminal.text import plain, token_text
from ..trace.words import short_name
from .records import Inspection, Reading, Row


def table_report(table: Inspection) -> RenderableType:
    readings = {role: found for role, found in (("target", table.target), ("draft", table.draft)) if found}
    grid = rich.table.Table("reads", caption="✓ matches the next token of the text")
    for role in readings:
        grid.add_column(f"{role} predicts", overflow="fold")
        grid.add_column("p", justify="right")
        grid.add_column("loss", justify="right")
    for rows in zip(*(reading.rows for reading in readings.values()), strict=True):
        grid.add_row(token_text(rows[0].token), *(cell for row in rows for cell in _cells(row)))
    return Group(grid, *map(_timing, readings.values()))


def _cells(row: Row) -> list[RenderableType]:
    predicted = Text("✓ " if row.agrees else "  ").append(token_text(row.predicted))
    return [predicted, f"{row.p:.0%}", "" if row.loss is None else f"{row.loss:.2f}"]


def _timing(reading: Reading) -> Text:
    return plain(
        f"{short_name(reading.model.name)}: one pass {reading.seconds * 1000:.0f} ms, token by token "
        f"{reading.stepwise_seconds * 1000:.0f} ms; "
        f"logits differ by at most {reading.stepwise_difference:.1g}."
    )
