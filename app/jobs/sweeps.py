"""Turns what was typed or passed into a sweep, and keeps its report on disk as it grows."""

import json
import random
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from pydantic import Field, JsonValue

from ..analysis.advice import concluded
from ..backend import catalogue
from ..backend.processes import Team
from ..errors import DraftscopeError
from ..paths import ASSETS
from ..trace.prompt_files import read_prompts
from ..trace.prompts import Prompts, check_template_options, prompts_from
from ..trace.reading import read_document
from ..trace.records import Record
from ..trace.report import LARGEST_BATCH, MOST_DRAFTS, Report
from ..trace.settings import LOOKUP, NO_DRAFT, Request, Settings, checked
from ..trace.sweep import Sweep, Swept
from ..trace.writing import check_writable
from .asking import ModelName, named_pairs

BUILT_IN = ASSETS / "prompts" / "tune.jsonl"
SWEPT_SETTINGS = ("draft_length", "min_confidence")

PromptSource = str | PathLike[str] | Iterable[Any] | None

_SAVING_SHARE = 0.05  # of a sweep's time, at most: a huge report is not rewritten after every prompt


class _Options(Record):
    sample: Annotated[int, Field(ge=1)] | None = None
    checks: Annotated[int, Field(ge=0)] | None = None
    max_batch: Annotated[int, Field(ge=2, le=LARGEST_BATCH)] | None = None
    logged: bool = True
    template_options: dict[str, JsonValue] = Field(default_factory=dict)


def prompts_of(source: PromptSource) -> Prompts:
    """From a file's path, a list of rows, or the built-in set."""
    if source is None or isinstance(source, str | PathLike):
        return read_prompts(BUILT_IN if source is None else source)
    return prompts_from(((f"item {n}", row) for n, row in enumerate(source, start=1)), "The list of prompts")


def template_options_in(assignments: Iterable[str]) -> dict[str, Any]:
    """From NAME=VALUE, where a value that is not JSON is text."""
    options: dict[str, Any] = {}
    for assignment in filter(str.strip, assignments):
        name, sign, value = (part.strip() for part in assignment.partition("="))
        if not sign:
            raise DraftscopeError(f"The template option {name[:40]!r} has no value. Write it as NAME=VALUE.")
        options[name] = value
        with suppress(ValueError, RecursionError):
            options[name] = json.loads(value.lower() if value in ("True", "False") else value)
    return options


def swept_models(
    target: ModelName | None, drafts: Sequence[ModelName], pairs: Sequence[str]
) -> tuple[str, list[str]]:
    """One target and its drafts. With nothing named, the default pair and lookup."""
    if target is None and not pairs and not drafts:
        pairs, drafts = [catalogue.default_pair().name], [LOOKUP]
    if target is None and pairs and drafts:
        target = catalogue.pair(pairs[0]).target
    named = [
        checked(Request, prompt="", target=own, draft=draft)
        for own, draft in named_pairs(target, drafts, pairs)
    ]
    candidates = list(dict.fromkeys(request.draft for request in named))
    if len({request.target for request in named}) > 1:
        raise DraftscopeError("A sweep has one target, and these pairs have several. Run one for each.")
    if NO_DRAFT in candidates:
        raise DraftscopeError("Every draft is compared with none already. Name a model or lookup.")
    if len(candidates) > MOST_DRAFTS:
        raise DraftscopeError(f"A sweep takes up to {MOST_DRAFTS} drafts. Name fewer.")
    return named[0].target, candidates


def sweep_of(
    target: str, drafts: list[str], prompts: Prompts, settings: Mapping[str, Any], **options: Any
) -> Sweep:
    """`options` are sample, checks, max_batch, logged and template_options."""
    if swept := next((name for name in SWEPT_SETTINGS if settings.get(name) is not None), None):
        raise DraftscopeError(f"A sweep tries every draft length and auto, so leave {swept} out.")
    chosen, asked = checked(Settings, **settings), checked(_Options, **options)
    items, notes = prompts.items, list(prompts.notes)
    if asked.sample and asked.sample < len(items):
        notes.append(f"These prompts are a random sample of {asked.sample:,} from {len(items):,}.")
        places = random.Random(chosen.seed or 0).sample(range(len(items)), asked.sample)
        items = [items[place] for place in sorted(places)]
    if not asked.logged:
        items = [prompt._replace(response=None) for prompt in items]
    template_options = check_template_options(asked.template_options)
    return Sweep(target, drafts, items, chosen, template_options, asked.checks, asked.max_batch, notes)


class Keeper:
    """Holds a sweep's latest report. Given a file, it saves there, and resumes what it finds there."""

    def __init__(self, sweep: Sweep, out: str | PathLike[str] | None, *, prompt_text: bool = True) -> None:
        self.leads = Team().rank == 0  # of several processes, one writes
        self._out = check_writable(out) if out and self.leads else None
        if self._out and self._out.suffix.lower() == ".csv":
            raise DraftscopeError(
                "A sweep saves and resumes as JSON. For CSV use --csv, or the report's save."
            )
        self._prompt_text, self._due = prompt_text, 0.0
        self._latest: Report | None = None
        self.sweep = replace(sweep, shared=True, earlier=_unfinished(self._out, sweep) if self._out else None)

    def add(self, event: object) -> None:
        if isinstance(event, Swept):
            self._latest = event.report
            if self._out and (began := monotonic()) >= self._due:
                self.close()
                spent = monotonic() - began
                self._due = began + spent / _SAVING_SHARE if spent > 0.25 else 0

    def close(self) -> Report | None:
        """Save and return the report so far."""
        report = self._latest and concluded(self._latest)
        if report and report.prompts and self._out:
            report.save(self._out, prompt_text=self._prompt_text)
        return report


def _unfinished(file: Path, sweep: Sweep) -> Report | None:
    try:
        report = read_document(file, Report) if file.is_file() else None
    except DraftscopeError:
        return None
    if report is None or report.finished:
        return None
    if report.resume_key != sweep.key:
        raise DraftscopeError(
            f"{file} holds an unfinished sweep with other models, prompts or settings. "
            "Repeat that sweep to resume it, or delete the file, or save to another."
        )
    return report
