"""Models small enough to know exactly: the next token's odds depend on the last token alone."""

import itertools
from collections import Counter
from dataclasses import replace

import torch
from scipy.stats import chisquare

from app.engine.drafters.base import DraftModel, Setup
from app.engine.drafters.model import ModelDrafter
from app.engine.generation import read_prompt, rounds
from app.engine.policy import DraftPolicy
from app.engine.protocols import EncodedPrompt, PassOutput
from app.engine.sampling import Sampler
from app.engine.sequence import Sequence
from app.engine.stopping import StopStrings
from app.kernels.base import BaseDecoder
from app.kernels.cache import AttentionCache


class NoKeys(AttentionCache):
    def gather(self, start, slots):
        pass


class Table(BaseDecoder):
    """A decoder whose row n holds the probabilities of the token after token n."""

    capabilities = frozenset({"hidden states", "trees"})

    def __init__(self, rows):
        super().__init__(len(rows))
        self.rows = rows
        self._logits = torch.tensor(rows, dtype=torch.float32).log()
        self.passes, self.batches = [], []

    def new_cache(self):
        return NoKeys()

    def run_tree(self, cache, ids, rows, hidden_layers, branches):
        return self.run(cache, ids, rows, hidden_layers)

    def batch_obstacle(self):
        return ""

    def run_batch(self, segments):
        self.batches.append([one.ids for one in segments])
        return [self.run(*one[:4]) for one in segments]

    def run(self, cache, ids, rows, hidden_layers):
        if rows:
            self.passes.append(ids)
        return PassOutput(
            self._logits[ids[len(ids) - rows :]], {layer: torch.tensor(ids) for layer in hidden_layers}
        )


def counting(size, step=1):
    """Follows n with n + step, all but surely."""
    rest = 0.1 / (size - 1)
    return Table([[0.9 if j == (i + step) % size else rest for j in range(size)] for i in range(size)])


def empty_cache(decoder, max_length, prompt=(0,), max_draft=5):
    cache = decoder.new_cache()
    cache.reset(prompt, max_length=max_length, max_draft=max_draft)
    return cache


def draft_model(decoder, size, tokenizer=None, prompt=()):
    def open_cache(ids, max_length):
        return empty_cache(decoder, max_length, ids, max_draft=1)

    return DraftModel(decoder, open_cache, tokenizer, size, size, encode_prompt=lambda: list(prompt))


def changed(setup, **changes):
    """`changes` are to the setup or to its policy."""
    own = {name: changes.pop(name) for name in DraftPolicy._fields if name in changes}
    return replace(setup, policy=setup.policy._replace(**own), **changes)


def with_draft(setup, table, tokenizer=None, prompt=(), **changes):
    return changed(setup, draft=draft_model(table, len(table.rows), tokenizer, prompt), **changes)


def model_drafter(table, **changes):
    """A function from a run's setup to a drafter."""
    return lambda setup: ModelDrafter(with_draft(setup, table, **changes))


def sequence(
    target, draft, *, prompt=(0,), tokens=10, length=3, sampler=None, end_ids=(), stop=(), **options
):
    """`draft` is a Table, or a function from the setup to a drafter. `options` go to the setup.

    To `stop`, tokens 0, 1, 2, ... spell a, b, c, ...
    """
    sampler, prompt, longest = sampler or Sampler(greedy=True), list(prompt), len(prompt) + tokens
    strings = StopStrings(stop, lambda token: bytes([ord("a") + token]))
    setup = Setup(
        EncodedPrompt(prompt, prompt), longest, DraftPolicy(length), end_ids, len(target.rows), None, sampler
    )
    setup = changed(setup, stop_strings=strings, **options)
    drafter = (model_drafter(draft) if isinstance(draft, Table) else draft)(setup)
    head = drafter.setup.head
    cache = head.cache if head else empty_cache(target, longest + drafter.setup.policy.nodes)
    return Sequence(target, cache, drafter, setup, tuple(head.head.reads) if head else ())


def generate(target, draft, **options):
    """The rounds, and the sequence."""
    run = sequence(target, draft, **options)
    list(read_prompt(run))
    return list(rounds(run)), run


def output(played):
    return [token for round_ in played for token in round_.emitted_ids]


def fit(samples, probability, width, tokens):
    """The chi-square p-value of whole texts against `probability(text)`."""
    exact = {text: probability(text) for text in itertools.product(range(width), repeat=tokens)}
    seen = Counter(map(tuple, samples))
    if any(exact[text] == 0 for text in seen):
        return 0.0
    possible = [text for text, chance in exact.items() if chance > 0]
    scale = len(samples) / sum(exact.values())
    return chisquare([seen[s] for s in possible], [exact[s] * scale for s in possible]).pvalue
