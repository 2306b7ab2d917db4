"""Keeps the few numbers of a round that a reader needs, out of the millions that it computed."""

import math

import torch
from torch import Tensor

from ..errors import DraftscopeError
from ..trace.records import Candidate, Position
from .acceptance import point_mass, residual
from .round import Outcome
from .sampling import OVERFLOW

TOP = 5


def record_positions(outcome: Outcome, *, greedy: bool) -> list[Position]:
    """One record for each of the target's rows, those after the cut too."""
    return [_position(outcome, i, greedy) for i in range(len(outcome.p))]


def _position(outcome: Outcome, i: int, greedy: bool) -> Position:
    draft, p = outcome.draft, outcome.p[i]
    drafted = i < len(draft.ids)
    verdict = outcome.verdicts[i] if i < len(outcome.verdicts) else None
    columns = {"p": p}
    overlap = None
    if drafted and not greedy:
        q = draft.beliefs[i] if draft.sampled else point_mass(draft.ids[i], p)
        columns["q"] = q
        overlap = _rounded(float(torch.minimum(p, q).sum()))
        if verdict and not verdict.accepted:
            columns["residual"] = residual(draft.ids[i], p, q)
    elif drafted and draft.beliefs:
        columns["q"] = draft.beliefs[i]

    tops = [token for column in columns.values() for token in _top(column)]
    ids = list(dict.fromkeys(tops + draft.ids[i : i + 1] + outcome.emitted[i : i + 1]))
    values = {name: column[ids].tolist() for name, column in columns.items()}
    return Position(
        candidates=[
            Candidate(id=token, **{name: _rounded(column[n]) for name, column in values.items()})
            for n, token in enumerate(ids)
        ],
        confidence=_rounded(draft.confidences[i]) if i < len(draft.confidences) else None,
        overlap=overlap,
        ratio=verdict.ratio if verdict else None,
        draw=verdict.draw if verdict else None,
    )


def _top(column: Tensor) -> list[int]:
    values, ids = column.topk(min(TOP, len(column)))
    return [token for token, value in zip(ids.tolist(), values.tolist(), strict=True) if value != 0]


def _rounded(probability: float) -> float:
    """float32 has no more than seven digits to tell, and its sums can pass 1."""
    if math.isnan(probability):
        raise DraftscopeError(OVERFLOW)
    return min(1.0, float(f"{probability:.7g}"))
