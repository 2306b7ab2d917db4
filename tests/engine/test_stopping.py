"""Stop strings, min-p and the presence penalty, against transformers' `generate`."""

from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from transformers import AutoTokenizer, StopStringCriteria

import app
from app.engine.drafters.translated import TranslatedDrafter
from app.engine.stopping import StopStrings
from app.explore.analysis import what_if
from app.loading.samplers import sampler_for
from app.loading.tokenizer import Tokenizer
from app.trace.settings import Settings

from .. import tiny as made
from ..tables import Table, counting, generate, output, with_draft
from .test_distribution import Letters

PROMPT = "the cat sat"


@pytest.mark.parametrize("length", range(1, 7))
def test_a_stop_ends_the_run_wherever_it_falls_in_a_draft_or_across_rounds(length):
    rounds, run = generate(counting(20), counting(20), length=length, stop=["def", "z"])
    assert (output(rounds), run.stop_reason) == ([1, 2, 3, 4, 5], "stop_string")
    if length == 6:
        assert (rounds[0].states[4:], rounds[0].rejected) == (["accepted", "discarded", "discarded"], False)


def test_a_stop_in_a_rejected_draft_or_begun_in_the_prompt_ends_nothing():
    rounds, run = generate(counting(20), counting(20, step=2), tokens=4, stop=["ce", "ab"])
    assert (rounds[0].draft_ids[:2], len(output(rounds)), run.stop_reason) == ([2, 4], 4, "max_new_tokens")


@pytest.mark.parametrize("style", ["bytes", "pieces"])
@pytest.mark.parametrize("stop", ["🦙", "e 🦙 c", "th", "好\n", "</s>", "at</", "cats"])
def test_a_stop_is_found_at_the_token_where_transformers_finds_it(style, stop):
    inner = made.tokenizer(style)
    words, theirs = Tokenizer(inner), StopStringCriteria(inner, stop)
    ids = [*words.encode_after("", "你好\n the 🦙 cat"), 1, *words.encode_after("", "s")]
    ours, ends = StopStrings([stop], words.spelling), range(1, len(ids) + 1)
    found = [n for n in ends if ours.reached(ids[:n])]
    assert found == [n for n in ends if theirs(torch.tensor([ids[:n]]), None).item()]
    assert bool(found) == (stop != "cats")


def test_a_run_its_baseline_what_if_and_sweep_stop_where_generate_does(tiny):
    target, draft = tiny(), tiny(noise=0.1)
    asked = {"target": target, "draft": draft, "max_new_tokens": 40}
    pieces = [piece for one in app.run(PROMPT, **asked, baseline=False).rounds for piece in one.pieces]
    pairs = (a[-1] + b[0] for a, b in pairwise(pieces[8:]) if a and b)
    stop = next(pair for pair in pairs if pair.isascii())
    trace = app.run(PROMPT, **asked, stop=stop)
    options = {"stop_strings": stop, "tokenizer": AutoTokenizer.from_pretrained(target)}
    expected = made.generated(made.reference(target), trace.prompt_ids, 40, **options)
    assert trace.output_ids == trace.baseline.output_ids == expected
    assert (trace.stop_reason, len(expected) < 40) == ("stop_string", True)
    report = app.tune([PROMPT], target=target, drafts=draft, max_new_tokens=40, stop=[stop], checks=0)
    for option, row in zip(what_if(trace)[:5], report.results, strict=False):
        real = app.run(PROMPT, **asked, stop=stop, draft_length=option.length, baseline=False).rounds
        assert [one[:3] for one in option.rounds] == [
            (r.drafted, r.accepted, len(r.emitted_ids)) for r in real
        ]
        assert (row.rounds, row.tokens) == (len(real), len(expected))


def test_min_p_gives_generates_probabilities_to_target_and_draft(tiny):
    options = {"temperature": 1.4, "top_k": 30, "top_p": 0.9, "min_p": 0.3, "repetition_penalty": 1.2}
    trace = app.run(PROMPT, target=tiny(), draft=tiny(noise=0.1), max_new_tokens=2, baseline=False, **options)
    candidates = trace.rounds[0].positions[0].candidates
    for name, ours in (
        (tiny(), [one.p for one in candidates]),
        (tiny(noise=0.1), [one.q for one in candidates]),
    ):
        scores = {"do_sample": True, "output_scores": True, "return_dict_in_generate": True}
        step = made.reference(name).generate(
            torch.tensor([trace.prompt_ids]), max_new_tokens=1, **scores, **options
        )
        assert ours == pytest.approx(
            step.scores[0][0].softmax(-1)[[one.id for one in candidates]].tolist(), abs=1e-4
        )


def test_the_presence_penalty_counts_the_output_alone_for_target_and_draft(tiny):
    asked = {"target": tiny(), "draft": tiny(), "max_new_tokens": 40, "draft_length": 6}
    trace = app.run(PROMPT, **asked, presence_penalty=-2)

    def penalised(ids, scores):
        scores[0, sorted(set(ids[0, len(trace.start_ids) :].tolist()))] += 2
        return scores

    model = made.reference(tiny())
    expected = made.generated(model, trace.prompt_ids, 40, logits_processor=[penalised])
    assert expected != made.generated(model, trace.prompt_ids, 40)
    assert trace.output_ids == trace.baseline.output_ids == trace.draft_choices == expected
    assert trace.summary.acceptance_rate == 1


def test_a_translated_draft_is_penalised_from_the_end_of_its_own_prompt():
    rows, letters = [[0.4, 0.35, 0.25]] * 3, Letters("a", "b", "c")

    def drafter(setup):
        return TranslatedDrafter(with_draft(replace(setup, tokenizer=letters), Table(rows), letters, [0] * 5))

    sampler = sampler_for(Settings(presence_penalty=2), start=1)
    [round_], _ = generate(Table(rows), drafter, tokens=4, sampler=sampler)
    assert round_.emitted_ids == [0, 1, 2, 0]
