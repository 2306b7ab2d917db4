"""Starts the real server and a real browser."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from .relay import Relay

ROOT = Path(__file__).parent.parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(*arguments, env=None, command=None, cwd=ROOT):
    """Yields the server's process, with its address as `.url`."""
    port = free_port()
    command = command or [sys.executable, "-m", "app", "serve"]
    environment = os.environ | {"GRADIO_SERVER_PORT": str(port), "DRAFTSCOPE_WARM_UP": "0"} | (env or {})
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [*command, *map(str, arguments)], cwd=cwd, env=environment, stdout=log, stderr=log
        )
        process.port, process.url = port, f"http://127.0.0.1:{port}/"
        try:
            _wait_for(process)
            yield process
        finally:
            forks = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
            process.terminate()
            process.wait()
            for fork in forks:  # `spaces` leaves its workers behind
                with suppress(psutil.NoSuchProcess):
                    fork.kill()
            log.seek(0)
            print(log.read())


def _wait_for(process):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        try:
            direct.open(process.url + "config", timeout=10).close()
            return
        except OSError:
            time.sleep(0.1)
    raise RuntimeError("The server did not start.")


class SlowServer:
    """`tests.slow_server` behind a relay, so that its address outlives it."""

    def __init__(self, brake, env):
        self._brake, self._env, self._running = brake, env, ExitStack()
        self._process, self.relay = None, Relay()
        self.url = f"http://127.0.0.1:{self.relay.port}/"

    def hold_after(self, results):
        self._brake.with_suffix(".new").write_text(str(results))
        self._brake.with_suffix(".new").replace(self._brake)

    def release(self):
        self._brake.unlink(missing_ok=True)

    def kill(self):
        self._process.kill()
        self._running.close()
        self._process = None

    def recover(self):
        if self._process is None:
            command = [sys.executable, "-m", "tests.slow_server", self._brake]
            self._process = self._running.enter_context(serving(command=command, env=self._env))
        self.relay.connect(self._process.port)

    def close(self):
        self.relay.close()
        self._running.close()


def launch_chromium(playwright):
    """The system's Chromium or Chrome if there is one, else Playwright's own."""
    names = ("chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    # No other host resolves. Playwright's routes could refuse them too, but they turn the cache off.
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    return playwright.chromium.launch(
        executable_path=path, args=["--disable-gpu", "--disable-quic", *offline]
    )


def watched_page(browser, **options):
    """A page whose `.problems` collects script errors, dialogs and requests to any other host."""
    page = browser.new_context(**{"viewport": {"width": 1320, "height": 950}, **options}).new_page()
    page.problems = []
    page.on("pageerror", lambda error: page.problems.append(f"error: {error}"))
    page.on("dialog", lambda dialog: (page.problems.append(f"dialog: {dialog.message}"), dialog.dismiss()))

    def note(request):
        if request.url.startswith("http") and not request.url.startswith("http://127.0.0.1:"):
            page.problems.append(f"request: {request.url}")

    page.context.on("request", note)
    return page


def open_tab(page, server, tab, query=""):
    """Go to a tab by its link, and return its view once that is drawn."""
    page.goto(f"{server.url}?tab={tab}{query}")
    page.locator(f"[role=tab][data-tab-id={tab}][aria-selected=true]").wait_for()
    page.locator(f"#{tab} .ds-card").first.wait_for()
    return page.locator(f"#{tab}")


def field(page, label):
    return page.get_by_label(label).locator("visible=true").first


def press(page, name):
    page.get_by_role("button", name=name, exact=True).locator("visible=true").first.click()


def unfold(page, title):
    page.locator("button.label-wrap:visible", has_text=title).first.click()


def choose(page, label, option):
    page.get_by_role("combobox", name=label, exact=True).click()
    item = page.get_by_role("option", name=option)
    item.click()
    item.wait_for(state="hidden")  # the list fades out, and the next one may hold the same option


def upload(page, button, *files):
    with page.expect_file_chooser() as chooser:
        press(page, button)
    chooser.value.set_files(list(files))


def downloaded(page, button, path):
    with page.expect_download() as download:
        press(page, button)
    download.value.save_as(path)
    return path


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def settle(page):
    """Wait until every plot on show is drawn and nothing is still fading in."""
    page.wait_for_function(
        """() => [...document.querySelectorAll(".ds-plot")]
        .every((plot) => !plot.offsetParent || plot.querySelector("svg"))
        && document.getAnimations().every((one) => one.playState !== "running")"""
    )
