"""Several pairs on one prompt, one after another so that none slows another."""

import secrets
from collections import defaultdict
from collections.abc import Generator, Sequence, Sized
from typing import TYPE_CHECKING

from ..analysis.verdict import draft_name, short_name
from ..errors import DraftscopeError
from ..trace.events import Status, TraceCollector
from ..trace.records import MOST_COLUMNS, Column, Comparison, Trace
from ..trace.settings import LOOKUP, NO_DRAFT, Request, Settings
from .models import explain, recovering
from .run import TargetCosts, run_job

if TYPE_CHECKING:
    from ..backend.pool import ModelPool

Entry = Request | Trace  # a pair to run, or one that ran before

_DRAFT_ONLY = {"draft_length", "min_confidence", "draft_argmax"}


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
                entry = entry.model_copy(update={"settings": entry.settings.but(seed=seed)})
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
    draft = {LOOKUP: "prompt lookup", NO_DRAFT: "no draft"}.get(entry.draft) or short_name(entry.draft)
    return draft, short_name(entry.target)
