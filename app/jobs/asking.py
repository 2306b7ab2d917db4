"""Turns what was typed on the command line or passed in Python into requests."""

from collections.abc import Mapping, Sequence
from itertools import product
from os import PathLike
from typing import Any

from ..backend import catalogue
from ..errors import DraftscopeError
from ..trace.reading import read_document
from ..trace.records import Trace
from ..trace.settings import Request, Settings, checked
from .compare import Entry, check_entries

ModelName = str | PathLike[str]


def named_pairs(
    target: ModelName | None, drafts: Sequence[ModelName], pairs: Sequence[str]
) -> list[tuple[str, str]]:
    """(target, draft) for each catalogue name, then for each draft of `target`."""
    if drafts and target is None:
        raise DraftscopeError("A draft needs a target. Name one, or use a pair from the catalogue.")
    if target is not None and not drafts:
        raise DraftscopeError("The target needs a draft: a model, lookup or none.")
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


def compare_entries(
    prompt: str | None,
    pairs: Sequence[tuple[str, str]],
    vary: Mapping[str, Sequence[Any]],
    traces: Sequence[Trace | str | PathLike[str]],
    settings: Mapping[str, Any],
) -> list[Entry]:
    """Each pair under each combination of the varied settings, then the saved traces."""
    if pairs and prompt is None:
        raise DraftscopeError("The pairs need a prompt to run on. Give one.")
    variants = [
        checked(Settings, **{**settings, **dict(zip(vary, values, strict=True))})
        for values in product(*vary.values())
    ]
    entries: list[Entry] = [
        checked(Request, prompt=prompt, target=target, draft=draft, settings=variant)
        for (target, draft), variant in product(pairs, variants)
    ]
    entries += [trace if isinstance(trace, Trace) else read_document(trace, Trace) for trace in traces]
    check_entries(entries)
    return entries
