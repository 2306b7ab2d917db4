"""What single passes leave behind: the tables that Learn shows, and its recording."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Annotated, Literal

from pydantic import Field, computed_field

from ..trace.records import Document, Elapsed, Environment, ModelInfo, Probability, Record


class Row(Record):
    """One position of a pass. The last row has no next token, so it has neither `agrees` nor `loss`."""

    token: str
    predicted: str
    p: Probability
    agrees: bool | None  # whether `predicted` is the next row's token
    loss: float | None  # -ln of the probability given to the next row's token


class Pass(Record):
    rows: Annotated[list[Row], Field(min_length=1)]
    seconds: Elapsed


class Reading(Pass):
    """One model's pass over a whole text, beside the same text fed token by token."""

    model: ModelInfo
    stepwise_seconds: Elapsed
    stepwise_difference: float  # the largest, over all logits
    stepwise_agrees: bool  # on every first choice
    largest_logit: float


class Inspection(Record):
    """What a target and its draft predict at every position of a text."""

    text: str
    target: Reading
    draft: Reading | None
    environment: Environment


def counterparts(before: Sequence[Row], after: Sequence[Row]) -> list[int | None]:
    """For each row of `after`, the row of `before` that stands for the same place in the sentence, if any."""
    old, new = ([row.token for row in rows] for rows in (before, after))
    # The shared start is set aside, as the matcher could pair a repeated word with its other occurrence.
    start = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))))
    found: list[int | None] = [*range(start)]
    for _, i, i_end, j, j_end in SequenceMatcher(None, old[start:], new[start:], False).get_opcodes():
        found += range(start + i, start + i_end) if i_end - i == j_end - j else [None] * (j_end - j)
    return found


class Edit(Record):
    """A target's tables for a text and for a changed copy."""

    before: Inspection
    after: Inspection
    moved: list[float | None]  # for each row of `after`, the largest change of a logit from its counterpart

    @computed_field  # type: ignore[prop-decorator]
    @property
    def counterparts(self) -> list[int | None]:
        return counterparts(self.before.target.rows, self.after.target.rows)


class GuessCheck(Pass):
    """A pass over the last token of `context` and the guesses that follow it."""

    context: str
    guess: str
    model: ModelInfo

    @computed_field  # type: ignore[prop-decorator]
    @property
    def accepted(self) -> int:
        return len(list(takewhile(lambda row: row.agrees, self.rows)))


class PassCosts(Record):
    """Item i is the time for i + 1 positions."""

    model: ModelInfo
    one_pass: list[Elapsed]
    a_pass_each: list[Elapsed]


class Lesson(Document):
    """All that Learn shows and Explore's recordings do not hold."""

    kind: Literal["lesson"] = "lesson"
    environment: Environment
    tables: list[Inspection]
    edits: list[Edit]
    feeds: dict[Literal["filler", "draft", "own"], GuessCheck]
    guesses: list[GuessCheck]
    stock_costs: PassCosts
    read_bytes_per_second: Annotated[float, Field(gt=0)]


class Load(Record):
    """Tokens a second, of `batch` requests together."""

    batch: Annotated[int, Field(ge=1)]
    alone: Annotated[float, Field(gt=0)]
    drafted: Annotated[float, Field(gt=0)]
    draft_length: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def speedup(self) -> float:
        return self.drafted / self.alone


class Loads(Document):
    """One pair's runs with concurrent requests, out of Tune's recording."""

    kind: Literal["loads"] = "loads"
    target: ModelInfo
    draft: ModelInfo
    environment: Environment
    loads: Annotated[list[Load], Field(min_length=2)]
