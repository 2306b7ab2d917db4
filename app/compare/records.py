"""What a comparison leaves behind. `docs/formats.md` describes every field."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..trace.records import Document, Record, Trace


class Column(Record):
    """One pair of a comparison: its trace, or why it has none."""

    label: str
    trace: Trace | None = None
    error: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.trace is None) == (self.error is None):
            raise ValueError("a column holds either a trace or an error")
        return self


MOST_COLUMNS = 4
NOT_RUN = "The comparison was stopped before this pair ran."


class Comparison(Document):
    """Up to four runs side by side."""

    kind: Literal["comparison"] = "comparison"
    columns: Annotated[list[Column], Field(min_length=1, max_length=MOST_COLUMNS)]
