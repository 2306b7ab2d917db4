"""Writes files whole or not at all."""

import os
import secrets
import stat
from contextlib import suppress
from os import PathLike
from pathlib import Path

from ..errors import DraftscopeError
from ..paths import user_path

_ADVICE = {
    ".html": " For a page, save a .json file and give it to draftscope export.",
    ".csv": " For a sweep's results as CSV, use --csv or the report's save.",
}


def is_stream(file: Path) -> bool:
    """A pipe or a device, which is written to and never replaced."""
    return file.exists() and not file.is_file()


def check_writable(path: str | PathLike[str], *suffixes: str) -> Path:
    """Refuse a destination now, before minutes of work go into it. `suffixes` are those of its format."""
    file = user_path(path)
    try:
        if file.is_dir():
            raise DraftscopeError(f"Cannot write {file}: it is a folder. Give a file name.")
        if is_stream(file):
            return file
        folder = Path(os.path.realpath(file)).parent
        if not folder.is_dir():
            raise DraftscopeError(f"Cannot write {file}: there is no folder {folder}. Create it first.")
    except OSError as error:
        raise DraftscopeError(f"Cannot write {file}: {error.strerror}.") from None
    if not all(os.access(place, os.W_OK) for place in (file, folder) if place.exists()):
        raise DraftscopeError(f"Cannot write {file}: permission denied. Choose another place.")
    suffix = file.suffix.lower()
    if suffixes and suffix[1:].isalpha() and suffix not in suffixes:  # the end of "top-p-0.9" is no format
        raise DraftscopeError(
            f"Cannot write {file}: this output is {suffixes[0][1:].upper()}, not {suffix}. "
            f"End its name with {suffixes[0]}.{_ADVICE.get(suffix, '') if '.json' in suffixes else ''}"
        )
    return file


def write_text(path: str | PathLike[str], text: str, *suffixes: str) -> None:
    file = check_writable(path, *suffixes)
    try:
        if is_stream(file):
            file.write_bytes(text.encode())
        else:
            _replace(Path(os.path.realpath(file)), text.encode())
    except OSError as error:
        raise DraftscopeError(f"Cannot write {file}: {error.strerror}.") from None


def create_like(file: Path, model: Path) -> None:
    """Create `file`, open to the same people as `model`, if that exists."""
    with suppress(OSError):  # not every file system has modes, and only root may give a file away
        old = model.stat()
        file.touch(0o600, exist_ok=False)
        file.chmod(stat.S_IMODE(old.st_mode))
        if hasattr(os, "chown"):
            os.chown(file, -1, old.st_gid)
            os.chown(file, old.st_uid, -1)


def _replace(file: Path, data: bytes) -> None:
    scratch = file.with_name(f".draftscope-{secrets.token_hex(6)}.tmp")
    try:
        create_like(scratch, file)
        with scratch.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        scratch.replace(file)
    finally:
        scratch.unlink(missing_ok=True)
