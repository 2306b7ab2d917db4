"""Splits a prompt file into rows: lines of text, a table, JSON, JSON Lines or Parquet."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from ..errors import DraftscopeError, first_line
from ..trace.reading import decode, read_bytes
from .fields import CHAT_FIELDS, PROMPT_FIELDS, as_fields, field_name
from .rows import Prompts, Row, prompts_from
from .tables import is_header, table_rows

_SPACE = re.compile(r"[\s\ufeff\x1a]*")  # joined files have a byte-order mark at each join
_OPENS_JSON = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')
_PROMPT_KEY = re.compile(rf'"({"|".join(PROMPT_FIELDS)}|role)"\s*:', re.IGNORECASE)
_LARGEST_UNPACKED = 2**30  # bytes; a small upload must not fill the memory
_UNREAD = re.compile(
    r"\.(xls[xmb]?|ods|numbers|docx?|odt|rtf|pdf|ya?ml|toml|xml|html?|zip|tar|tgz|bz2|xz|zst|7z"
    r"|arrow|feather|pkl|pickle|sqlite|db)"
)


def read_prompts(path: str | PathLike[str]) -> Prompts:
    file = Path(path)
    data, name, suffix = read_bytes(file), file.name, file.suffix.lower()
    if suffix == ".gz":
        data, suffix = _unpacked(data, name), Path(file.stem).suffix.lower()
    if suffix == ".parquet":
        return prompts_from(_parquet_rows(data, name), name)
    if _UNREAD.fullmatch(suffix):
        raise DraftscopeError(
            f"Draftscope does not read {suffix} files. Save {name} as text, CSV, JSON Lines or Parquet."
        )
    text, notes = decode(data, name)
    if suffix in (".json", ".jsonl", ".ndjson"):
        found = prompts_from(json_rows(text, name), name)
    elif suffix in (".csv", ".tsv", ".tab"):
        found = prompts_from(table_rows(text, name), name)
    else:
        found = prompts_in(text, name)
    return found._replace(notes=notes + found.notes)


def prompts_in(text: str, name: str) -> Prompts:
    """Text of no stated format: a prompt a line, unless it is plainly JSON or a table."""
    lines = _lines(text)
    texts = [line for _, line in lines]
    objects = sum(line[0] in "[{" and line[-1] in "]}," and bool(_PROMPT_KEY.search(line)) for line in texts)
    is_json = texts[:1] in (["["], ["{"]) or 2 * objects >= len(texts)
    if is_json or _OPENS_JSON.match(text):
        try:
            return prompts_from(_rows_in(list(_json_values(text, name)), name), name)
        except _NotJson:
            if is_json:  # otherwise it is a prompt that begins with some JSON
                raise
    if any(is_header(line, texts[1:] if place == 0 else []) for place, line in enumerate(texts[:3])):
        return prompts_from(table_rows(text, name), name)
    return prompts_from(lines[1:] if lines and field_name(lines[0][1]) in PROMPT_FIELDS else lines, name)


def _lines(text: str) -> list[tuple[str, str]]:
    lines = enumerate((line.strip().strip("\x1a\ufeff") for line in text.split("\n")), start=1)
    return [(f"line {number}", line) for number, line in lines if line]


def _unpacked(data: bytes, name: str) -> bytes:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(_LARGEST_UNPACKED)
    except (OSError, EOFError, zlib.error) as error:
        raise DraftscopeError(f"{name} is not a whole gzip file: {first_line(error)}.") from None
    if len(data) == _LARGEST_UNPACKED:
        raise DraftscopeError(f"{name} unpacks to over 1 GB. Give a part of it.")
    return data


def _parquet_rows(data: bytes, name: str) -> list[Row]:
    from pyarrow import ArrowException, BufferReader, parquet  # slow to import, and seldom needed

    try:
        rows = parquet.ParquetFile(BufferReader(data)).read(use_threads=False).to_pylist()
    except (ArrowException, OSError, ValueError, OverflowError) as error:
        raise DraftscopeError(f"{name} is not a whole Parquet file. {first_line(error)}") from None
    return [(f"row {number}", row) for number, row in enumerate(rows, start=1)]


class _NotJson(DraftscopeError):
    pass


def json_rows(text: str, name: str) -> list[Row]:
    try:
        return _rows_in(list(_json_values(text, name)), name)
    except _NotJson:
        rows = [(place, _json_line(line)) for place, line in _lines(text)]
        whole = sum(not isinstance(row, DraftscopeError) for _, row in rows)
        if 2 * whole < len(rows) or text.split(maxsplit=1)[0] == "[":
            raise
        return rows  # JSON Lines, where a broken line does not touch the others


def _json_line(line: str) -> object:
    try:
        if isinstance(value := json.loads(line), str | list | dict | None):
            return value
    except (ValueError, RecursionError):
        return DraftscopeError("it is cut off or is not valid JSON.")
    return DraftscopeError("a bare number or boolean is not a prompt.")


def _rows_in(values: list[Row], name: str) -> list[Row]:
    if len(values) != 1:
        return values
    [(place, value)] = values
    rows, shared = _listed_in(value, name) if isinstance(value, dict) else (value, {})
    if not isinstance(rows, list):
        return values
    if all(isinstance(item, dict) and _is_message(item) for item in rows):
        return [(place, shared | {"messages": rows})]
    return [(f"item {number}", shared | as_fields(item)) for number, item in enumerate(rows, start=1)]


def _is_message(item: dict[str, Any]) -> bool:
    names = set(map(field_name, item))
    return any(pair <= names for pair in ({"role", "content"}, {"role", "tool_calls"}, {"from", "value"}))


def _listed_in(value: dict[str, Any], name: str) -> tuple[object, dict[str, Any]]:
    """The rows of {"prompts": [...]} or of columns side by side, and the fields that they share."""
    fields = as_fields(value)
    lists = {key: item for key, item in fields.items() if isinstance(item, list) and item}
    named = next((key for key in PROMPT_FIELDS if key in fields), None)
    if named in lists and named not in CHAT_FIELDS and all(isinstance(item, str) for item in lists[named]):
        columns = {key: fields.pop(key) for key, item in lists.items() if len(item) == len(lists[named])}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], fields
    if named or not lists:
        return None, {}  # the object is itself a row
    if len(lists) > 1 and "prompts" not in lists:
        found = " and ".join(repr(key[:30]) for key in list(lists)[:2])
        raise DraftscopeError(f"{name} has several lists, such as {found}. Name the one to use prompts.")
    return fields.pop("prompts" if "prompts" in lists else next(iter(lists))), fields


def _json_values(text: str, name: str) -> Iterator[Row]:
    """One value after another, which covers JSON and JSON Lines under either name."""
    decoder, line, end = json.JSONDecoder(), 1, 0
    before = 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, before = line + text.count("\n", before, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            reason = re.sub("( starting)? at$", "", error.msg)
            raise _NotJson(
                f"{name} is not valid JSON at line {error.lineno}, column {error.colno} ({reason}). "
                "Mend or remove that line."
            ) from None
        except (ValueError, RecursionError):
            raise _NotJson(
                f"{name}, line {line}: a value is too long or too deeply nested. Remove it."
            ) from None
        if not isinstance(value, str | list | dict | None):
            raise _NotJson(f"{name}, line {line}: a bare number or boolean is not a prompt. Remove it.")
        yield f"line {line}", value
