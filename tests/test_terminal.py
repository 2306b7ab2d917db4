"""A command's files are saved whatever becomes of its terminal."""

import json
import os
import signal
import subprocess
import sys
import threading
from itertools import islice
from pathlib import Path

import pytest

import app
from app.cli import main

from .samples import TRACE
from .servers.stand_ins import TEXT, Llama, Sglang, Vllm

FULL = Path("/dev/full")


def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    return os.fdopen(writing, "w")


TERMINALS = [closed_pipe, *([lambda: FULL.open("w")] if FULL.exists() else [])]


@pytest.fixture(params=TERMINALS, ids=["closed", "full"][: len(TERMINALS)])
def status_with_no_terminal(request, monkeypatch):
    def run(*arguments):
        with request.param() as out, request.param() as err, monkeypatch.context() as patched:
            patched.setattr(sys, "stdout", out)
            patched.setattr(sys, "stderr", err)
            with pytest.raises(SystemExit) as ended:
                main([str(argument) for argument in arguments])
        return ended.value.code or 0

    return run


def test_every_command_on_a_server_saves(status_with_no_terminal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prompts.txt").write_bytes("Почему небо голубое?".encode("cp1251"))  # its note goes to stderr
    with Llama() as one, Llama([]) as other:
        servers = f"--server {one.url} --server {other.url}"
        for command in (
            f"run --server {one.url} --prompt-file prompts.txt --out run.json",
            f"compare {servers} --prompt Hi --out compare.json",
            f"tune {servers} --prompts prompts.txt --out tune.json",
            "tune --open tune.json --out again.json",
            "prices --step-times 20,2 --out prices.json",
            f"export {TRACE} --out page.html",
        ):
            assert status_with_no_terminal(*command.split()) == 0, command
    assert app.load("run.json").text == app.load("compare.json").columns[1].trace.text == TEXT
    assert app.load("tune.json").finished and app.load("again.json").finished
    assert json.loads(Path("prices.json").read_text())["kind"] == "prices"
    assert Path("page.html").read_text(encoding="utf-8").rstrip().endswith("</html>")


def test_local_models_save_too(status_with_no_terminal, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prompts.txt").write_text("a a a")
    models = ["--target", tiny(), "--draft", "lookup", "--max-new-tokens", 4, "--kernel", "stock"]
    assert status_with_no_terminal("run", *models, "--prompt", "a", "--out", "run.json") == 0
    assert len(app.load("run.json").output_ids) == 4
    assert (
        status_with_no_terminal("tune", *models, "--prompts", "prompts.txt", "--checks", 0, "--csv", "a.csv")
        == 0
    )
    assert "lookup" in Path("a.csv").read_text(encoding="utf-8")


def test_with_no_file_to_save_a_command_ends_with_its_terminal(status_with_no_terminal):
    with Llama() as stand_in:
        assert status_with_no_terminal("run", "--server", stand_in.url, "--prompt", "Hi") == 1
    assert status_with_no_terminal("--version") == 1
    assert status_with_no_terminal("run") == 2


def command(stand_in, file):
    return [sys.executable, "-m", "app", "run", "--server", stand_in.url, "--prompt", "Hi", "--out", file]


@pytest.mark.process
def test_a_process_whose_pipe_is_closed_exits_cleanly(tmp_path):
    with Llama() as stand_in, closed_pipe() as pipe:
        done = subprocess.run(command(stand_in, tmp_path / "a.json"), stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr, app.load(tmp_path / "a.json").text) == (0, b"", TEXT)


@pytest.mark.parametrize(
    ("kind", "route", "number"),
    [(Vllm, "/v1/completions", signal.SIGHUP), (Sglang, "/generate", signal.SIGINT)],
)
def test_a_signal_saves_a_servers_text_so_far(cli, tmp_path, kind, route, number):
    before = signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)

    def stalling(_):
        yield from islice(stand_in.events(), 3)
        if not stand_in.ended.wait(1):
            signal.pthread_kill(threading.main_thread().ident, number)
            stand_in.ended.wait()

    try:
        with kind() as stand_in:
            stand_in.routes[route] = stalling
            status, out, _ = cli(*command(stand_in, tmp_path / "a.json")[3:])
    finally:
        signal.signal(number, before)
    trace = app.load(tmp_path / "a.json")
    assert (status, trace.text, trace.stop_reason) == (130, "ab 你", "stopped")
    assert "ab 你" in out
