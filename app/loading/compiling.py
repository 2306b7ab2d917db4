"""Compiles the CPU's kernels into numba's disk cache, in a process of its own.

In a thread, the compiler would hold the interpreter's lock against the page, and could not be stopped.
"""

import atexit
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress

from ..trace.events import Status
from .cold_start import cold_start

_COMMAND = [sys.executable, "-P", "-m", __name__]
_POLL = 0.1  # seconds


class Compiler:
    """If it fails, loading a model compiles the kernels again, and says what is wrong."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        if not self.running:
            env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            nowhere = subprocess.DEVNULL
            self._process = subprocess.Popen(_COMMAND, env=env, stdin=nowhere, stdout=nowhere, stderr=nowhere)

    def finish(self) -> Iterator[Status]:
        while self._process and self.running:
            with cold_start(), suppress(subprocess.TimeoutExpired):
                self._process.wait(_POLL)
            yield Status("Compiling the kernels, once")

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


COMPILER = Compiler()
atexit.register(COMPILER.stop)

if __name__ == "__main__":
    from .devices import choose_device

    if choose_device("auto").type == "cpu":
        from ..kernels.choice import compile_kernels

        compile_kernels()
