"""The group that each of a run's misses falls in, by the same rule as in Tune."""

from ..engine.misses import Copies, cause_of
from ..engine.replay import Opinion
from ..trace.records import MissCause, Position, ReplayedRound, Trace


def cut_causes(trace: Trace) -> list[MissCause | None]:
    """By round. None where there is no cut, or a server has told too little."""
    copies, before, causes = Copies(trace.prompt_ids, trace.end_ids), trace.start_ids[-1], []
    for round_ in trace.rounds:
        *_, before, token = before, *round_.emitted_ids
        cause = round_.cause if isinstance(round_, ReplayedRound) else None
        if round_.positions and round_.rejected:
            position = round_.positions[round_.rows[-1]]
            top = max((one.p for one in position.candidates), default=None)
            cause = cause_of(
                token,
                in_prompt=copies.holds(before, token),
                target_top=top,
                draft=_opinion(position, round_.outside_vocabulary),
            )
        causes.append(cause)
        before = token
    return causes


def _opinion(position: Position, outside: bool) -> Opinion | None:
    if position.confidence is None:
        return None
    liked = sorted((one for one in position.candidates if one.q), key=lambda one: -(one.q or 0))
    return Opinion(position.confidence, [one.id for one in liked[:2]], not outside)
