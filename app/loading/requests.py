"""Turns what was typed on the command line or passed in Python into requests."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, field_validator

from ..engine.drafters import keywords
from ..errors import DraftscopeError
from ..trace.records import Trace
from ..trace.settings import Settings, checked
from . import catalogue

ModelName = str | PathLike[str]


class Request(BaseModel):
    """One run. `draft` is a model, or the keyword of a drafter that has none."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    prompt: str
    target: str
    draft: str
    settings: Settings = Settings()
    baseline: bool = True

    @field_validator("target", "draft")
    @classmethod
    def _named(cls, value: str) -> str:
        value = value.strip()
        if not value:
            raise ValueError("should be a Hub id such as HuggingFaceTB/SmolLM2-135M-Instruct, or a folder")
        return value.lower() if value.lower() in keywords() else value

    def but(self, **settings: Any) -> Self:
        return self.model_copy(update={"settings": self.settings.but(**settings)})


def named_pairs(
    target: ModelName | None, drafts: Sequence[ModelName], pairs: Sequence[str]
) -> list[tuple[str, str]]:
    """(target, draft) for each catalogue name, then for each draft of `target`."""
    if drafts and target is None:
        raise DraftscopeError("A draft needs a target. Name one, or use a pair from the catalogue.")
    if target is not None and not drafts:
        raise DraftscopeError(f"The target needs a draft: a model, or one of {', '.join(keywords())}.")
    known = [catalogue.pair(name) for name in pairs]
    return [(pair.target, pair.draft) for pair in known] + [(str(target), str(draft)) for draft in drafts]


def run_request(
    prompt: str,
    target: ModelName | None,
    draft: ModelName | None,
    pair: str | None,
    baseline: bool,
    settings: Mapping[str, Any],
) -> Request:
    if pair is not None and (target is not None or draft is not None):
        raise DraftscopeError("A pair already names its target and draft. Give either the pair or those two.")
    if pair is None and target is None and draft is None:
        pair = catalogue.default_pair().name
    [(target, draft)] = named_pairs(target, [] if draft is None else [draft], [] if pair is None else [pair])
    chosen = checked(Settings, **settings)
    return checked(Request, prompt=prompt, target=target, draft=draft, settings=chosen, baseline=baseline)


def listed(items: Any) -> list[Any]:
    """A lone string is one item, not a list of letters."""
    return [items] if isinstance(items, str | PathLike | Trace) else list(items)
