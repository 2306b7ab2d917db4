"""Turns logits into distributions, and distributions into tokens."""

import random
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..errors import DraftscopeError

OVERFLOW = "A model's logits overflowed to NaN. Set dtype to float32 or bfloat16."

# transformers' convention: (ids so far [1, length], scores [1, vocabulary]) -> scores
Processor = Callable[[Tensor, Tensor], Tensor]


class Sampler:
    """One run's decoding rule and its only source of randomness."""

    def __init__(self, *, greedy: bool, processors: Sequence[Processor] = (), seed: int = 0) -> None:
        self.greedy = greedy
        self._processors = processors
        self._random = random.Random(seed)  # not torch's, so a seed means the same on every device

    def distributions(self, logits: Tensor, sequence: Sequence[int]) -> Tensor:
        """Probabilities for the last rows of `sequence`. Each row is penalised for its own prefix only."""
        if not self._processors:
            return logits.softmax(-1)
        ids = torch.tensor([sequence], device=logits.device)
        rows = []
        for length, scores in enumerate(logits.split(1), start=len(sequence) - len(logits) + 1):
            for process in self._processors:
                scores = process(ids[:, :length], scores)
            rows.append(scores)
        return torch.cat(rows).softmax(-1)

    def uniform(self) -> float:
        """A number in [0, 1)."""
        return self._random.random()

    def choose(self, weights: Tensor) -> int:
        """The likeliest token when greedy, else one drawn in proportion to its weight."""
        if self.greedy:
            return int(weights.argmax())
        # float64 keeps the far tail's share; MPS has none, so this is done on the CPU.
        running = weights.cpu().double().cumsum(0)
        if not running[-1] > 0:
            raise DraftscopeError(OVERFLOW)
        return int(torch.searchsorted(running, self.uniform() * running[-1], right=True))
