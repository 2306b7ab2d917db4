"""Reads text and saved results, and says what is wrong with a file that cannot be used."""

import io
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, TextIO, TypeVar, overload

import chardet
from pydantic import ValidationError

from ..errors import DraftscopeError, first_problem
from ..paths import user_path
from .records import FORMAT, Document

_Kind = TypeVar("_Kind", bound=Document)
_Other = TypeVar("_Other", bound=Document)

# Those in which editors and spreadsheets save. With every other to choose from, short files are misread.
_UNICODE = ["ascii", "utf-8", "utf-8-sig", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "-le", "-be"))]
_LEGACY = {
    **{f"cp{page}": f"Windows-{page}" for page in (874, *range(1250, 1259))},
    "cp932": "Shift JIS",
    "cp949": "Windows-949 (EUC-KR)",
    "gb18030": "GB18030 (GBK)",
    "big5hkscs": "Big5",
}
_TELLING_BYTES = 2**23  # the start of a file, by which its encoding is judged


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[BinaryIO]:
    """A file that can be read more than once, even if it is a pipe."""
    file = user_path(path)
    try:
        with file.open("rb") as data:
            if data.seekable():
                yield data
                return
            with TemporaryFile() as copy:
                shutil.copyfileobj(data, copy)
                copy.seek(0)
                yield copy
    except OSError as error:
        raise DraftscopeError(f"Cannot read {file.name or file}: {error.strerror}. Check the path.") from None


def read_bytes(path: str | PathLike[str]) -> bytes:
    with opened(path) as data:
        return data.read()


@contextmanager
def as_text(data: BinaryIO, name: str) -> Iterator[tuple[TextIO, list[str]]]:
    """The text, with its line ends as newlines, and a note if its encoding was a guess."""
    start = data.read(_TELLING_BYTES + 1)
    encoding = chardet.detect(
        start,
        max_bytes=_TELLING_BYTES,
        include_encodings=[*_UNICODE, *_LEGACY],
        no_match_encoding="utf-8",
        compat_names=False,
    )["encoding"]
    if encoding is None:
        raise DraftscopeError(f"{name} is not a text file. Save it as UTF-8 text with no control characters.")
    encoding = encoding.replace("ascii", "utf-8")  # more than ASCII may follow the start
    legacy = _LEGACY.get(encoding)
    guess = f"{name} is not valid UTF-8, and was read as {legacy}. If that is wrong, save it as UTF-8."
    data.seek(0)
    with io.TextIOWrapper(data, encoding) as text:
        try:
            yield text, [guess] if legacy and not start.isascii() else []
        except UnicodeDecodeError as error:
            place = data.tell() - len(error.object) + error.start
            data.seek(0)
            line = data.read(place).count(b"\n") + 1
            raise DraftscopeError(
                f"{name} is cut off or damaged at line {line}, where it is not valid "
                f"{legacy or encoding.upper()}. Save it again as UTF-8."
            ) from None


def read_text(path: str | PathLike[str]) -> str:
    with opened(path) as data, as_text(data, Path(path).name) as (text, _):
        return text.read()


@overload
def read_document(path: str | PathLike[str], kind: type[_Kind], other: type[_Other], /) -> _Kind | _Other: ...
@overload
def read_document(path: str | PathLike[str], *kinds: type[_Kind]) -> _Kind: ...
def read_document(path: str | PathLike[str], *kinds: type[Document]) -> Document:
    """Open a saved file of one of `kinds`."""
    name = Path(path).name
    fields = _parse(read_text(path), name)
    wanted = {kind.model_fields["kind"].default: kind for kind in kinds}
    version, found = fields.get("format"), fields.get("kind")
    if type(version) is int and version > FORMAT:
        raise DraftscopeError(
            f"{name} has format {version}, and this Draftscope reads up to {FORMAT}. Upgrade Draftscope."
        )
    if version is None or not isinstance(found, str):
        raise DraftscopeError(f"{name} is JSON, but not a file that Draftscope saved.")
    if found not in wanted:
        needed = " or ".join("file of prices" if kind == "prices" else kind for kind in wanted)
        raise DraftscopeError(f"{name} holds a {found[:40]!r}, and this needs a {needed}.")
    try:
        return wanted[found].model_validate(fields)
    except ValidationError as error:
        raise DraftscopeError(f"{name} is damaged or was edited. {first_problem(error)}.") from None


def _parse(text: str, name: str) -> dict[str, object]:
    if not text.strip():
        raise DraftscopeError(f"{name} is empty. Save it again.")
    try:
        fields = json.loads(text)
        if re.search(r"\\u[dD]", text):  # JSON can spell half a character; text cannot
            json.dumps(fields, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        if text.lstrip().startswith("{"):
            raise DraftscopeError(
                f"{name} is cut off or damaged at line {error.lineno}, column {error.colno}. Save it again."
            ) from None
        raise DraftscopeError(f"{name} is not JSON. Choose a .json file that Draftscope saved.") from None
    except (RecursionError, ValueError):
        raise DraftscopeError(f"{name} is damaged: it holds values that Draftscope never writes.") from None
    return fields if isinstance(fields, dict) else {}
