"""Starts a real llama-server on loopback."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

from scripts.make_gguf import make_gguf

from ..browsing import free_port

PROGRAM = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
needs_llama_server = pytest.mark.skipif(
    not PROGRAM, reason="there is no llama-server on the PATH, and LLAMA_SERVER names none"
)
SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))


class LlamaServer:
    def __init__(self, url, log):
        self.url, self._log, self._read = url, log, 0

    def logged_rounds(self):
        """(drafted, accepted) for each round with a draft in its own log, since this was last asked."""
        deadline = time.monotonic() + 10
        while "release" not in (new := self._log.read_text(errors="replace")[self._read :]):
            assert time.monotonic() < deadline, new
            time.sleep(0.05)
        self._read += len(new)
        return [(int(n), int(kept)) for kept, n in re.findall(r"accepted +(\d+)/ *(\d+) draft tokens", new)]


@contextmanager
def llama_server(model, *flags):
    port = free_port()
    command = [
        PROGRAM,
        "-m",
        make_gguf(model),
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "-t",
        1,
        "-c",
        512,
        "-np",
        1,
    ]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as stream:
        environment = os.environ | {"LLAMA_TRACE": "1"}
        process = subprocess.Popen(
            [*map(str, command), *map(str, flags)], env=environment, stdout=stream, stderr=stream
        )
        try:
            server, deadline = LlamaServer(f"http://127.0.0.1:{port}", log), time.monotonic() + 120
            while not _ready(server.url):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")
                time.sleep(0.1)
            yield server
        finally:
            process.kill()
            process.wait()


def _ready(url):
    try:
        return httpx2.get(f"{url}/health", trust_env=False).status_code == 200
    except httpx2.TransportError:
        return False
