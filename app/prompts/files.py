"""Reads a prompt file in whichever format it has: lines of text, a table, JSON, JSON Lines or Parquet.

Rows are read one at a time, so a sample takes memory for itself and not for the file.
"""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from ..errors import DraftscopeError, first_line
from ..trace.reading import as_text, opened
from .fields import PROMPT_FIELDS, field_name
from .json_rows import NotJson, json_lines, json_rows
from .rows import Prompts, Row, read_rows
from .sampling import Sample
from .tables import is_header, table_of
from .text_rows import lines_of

_OPENS_JSON = re.compile(r'\{\s*"|\[\s*[\[{"]')
_PROMPT_KEY = re.compile(rf'"({"|".join(PROMPT_FIELDS)}|role)"\s*:', re.IGNORECASE)
_TELLING_LINES = 200  # these first lines tell the format of a file whose name does not
_PARQUET_BATCH = 256  # rows
_LARGEST_UNPACKED = 2**30  # bytes; a small upload must not fill the memory
_UNREAD = re.compile(
    r"\.(xls[xmb]?|ods|numbers|docx?|odt|rtf|pdf|ya?ml|toml|xml|html?|zip|tar|tgz|bz2|xz|zst|7z"
    r"|arrow|feather|pkl|pickle|sqlite|db)"
)


def read_prompts(path: str | PathLike[str], sample: Sample | None = None) -> Prompts:
    file = Path(path)
    try:
        with opened(file) as data:
            if file.suffix.lower() != ".gz":
                return _read(data, file.name, file.suffix.lower(), sample)
            with closing(_unpacked(data, file.name)) as unpacked:
                return _read(unpacked, file.name, Path(file.stem).suffix.lower(), sample)
    except MemoryError:
        pass  # leaving the handler frees what was read
    raise DraftscopeError(f"{file.name} does not fit in memory. Take a sample of it, or give a part of it.")


def prompts_in(text: str, name: str, sample: Sample | None = None) -> Prompts:
    """From typed or pasted text."""
    return _unnamed_format(io.StringIO(text, newline=None), name, sample)


def _read(data: BinaryIO, name: str, suffix: str, sample: Sample | None) -> Prompts:
    if suffix == ".parquet":
        return read_rows(lambda: _parquet_rows(data, name), name, sample)
    if _UNREAD.fullmatch(suffix):
        raise DraftscopeError(
            f"Draftscope does not read {suffix} files. Save {name} as text, CSV, JSON Lines or Parquet."
        )
    with as_text(data, name) as (text, notes):
        if suffix in (".json", ".jsonl", ".ndjson"):
            found = _json(text, name, sample)
        elif suffix in (".csv", ".tsv", ".tab"):
            found = read_rows(table_of(text, name), name, sample)
        else:
            found = _unnamed_format(text, name, sample)
    return found._replace(notes=notes + found.notes)


def _json(text: TextIO, name: str, sample: Sample | None) -> Prompts:
    try:
        return read_rows(lambda: json_rows(text, name), name, sample)
    except NotJson as error:
        problem = NotJson(str(error))  # without its traceback, which holds the prompts so far
    return read_rows(lambda: json_lines(text, problem), name, sample)


def _unnamed_format(text: TextIO, name: str, sample: Sample | None) -> Prompts:
    """A prompt a line, unless it is plainly JSON or a table."""
    lines = [line for _, line in islice(lines_of(text), _TELLING_LINES)]
    objects = sum(line[0] in "[{" and line[-1] in "]}," and bool(_PROMPT_KEY.search(line)) for line in lines)
    is_json = lines[:1] in (["["], ["{"]) or 2 * objects >= len(lines)
    if is_json or _OPENS_JSON.match("".join(lines[:2])):
        try:
            return read_rows(lambda: json_rows(text, name), name, sample)
        except NotJson:
            if is_json:  # otherwise it is a prompt that begins with some JSON
                raise
    if any(is_header(line, lines[1:] if place == 0 else []) for place, line in enumerate(lines[:3])):
        return read_rows(table_of(text, name), name, sample)
    headed = field_name(lines[0]) in PROMPT_FIELDS
    return read_rows(lambda: islice(lines_of(text), int(headed), None), name, sample)


def _unpacked(data: BinaryIO, name: str) -> BinaryIO:
    """Checked to its end first, of which nothing is kept."""
    unpacked = gzip.GzipFile(fileobj=data, mode="rb")
    try:
        size = unpacked.seek(_LARGEST_UNPACKED)
    except (OSError, EOFError, zlib.error) as error:
        raise DraftscopeError(f"{name} is not a whole gzip file: {first_line(error)}.") from None
    if size == _LARGEST_UNPACKED:
        raise DraftscopeError(f"{name} unpacks to over 1 GB. Unpack it first, or give a part of it.")
    unpacked.seek(0)
    return cast(BinaryIO, unpacked)


def _parquet_rows(data: BinaryIO, name: str) -> Iterator[Row]:
    from pyarrow import ArrowException, parquet  # slow to import, and seldom needed

    try:
        file = parquet.ParquetFile(data, buffer_size=2**20, pre_buffer=False)
        rows = (
            row for batch in file.iter_batches(_PARQUET_BATCH, use_threads=False) for row in batch.to_pylist()
        )
        yield from ((f"row {number}", row) for number, row in enumerate(rows, start=1))
    except (ArrowException, OSError, ValueError, OverflowError) as error:
        raise DraftscopeError(f"{name} is not a whole Parquet file. {first_line(error)}") from None
