"""The process's loaded models, and the lock that lets one job at a time use them."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from ..errors import DraftscopeError

if TYPE_CHECKING:
    from ..backend.pool import ModelPool

Asked = TypeVar("Asked")
Event = TypeVar("Event")

# A job is handed what was asked and the pool. It yields picklable events and remembers nothing.
Job = Callable[[Asked, "ModelPool"], Generator[Event, None, None]]

LOCK = threading.Lock()


@cache
def shared_pool() -> "ModelPool":
    from ..backend.pool import ModelPool

    return ModelPool()


def events_of(job: Job[Asked, Event], asked: Asked) -> Generator[Event, None, None]:
    """Run a job on the shared pool. The caller holds `LOCK`."""
    from ..backend.devices import is_out_of_memory

    try:
        yield from job(asked, shared_pool())
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    else:
        return
    shared_pool().clear()  # out here, where no traceback holds on to the tensors
    raise DraftscopeError("The machine ran out of memory. Try a shorter prompt or a smaller pair.")


@contextmanager
def running(job: Job[Asked, Event], asked: Asked) -> Iterator[Iterator[Event]]:
    """A job's events, with the models held until the block ends."""
    with LOCK, closing(events_of(job, asked)) as events:
        yield events
