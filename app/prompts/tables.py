"""The rows of a CSV or TSV file, below whichever line is its header."""

import csv
import io
import re
from itertools import islice

from ..errors import DraftscopeError
from .fields import BOOKKEEPING, FIELDS, PROMPT_FIELDS, WANTED, field_name
from .rows import Row

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # rows; titles and notes may stand above it
_BAD_QUOTES = (
    "a quotation mark is not closed, or text follows it. Quote the whole cell, and double its marks."
)


def is_header(line: str, rows: list[str]) -> bool:
    """Several bare names, of which one is a prompt's. "Question, please" needs `rows` that bear it out."""
    cells = [field_name(cell).strip('"') for cell in re.split(f"[{_DELIMITERS}]", line)]
    if len(cells) < 2 or not all(map(str.isidentifier, cells)) or set(cells).isdisjoint(PROMPT_FIELDS):
        return False
    prose = re.search("([,;]) ", line)
    known = sum(cell in FIELDS or bool(BOOKKEEPING.fullmatch(cell)) for cell in cells)
    return not prose or known > 1 or (bool(rows) and all(prose[1] in row for row in rows))


def table_rows(text: str, name: str) -> list[Row]:
    if not text.strip():
        return []
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    scores = {delimiter: _header(text, delimiter) for delimiter in _DELIMITERS}
    best = max(known for known, _ in scores.values())
    if not best:
        first = text.strip().partition("\n")[0][:60]
        raise DraftscopeError(
            f"{name} begins with {first!r} and has no prompt column. Add a header row that names it "
            f"{WANTED}; or name the file .txt if it holds a prompt a line."
        )
    # A lone column's header fits every delimiter, so each is tried on the rows.
    readings, problems = [], []
    for delimiter, (known, header) in scores.items():
        try:
            if known == best:
                readings.append(_below(header, _cells(text, delimiter, name), name))
        except DraftscopeError as problem:
            problems.append(problem)
    if not readings:
        raise problems[0]
    return min(readings, key=lambda rows: sum(isinstance(row, DraftscopeError) for _, row in rows))


def _header(text: str, delimiter: str) -> tuple[int, int]:
    """How many known names the likeliest header has, and its line."""
    found = [(0, 0)]
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN), start=1):
        names = {field_name(field_name(cell).strip('"')) for cell in line.split(delimiter)}
        if not names.isdisjoint(PROMPT_FIELDS):
            found.append((len(names & FIELDS), number))
    return max(found, key=lambda header: header[0])


def _cells(text: str, delimiter: str, name: str) -> list[tuple[int, list[str] | None]]:
    """Each row with the line that it starts on. None is a line whose quotation marks are wrong."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[tuple[int, list[str] | None]] = []
    while True:
        line = reader.line_num + 1
        try:
            rows.append((line, next(reader)))
        except StopIteration:
            return rows
        except csv.Error:
            if delimiter == "\t" and "\t" in text:  # tab-separated files often quote nothing
                return [(number, row.split("\t")) for number, row in enumerate(text.split("\n"), start=1)]
            if reader.line_num > line:  # there is no telling where this row ends and the next begins
                raise DraftscopeError(f"{name}, line {line}: {_BAD_QUOTES}") from None
            rows.append((line, None))


def _below(header_line: int, rows: list[tuple[int, list[str] | None]], name: str) -> list[Row]:
    names = [field_name(cell) for line, cells in rows if line == header_line for cell in cells or []]
    if twice := next((field for field in names if field in FIELDS and names.count(field) > 1), None):
        raise DraftscopeError(f"{name} has two columns named {twice}. Rename one.")
    return [(f"line {line}", _named(cells, names)) for line, cells in rows if line > header_line]


def _named(cells: list[str] | None, names: list[str]) -> object:
    if cells is None:
        return DraftscopeError(_BAD_QUOTES)
    cells = [cell.strip().strip("\x1a") for cell in cells]
    if list(map(field_name, cells)) == names:  # joined files repeat the header
        return None
    if any(cells[len(names) :]):
        return DraftscopeError(
            f"it has {len(cells)} cells and the header has {len(names)}. "
            "Put quotation marks around a prompt that holds the separator."
        )
    return dict.fromkeys(names) | dict(zip(names, cells, strict=False))
