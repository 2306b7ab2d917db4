"""What is left of the gain when requests share a pass, from the runs of `load.py`.

B requests that check k positions each put B·k rows through every matrix. Once a pass is bound by
arithmetic rather than by reading weights, rejected rows are no longer free.
"""

from collections.abc import Sequence

import numpy as np

from ..trace.costs import EVEN_UP_TO
from ..trace.steadiness import crowding
from ..trace.words import count
from .records import BatchResult, LoadRun, Report, Service


def batch_sizes(largest: int) -> list[int]:
    return [*(2**power for power in range((largest - 1).bit_length())), largest]


def by_batch(report: Report) -> list[BatchResult]:
    """Runs that other programs crowded are left out. A file with no runs keeps its predictions."""
    if report.prices:
        return []
    if not report.loads:
        return [row for row in report.batches if row.served is None and row.draft in report.draft_labels()]
    quiet = [run for run in report.loads if not crowding(run.contention)]
    alone = {run.batch: _service(run) for run in quiet if run.draft is None}
    return [
        BatchResult(
            draft=run.draft,
            batch=run.batch,
            draft_length=run.draft_length or 1,
            predicted_speedup=run.predicted_speedup or 0,
            measured_speedup=(served := _service(run)).tokens_per_second / alone[run.batch].tokens_per_second,
            served=served,
            alone=alone[run.batch],
        )
        for run in quiet
        if run.draft and run.batch in alone
    ]


def concurrency_line(report: Report, draft: str) -> str | None:
    """`draft` or its int8 copy was served."""
    stored = report.swept(draft).copy_of or draft
    own = [row for row in report.batches if stored in (row.draft, report.swept(row.draft).copy_of)]
    gains = [(row.batch, row.measured_speedup) for row in own if row.measured_speedup is not None]
    if not gains:
        return None
    helped = [batch for batch, gain in gains if gain >= EVEN_UP_TO]
    beyond = [(batch, gain) for batch, gain in gains if batch > max(helped, default=0)]
    if not beyond:
        most, gain = gains[-1]
        return f"At {count(most, 'concurrent request')}, the most that ran, throughput was still {gain:.2f}×."
    ended = f"at {count(beyond[0][0], 'concurrent request')}, throughput was {beyond[0][1]:.2f}×"
    if not helped:
        return f"With the prompts' reading included it gained at no load: {ended}."
    return f"Under load the gain lasts up to {count(max(helped), 'request')}: {ended}."


def _service(run: LoadRun) -> Service:
    firsts = [one.first for one in run.requests]
    gaps = [(one.last - one.first) / (one.tokens - 1) for one in run.requests if one.tokens > 1]
    return Service(
        tokens_per_second=sum(one.tokens for one in run.requests) / run.seconds,
        ttft=_percentiles(firsts),
        tpot=_percentiles(gaps) if gaps else None,
    )


def _percentiles(seconds: Sequence[float]) -> tuple[float, float]:
    p50, p95 = np.percentile(seconds, [50, 95]).tolist()
    return p50, p95
