"""Saving, opening and exporting."""

import contextlib
import json
import os
import random
import subprocess
import sys

import pytest
from rich.console import Console

import app
from app.compare.view import comparison_view
from app.explore import terminal
from app.explore.view import run_view
from app.export.standalone import standalone_page
from app.trace.reading import read_text
from app.web.recordings import recordings

from ..browsing import ROOT
from ..samples import COMPARISON, FIXTURES, HOSTILE, TRACE, fields, hostile, write


def contains(whole, part):
    if isinstance(part, dict):
        return all(name in whole and contains(whole[name], value) for name, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == (pytest.approx(part) if isinstance(part, float) else part)


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*-1.json")), ids=lambda path: path.stem)
def test_format_1_opens_whole(fixture, tmp_path):
    app.load(fixture).save(tmp_path / "again.json")
    assert contains(fields(tmp_path / "again.json"), fields(fixture))


def test_a_trace_has_the_promised_fields():
    saved = app.load(TRACE).model_dump()
    assert {"format", "prompt_ids", "output_ids", "text"} <= saved.keys()
    assert {"draft_ids", "target_ids", "accepted", "emitted_ids", "draft_seconds", "verify_seconds"} <= saved[
        "rounds"
    ][0].keys()
    assert {"output_ids", "prefill_seconds", "decode_seconds"} <= saved["baseline"].keys()
    summary = saved["summary"]
    assert {"alpha", "acceptance_rate", "tokens_per_pass", "speedup"} <= summary.keys()
    assert summary["total_seconds"] == summary["prefill_seconds"] + summary["decode_seconds"]


@pytest.mark.process
def test_viewing_needs_no_torch():
    script = (
        "import sys, app; from app.page import build; build();"
        f"app.load({str(TRACE)!r})._repr_html_(); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        (TRACE.read_text(encoding="utf-8")[:500], "cut off"),
        ("a,b\n1,2", "not JSON"),
        ('{"cells": []}', "not a file that Draftscope saved"),
        ("[1]", "not a file that Draftscope saved"),
        ("[" * 100_000, "damaged"),
        (json.dumps(fields() | {"format": 2}), "Upgrade Draftscope"),
        (json.dumps(fields() | {"output_ids": [1]}), "output_ids differs"),
        (json.dumps(fields() | {"prompt": "\ud800"}), "damaged"),
        (json.dumps(fields() | {"prefill_seconds": float("nan")}), "prefill_seconds"),
        (
            json.dumps(fields() | {"rounds": [fields()["rounds"][0] | {"accepted": 99}]}),
            "rounds.0: more tokens",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_gets_its_cause(tmp_path, text, words):
    (tmp_path / "bad.json").write_text(text, encoding="utf-8")
    with pytest.raises(app.DraftscopeError, match=f"bad.json.*{words}"):
        app.load(tmp_path / "bad.json")


def mutate(value, chance):
    """Change or drop one value, somewhere inside."""
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], dict | list) and value[key] and chance.random() < 0.8:
        mutate(value[key], chance)
    elif chance.random() < 0.2:
        del value[key]
    else:
        value[key] = chance.choice([None, 0, -1, 1, 1e-300, 1e308, 10**30, "", HOSTILE, [], [0], {}, True])


@pytest.mark.parametrize(
    ("fixture", "view", "tries"), [(TRACE, run_view, 400), (COMPARISON, comparison_view, 150)]
)
def test_fuzzed_files_are_drawn_or_refused_cleanly(tmp_path, fixture, view, tries):
    chance, file, drawn = random.Random(0), tmp_path / "fuzzed.json", 0
    for _ in range(tries):
        mutate(value := fields(fixture), chance)
        data = bytearray(json.dumps(value).encode())
        if chance.random() < 0.2:
            data[chance.randrange(len(data))] = chance.randrange(256)
        file.write_bytes(data)
        with contextlib.suppress(app.DraftscopeError):
            json.dumps(view(app.load(file)), allow_nan=False)
            drawn += 1
    assert 0 < drawn < tries


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_text_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "prompt.txt").write_bytes("Café “au lait”\r\nplease".encode(encoding))
    assert read_text(tmp_path / "prompt.txt") == "Café “au lait”\nplease"


@pytest.mark.parametrize(
    "text",
    ["", "BMW or Audi?", "ID3 tags", "Café \x1b[31mred\x1b[0m?", "a" * 200 + "\x1a", "a" * 9_000_000 + "é"],
    ids=lambda text: repr(text[:9]),
)
def test_utf_8_that_could_mislead_a_detector(tmp_path, text):
    (tmp_path / "prompt.txt").write_bytes(text.encode())
    assert read_text(tmp_path / "prompt.txt") == text


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    file = tmp_path / "trace.json"
    file.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(app.DraftscopeError, match="No space left"):
        app.load(TRACE).save(file)
    assert (file.read_text(), list(tmp_path.iterdir())) == ("old", [file])


def test_hostile_text_stays_text_in_terminals_pages_and_notebooks(tmp_path):
    trace = app.load(write(tmp_path / "trace.json", hostile(fields())))
    console = Console(record=True, width=400)
    console.print(
        terminal.heading(trace),
        terminal.track(1, trace.rounds[0], trace.labels, 400),
        terminal.conclusion(trace),
    )
    printed = console.export_text()
    assert "\x1b" not in printed
    assert "\\x1b[2J [red]" in printed
    assert "<img src=x" not in standalone_page(trace)
    assert trace._repr_html_().count("<") == 2  # the frame's own two tags


def test_a_host_can_add_recordings(tmp_path, monkeypatch):
    write(tmp_path / "Our_lecture.json", fields())
    write(tmp_path / "ours.json", fields(COMPARISON))
    monkeypatch.setenv("DRAFTSCOPE_RECORDINGS", str(tmp_path))
    assert [found.title for found in recordings("explore", app.Trace, app.load).values()][:2] == [
        "Our lecture",
        "An explanation",
    ]
    assert next(iter(recordings("compare", app.Comparison, app.load))) == "ours"
