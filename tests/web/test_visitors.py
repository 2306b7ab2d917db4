"""Whoever reaches a local page through a proxy or a tunnel has a visitor's rights."""

import json

import httpx2
import pytest
from playwright.sync_api import expect

from app.web.visitors import is_the_owners

from ..browsing import field, open_tab, press
from ..servers.stand_ins import Llama

PROXIED = [
    {"X-Forwarded-For": "203.0.113.7"},
    {"X-Forwarded-For": "127.0.0.1"},
    {"X-Forwarded-Proto": "http"},
    {"Forwarded": "for=203.0.113.7"},
    {"X-Real-IP": "203.0.113.7"},
    {"Via": "1.1 gateway"},
    {"Host": "box.example"},
    {"Host": "127.0.0.1.example:7860"},
    {"Origin": "https://box.example"},
    {"Origin": "null"},
]


def scope(headers, version="1.1"):
    named = {"host": "127.0.0.1:7860"} | {name.lower(): value for name, value in headers.items()}
    return {"http_version": version, "headers": [(k.encode(), v.encode()) for k, v in named.items()]}


@pytest.mark.parametrize("place", ["127.0.0.1:7860", "localhost:7860", "LOCALHOST", "[::1]:7860", "[::1]"])
def test_a_direct_request_is_the_owners(place):
    assert is_the_owners(scope({"Host": place, "Origin": f"http://{place}"}))


@pytest.mark.parametrize("asked", [*map(scope, PROXIED), scope({}, "1.0")])
def test_any_other_is_a_visitors(asked):
    assert not is_the_owners(asked)


def run(server, headers, options):
    """The last event of a call to /run."""
    with httpx2.Client(base_url=f"{server.url}gradio_api/call/", headers=headers, trust_env=False) as web:
        called = web.post("run", json={"data": ["the cat", "", {"max_new_tokens": 3} | options]}, timeout=120)
        events = web.get(f"run/{called.json()['event_id']}", timeout=120).text
    return events.strip().rpartition("data: ")[2]


@pytest.mark.process
def test_a_visitor_gets_neither_the_owners_folders_nor_their_network(slow, tiny):
    folder, visitor = {"target": tiny("gpt2"), "draft": "lookup"}, PROXIED[0]
    assert "runs only these pairs" in run(slow, visitor, folder)
    with Llama() as private:
        assert "host has listed" in run(slow, visitor, {"server": private.url})
    assert private.requests == []
    assert len(json.loads(run(slow, visitor, {}))[0]["output_ids"]) == 3
    assert json.loads(run(slow, {}, folder))[0]["target"]["name"] == tiny("gpt2")


@pytest.mark.browser
def test_a_visitor_is_shown_the_hosted_page_and_can_run_its_pair(page, slow):
    page.set_extra_http_headers(PROXIED[0])
    view = open_tab(page, slow, "explore")
    page.get_by_role("combobox", name="Draft → target", exact=True).click()
    expect(page.get_by_role("option")).to_have_count(1)
    field(page, "Prompt").fill("the cat")
    press(page, "Run")
    expect(view.locator(".ds-badge")).to_have_text("Live run", timeout=120_000)
    expect(view).to_contain_text("About this run", timeout=120_000)
