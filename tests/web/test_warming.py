"""Getting ready for a first run while the page is read."""

import json
import socket
import sys
import threading
from pathlib import Path

import pytest

from app.errors import DraftscopeError
from app.explore.job import run_job
from app.loading import compiling, devices
from app.loading.compiling import COMPILER
from app.loading.model import Model
from app.loading.pool import ModelPool
from app.page import build, launch
from app.runs import jobs, warming
from app.runs.requests import run_request
from app.trace.events import Status
from app.web import server
from app.web.queue import JobQueue

from ..browsing import free_port, open_tab, press, until
from ..samples import TRACE
from .test_queue import echo, events


@pytest.fixture
def pool(monkeypatch):
    """An empty pool in place of the shared one. Freezing would keep other tests' models alive."""
    pool = ModelPool()
    for module in (jobs, warming):
        monkeypatch.setattr(module, "shared_pool", lambda: pool)
    monkeypatch.setattr(warming.gc, "freeze", lambda: None)
    return pool


@pytest.fixture
def connections(monkeypatch):
    """The hosts that were looked up or connected to. Each attempt fails."""
    tried = []

    def refuse(*arguments, **_):
        tried.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    return tried


@pytest.fixture
def offered(tiny_pair, monkeypatch):
    for name, value in tiny_pair.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("DRAFTSCOPE_WARM_UP")


def asking(target, draft, **settings):
    return run_request("the cat", target, draft, None, True, {"max_new_tokens": 6, **settings})


def test_a_run_after_it_loads_and_checks_nothing_again(pool, tiny, connections, monkeypatch):
    request = asking(tiny(), tiny(noise=0.1))
    list(warming.warm_up(request))
    assert (pool.loaded(), connections) == ([tiny(), tiny(noise=0.1)], [])
    for method in ("__init__", "_check_cuts"):
        monkeypatch.delattr(Model, method)
    *_, trace = run_job(request, pool)
    assert trace.output_ids == trace.baseline.output_ids


def test_it_loads_nothing_unless_all_of_the_pair_is_on_disk(pool, tiny, tmp_path, connections):
    described = {"peft_type": "LORA", "base_model_name_or_path": "nobody/absent"}
    (tmp_path / "adapter_config.json").write_text(json.dumps(described))
    (tmp_path / "adapter_model.safetensors").touch()
    for target, draft in (("nobody/absent", tiny()), (tiny(), "nobody/absent"), (str(tmp_path), "lookup")):
        list(warming.warm_up(asking(target, draft)))
    assert (pool.loaded(), connections) == ([], [])


def test_it_loads_nothing_beyond_the_budget_or_the_free_memory(pool, tiny, monkeypatch):
    size, request = (Path(tiny()) / "model.safetensors").stat().st_size, asking(tiny(), "lookup")
    for budget, free, loaded in ((0.9, 2, []), (2, 1.1, []), (2, 2, [tiny()])):
        monkeypatch.setenv("DRAFTSCOPE_MEMORY_GB", str(budget * size / 1e9))
        monkeypatch.setattr(devices, "free_memory", lambda _, free=free: free * size)
        list(warming.warm_up(request))
        assert pool.loaded() == loaded


def test_a_job_ends_it_and_never_runs_beside_it_or_waits_in_line():
    line, began, order = JobQueue(0), threading.Event(), []

    def steps():
        try:
            while True:
                assert jobs.LOCK.locked()
                began.set()
                yield Status("warming")
        finally:
            order.append("closed")

    def job(word, _pool):
        order.append(word)
        yield word

    line.warm_up(steps)
    assert began.wait(10)
    assert events(line.follow("a", "task", job, "first")) == ["first"]
    line.warm_up(steps)
    assert events(line.follow("a", "task", job, "second")) == ["second"]
    assert order == ["closed", "first", "second"]


def test_its_failure_leaves_the_queue_working():
    line, began = JobQueue(1), threading.Event()

    def steps():
        began.set()
        raise DraftscopeError("damaged")
        yield

    line.warm_up(steps)
    assert began.wait(10)
    assert events(line.follow("a", "task", echo, "next")) == ["next"]


@pytest.mark.parametrize("kernel", ["auto", "stock"])
def test_a_job_waits_for_the_compiler_only_if_it_needs_it_and_never_runs_beside_it(
    pool, tiny, tmp_path, monkeypatch, kernel
):
    wait = f"import os, time\nwhile not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.01)"
    monkeypatch.setattr(compiling, "_COMMAND", [sys.executable, "-c", wait])

    def job(_request, _pool):
        yield COMPILER.running

    COMPILER.start()
    going = jobs.events_of(job, asking(tiny(), "lookup", kernel=kernel))
    if kernel == "auto":
        assert next(going) == Status("Compiling the kernels, once")
        (tmp_path / "go").touch()
    assert list(going)[-1] is False
    assert (COMPILER._process.returncode == 0) == (kernel == "auto")


@pytest.mark.process
def test_the_compiler_runs_from_any_folder(tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text("raise SystemExit(3)")
    monkeypatch.setattr(sys, "path", [str(Path(entry).resolve()) for entry in sys.path])
    monkeypatch.chdir(tmp_path)
    COMPILER.start()
    assert list(COMPILER.finish())
    assert COMPILER._process.returncode == 0


def test_pages_that_are_only_for_viewing_and_hosts_that_decline_do_nothing(offered, tmp_path, monkeypatch):
    def request(host="127.0.0.1", opened=None):
        return build(host=host, opened=opened).warm_up.request

    assert request("0.0.0.0")
    assert not request(opened=TRACE)
    (tmp_path / "tiny.toml").write_text('target = "nobody/absent"\ndraft = "lookup"')
    monkeypatch.setenv("DRAFTSCOPE_MODELS", str(tmp_path))
    assert not request("0.0.0.0")
    assert request()  # on one's own machine, it still imports and compiles
    with monkeypatch.context() as patch:
        patch.setattr("app.web.warming.on_zero_gpu", lambda: True)
        assert not request()
    monkeypatch.setenv("DRAFTSCOPE_WARM_UP", "0")
    assert not request()


@pytest.mark.browser
def test_reading_learn_loads_what_the_untouched_form_then_runs(offered, pool, page, monkeypatch):
    started = []
    monkeypatch.setattr(COMPILER, "start", lambda: started.append(True))
    monkeypatch.setattr(server.gc, "set_threshold", lambda _: None)
    served = build(host="127.0.0.1")
    served.url = launch(served, port=free_port(), block=False)
    try:
        assert (started, pool.loaded()) == ([True], [])
        open_tab(page, served, "learn")
        until(lambda: page.wait_for_timeout(20) or len(pool.loaded()) == 2)
        monkeypatch.delattr(Model, "__init__")
        view = open_tab(page, served, "explore")
        press(page, "Run")
        view.locator(".ds-badge.is-live").wait_for()
        view.locator(".ds-plot").first.wait_for()
    finally:
        served.close()
