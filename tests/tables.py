"""Models small enough to know exactly: the next token's odds depend on the last token alone."""

import itertools
from collections import Counter
from dataclasses import replace

import torch
from scipy.stats import chisquare

from app.engine.drafters.base import DraftModel, Setup
from app.engine.drafters.model import ModelDrafter
from app.engine.generation import Generation
from app.engine.protocols import PassOutput
from app.engine.sampling import Sampler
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
        self.passes = []

    def new_cache(self):
        return NoKeys()

    def run_tree(self, cache, ids, rows, hidden_layers, branches):
        return self.run(cache, ids, rows, hidden_layers)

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


def with_draft(setup, table, tokenizer=None, prompt=(), **changes):
    size = len(table.rows)
    draft = DraftModel(table, table.new_cache(), tokenizer, size, size, encode_prompt=lambda: list(prompt))
    return replace(setup, draft=draft, **changes)


def model_drafter(table, **changes):
    """A function from a run's setup to a drafter."""
    return lambda setup: ModelDrafter(with_draft(setup, table, **changes))


def generation(
    target, draft, *, prompt=(0,), tokens=10, length=3, sampler=None, end_ids=(), stop=(), **options
):
    """`draft` is a Table, or a function from the setup to a drafter. `options` go to the setup.

    To `stop`, tokens 0, 1, 2, ... spell a, b, c, ...
    """
    sampler, prompt, longest = sampler or Sampler(greedy=True), list(prompt), len(prompt) + tokens
    strings = StopStrings(stop, lambda token: bytes([ord("a") + token]))
    options |= {"stop_strings": strings}
    setup = Setup(prompt, prompt, longest, length, end_ids, len(target.rows), None, sampler, **options)
    drafter = (model_drafter(draft) if isinstance(draft, Table) else draft)(setup)
    slots = longest + (drafter.setup.tree.nodes if drafter.setup.tree else 0)
    return Generation(target, empty_cache(target, slots), drafter, setup, stop_strings=strings)


def generate(target, draft, **options):
    """The rounds, and the run."""
    run = generation(target, draft, **options)
    list(run.prefill())
    return list(run.rounds()), run


def output(rounds):
    return [token for round_ in rounds for token in round_.emitted_ids]


def fit(samples, probability, width, tokens):
    """The chi-square p-value of whole sequences against `probability(sequence)`."""
    exact = {sequence: probability(sequence) for sequence in itertools.product(range(width), repeat=tokens)}
    seen = Counter(map(tuple, samples))
    if any(exact[sequence] == 0 for sequence in seen):
        return 0.0
    possible = [sequence for sequence, chance in exact.items() if chance > 0]
    scale = len(samples) / sum(exact.values())
    return chisquare([seen[s] for s in possible], [exact[s] * scale for s in possible]).pvalue
