"""The passes that are timed after a run."""

import pytest

import app
from app.explore import job
from app.explore.passes import timed_sizes
from app.runs.jobs import running
from app.runs.requests import run_request
from app.trace.records import Trace
from app.trace.settings import Settings


def test_a_chain_has_every_size_timed_and_a_tree_few_of_its_large_ones():
    assert timed_sizes(Settings(draft_length=12), 13) == [*range(1, 14)]
    assert timed_sizes(Settings(tree=4), 9) == [*range(1, 10)]
    assert timed_sizes(Settings(tree=20), 21) == [*range(1, 10), 13, 17, 21]
    assert len(timed_sizes(Settings(tree=64), 65)) == 15


def test_the_verdict_is_settled_before_any_pass_is_timed(tiny, monkeypatch):
    measure, seen, before = job.measure_passes, [], []
    monkeypatch.setattr(job, "measure_passes", lambda *asked: before.append(seen[-1]) or measure(*asked))
    request = run_request("the cat", tiny(), tiny(noise=0.1), None, True, {"max_new_tokens": 12})
    with running(job.run_job, request) as events:
        for event in events:
            seen += [event] * isinstance(event, Trace)
    assert (before[0].pass_seconds, len(seen[-1].pass_seconds)) == ([], 9)
    assert before[0].summary.speedup
    assert before[0].summary == seen[-1].summary


def test_a_trees_passes_are_interpolated_between_the_sizes_that_were_timed(tiny, monkeypatch):
    def measure(_pair, _request, sizes):
        yield 1.0
        return {n: float(n * n) for n in sizes}

    monkeypatch.setattr(job, "measure_passes", measure)
    trace = app.run("the cat", target=tiny(), draft=tiny(noise=0.1), tree=14, max_new_tokens=4)
    assert trace.pass_seconds == pytest.approx([*(n * n for n in range(1, 10)), 103, 125, 147, 169, 197, 225])
    assert len(trace.draft_choices) == 4
