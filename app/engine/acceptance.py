"""The rule that makes the output the target's own, whatever the draft proposes.

p is the target's distribution at a position, and q the one that the guess there was really drawn from.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .protocols import AcceptedPath, Proposal
from .sampling import Sampler, to_host

# Whether the last of these guesses completes a stop string, were they all accepted.
Stops = Callable[[Sequence[int]], bool]


class Acceptance(NamedTuple):
    path: AcceptedPath
    token: int | None  # the correction or the bonus; None after an accepted guess that ends the text
    trials: Sequence[tuple[float, float]] = ()  # sampling: p/q and the uniform draw of each judged guess
    q: Tensor | None = None  # sampling: [γ, vocabulary]
    residual: Tensor | None = None  # sampling: what a correction was drawn from


def accept(
    proposal: Proposal, p: Tensor, sampler: Sampler, end_ids: Collection[int], stops: Stops = lambda _: False
) -> Acceptance:
    """Judge all the guesses in one comparison, and choose the token that follows the accepted ones."""
    ids = proposal.ids
    if sampler.greedy:
        choices = p.argmax(-1).tolist()
        path, ended = _walk(ids, lambda i: ids[i] == choices[i], end_ids, stops)
        return Acceptance(path, None if ended else choices[len(path)])
    if not ids:
        return Acceptance([], sampler.draw(p[0]))

    guesses = torch.tensor(ids, device=p.device)[:, None]
    if proposal.sampled:
        q = torch.stack(list(proposal.probabilities)).to(p.device)
    else:  # a guess that was not drawn at random had all of the probability
        q = torch.zeros_like(p[:-1]).scatter_(1, guesses, 1.0)
    p_of, q_of = to_host(p.gather(1, guesses), q.gather(1, guesses))
    trials: list[tuple[float, float]] = []

    def passes(i: int) -> bool:
        trials.append((p_of[i] / q_of[i], sampler.uniform()))
        return is_kept(*trials[i])

    path, ended = _walk(ids, passes, end_ids, stops)
    if ended or len(path) == len(ids):
        return Acceptance(path, None if ended else sampler.draw(p[-1]), trials, q)
    shortfall = residual(p[len(path)], q[len(path)])
    return Acceptance(path, sampler.draw(shortfall), trials, q, shortfall)


def is_kept(ratio: float, draw: float) -> bool:
    """With probability min(1, p/q). Strictly less, because a draw of 0 must not admit p = 0."""
    return draw < ratio


def residual(p: Tensor, q: Tensor) -> Tensor:
    """What the target wants more of than the draft supplies: max(0, p - q), normalised."""
    shortfall = (p - q).clamp(min=0)
    total = shortfall.sum()
    return torch.where(total > 0, shortfall / total, p)  # p = q can only be rejected by rounding


def _walk(
    ids: Sequence[int], passes: Callable[[int], bool], end_ids: Collection[int], stops: Stops
) -> tuple[AcceptedPath, bool]:
    """The guesses up to the first that fails, and whether the last of them ends the text."""
    for i, token in enumerate(ids):
        if not passes(i):
            return range(i), False
        if token in end_ids or stops(ids[: i + 1]):
            return range(i + 1), True
    return range(len(ids)), False
