"""The queue in which visitors wait for the models."""

import threading

import pytest
import torch

from app.errors import DraftscopeError
from app.loading import cold_start
from app.runs.jobs import LOCK, shared_pool
from app.trace.events import Status
from app.trace.settings import Settings
from app.web import queue
from app.web.queue import JobQueue


def endless(closed, _pool):
    try:
        while not closed.wait(0.01):
            yield Status("working")
    finally:
        closed.set()


def echo(word, _pool):
    assert LOCK.locked()
    yield word


def failing(error, _pool):
    yield Status("working")
    raise error


def events(batches):
    return [event for batch in batches for event in batch]


def started(line, visitor):
    """A visitor whose job is running, and the event that is set once it has been closed."""
    closed = threading.Event()
    batches = line.follow(visitor, "task", endless, closed)
    next(batch for batch in batches if Status("working") in batch)
    return batches, closed


def test_visitors_see_their_place_and_a_full_line_says_so():
    line = JobQueue(2)
    first, _ = started(line, "a")
    second, third = (line.follow(name, "task", echo, name) for name in "bc")
    assert "number 1 in the queue" in next(second)[0].text
    assert "number 2 in the queue" in next(third)[0].text
    with pytest.raises(DraftscopeError, match="busy"):
        next(line.follow("d", "task", echo, "d"))
    line.stop("b")
    assert events(second) == []
    assert "number 1 in the queue" in next(third)[0].text
    first.close()
    assert events(third) == ["c"]


def test_stop_reaches_only_its_own_visitor_and_task():
    line = JobQueue(2)
    _batches, closed = started(line, "a")
    line.stop("b")
    line.stop("a", "another task")
    assert not closed.wait(0.1)
    line.stop("a", "task")
    assert closed.wait(10)


def test_a_visitor_who_vanishes_loses_the_models():
    line = JobQueue(2)
    _batches, closed = started(line, "a")
    line.patience.lease = 0.1
    assert closed.wait(10)
    with pytest.raises(DraftscopeError, match="given up"):
        events(_batches)


def test_a_job_that_runs_too_long_is_ended():
    with pytest.raises(DraftscopeError, match=r"allows a job 0\.1 seconds"):
        events(JobQueue(2).follow("a", "task", endless, threading.Event(), seconds=0.1))


def test_a_cold_start_does_not_count_against_the_limit(monkeypatch, tiny):
    now = [0.0]
    monkeypatch.setattr(cold_start, "monotonic", lambda: now[0])

    def job(seconds, pool):
        pool.clear()
        for status in pool.acquire([tiny()], Settings()):
            now[0] += 1000
            yield status
        now[0] += seconds
        yield "ran"

    line = JobQueue(2)
    assert events(line.follow("a", "task", job, 59, seconds=60)) == [Status(f"Loading {tiny()}"), "ran"]
    with pytest.raises(DraftscopeError, match="allows a job 60 seconds"):
        events(line.follow("a", "task", job, 61, seconds=60))


def test_scripts_leave_places_for_people():
    line = JobQueue(4)
    held = [started(line, "a")[0], *(line.follow(name, queue.API, echo, name) for name in "bcd")]
    for batches in held:
        next(batches)
    with pytest.raises(DraftscopeError, match="busy"):
        next(line.follow("e", queue.API, echo, "e"))
    assert "number 4" in next(line.follow("f", "task", echo, "f"))[0].text
    line.stop("a")


def test_the_line_outlives_failures_and_hides_their_details(tiny):
    line = JobQueue(2)
    with pytest.raises(DraftscopeError, match="failed with KeyError") as failure:
        events(line.follow("a", "task", failing, KeyError("/srv/secret")))
    assert "secret" not in str(failure.value)
    list(shared_pool().acquire([tiny()], Settings()))
    with pytest.raises(DraftscopeError, match="out of memory"):
        events(line.follow("a", "task", failing, torch.OutOfMemoryError()))
    assert shared_pool().loaded() == []
    assert events(line.follow("b", "task", echo, "next")) == ["next"]
