"""The rows of plain text: its lines."""

from collections.abc import Iterator
from typing import TextIO


def lines_of(text: TextIO) -> Iterator[tuple[str, str]]:
    """From the start, each line that is not blank, after its place."""
    text.seek(0)
    lines = enumerate((line.strip().strip("\x1a\ufeff").strip() for line in text), start=1)
    return ((f"line {number}", line) for number, line in lines if line)
