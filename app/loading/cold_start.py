"""A clock that stands still while models are fetched, loaded or compiled, which is no visitor's doing."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic


class WarmClock:
    """Not thread-safe: only the job that holds the models uses it."""

    def __init__(self) -> None:
        self._lost = 0.0
        self._stopped_at: float | None = None

    def now(self) -> float:
        return monotonic() - self._lost if self._stopped_at is None else self._stopped_at

    @contextmanager
    def stopped(self) -> Iterator[None]:
        outer, reading = self._stopped_at, self.now()
        self._stopped_at = reading
        try:
            yield
        finally:
            self._stopped_at, self._lost = outer, monotonic() - reading


WARM_CLOCK = WarmClock()
cold_start = WARM_CLOCK.stopped
