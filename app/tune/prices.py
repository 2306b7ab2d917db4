"""What rounds cost on another machine, as a small file. A report that holds one follows it throughout."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from ..errors import DraftscopeError
from ..trace.costs import CostModel
from ..trace.records import MOST_SERVER_GUESSES, Document, Elapsed, Record, Seconds
from ..trace.settings import LONGEST_DRAFT
from ..trace.words import short_name

TYPED = "typed step times"
CHEAPEST_ROUND = 0.85  # in steps of the target alone
STEP_LIMITS = (0.001, 3_600_000)  # ms, for a typed time. All but the target's step may also be less

_Size = Annotated[int, Field(ge=1, le=MOST_SERVER_GUESSES)]


class DraftPrices(Record):
    model_config = ConfigDict(extra="forbid")  # in a file edited by hand, a misspelt time would count as 0

    draft: str | None = None  # None where it was not named
    rounds: Annotated[dict[_Size, Elapsed], Field(min_length=1)]  # seconds, by the number of guesses
    draft_step: Seconds = 0  # for each step of the draft, unless `rounds` include that


class Prices(Document):
    kind: Literal["prices"] = "prices"
    source: str  # whose they are
    measured: bool  # on a server. Otherwise they were typed
    target: str | None = None
    step: Elapsed  # one token from the target alone
    drafts: Annotated[list[DraftPrices], Field(min_length=1, max_length=64)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (
            min(seconds for one in self.drafts for seconds in one.rounds.values())
            < CHEAPEST_ROUND * self.step
        ):
            raise ValueError("a round costs less than a step of the target alone. All times are in seconds")
        return self

    def assigned(self, drafts: Mapping[str, bool]) -> dict[str, DraftPrices]:
        """The entry for each draft that has one. `drafts` says whether each has weights."""
        named = {_key(entry.draft): entry for entry in self.drafts if entry.draft}
        found = {name: named[_key(name)] for name in drafts if _key(name) in named}
        unnamed, rest = [one for one in self.drafts if not one.draft], [*drafts.keys() - found.keys()]
        # Typed times hold for any draft. A server's hold for the one that it ran, which must be plain.
        if len(unnamed) == 1 and (len(rest) == 1 or not self.measured):
            free = unnamed[0].model_copy(update={"draft_step": 0})
            found |= {name: unnamed[0] if drafts[name] else free for name in rest}
        return found

    def check_covers(self, drafts: Mapping[str, bool]) -> None:
        if self.assigned(drafts):
            return
        names = ", ".join(map(short_name, drafts))
        if known := [short_name(entry.draft) for entry in self.drafts if entry.draft]:
            raise DraftscopeError(
                f"These prices are for {', '.join(known)}, and the drafts here are {names}."
            )
        raise DraftscopeError(
            f"These prices do not say which draft their server ran, and there are several here: {names}. "
            "Make them again, and name the server's draft."
        )

    def costs(self, entry: DraftPrices) -> CostModel:
        """Straight lines between the sizes that have a price. Beyond the last, its mean slope goes on."""
        sizes, seconds = zip(*sorted({0: self.step, **entry.rounds}.items()), strict=True)
        rising, wanted = np.maximum.accumulate(seconds), np.arange(LONGEST_DRAFT + 1)
        beyond = np.maximum(0, wanted - sizes[-1]) * (rising[-1] - self.step) / sizes[-1]
        return CostModel(self.step, (np.interp(wanted, sizes, rising) + beyond).tolist(), entry.draft_step)


def typed_prices(target_ms: float, draft_ms: float, position_ms: float = 0.0) -> Prices:
    check_step_times(target_ms, draft_ms, position_ms)
    entry = DraftPrices(rounds={1: (target_ms + position_ms) / 1000}, draft_step=draft_ms / 1000)
    return Prices(source=TYPED, measured=False, step=target_ms / 1000, drafts=[entry])


def check_step_times(*times: float) -> None:
    """In ms: the target's step, the draft's, and a further position."""
    least, most = STEP_LIMITS
    for name, ms in zip(("The target's step", "The draft's step", "A further position"), times, strict=False):
        if math.isnan(ms):
            raise DraftscopeError(f"{name} needs a number of ms.")
        if ms > most:
            raise DraftscopeError(f"{name} is over an hour. The most that it can take is {most:,} ms.")
        if ms < least:
            rule = "must take more than 0 ms" if least else "cannot be negative"
            raise DraftscopeError(f"{name} {rule}. The least that it can take is {least:g} ms.")
        least = 0


def _key(draft: str) -> str:
    return short_name(draft).lower().removesuffix(".gguf")
