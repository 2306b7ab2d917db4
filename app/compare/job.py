"""Several pairs on one prompt, one after another so that none slows another."""

import secrets
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence, Sized
from itertools import product
from os import PathLike
from typing import TYPE_CHECKING, Any

from ..engine.drafters import draft_label
from ..errors import DraftscopeError
from ..explore.job import TargetCosts, run_job
from ..explore.verdict import draft_name
from ..loading.jobs import explain, recovering
from ..loading.requests import Request
from ..trace.events import Status, TraceCollector
from ..trace.reading import read_document
from ..trace.records import Trace
from ..trace.settings import Settings, checked
from ..trace.words import short_name
from .records import MOST_COLUMNS, Column, Comparison

if TYPE_CHECKING:
    from ..loading.pool import ModelPool

Entry = Request | Trace  # a pair to run, or one that ran before

_DRAFT_ONLY = {"draft_length", "min_confidence", "draft_argmax"}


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


def check_entries(entries: Sized) -> None:
    if not 2 <= len(entries) <= MOST_COLUMNS:
        raise DraftscopeError(f"A comparison has 2 to {MOST_COLUMNS} columns, and this has {len(entries)}.")


def compare_job(entries: Sequence[Entry], pool: "ModelPool") -> Generator[Status | Comparison, None, None]:
    """Yields the comparison so far after each column."""
    check_entries(entries)
    costs: dict[str, TargetCosts] = defaultdict(TargetCosts)
    seed = secrets.randbelow(2**31)
    columns = []
    for number, (entry, label) in enumerate(zip(entries, labels(entries), strict=True), start=1):
        if isinstance(entry, Trace):
            columns.append(Column(label=label, trace=entry))
        else:
            if entry.settings.seed is None and not entry.settings.greedy:  # one seed, so one baseline
                entry = entry.but(seed=seed)
            shared = costs[entry.model_dump_json(exclude={"draft": True, "settings": _DRAFT_ONLY})]
            columns.append((yield from _column(entry, label, f"{number} of {len(entries)}", pool, shared)))
        yield Comparison(columns=list(columns))


def _column(
    request: Request, label: str, place: str, pool: "ModelPool", costs: TargetCosts
) -> Generator[Status, None, Column]:
    collector = TraceCollector()
    try:
        for event in recovering(run_job(request, pool, costs), pool):
            collector.add(event)
            if isinstance(event, Status):
                yield Status(f"Pair {place}. {event.text}", event.fraction, event.notable)
    except Exception as error:  # one pair's failure must leave the others standing
        return Column(label=label, error=explain(error))
    return Column(label=label, trace=collector.trace())


def labels(entries: Sequence[Entry]) -> list[str]:
    """Name each column by what sets it apart from the others."""
    pairs = [_pair(entry) for entry in entries]
    one_target = len({target for _, target in pairs}) == 1
    differing = [
        name
        for name in Settings.model_fields
        if name not in ("system", "seed") and len({getattr(entry.settings, name) for entry in entries}) > 1
    ]
    names = []
    for entry, (draft, target) in zip(entries, pairs, strict=True):
        details = [f"{name.replace('_', ' ')} {getattr(entry.settings, name)}" for name in differing]
        pair = draft if one_target else f"{draft} → {target}"
        names.append(f"{pair} ({', '.join(details)})" if details else pair)
    return [name if names.count(name) == 1 else f"{name} #{i}" for i, name in enumerate(names, start=1)]


def _pair(entry: Entry) -> tuple[str, str]:
    if isinstance(entry, Trace):
        return draft_name(entry), short_name(entry.target.name)
    return draft_label(entry.draft), short_name(entry.target)
