"""Pretrained models against transformers' own float32 `generate`."""

import json

import pytest
import torch

import app
from app.loading.checkpoint import open_checkpoint

from ..samples import FIXTURES
from ..tiny import reference

pytestmark = pytest.mark.real

SMALL, MEDIUM, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))
GPT2, DISTILGPT2 = "openai-community/gpt2", "distilbert/distilgpt2"
T5, SMALL_T5 = "google/flan-t5-base", "google/flan-t5-small"
TURING = "Alan Turing theorized that computers would one day become"
AWKWARD = "Copy this code exactly:\nif x:\n        y  = '你好 🦙 你好 🦙'"

CASES = [
    (LARGE, SMALL, "Explain why the sky is blue."),
    (MEDIUM, SMALL, "List five fruits."),
    (MEDIUM, "lookup", AWKWARD),
    (MEDIUM, DISTILGPT2, AWKWARD),
    (GPT2, DISTILGPT2, TURING),
    (GPT2, SMALL, "你好 🦙 你好 🦙 你好 🦙 你好"),
    (T5, SMALL_T5, "Translate to German: The weather is nice today, so we will walk to the old town."),
    (T5, "lookup", "Fix the grammar: The children has went to the park near the river yesterday."),
]
REFERENCE = FIXTURES / "generate.json"  # from python -m scripts.record_reference
TOKENS = 24


def generated(target, prompt_ids):
    stored = json.loads(REFERENCE.read_text())
    return next(
        case["output_ids"] for case in stored if (case["target"], case["prompt_ids"]) == (target, prompt_ids)
    )


@pytest.mark.parametrize(
    ("target", "draft", "prompt"),
    CASES,
)
def test_greedy_equals_generate(target, draft, prompt):
    trace = app.run(prompt, target=target, draft=draft, max_new_tokens=TOKENS, baseline=False, device="cpu")
    assert trace.output_ids == generated(target, trace.prompt_ids)
    assert len(trace.rounds) < len(trace.output_ids)
    words = open_checkpoint(target).tokenizer._inner
    assert trace.text == words.decode(trace.output_ids, skip_special_tokens=True).rstrip("\ufffd")


def test_recorded_predictions_equal_an_uncached_pass():
    trace = app.run(TURING, pair="gpt2", draft_length=4, max_new_tokens=16, device="cpu")
    assert trace.baseline.output_ids == trace.output_ids
    sequence, model = list(trace.prompt_ids), reference(GPT2)
    for round_ in trace.rounds:
        with torch.no_grad():
            logits = model(torch.tensor([sequence + round_.draft_ids])).logits[0, len(sequence) - 1 :]
        assert round_.target_ids == logits.argmax(-1).tolist()
        best = [position.candidates[0].p for position in round_.positions]
        assert best == pytest.approx(logits.softmax(-1).amax(-1).tolist(), abs=1e-3)
        sequence += round_.emitted_ids


def test_an_argmax_draft_under_top_1_sampling_writes_the_greedy_text():
    options = {"pair": "gpt2", "max_new_tokens": 16, "baseline": False, "device": "cpu"}
    trace = app.run(TURING, temperature=1, top_k=1, draft_argmax=True, **options)
    assert (trace.drafter, trace.output_ids) == ("argmax", generated(GPT2, trace.prompt_ids)[:16])


def test_a_model_with_no_start_token_still_takes_an_empty_prompt():
    assert app.run("", pair="flan-t5", max_new_tokens=2, baseline=False).output_ids
