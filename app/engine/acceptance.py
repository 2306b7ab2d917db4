"""The rule that makes the output the target's own, whatever the draft proposes.

p is the target's distribution at a position and q the one that the draft token was really drawn from.
A draft that did not draw at random has q = None: all of its mass is on the token that it proposed.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .sampling import Sampler


class Verdict(NamedTuple):
    accepted: bool
    ratio: float | None = None
    draw: float | None = None


def judge(token: int, p: Tensor, q: Tensor | None, sampler: Sampler) -> Verdict:
    """Greedy: accept the target's first choice only. Sampling: accept with probability min(1, p/q)."""
    if sampler.greedy:
        return Verdict(token == int(p.argmax()))
    ratio = float(p[token]) / (1.0 if q is None else float(q[token]))
    draw = sampler.uniform()
    return Verdict(draw < ratio, ratio, draw)  # strictly less: a draw of 0 must not admit p = 0


def residual(token: int, p: Tensor, q: Tensor | None) -> Tensor:
    """What the target wants more of than the draft supplies: max(0, p - q), normalised."""
    shortfall = (p - (point_mass(token, p) if q is None else q)).clamp(min=0)
    total = shortfall.sum()
    return shortfall / total if total > 0 else p  # p = q can only be rejected by rounding


def correct(token: int, p: Tensor, q: Tensor | None, sampler: Sampler) -> int:
    """The target's replacement for a rejected token."""
    return sampler.choose(p if sampler.greedy else residual(token, p, q))


def point_mass(token: int, like: Tensor) -> Tensor:
    mass = torch.zeros_like(like)
    mass[token] = 1
    return mass
