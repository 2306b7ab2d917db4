"""A hosted server's rules and its API, through gradio_client."""

import json
import math
import sys
import time

import httpx2
import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError

import app
from app.page import build, launch
from app.runs.jobs import LOCK
from app.trace.events import Status
from app.web import queue
from app.web.policy import policy_for
from app.web.viewer import Feed

from ..browsing import free_port, serving, until


@pytest.fixture(scope="module")
def space(tiny_pair):
    """`python app.py` as a Space runs it, kept to loopback."""
    env = {"SPACE_ID": "example/draftscope", "GRADIO_SERVER_NAME": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
    with serving(
        command=[sys.executable, "app.py"], env=env | tiny_pair | {"DRAFTSCOPE_MAX_UPLOAD_MB": "1"}
    ) as server:
        yield server


def connect(server):
    return Client(server.url, verbose=False, analytics_enabled=False)


@pytest.mark.parametrize(
    ("host", "hosted"),
    [("127.0.0.1", False), ("localhost", False), ("::1", False), ("0.0.0.0", True), ("box.example", True)],
)
def test_listening_beyond_loopback_is_hosting(host, hosted):
    policy = policy_for(host)
    assert (policy.hosted, policy.live_tune) == (hosted, not hosted)
    assert ("llama3-8b" in policy.pairs) != hosted


def test_the_host_sets_the_limits(monkeypatch):
    monkeypatch.setenv("DRAFTSCOPE_MAX_PROMPTS", "3")
    monkeypatch.setenv("DRAFTSCOPE_LIVE_TUNE", "1")
    monkeypatch.setenv("DRAFTSCOPE_HOSTED", "1")
    policy = policy_for("127.0.0.1")
    assert (policy.hosted, policy.live_tune) == (True, True)
    with pytest.raises(app.DraftscopeError, match="allows 3 prompts"):
        policy.check_prompt_count(4)
    monkeypatch.setenv("DRAFTSCOPE_MAX_PROMPTS", "lots")
    with pytest.raises(app.DraftscopeError, match="DRAFTSCOPE_MAX_PROMPTS"):
        policy_for("0.0.0.0")


@pytest.mark.process
def test_the_routes_return_a_trace_and_a_comparison(space, tiny):
    client = connect(space)
    assert set(client.view_api(return_format="dict")["named_endpoints"]) == {"/run", "/compare"}
    trace = app.Trace.model_validate(
        client.predict("the cat", "tiny", {"max_new_tokens": 9}, api_name="/run")
    )
    assert trace.output_ids == app.run("the cat", target=tiny(), draft="none", max_new_tokens=9).output_ids
    columns = ["tiny", {"pair": "tiny", "draft": "lookup"}]
    result = client.predict("the cat", columns, {"max_new_tokens": 9}, api_name="/compare")
    assert [column.trace.drafter for column in app.Comparison.model_validate(result).columns] == [
        "model",
        "lookup",
    ]
    assert len(client.predict("the", api_name="/run")["output_ids"]) == 64


@pytest.mark.process
def test_a_visitor_gets_only_what_the_host_allows(space, tiny):
    refusals = [
        ("a", "gpt2", {}, "no pair 'gpt2' here"),
        ("a", "", {"target": tiny("gpt2"), "draft": "lookup"}, "only these pairs"),
        ("a", "tiny", {"draft": "distilbert/distilgpt2"}, "only these pairs"),
        ("a", "tiny", {"kernel": "stock"}, "Leave them on auto"),
        ("a", "tiny", {"max_new_tokens": 513}, "allows 512 new tokens"),
        ("a", "tiny", {"draft_length": 17}, "allows 16 draft tokens"),
        ("a" * 20_001, "tiny", {}, "allows 20,000 characters"),
        ("a", "tiny", {"system": "a" * 20_001}, "allows 20,000 characters"),
        ("a", "tiny", {"kind": 1}, "kind"),
        ("a", "tiny", [1], "must be an object"),
    ]
    client = connect(space)
    for *arguments, words in refusals:
        with pytest.raises(AppError, match=words):
            client.predict(*arguments, api_name="/run")
    with pytest.raises(AppError, match="2 to 4 columns"):
        client.predict("a", ["tiny"] * 5, api_name="/compare")


@pytest.mark.process
def test_the_server_fetches_no_url_and_takes_no_huge_request(space):
    own = f"{space.url}config"
    file = {"path": own, "meta": {"_type": "gradio.FileData"}}
    with httpx2.Client(base_url=f"{space.url}gradio_api/", trust_env=False) as web:
        for answer in (
            web.get(f"{space.url}gradio_api/file={own}"),
            web.get("deep_link", params={"session_hash": "a"}),
            web.post("queue/join", json={"data": [[file]], "fn_index": 0, "session_hash": "a"}),
        ):
            assert (answer.status_code, answer.json()["detail"][:27]) == (403, "This server fetches no URLs")
        assert web.post("call/run", json={"data": ["a" * 2**20]}).status_code == 413
        assert web.post("upload", files={"files": ("big.json", b" " * (2**20 + 1))}).status_code == 413


@pytest.mark.process
def test_a_crowd_is_served_in_turn_or_told_busy_and_those_who_leave_give_up_their_places(
    tiny, tiny_pair, monkeypatch
):
    """The server runs in this process, so that the test can hold the models until the queue is full."""
    for name, value in (tiny_pair | {"DRAFTSCOPE_MAX_QUEUE": "16", "DRAFTSCOPE_HOSTED": "1"}).items():
        monkeypatch.setenv(name, value)
    page = build(host="127.0.0.1")
    url = launch(page, port=free_port(), block=False)
    clients, tickets = (
        [Client(url, verbose=False, analytics_enabled=False) for _ in range(20)],
        page.site.queue._tickets,
    )
    try:
        with LOCK:
            jobs = []
            for number, client in enumerate(clients):
                jobs.append(
                    client.submit(f"visitor {number}", "tiny", {"max_new_tokens": 20}, api_name="/run")
                )
                until(lambda: len(tickets) == len(jobs) or jobs[-1].done())
            assert len(tickets) == 13  # one being served, and three quarters of the places
            assert all("busy" in str(job.exception()) for job in jobs[13:])
            for job in jobs[10:13]:
                job.cancel()
            until(lambda: len(tickets) == 10)
        for number, result in enumerate([job.result(timeout=120) for job in jobs[:10]]):
            own = app.run(f"visitor {number}", target=tiny(), draft="none", max_new_tokens=20, baseline=False)
            assert (result["prompt"], result["output_ids"]) == (own.prompt, own.output_ids)
        assert clients[-1].predict("still here", api_name="/run")["prompt"] == "still here"
    finally:
        page.close()


@pytest.mark.process
def test_a_caller_who_never_listens_or_goes_away_is_dropped(tiny_pair, monkeypatch):
    for name, value in tiny_pair.items():
        monkeypatch.setenv(name, value)
    page = build(host="127.0.0.1")
    url, line, ran = launch(page, port=free_port(), block=False), page.site.queue, []

    def endless(_job, asked, _visit):
        ran.append(asked.prompt)
        while True:
            time.sleep(0.01)
            yield Status("working")

    line.runner, line.patience = endless, queue.Patience(lease=math.inf, to_listen=1.0, unheard=0.5)
    try:
        with httpx2.Client(base_url=f"{url}gradio_api/call/", trust_env=False, timeout=30) as web:

            def call(prompt):
                return "run/" + web.post("run", json={"data": [prompt, "tiny", {}]}).json()["event_id"]

            silent = call("silent")
            with web.stream("GET", call("killed")) as stream:
                lines = stream.iter_lines()
                assert any("working" in text for text in lines)
            until(lambda: not line._tickets and not any(page._queue.active_jobs))
            assert ran == ["killed"]
            assert "given up" in web.get(silent).text
    finally:
        page.close()


def test_a_feed_only_grows():
    feed = Feed().add("status", text="one")
    before = feed.text
    assert feed.add("note", text="two\n<script>").text.startswith(before)
    assert json.loads(feed.text.splitlines()[-1])["text"] == "two\n<script>"
