"""Writes files whole or not at all."""

import os
import secrets
from os import PathLike
from pathlib import Path

from ..errors import DraftscopeError
from ..paths import user_path


def check_writable(path: str | PathLike[str]) -> Path:
    """Refuse a destination now, before minutes of work go into its contents."""
    file = user_path(path)
    if file.is_dir():
        raise DraftscopeError(f"Cannot write {file}: it is a folder. Give a file name.")
    if not file.parent.is_dir():
        raise DraftscopeError(f"Cannot write {file}: there is no folder {file.parent}. Create it first.")
    if not os.access(file if file.exists() else file.parent, os.W_OK):
        raise DraftscopeError(f"Cannot write {file}: permission denied. Choose another place.")
    return file


def write_text(path: str | PathLike[str], text: str, *, encoding: str = "utf-8") -> None:
    file = check_writable(path)
    try:
        if file.exists() and not file.is_file():
            file.write_text(text, encoding=encoding)  # a pipe or device must not be replaced
        else:
            _replace(file.resolve(), text.encode(encoding))
    except OSError as error:
        raise DraftscopeError(f"Cannot write {file}: {error.strerror}.") from None


def _replace(file: Path, data: bytes) -> None:
    scratch = file.with_name(f".draftscope-{secrets.token_hex(6)}.tmp")
    try:
        with scratch.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        scratch.replace(file)
    finally:
        scratch.unlink(missing_ok=True)
