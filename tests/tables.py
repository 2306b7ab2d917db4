"""Models small enough to know exactly: the next token's odds depend on the last token alone."""

import itertools
from collections import Counter

import torch
from scipy.stats import chisquare

from app.engine.drafters import ModelDrafter
from app.engine.generation import Generation
from app.engine.sampling import Sampler


class Table:
    """A decoder whose row n holds the probabilities of the token after token n."""

    def __init__(self, rows):
        self.rows = rows
        self._logits = torch.tensor(rows, dtype=torch.float32).log()
        self.passes = []

    def start(self, prompt_ids, *, max_length, max_draft):
        self.cached, self._most = list(prompt_ids[:-1]), max_length
        return list(prompt_ids)

    def feed(self, ids, rows):
        self.cached += ids
        assert len(self.cached) <= self._most
        self.passes.append(list(ids))
        return self._logits[self.cached[-rows:]]

    def rewind(self, count):
        del self.cached[len(self.cached) - count :]


def counting(size, step=1):
    """Follows n with n + step, all but surely."""
    rest = 0.1 / (size - 1)
    return Table([[0.9 if j == (i + step) % size else rest for j in range(size)] for i in range(size)])


def model_drafter(draft, sampler, target_width=None, **options):
    width = len(draft.rows)
    return ModelDrafter(draft, sampler, width=width, target_width=target_width or width, **options)


def generate(
    target, draft, *, prompt=(0,), tokens=10, length=3, sampler=None, end_ids=(), context=None, **options
):
    """`draft` is a Table, or a function from the sampler to a drafter. Returns the rounds and the run."""
    sampler = sampler or Sampler(greedy=True)
    if isinstance(draft, Table):
        drafter = model_drafter(draft, sampler, len(target.rows), end_ids=end_ids, **options)
    else:
        drafter = draft(sampler)
    generation = Generation(target, drafter, sampler, tokens, length, end_ids, context)
    generation.prefill(prompt)
    return list(generation.rounds()), generation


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
