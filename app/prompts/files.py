"""Splits a prompt file into rows: lines of text, a table, JSON or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from ..errors import DraftscopeError
from ..trace.reading import read_text
from .rows import FIELDS, PROMPT_FIELDS, WANTED, Prompts, field_name, prompts_from

Row = tuple[str, object]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # rows; titles and notes may stand above it
_SPACE = re.compile(r"[\s\ufeff\x1a]*")  # joined files have a byte-order mark at each join
_OPENS_JSON = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')


def read_prompts(path: str | PathLike[str]) -> Prompts:
    file = Path(path)
    text, suffix = read_text(file), file.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson"):
        return prompts_from(_json_rows(text, file.name), file.name)
    if suffix in (".csv", ".tsv", ".tab"):
        return prompts_from(_table_rows(text, file.name), file.name)
    if suffix in (".yaml", ".yml", ".toml", ".xml", ".html", ".rtf", ".pdf"):
        raise DraftscopeError(f"Draftscope does not read {suffix} files. Save it as text, CSV or JSON Lines.")
    return prompts_in(text, file.name)


def prompts_in(text: str, name: str) -> Prompts:
    """Text of no stated format: a prompt a line, unless it is plainly JSON or a table."""
    lines = [(f"line {number}", line.strip()) for number, line in enumerate(text.split("\n"), start=1)]
    lines = [(place, line) for place, line in lines if line.strip("\x1a\ufeff")]
    if _OPENS_JSON.match(text):
        with suppress(_NotJson):  # a prompt may itself begin with some JSON
            return prompts_from(_json_rows(text, name), name)
    if any(_is_header(line) for _, line in lines[:3]):
        return prompts_from(_table_rows(text, name), name)
    return prompts_from(lines[1:] if lines and field_name(lines[0][1]) in PROMPT_FIELDS else lines, name)


def _is_header(line: str) -> bool:
    """Several bare names, of which one is a prompt's."""
    cells = [field_name(cell).strip('"') for cell in re.split(f"[{_DELIMITERS}]", line)]
    return len(cells) > 1 and all(map(str.isidentifier, cells)) and not set(cells).isdisjoint(PROMPT_FIELDS)


class _NotJson(DraftscopeError):
    pass


def _json_rows(text: str, name: str) -> list[Row]:
    values = list(_json_values(text, name))
    if len(values) != 1:
        return values
    [(place, value)] = values
    if isinstance(value, dict):
        value = _listed_in(value, name)
    if not isinstance(value, list) or all(isinstance(item, dict) and _is_message(item) for item in value):
        return [(place, value)]
    return [(f"item {number}", item) for number, item in enumerate(value, start=1)]


def _is_message(item: dict[str, Any]) -> bool:
    return {"role", "content"} <= set(map(field_name, item))


def _listed_in(value: dict[str, Any], name: str) -> object:
    """The rows of {"prompts": [...]} or of columns side by side; else the object, which is itself a row."""
    fields = {field_name(key): item for key, item in value.items()}
    lists = {key: item for key, item in fields.items() if isinstance(item, list) and item}
    named = next((key for key in PROMPT_FIELDS if key in fields), None)
    if named in lists and named not in ("messages", "conversations", "turns"):
        if all(isinstance(item, str) for item in lists[named]):
            columns = {key: item for key, item in lists.items() if len(item) == len(lists[named])}
            return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    elif named is None and len(lists) > 1 and "prompts" not in lists:
        found = " and ".join(repr(key[:30]) for key in list(lists)[:2])
        raise DraftscopeError(f"{name} has several lists, such as {found}. Name the one to use prompts.")
    elif named is None and lists:
        return lists.get("prompts") or next(iter(lists.values()))
    return value


def _json_values(text: str, name: str) -> Iterator[Row]:
    """One value after another, which covers JSON and JSON Lines under either name."""
    decoder, line, end = json.JSONDecoder(), 1, 0
    before = 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, before = line + text.count("\n", before, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _NotJson(
                f"{name} is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}). "
                "Mend it there, or name the file .txt if it holds a prompt a line."
            ) from None
        except (ValueError, RecursionError):
            raise _NotJson(
                f"{name}, line {line}: a value is too long or too deeply nested. Remove it."
            ) from None
        if not isinstance(value, str | list | dict | None):
            raise _NotJson(f"{name}, line {line}: a bare number or boolean is not a prompt. Remove it.")
        yield f"line {line}", value


def _table_rows(text: str, name: str) -> list[Row]:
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
    problems = []
    for delimiter, (known, header) in scores.items():
        try:
            if known == best:
                return _below(header, _cells(text, delimiter, name), name)
        except DraftscopeError as problem:
            problems.append(problem)
    raise problems[0]


def _header(text: str, delimiter: str) -> tuple[int, int]:
    """How many known names the likeliest header has, and its line."""
    found = [(0, 0)]
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN), start=1):
        names = {field_name(field_name(cell).strip('"')) for cell in line.split(delimiter)}
        if not names.isdisjoint(PROMPT_FIELDS):
            found.append((len(names & FIELDS), number))
    return max(found, key=lambda header: header[0])


def _cells(text: str, delimiter: str, name: str) -> list[tuple[int, list[str]]]:
    """Each row with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        if delimiter == "\t" and "\t" in text:  # tab-separated files often quote nothing
            return [(number, row.split("\t")) for number, row in enumerate(text.split("\n"), start=1)]
        raise DraftscopeError(
            f"{name}, line {line}: a quotation mark is not closed, or text follows it. "
            "Quote the whole cell, and double the marks inside it."
        ) from None
    return rows


def _below(header_line: int, rows: list[tuple[int, list[str]]], name: str) -> list[Row]:
    names = [field_name(cell) for line, cells in rows if line == header_line for cell in cells]
    if twice := next((field for field in names if field in FIELDS and names.count(field) > 1), None):
        raise DraftscopeError(f"{name} has two columns named {twice}. Rename one.")
    found: list[Row] = []
    for line, cells in rows:
        cells = [cell.strip().strip("\x1a") for cell in cells]
        if line <= header_line or not any(cells) or list(map(field_name, cells)) == names:
            continue
        if any(cells[len(names) :]):
            raise DraftscopeError(
                f"{name}, line {line}: it has {len(cells)} cells and the header has {len(names)}. "
                "Put quotation marks around a prompt that holds the separator."
            )
        found.append((f"line {line}", dict.fromkeys(names) | dict(zip(names, cells, strict=False))))
    return found
