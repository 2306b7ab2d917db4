"""Reads text and saved results, and says what is wrong with a file that cannot be used."""

import codecs
import json
from os import PathLike
from pathlib import Path
from typing import TypeVar, overload

from pydantic import ValidationError

from ..errors import DraftscopeError, first_problem
from ..paths import user_path
from .records import FORMAT, Document

_Kind = TypeVar("_Kind", bound=Document)
_Other = TypeVar("_Other", bound=Document)

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]


def read_text(path: str | PathLike[str]) -> str:
    """A text file in UTF-8, UTF-16 or Windows-1252, with its line ends as newlines."""
    file = user_path(path)
    try:
        data = file.read_bytes()
    except OSError as error:
        raise DraftscopeError(f"Cannot read {file.name or file}: {error.strerror}. Check the path.") from None
    for encoding in _encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise DraftscopeError(f"{file.name} is not a text file. Save it as UTF-8.")


def _encodings(data: bytes) -> list[str]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return [encoding]
    # Unmarked UTF-16 shows in the zero half of each Latin letter.
    for offset, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        if data[offset::2].count(0) > len(data) / 4:
            return [encoding]
    return ["utf-8", "cp1252"]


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
        raise DraftscopeError(f"{name} holds a {found[:40]!r}, and this needs a {' or '.join(wanted)}.")
    try:
        return wanted[found].model_validate(fields)
    except ValidationError as error:
        raise DraftscopeError(f"{name} is damaged or was edited. {first_problem(error)}.") from None


def _parse(text: str, name: str) -> dict[str, object]:
    if not text.strip():
        raise DraftscopeError(f"{name} is empty. Save it again.")
    try:
        fields = json.loads(text)
        if "\\ud" in text.lower():  # JSON can spell half a character; text cannot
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
