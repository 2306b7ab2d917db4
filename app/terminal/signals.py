"""Makes a scheduler's SIGTERM and a closing terminal's SIGHUP stop the work as Ctrl-C does."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import monotonic

# Launchers pass on a signal that the whole process group already got. The echo must not stop the saving.
_ECHO_SECONDS = 3


@contextmanager
def interruptible() -> Iterator[None]:
    """A handler that the surrounding program has set is left alone, and so is nohup's."""
    last = -inf

    def interrupt(*_: object) -> None:
        nonlocal last
        if monotonic() - last > _ECHO_SECONDS:
            last = monotonic()
            raise KeyboardInterrupt

    defaults = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    if sys.platform != "win32":
        defaults[signal.SIGHUP] = signal.SIG_DFL
    allowed = threading.current_thread() is threading.main_thread()
    taken = [number for number in defaults if allowed and signal.getsignal(number) == defaults[number]]
    before = {number: signal.signal(number, interrupt) for number in taken}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
