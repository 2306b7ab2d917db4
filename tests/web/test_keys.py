"""A key goes only to the server that it was given for."""

import pytest
from playwright.sync_api import expect

import app
from app.web.policy import policy_for

from ..browsing import choose, field, open_tab, press, upload
from ..servers.stand_ins import Llama

KEY = "sk-0123456789abcdef"
SENT, NONE = {f"Bearer {KEY}"}, {None}


@pytest.mark.parametrize(
    ("listed", "url", "key"),
    [
        ("", "http://127.0.0.1:8080", None),
        ("http://127.0.0.1:8080", "127.0.0.1:8080/v1", KEY),
        ("http://127.0.0.1:8080", "http://127.0.0.1:8081", None),
        ("https://127.0.0.1:8080", "http://127.0.0.1:8080", None),
    ],
)
def test_a_local_page_gives_the_environments_key_to_listed_servers_alone(monkeypatch, listed, url, key):
    monkeypatch.setenv("DRAFTSCOPE_SERVER_KEY", KEY)
    monkeypatch.setenv("DRAFTSCOPE_SERVERS", listed)
    assert policy_for("127.0.0.1").address(url, None).key == key


def test_a_command_gives_the_key_to_the_server_that_it_names_and_not_to_a_saved_one(monkeypatch):
    with Llama() as saved, Llama() as named:
        trace = app.run("Hi", server=saved.url)
        monkeypatch.setenv("DRAFTSCOPE_SERVER_KEY", KEY)
        app.compare("Hi", servers=[named.url], traces=[trace])
    assert (named.keys_seen(), saved.keys_seen()) == (SENT, NONE)


@pytest.mark.browser
def test_a_typed_key_does_not_follow_a_saved_run_to_its_server(page, offline_server, tmp_path):
    view = open_tab(page, offline_server, "explore")
    with Llama() as mine, Llama() as other:
        app.run("Hi", server=other.url).save(tmp_path / "other.json")
        choose(page, "Draft → target", "My server")
        field(page, "Server URL").fill(mine.url)
        field(page, "Server key").fill(KEY)
        field(page, "Server URL").fill(f"{mine.url}/v1")
        press(page, "Run")
        expect(view.locator(".ds-badge")).to_have_text("Live run")
        expect(view.locator(".ds-working")).to_be_hidden()

        upload(page, "Open a saved run…", tmp_path / "other.json")
        expect(field(page, "Server URL")).to_have_value(other.url)
        expect(field(page, "Server key")).to_have_value("")
        press(page, "Run")
        expect(view.locator(".ds-badge")).to_have_text("Live run")
    assert (mine.keys_seen(), other.keys_seen()) == (SENT, NONE)


@pytest.mark.browser
def test_a_typed_key_does_not_go_to_a_baseline_that_was_added_later(page, offline_server):
    view = open_tab(page, offline_server, "tune")
    with Llama() as mine, Llama() as other:
        choose(page, "Target", "My servers")
        field(page, "Server URL").fill(mine.url)
        field(page, "Server key").fill(KEY)
        field(page, "Baseline server URL").fill(other.url)
        field(page, "Prompts").fill("Hi")
        press(page, "Tune")
        expect(view.locator(".ds-badge").first).to_have_text("Live run")
    assert (mine.keys_seen(), other.keys_seen()) == (SENT, NONE)
