"""What is left of the gain when requests share a pass.

B requests that check k positions each put B·k rows through every matrix. Once a pass is bound by
arithmetic rather than by reading weights, rejected rows are no longer free.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..trace.costs import EVEN_UP_TO, CostModel, Work
from ..trace.steadiness import crowding
from ..trace.words import count
from .records import FIXED_LENGTHS, BatchCosts, BatchResult, Report, Result


def batch_sizes(largest: int) -> list[int]:
    return [*(2**power for power in range((largest - 1).bit_length())), largest]


def by_batch(report: Report, rows: Sequence[Result]) -> list[BatchResult]:
    """Each draft at its best length for each batch, among the lengths whose passes were timed."""
    if (costs := report.batch_costs) is None or crowding(costs.contention):
        return []
    found = []
    for draft in report.drafts:
        own = [row for row in rows if row.draft == draft.name and row.draft_length in FIXED_LENGTHS]
        sized = [(row, report.work(row.draft, row.draft_length)) for row in own]
        for batch in batch_sizes(costs.max_batch):
            options = [option for row, work in sized if (option := _at(batch, row, work, costs))]
            found += sorted(options, key=lambda option: -option.predicted_speedup)[:1]
    return found


def concurrency_line(batches: Sequence[BatchResult], draft: str) -> str | None:
    own = [row for row in batches if row.draft == draft]
    gone = next((i for i, row in enumerate(own) if row.predicted_speedup < EVEN_UP_TO), None)
    if not own:
        return None
    if gone is None:
        return f"It is predicted to help at {count(own[-1].batch, 'concurrent request')}, the most timed."
    if gone == 0:
        return "It is not predicted to help even a single request."
    return (
        f"This draft should help up to about {count(own[gone - 1].batch, 'concurrent request')}; "
        f"at {own[gone].batch}, its best fixed length is predicted at {own[gone].predicted_speedup:.2f}×."
    )


def _at(batch: int, row: Result, work: Work, costs: BatchCosts) -> BatchResult | None:
    if batch == 1:  # the sweep's own figure, which rests on more timings
        return BatchResult(
            draft=row.draft,
            batch=1,
            draft_length=int(row.draft_length),
            predicted_speedup=row.predicted_speedup,
        )
    draft = costs.drafts.get(row.draft)
    if batch * (1 + row.drafted / row.rounds) > _widest(costs.target) or (draft and batch > _widest(draft)):
        return None
    # Lookup's drafts vary in length, and a pass's cost is not linear, so the mean length would mislead.
    together = reduce(np.convolve, [np.array([*work.rounds.values()]) / row.rounds] * batch)
    checks = _seconds(costs.target, batch + np.arange(len(together))).tolist()
    model = CostModel(checks[0], checks, float(_seconds(draft, batch)) if draft else 0)
    gain = float(
        model.speedup(Work(row.tokens_per_pass, dict(enumerate(together)), row.draft_steps / row.rounds))
    )
    return BatchResult(
        draft=row.draft, batch=batch, draft_length=int(row.draft_length), predicted_speedup=gain
    )


def _widest(timed: Sequence[float]) -> int:
    return 2 ** (len(timed) - 1)


def _seconds(timed: Sequence[float], positions: np.ndarray | int) -> np.ndarray:
    """Straight lines between the powers of two that were timed, and in proportion beyond them."""
    rising = np.maximum.accumulate(timed)  # a wider pass is never cheaper
    return np.interp(positions, 2 ** np.arange(len(timed)), rising) * np.maximum(
        1, positions / _widest(timed)
    )
