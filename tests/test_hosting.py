"""A hosted server's rules and its API, through gradio_client."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError

import app
from app.jobs.policy import policy_for
from app.ui.viewer import Feed

from .browsing import serving

QUEUE = 16


@pytest.fixture(scope="module")
def space(tiny, tmp_path_factory):
    """`python app.py` as a Space runs it, kept to loopback."""
    folder = tmp_path_factory.mktemp("pairs")
    (folder / "tiny.toml").write_text(
        f"target = {json.dumps(tiny())}\ndraft = {json.dumps(tiny(noise=0.1))}\n"
    )
    env = {"SPACE_ID": "example/draftscope", "GRADIO_SERVER_NAME": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
    env |= {"DRAFTSCOPE_MAX_UPLOAD_MB": "1"}
    env |= {"DRAFTSCOPE_MODELS": str(folder), "DRAFTSCOPE_PAIRS": "tiny", "DRAFTSCOPE_MAX_QUEUE": str(QUEUE)}
    with serving(command=[sys.executable, "app.py"], env=env) as server:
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


def test_twenty_visitors_each_get_their_own_result_or_busy(space, tiny):
    clients = [connect(space) for _ in range(20)]

    def visit(number):
        job = clients[number].submit(f"visitor {number}", "tiny", {"max_new_tokens": 120}, api_name="/run")
        if number % 4 == 0:
            time.sleep(0.5)
            job.cancel()
            return "left"
        try:
            return job.result(timeout=120)
        except AppError as error:
            return str(error)

    with ThreadPoolExecutor(20) as pool:
        results = dict(enumerate(pool.map(visit, range(20))))
    served = {number: result for number, result in results.items() if isinstance(result, dict)}
    assert len(served) > QUEUE * 3 // 4 - 5
    assert all(
        result == "left" or "busy" in result for number, result in results.items() if number not in served
    )
    for number, result in served.items():
        own = app.run(f"visitor {number}", target=tiny(), draft="none", max_new_tokens=120, baseline=False)
        assert (result["prompt"], result["output_ids"]) == (own.prompt, own.output_ids)
    assert clients[0].predict("still here", api_name="/run")["prompt"] == "still here"


def test_a_feed_only_grows():
    feed = Feed().add("status", text="one")
    before = feed.text
    assert feed.add("note", text="two\n<script>").text.startswith(before)
    assert json.loads(feed.text.splitlines()[-1])["text"] == "two\n<script>"
