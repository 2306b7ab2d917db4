"""The rows of plain text: its lines."""

import re
from collections.abc import Iterator
from typing import TextIO

FENCE = re.compile(r"```\w{0,9}")  # around what was copied from a chat or a README


def lines_of(text: TextIO) -> Iterator[tuple[str, str]]:
    """From the start, each line that is not blank, after its place."""
    text.seek(0)
    lines = enumerate((line.strip().strip("\x1a\ufeff").strip() for line in text), start=1)
    return ((f"line {number}", line) for number, line in lines if line and not FENCE.fullmatch(line))
