"""The rule that makes the output the target's own, whatever the draft proposes.

p is the target's distribution at a position, and q the one that the guess there was really drawn from.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from ..trace.tree import children
from .protocols import AcceptedPath, Proposal
from .sampling import Sampler, to_host

# Whether the last of these guesses completes a stop string, were they all accepted.
Stops = Callable[[Sequence[int]], bool]
# Given a row and the guesses that it is to judge, the one that is accepted.
_Judge = Callable[[int, Sequence[int]], int | None]
_Walk = Callable[[_Judge], tuple[AcceptedPath, int | None]]


class Acceptance(NamedTuple):
    path: AcceptedPath
    token: int | None  # the correction or the bonus; None after an accepted guess that ends the text
    trials: Sequence[tuple[float, float]] = ()  # sampling: p/q and the uniform draw at each judged position
    q: Tensor | None = None  # sampling, in a chain: [γ, vocabulary]
    residual: Tensor | None = None  # sampling: what a correction was drawn from

    def tokens(self, proposal: Proposal) -> list[int]:
        """Those that the round adds to the text."""
        return [proposal.ids[i] for i in self.path] + ([] if self.token is None else [self.token])


def accept(
    proposal: Proposal, p: Tensor, sampler: Sampler, end_ids: Collection[int], stops: Stops = lambda _: False
) -> Acceptance:
    """Judge all the guesses in one comparison, and choose the token that follows the accepted ones."""
    ids, walk = proposal.ids, partial(_walk, proposal, end_ids, stops)
    if sampler.greedy:
        choices = p.argmax(-1).tolist()
        path, row = walk(lambda row, nodes: next((i for i in nodes if ids[i] == choices[row]), None))
        return Acceptance(path, None if row is None else choices[row])
    if not ids:
        return Acceptance([], sampler.draw(p[0]))
    return (_sample_chain if proposal.parents is None else _sample_tree)(proposal, p, sampler, walk)


def _sample_chain(proposal: Proposal, p: Tensor, sampler: Sampler, walk: _Walk) -> Acceptance:
    guesses = torch.tensor(proposal.ids, device=p.device)[:, None]
    if proposal.sampled:
        q = torch.stack(list(proposal.probabilities)).to(p.device)
    else:  # a guess that was not drawn at random had all of the probability
        q = torch.zeros_like(p[:-1]).scatter_(1, guesses, 1.0)
    p_of, q_of = to_host(p.gather(1, guesses), q.gather(1, guesses))
    trials: list[tuple[float, float]] = []

    def judge(i: int, _: Sequence[int]) -> int | None:
        trials.append((p_of[i] / q_of[i], sampler.uniform()))
        return i if is_kept(*trials[i]) else None

    path, row = walk(judge)
    if row is None or row == len(proposal.ids):
        return Acceptance(path, None if row is None else sampler.draw(p[row]), trials, q)
    shortfall = residual(p[row], q[row])
    return Acceptance(path, sampler.draw(shortfall), trials, q, shortfall)


def _sample_tree(proposal: Proposal, p: Tensor, sampler: Sampler, walk: _Walk) -> Acceptance:
    """Siblings were chosen, not drawn. Each is accepted with its own p, and a correction is none of them."""
    [p_of] = to_host(p[[parent + 1 for parent in proposal.follows], list(proposal.ids)])
    trials: list[tuple[float, float]] = []

    def judge(_: int, nodes: Sequence[int]) -> int | None:
        chances = [p_of[i] for i in nodes]
        trials.append((sum(chances), draw := sampler.uniform()))
        kept = kept_sibling(chances, draw)
        return None if kept is None else nodes[kept]

    path, row = walk(judge)
    if row is None or len(trials) == len(path):
        return Acceptance(path, None if row is None else sampler.draw(p[row]), trials)
    rest = without(p[row], [proposal.ids[i] for i in children(proposal.follows)[row]])
    return Acceptance(path, sampler.draw(rest), trials, residual=rest)


def kept_sibling(chances: Sequence[float], draw: float) -> int | None:
    """Lay their probabilities end to end, and see on which the draw falls.

    That is the same as trying them in turn, and after each rejection setting its p to 0 and renormalising.
    """
    return next((n for n, reach in enumerate(accumulate(chances)) if draw < reach), None)


def without(p: Tensor, rejected: list[int]) -> Tensor:
    return residual(p, torch.zeros_like(p).index_fill_(0, torch.tensor(rejected, device=p.device), 1))


def is_kept(ratio: float, draw: float) -> bool:
    """With probability min(1, p/q). Strictly less, because a draw of 0 must not admit p = 0."""
    return draw < ratio


def residual(p: Tensor, q: Tensor) -> Tensor:
    """What the target wants more of than the draft supplies: max(0, p - q), normalised."""
    shortfall = (p - q).clamp(min=0)
    total = shortfall.sum()
    return torch.where(total > 0, shortfall / total, p)  # p = q can only be rejected by rounding


def _walk(
    proposal: Proposal, end_ids: Collection[int], stops: Stops, judge: _Judge
) -> tuple[AcceptedPath, int | None]:
    """The accepted guesses, and the row that supplies the next token: None if they end the text."""
    below, row = children(proposal.follows), 0
    path: list[int] = []
    while below[row] and (node := judge(row, below[row])) is not None:
        path.append(node)
        if proposal.ids[node] in end_ids or stops([proposal.ids[i] for i in path]):
            return path, None
        row = node + 1
    return path, row
