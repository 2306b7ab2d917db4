"""The ZeroGPU path, with the real `spaces` package and a stand-in for its scheduler."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from gradio_client.exceptions import AppError

import app

from ..browsing import ROOT, serving
from .test_hosting import connect

pytestmark = [pytest.mark.process, pytest.mark.skipif(sys.platform != "linux", reason="`spaces` forks")]

SPACE = [sys.executable, "-m", "tests.zero_gpu_space"]


class Scheduler(BaseHTTPRequestHandler):
    def do_POST(self):
        url = urlsplit(self.path)
        self.server.calls.append((url.path, dict(parse_qsl(url.query))))
        spent = url.path == "/schedule" and self.server.quota_spent
        grant = {"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "GPU-0", "allowToken": "token"}
        body = json.dumps({"left": 0, "wait": 3600} if spent else grant).encode()
        self.send_response(429 if spent else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def scheduler(tiny, tmp_path_factory):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Scheduler)
    server.calls, server.quota_spent = [], False
    threading.Thread(target=server.serve_forever, daemon=True).start()
    folder = tmp_path_factory.mktemp("space")
    (folder / "tiny.toml").write_text(
        f"target = {json.dumps(tiny())}\ndraft = {json.dumps(tiny(noise=0.1))}\n"
    )
    (folder / "cgroup").write_text("0::/space\n")
    server.env = {
        "SPACES_ZERO_GPU": "true",
        "SPACES_ZERO_DEVICE_API_URL": f"http://127.0.0.1:{server.server_port}",
        "ZEROGPU_OFFLOAD_DIR": str(folder / "offload"),
        "ZEROGPU_PROC_SELF_CGROUP_PATH": str(folder / "cgroup"),
        "ZEROGPU_MMAP_AUTOPRUNE_PATTERN": str(folder / "nothing"),  # its default deletes cached weights
        "DRAFTSCOPE_MODELS": str(folder),
        "DRAFTSCOPE_PAIRS": "tiny",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }
    yield server
    server.shutdown()


@pytest.fixture(scope="module")
def client(scheduler):
    with serving(command=[*SPACE, "run"], env=scheduler.env) as server:
        yield connect(server)


def calls(scheduler, path):
    return [query for called, query in scheduler.calls if called == path]


def test_models_are_put_on_cuda_at_start_up_without_starting_cuda(scheduler):
    printed = subprocess.check_output([*SPACE, "place"], cwd=ROOT, env=os.environ | scheduler.env, text=True)
    assert json.loads(printed.splitlines()[-1]) == [["cuda:0", "cuda-graphs"]] * 2


def test_jobs_run_in_a_fork_within_an_anonymous_quota(client, scheduler, tiny):
    trace = client.predict("the cat", "tiny", {"max_new_tokens": 12}, api_name="/run")
    assert (
        trace["output_ids"] == app.run("the cat", target=tiny(), draft="none", max_new_tokens=12).output_ids
    )
    columns = client.predict("the", ["tiny"] * 4, {"max_new_tokens": 512}, api_name="/compare")["columns"]
    assert all(column["trace"] for column in columns)
    small, largest = (int(query["durationSeconds"]) for query in calls(scheduler, "/schedule")[-2:])
    assert small < largest <= 120
    assert len(calls(scheduler, "/startup-report")) == 1
    assert len({query["pid"] for query in calls(scheduler, "/allow")}) == 1  # one fork, kept warm


def test_an_error_in_the_fork_keeps_its_message(client):
    with pytest.raises(AppError, match="Shorten the prompt"):
        client.predict("z" * 300, api_name="/run")
    assert client.predict("the", api_name="/run")["output_ids"]


def test_a_visitor_with_no_quota_is_offered_the_recordings(client, scheduler, monkeypatch):
    monkeypatch.setattr(scheduler, "quota_spent", True)
    with pytest.raises(AppError, match=r"quota exceeded.*recorded examples"):
        client.predict("the", api_name="/run")
