"""Keeps a terminal that fails, such as a closed pipe or a full disk, from costing a command its files."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO


class OutputLost(Exception):
    """Standard output failed, and the command has nothing else to make."""


class _Stream:
    """Drops all that comes after a failure. Unless it is `expendable`, that failure ends the command."""

    def __init__(self, stream: TextIO, *, expendable: bool) -> None:
        self._stream, self.expendable, self._failed = stream, expendable, False
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # a legacy console cannot print every token

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._watched():
            if not self._failed:
                self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._watched():
            if not self._failed:
                self._stream.flush()

    def finish(self) -> None:
        """Python flushes once more as it exits, and would change the status if that failed."""
        with suppress(OutputLost):
            self.flush()
        if self._failed:
            with Path(os.devnull).open("wb") as nowhere, suppress(OSError):
                os.dup2(nowhere.fileno(), self._stream.fileno())

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failed = True
            # Whoever closed the pipe has read all that they wanted.
            cause = "" if isinstance(error, BrokenPipeError) else f"Cannot print: {error.strerror}."
            if not self.expendable:
                raise OutputLost(cause) from None
            if cause and self is not sys.stderr:
                print(f"draftscope: {cause} The work goes on.", file=sys.stderr)


@contextmanager
def guarded_streams() -> Iterator[None]:
    """For the length of a command. A stream that was closed from the start is None."""
    with ExitStack() as stack:
        nowhere = stack.enter_context(Path(os.devnull).open("w"))
        error: Any = _Stream(sys.stderr or nowhere, expendable=True)
        output: Any = _Stream(sys.stdout or nowhere, expendable=False)
        for stream, redirect in ((error, redirect_stderr), (output, redirect_stdout)):
            stack.enter_context(redirect(stream))
            stack.callback(stream.finish)
        yield


def outlast_terminal(*files: object) -> None:
    """A command that has any of these files to write goes on when its output can no longer be printed."""
    if any(files) and isinstance(sys.stdout, _Stream):
        sys.stdout.expendable = True
