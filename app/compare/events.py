"""What a comparison's job yields between its snapshots, and who puts them together."""

from dataclasses import dataclass

from ..trace.events import RoundPlayed, TraceCollector
from .records import Comparison


@dataclass(frozen=True)
class ColumnRound:
    place: int
    played: RoundPlayed


class ComparisonCollector:
    """Holds a comparison so far, so that whoever stops the job still has every round."""

    def __init__(self) -> None:
        self._comparison: Comparison | None = None
        self._runs: list[TraceCollector] = []

    def add(self, event: object) -> None:
        if isinstance(event, Comparison):
            self._comparison, self._runs = event, [TraceCollector() for _ in event.columns]
            for run, column in zip(self._runs, event.columns, strict=True):
                run.add(column.trace)
        elif isinstance(event, ColumnRound):
            self._runs[event.place].add(event.played)

    def comparison(self) -> Comparison | None:
        if self._comparison is None:
            return None
        columns = zip(self._comparison.columns, self._runs, strict=True)
        grown = [column.model_copy(update={"trace": run.trace()}) for column, run in columns]
        return self._comparison.model_copy(update={"columns": grown})
