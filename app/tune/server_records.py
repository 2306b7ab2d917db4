"""What a sweep over servers leaves behind. It records no prompt and no output."""

from collections import defaultdict
from os import PathLike
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from ..trace.records import (
    MOST_SERVER_GUESSES,
    Count,
    Document,
    Elapsed,
    Record,
    Seconds,
    ServerInfo,
    ServerModel,
    Trace,
    passes_in,
)
from ..trace.settings import Settings
from .privacy import without_text
from .records import LARGEST_BATCH, Advice, Positive, Skipped, SweepOptions

MOST_SERVERS = 4

_Size = Annotated[int, Field(ge=0, le=MOST_SERVER_GUESSES)]


class SweptServer(Record):
    info: ServerInfo
    model: ServerModel
    draft: str | None = None  # as the user named it


class ServedRun(Record):
    """One prompt's decoding on one server, with no other request of ours under way."""

    tokens: Positive  # without the one that came from the prefill
    seconds: Elapsed
    passes: Count | None
    drafted: Count | None
    accepted: Count | None
    rounds: dict[_Size, tuple[Positive, Elapsed]]  # by the number of guesses: how many, and their seconds
    same_text: bool | None = None  # as the baseline's, under greedy decoding


def served_run(trace: Trace) -> ServedRun | None:
    """None if the answer was too short to time."""
    sums, by_size = trace.decoding, defaultdict(list)
    if not (sums.tokens and sums.seconds):
        return None
    # A stop can cut the last round short.
    for round_ in trace.rounds[:-1]:
        if round_.seconds and passes_in(round_) == 1:
            by_size[round_.drafted].append(round_.seconds)
    return ServedRun(
        **sums.model_dump(exclude={"histogram"}),
        rounds={size: (len(seconds), sum(seconds)) for size, seconds in by_size.items()},
    )


class ServedPrompt(Record):
    index: Count
    category: str | None
    runs: list[ServedRun]  # by server


class Burst(Record):
    """Some requests sent at once to one server, timed here from the first byte out to the last one in."""

    tokens: Positive
    seconds: Elapsed
    decoding_seconds: Seconds  # summed over the requests; more than `seconds` only if they overlapped


class Wave(Record):
    requests: Annotated[int, Field(ge=1, le=LARGEST_BATCH)]
    bursts: list[Burst]  # by server


class ServerResult(Record):
    """One server at one number of concurrent requests."""

    server: Count
    requests: Positive
    tokens_per_second: float
    speedup: float | None  # over the baseline
    interval: tuple[float, float] | None


class ServerReport(Document):
    """Whether speculation pays on some servers, and up to how many concurrent requests."""

    kind: Literal["server report"] = "server report"
    servers: Annotated[list[SweptServer], Field(min_length=1, max_length=MOST_SERVERS)]
    settings: Settings
    template_options: dict[str, JsonValue] = Field(default_factory=dict)
    options: SweepOptions = SweepOptions()
    date: str
    planned: Positive
    finished: bool = False
    warnings: list[str] = Field(default_factory=list)
    general_warnings: list[str] = Field(default_factory=list)  # those of them made without the prompts
    prompts: list[ServedPrompt] = Field(default_factory=list)
    skipped: list[Skipped] = Field(default_factory=list)
    waves: list[Wave] = Field(default_factory=list)
    # The rest follows from the above, and is worked out afresh wherever it is shown.
    results: list[ServerResult] = Field(default_factory=list)  # decoding alone, one request at a time
    batches: list[ServerResult] = Field(default_factory=list)  # whole requests, the prompts included
    advice: Advice | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sizes = {len(prompt.runs) for prompt in self.prompts} | {len(wave.bursts) for wave in self.waves}
        if sizes - {len(self.servers)}:
            raise ValueError("each prompt and each wave needs an entry for every server")
        return self

    @property
    def baseline(self) -> int | None:
        """The first server that has speculation off."""
        return next((n for n, one in enumerate(self.servers) if one.info.speculating is False), None)

    def runs(self, server: int) -> list[ServedRun]:
        return [prompt.runs[server] for prompt in self.prompts]

    def save(self, path: str | PathLike[str], *, prompt_text: bool = True) -> None:
        Document.save(self if prompt_text else without_text(self), path)

    def __repr__(self) -> str:
        return f"<ServerReport: {self.advice.headline if self.advice else 'no result yet'}>"
