"""Reads text and saved results, and says what is wrong with a file that cannot be used."""

import json
import re
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TypeVar, overload

import chardet
from pydantic import ValidationError

from ..errors import DraftscopeError, first_problem
from ..paths import user_path
from .records import FORMAT, Document

_Kind = TypeVar("_Kind", bound=Document)
_Other = TypeVar("_Other", bound=Document)

# With every encoding to choose from, a detector misreads short files.
_UNICODE = ["ascii", "utf-8", "utf-8-sig", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "-le", "-be"))]
_LEGACY = {
    "cp1252": "Windows-1252",
    "cp1251": "Windows-1251",
    "gb18030": "GB18030 (GBK)",
    "cp932": "Shift JIS",
}


def read_bytes(path: str | PathLike[str]) -> bytes:
    file = user_path(path)
    try:
        return file.read_bytes()
    except OSError as error:
        raise DraftscopeError(f"Cannot read {file.name or file}: {error.strerror}. Check the path.") from None


def decode(data: bytes, name: str) -> tuple[str, list[str]]:
    """The text, with its line ends as newlines, and a note if its encoding was a guess."""
    # chardet would take "BMW" for the start of a bitmap, and a colour code or Ctrl-Z for binary data.
    shown = (data[:3].lower() + data[3:]).replace(b"\x1b", b" ").replace(b"\x1a", b" ")
    encoding = chardet.detect(
        shown, include_encodings=[*_UNICODE, *_LEGACY], max_bytes=len(data) + 1, compat_names=False
    )["encoding"]
    try:
        if encoding is None or "\0" in (text := data.decode(encoding)):
            raise DraftscopeError(f"{name} is not a text file. Save it as UTF-8 text.")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DraftscopeError(
            f"{name} is cut off or damaged at line {line}, where it is not valid "
            f"{_LEGACY.get(str(encoding), str(encoding).upper())}. Save it again as UTF-8."
        ) from None
    notes = []
    if (legacy := _LEGACY.get(encoding)) and not data.isascii():
        notes.append(
            f"{name} is not valid UTF-8, and was read as {legacy}. If that is wrong, save it as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n"), notes


def read_text(path: str | PathLike[str]) -> str:
    return decode(read_bytes(path), Path(path).name)[0]


@overload
def read_document(path: str | PathLike[str], kind: type[_Kind], other: type[_Other], /) -> _Kind | _Other: ...
@overload
def read_document(path: str | PathLike[str], *kinds: type[_Kind]) -> _Kind: ...
def read_document(path: str | PathLike[str], *kinds: type[Document]) -> Document:
    """Open a saved file of one of `kinds`."""
    name = Path(path).name
    fields = _parse(_json_text(read_bytes(path), name), name)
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


def _json_text(data: bytes, name: str) -> str:
    """A file as it was saved needs no detector, which is slow on a long one."""
    if data.startswith(b'{"') and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode()
    return decode(data, name)[0]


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
