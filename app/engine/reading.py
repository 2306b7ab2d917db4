"""The target's pass over a text that it did not write here, such as a logged response."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from .prefill import unread
from .protocols import Cache, Decoder, Proposal
from .sampling import Sampler, to_host

_ROWS_AT_ONCE = 256  # bounds the logits held in memory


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
    for done in range(0, len(output), _ROWS_AT_ONCE):
        truth, text = output[done : done + _ROWS_AT_ONCE], start_ids + output[:done]
        logits = target.forward(cache, unread(cache, text), Proposal(truth[:-1])).logits
        cache.commit(range(len(truth) - 1))
        yield [_positions(rule.distributions(logits, text + truth[:-1]), truth) for rule in rules]


def _positions(p: Tensor, truth: list[int]) -> list[Position]:
    surprisal = -p.clamp(min=1e-30).log()
    entropy = (p * surprisal).sum(-1)
    variance = (p * (surprisal - entropy[:, None]).square()).sum(-1)
    columns = to_host(p[range(len(truth)), truth], p.amax(-1), entropy, variance)
    return [Position(*row) for row in zip(*columns, strict=True)]
