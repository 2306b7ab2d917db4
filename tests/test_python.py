"""The library as a notebook user meets it."""

import itertools
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import app
from app.runs.jobs import shared_pool

from .browsing import ROOT
from .samples import FIXTURES, TRACE

PROMPT = "the cat sat on the mat and the cat"


def loaded(folder, **options):
    return AutoModelForCausalLM.from_pretrained(folder, **options), AutoTokenizer.from_pretrained(folder)


def described(model):
    weights = {name: (one.dtype, one.requires_grad, one.tolist()) for name, one in model.named_parameters()}
    return weights, [(type(one), one.training) for one in model.modules()], model.config.to_dict()


@pytest.mark.parametrize(("kind", "kernel"), [("llama", "auto"), ("gpt2", "auto"), ("gpt2", "stock")])
def test_loaded_models_run_as_their_folders_do_and_stay_unchanged(tiny, kind, kernel):
    folders = [tiny(kind, dtype=torch.bfloat16, noise=noise) for noise in (0, 0.1)]
    target, draft = map(loaded, folders)
    before = described(target[0].train())
    asked = {"max_new_tokens": 12, "kernel": kernel, "baseline": False}
    trace = app.run(PROMPT, target=target, draft=draft, **asked)
    expected = app.run(PROMPT, target=folders[0], draft=folders[1], **asked)
    assert [one.draft_ids for one in trace.rounds] == [one.draft_ids for one in expected.rounds]
    assert (trace.output_ids, trace.target.kernel) == (expected.output_ids, expected.target.kernel)
    assert described(target[0]) == before
    assert not any("loaded" in name for name in shared_pool().loaded())


def test_a_model_that_is_trained_between_calls_is_read_anew(tiny):
    target = loaded(tiny())
    first = app.run(PROMPT, target=target, draft=target, max_new_tokens=6)
    target[0].lm_head.weight.data = -target[0].lm_head.weight.data
    assert first.summary.acceptance_rate == 1
    assert app.run(PROMPT, target=target, draft="lookup", max_new_tokens=6).output_ids != first.output_ids


def test_an_own_drafter_is_exact_and_is_swept_and_compared(tiny):
    asked = {"target": loaded(tiny()), "max_new_tokens": 16}
    alone = app.run(PROMPT, draft="none", **asked)
    text = alone.prompt_ids + alone.output_ids

    def mostly_right(ids, limit):
        return [token if n % 5 else 0 for n, token in enumerate(text) if n >= len(ids)]

    trace = app.run(PROMPT, draft=mostly_right, draft_length=3, **asked)
    assert trace.output_ids == alone.output_ids and 2 < trace.summary.tokens_per_pass < 4
    report = app.tune([PROMPT], drafts=[mostly_right, "lookup"], checks=1, max_batch=2, **asked)
    assert (report.results[2].draft, report.results[2].rounds) == ("mostly_right (yours)", len(trace.rounds))
    assert "loaded" not in report.engines[0].code
    columns = app.compare(PROMPT, drafts=[mostly_right, asked["target"]], **asked).columns
    assert [column.trace.drafter for column in columns] == ["custom", "model"]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda pair: {"target": pair[0], "draft": "lookup"}, "needs its tokenizer"),
        (lambda pair: {"target": (pair[0], None), "draft": "lookup"}, "needs its tokenizer"),
        (lambda pair: {"target": (pair[0].model, pair[1]), "draft": "lookup"}, "generates text"),
        (lambda pair: {"target": pair, "draft": 3}, "This is int"),
        (lambda pair: {"target": len, "draft": "lookup"}, "can only be a draft"),
        (lambda pair: {"target": pair, "draft": lambda ids, limit: "the"}, "list of token ids"),
        (lambda pair: {"target": pair, "draft": lambda ids, limit: [10**6]}, "the id 1000000"),
    ],
)
def test_a_wrong_object_is_named(tiny, make, cause):
    with pytest.raises(app.DraftscopeError, match=cause):
        app.run(PROMPT, **make(loaded(tiny())))


def test_frames_add_up_and_print_is_short():
    trace, report = app.load(TRACE), app.load(FIXTURES / "report-1.json")
    assert "".join(trace.to_frame("tokens").text) == "".join(trace.to_frame().text) == trace.text
    assert trace.to_frame("rounds").seconds.sum() == pytest.approx(trace.summary.decode_seconds)
    prompts, results = report.to_frame("prompts"), report.to_frame()
    assert (
        prompts.groupby(["draft", "draft_length"], sort=False).rounds.sum().tolist()
        == results.rounds.tolist()
    )
    assert report.to_frame("misses").empty
    assert all(len(str(one)) < 400 for one in (trace, report, app.load(FIXTURES / "comparison-1.json")))
    with pytest.raises(app.DraftscopeError, match="rounds, tokens"):
        trace.to_frame("misses")


def test_a_long_call_shows_its_progress_in_a_notebook_only(tiny, monkeypatch, capsys):
    monkeypatch.setattr("tqdm.std.time", itertools.count(step=3).__next__)  # every step takes seconds
    for in_notebook in (False, True):
        monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
        if in_notebook:
            monkeypatch.setitem(sys.modules, "ipykernel", sys)
        capsys.readouterr()
        app.run(PROMPT, target=tiny(), draft="lookup", max_new_tokens=4)
        assert ("Generating" in capsys.readouterr().err) == in_notebook


@pytest.mark.real
@pytest.mark.process
def test_the_example_notebook_runs(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(ROOT / "examples" / "own-drafter.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("<iframe" in data.get("text/html", "") for data in shown) == 2
    assert sum("<table" in data.get("text/html", "")[:600] for data in shown) == 3
