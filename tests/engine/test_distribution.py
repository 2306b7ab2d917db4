"""Sampled sequences follow the target's own distribution, whatever drafts for it."""

import copy
import itertools
import math
from dataclasses import replace
from functools import cache

import pytest
import torch

from app.engine import acceptance
from app.engine.drafters.base import Setup
from app.engine.drafters.lookup import LookupDrafter
from app.engine.drafters.model import ModelDrafter
from app.engine.drafters.translated import TranslatedDrafter
from app.engine.generation import rounds as rounds_of
from app.engine.policy import DraftPolicy
from app.engine.protocols import EncodedPrompt
from app.engine.round import play_round
from app.engine.sequence import Sequence
from app.kernels.modules import stock_decoder
from app.loading.samplers import sampler_for
from app.trace.settings import Settings

from ..kernels.test_cpu import VOCABULARY
from ..kernels.test_cpu import tiny as random_model
from ..tables import Table, draft_model, empty_cache, fit, model_drafter, output, sequence, with_draft

TARGET = [[0.5, 0.3, 0.2], [0.15, 0.25, 0.6], [0.35, 0.4, 0.25]]
DRAFT = [[0.2, 0.2, 0.6], [0.5, 0.2, 0.3], [0.3, 0.6, 0.1]]
PROMPT = (0, 1, 2, 0, 0, 1)
TOKENS, SAMPLES, BATCH = 3, 1500, 5
PASSES, FAILS = 1e-3, 1e-6


class Letters:
    """A tokenizer that takes the longest piece that fits."""

    def __init__(self, *pieces):
        self.pieces = pieces

    def to_bytes(self, ids):
        return "".join(self.pieces[token] for token in ids).encode()

    def encode_after(self, before, text):
        if not text:
            return []
        piece = max((piece for piece in self.pieces if text.startswith(piece)), key=len)
        return [self.pieces.index(piece), *self.encode_after("", text[len(piece) :])]


def translated(setup):
    table = Table([[0.1, 0.2, 0.3, 0.4], [0.6, 0.2, 0.1, 0.1]] * 2)
    setup = replace(setup, tokenizer=Letters("a", "b", "c"))
    return TranslatedDrafter(with_draft(setup, table, Letters("c", "b", "a", "bc"), prompt=[1]))


DRAFTERS = {
    "model": model_drafter(Table(DRAFT)),
    "confidence stop": model_drafter(Table(DRAFT), min_confidence=0.55),
    "joint confidence stop": model_drafter(Table(DRAFT), min_joint_confidence=0.55),
    "argmax": model_drafter(Table(DRAFT), argmax=True),
    "narrower head": model_drafter(Table([[0.3, 0.7], [0.6, 0.4]])),
    "wider head": model_drafter(Table([[0.1, 0.2, 0.2, 0.5]] * 4)),
    "lookup": LookupDrafter,
    "tree": model_drafter(Table(DRAFT), nodes=5, depth=3),
    "two siblings": model_drafter(Table(DRAFT), nodes=2, depth=1),
    "other tokenizer": translated,
}


def next_probabilities(rows, prompt, written, settings):
    """The target's distribution, worked out apart from the code under test. Its logits are all negative."""
    seen = prompt + written
    penalty = [settings.repetition_penalty if token in seen else 1 for token in range(len(rows))]
    weights = [
        p ** (factor / settings.temperature) for p, factor in zip(rows[seen[-1]], penalty, strict=True)
    ]
    for token in set(written):
        weights[token] *= math.exp(-settings.presence_penalty / settings.temperature)
    ranked = sorted(weights, reverse=True)[: settings.top_k or None]
    kept = [weight for n, weight in enumerate(ranked) if sum(ranked[:n]) / sum(ranked) < settings.top_p]
    kept = [weight for weight in kept if weight >= settings.min_p * kept[0]]
    return [weight / sum(kept) if weight >= kept[-1] else 0 for weight in weights]


def p_value(drafter, *, rows=TARGET, prompt=PROMPT, **options):
    settings = Settings(**{"temperature": 1, "seed": 7} | options)
    sampler, target = sampler_for(settings, start=len(prompt)), Table(rows)
    asked = {"prompt": prompt, "tokens": TOKENS, "sampler": sampler, "stop": settings.stop}
    runs, accepted = [sequence(target, drafter, **asked) for _ in range(SAMPLES)], 0
    for first in range(0, SAMPLES, BATCH):
        while batch := [run for run in runs[first : first + BATCH] if not run.finished]:
            accepted += sum(len(own.path) for _, _, own in play_round(target, batch))
    assert accepted

    def step(written, token):
        """After a stop string comes only padding, which is one more token."""
        if any(string in "".join("abc_"[t] for t in written) for string in settings.stop):
            return token == len(rows)
        return (
            len(rows) not in (*written, token) and next_probabilities(rows, prompt, written, settings)[token]
        )

    def chance(text):
        return math.prod(step(text[:n], token) for n, token in enumerate(text))

    padded = [(run.output + [len(rows)] * TOKENS)[:TOKENS] for run in runs]
    return fit(padded, chance, len(rows) + 1, TOKENS)


@pytest.mark.parametrize("name", DRAFTERS)
def test_every_drafter_is_exact(name):
    assert p_value(DRAFTERS[name]) > PASSES


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.7},
        {"top_k": 2},
        {"top_p": 0.7},
        {"repetition_penalty": 1.3, "prompt": (0,)},
        {"min_p": 0.5, "temperature": 0.8},
        {"presence_penalty": 1.2, "temperature": 0.8},
        {"stop": ["ab", "c"]},
    ],
)
def test_processed_distributions_are_exact(options):
    assert p_value(DRAFTERS["model"], **options) > PASSES


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 1.5, "presence_penalty": 1.2, "top_k": 2, "prompt": (0,)},
        {"stop": ["ab", "c"], "temperature": 0.7},
    ],
)
def test_a_tree_is_exact_with_each_paths_own_penalties_and_stops(options):
    assert p_value(DRAFTERS["tree"], **options) > PASSES


@pytest.mark.parametrize("threshold", [0.4, 0.8])
def test_a_confidence_stop_does_not_bias_equal_models(threshold):
    rows = [[0.7, 0.3]] * 2
    drafter = model_drafter(Table(rows), min_confidence=threshold)
    assert p_value(drafter, rows=rows, prompt=(0,)) > PASSES


BREAKAGES = {
    "accept only when p >= q": ("is_kept", lambda ratio, draw: ratio >= 1),
    "correct from p": ("residual", lambda p, q: p),
    "accept everything": ("is_kept", lambda ratio, draw: True),
}


@pytest.mark.parametrize("name", BREAKAGES)
def test_a_broken_rule_is_caught(name, monkeypatch):
    monkeypatch.setattr(acceptance, *BREAKAGES[name])
    assert p_value(DRAFTERS["model"]) < FAILS


def each_against_its_own_p(chances, draw):
    """It forgets to renormalise after a rejection, so a later sibling has (1 - p1) × p2."""
    reaches = itertools.accumulate(chances, lambda reach, chance: reach + (1 - reach) * chance)
    return next((n for n, reach in enumerate(reaches) if draw < reach), None)


SIBLING_BREAKAGES = {
    "no renormalising between siblings": ("kept_sibling", each_against_its_own_p),
    "the first sibling takes them all": ("kept_sibling", lambda p, draw: 0 if draw < sum(p) else None),
    "only the first sibling leaves p": (
        "without",
        lambda p, ids, right=acceptance.without: right(p, ids[:1]),
    ),
}


@pytest.mark.parametrize("name", SIBLING_BREAKAGES)
def test_a_broken_rule_for_siblings_is_caught(name, monkeypatch):
    monkeypatch.setattr(acceptance, *SIBLING_BREAKAGES[name])
    assert p_value(DRAFTERS["two siblings"]) < FAILS


def test_judging_an_argmax_draft_by_its_softmax_is_caught(monkeypatch):
    drafting = ModelDrafter.drafting

    def as_if_sampled(*arguments):
        return replace((yield from drafting(*arguments)), sampled=True)

    monkeypatch.setattr(ModelDrafter, "drafting", as_if_sampled)
    assert p_value(DRAFTERS["argmax"]) < FAILS


def test_a_hybrid_pair_is_exact():
    """Top-k keeps the possible sequences few. The reference is transformers' own uncached pass."""
    layers = {"layer_types": ["conv", "full_attention"]}
    model = random_model("lfm2", **layers)
    noisy = copy.deepcopy(model)
    for weight in noisy.parameters():
        weight += 0.01 * torch.randn_like(weight)
    target, draft = stock_decoder(model), stock_decoder(noisy)
    sampler, samples, cuts = sampler_for(Settings(temperature=1, top_k=2, seed=7)), [], 0

    def likeliest(text):
        top = model(torch.tensor([text])).logits[0, -1].topk(2)
        return top.indices.tolist(), top.values.softmax(-1).tolist()

    likeliest = cache(likeliest)
    for _ in range(250):
        prompt, own = EncodedPrompt([5, 9], [5, 9]), draft_model(draft, VOCABULARY)
        setup = Setup(prompt, 2 + TOKENS, DraftPolicy(2), (), VOCABULARY, None, sampler, own)
        rounds = list(
            rounds_of(Sequence(target, empty_cache(target, 2 + TOKENS), ModelDrafter(setup), setup))
        )
        cuts += rounds[0].rejected
        samples.append(output(rounds))

    def follow(ranks):
        text, chance = (5, 9), 1.0
        for rank in ranks:
            ids, p = likeliest(text)
            text, chance = (*text, ids[rank]), chance * p[rank]
        return text[2:], chance

    ranks_of = {follow(ranks)[0]: ranks for ranks in itertools.product(range(2), repeat=TOKENS)}
    assert 10 < cuts < 240
    assert (
        fit([ranks_of[tuple(sample)] for sample in samples], lambda ranks: follow(ranks)[1], 2, TOKENS)
        > PASSES
    )
