"""The target's pass over a text that it did not write here, such as a logged response."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from .prefill import teacher_force
from .protocols import Cache, Decoder
from .sampling import Sampler, to_host


class Position(NamedTuple):
    """What one decoding rule makes of one token. The last two are in nats, and nats squared."""

    p: float
    top: float  # the probability of the first choice
    entropy: float  # the surprisal to expect of a token that is drawn here
    variance: float  # of that surprisal


def read_text(
    target: Decoder, cache: Cache, start_ids: list[int], output: list[int], rules: Sequence[Sampler]
) -> Iterator[list[list[Position]]]:
    """Yields each pass's positions, by rule. `cache` holds the prompt less its last id."""
    for part, read in teacher_force(target, cache, start_ids, output):
        text = start_ids + output[: part.stop][:-1]
        yield [_positions(rule.distributions(read.logits, text), output[part]) for rule in rules]


def _positions(p: Tensor, truth: list[int]) -> list[Position]:
    surprisal = -p.clamp(min=1e-30).log()
    entropy = (p * surprisal).sum(-1)
    variance = (p * (surprisal - entropy[:, None]).square()).sum(-1)
    columns = to_host(p[range(len(truth)), truth], p.amax(-1), entropy, variance)
    return [Position(*row) for row in zip(*columns, strict=True)]
