"""The process's loaded models, and the lock that lets one job at a time use them."""

import logging
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tqdm import tqdm

from ..errors import DraftscopeError
from ..loading.cold_start import cold_start
from ..loading.compiling import COMPILER
from ..trace.events import Status
from ..trace.records import Trace

if TYPE_CHECKING:
    from ..loading.pool import ModelPool

Asked = TypeVar("Asked")
Event = TypeVar("Event")
_Result = TypeVar("_Result")

# A job is handed its request and the pool. It yields picklable events and remembers nothing.
Job = Callable[[Asked, "ModelPool"], Generator[Event, None, None]]

LOCK = threading.Lock()
_PATIENCE = 2  # seconds


@cache
@cold_start()
def shared_pool() -> "ModelPool":
    from ..loading.pool import ModelPool

    return ModelPool()


def events_of(job: Job[Asked, Event], asked: Asked, visit: str | None = None) -> Generator[Event, None, None]:
    """Run a job on the shared pool. The caller holds `LOCK`. Jobs of one `visit` share their prefixes."""
    if needs_models(asked):
        pool = shared_pool()
        pool.serve(visit)
        if _may_compile(asked):
            yield from cast(Iterator[Event], COMPILER.finish())
        COMPILER.stop()  # nothing may run beside a timing
        yield from recovering(job(asked, pool), pool)
    else:
        COMPILER.stop()
        yield from job(asked, cast("ModelPool", None))  # making the pool would import torch


def needs_models(asked: object) -> bool:
    """A saved trace needs none, and a request that needs none says so."""
    entries = asked if isinstance(asked, list) else [asked]
    return any(getattr(entry, "needs_models", not isinstance(entry, Trace)) for entry in entries)


def _may_compile(asked: object) -> bool:
    entries = asked if isinstance(asked, list) else [asked]
    return any(getattr(getattr(entry, "settings", None), "kernel", None) != "stock" for entry in entries)


def recovering(events: Generator[Event, None, None], pool: "ModelPool") -> Generator[Event, None, None]:
    """`events`, but running out of memory drops the models and says so."""
    from ..loading.devices import is_out_of_memory

    try:
        yield from events
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    else:
        return
    pool.clear()  # out here, where no traceback holds on to the tensors
    raise DraftscopeError("The machine ran out of memory. Try a shorter prompt or a smaller pair.")


def explain(error: Exception) -> str:
    """What to tell the user. An unforeseen error's text may hold the host's paths, so it is only logged."""
    if isinstance(error, DraftscopeError):
        return str(error)
    logging.getLogger("draftscope").error("A job failed", exc_info=error)
    return f"The run failed with {type(error).__name__}. The log has the details."


@contextmanager
def running(job: Job[Asked, Event], asked: Asked) -> Iterator[Iterator[Event]]:
    """A job's events, with the models held until the block ends."""
    with LOCK, closing(events_of(job, asked)) as events:
        yield events


def with_progress(events: Iterable[Event]) -> Iterator[Event]:
    """For the Python calls: a bar in a terminal or a notebook, once a call has taken a while."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    shape = "{desc} {bar} {elapsed}"
    with tqdm(
        total=1,
        delay=_PATIENCE,
        mininterval=0.5,
        miniters=0,
        leave=False,
        bar_format=shape,
        disable=not watched,
    ) as bar:
        for event in events:
            if isinstance(event, Status) and not bar.disable:
                bar.set_description_str("".join(filter(str.isprintable, event.text)), refresh=False)
                bar.update((event.fraction or 0) - bar.n)
            yield event


def result_of(kind: type[_Result], job: Job[Asked, Any], asked: Asked) -> _Result:
    """Run a job to its end, and return its last event of this kind."""
    with running(job, asked) as events:
        return deque((event for event in with_progress(events) if isinstance(event, kind)), maxlen=1).pop()
