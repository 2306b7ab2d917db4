"""The Python calls. `docs/reference.md` lists their arguments."""

from collections import deque
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, TypeVar, cast

from .jobs.asking import ModelName, compare_entries, named_pairs, run_request
from .jobs.compare import compare_job
from .jobs.inspect import inspection, table_job
from .jobs.models import Asked, Job, running
from .jobs.run import run_job
from .jobs.sweeps import Keeper, PromptSource, prompts_of, sweep_of, swept_models
from .jobs.tune import tune_job
from .trace.lesson import Table
from .trace.reading import read_document
from .trace.records import Comparison, Trace
from .trace.report import Report

_Result = TypeVar("_Result")


def run(
    prompt: str,
    *,
    target: ModelName | None = None,
    draft: ModelName | None = None,
    pair: str | None = None,
    baseline: bool = True,
    **settings: Any,
) -> Trace:
    """Decode `prompt` speculatively and return the record of every round.

    `draft` is a model, "lookup" or "none"; `pair` names a catalogue entry instead. `settings` are the
    command line's: max_new_tokens, draft_length, temperature and so on. Models stay loaded between calls.
    """
    return _result(Trace, run_job, run_request(prompt, target, draft, pair, baseline, settings))


def compare(
    prompt: str | None = None,
    *,
    target: ModelName | None = None,
    drafts: Sequence[ModelName] = (),
    pairs: Sequence[str] = (),
    vary: Mapping[str, Sequence[Any]] | None = None,
    traces: Sequence[Trace | str | PathLike[str]] = (),
    **settings: Any,
) -> Comparison:
    """Run two to four columns on one prompt. `vary={"draft_length": [2, 6]}` gives each pair one for each."""
    named = named_pairs(target, _listed(drafts), _listed(pairs))
    return _result(
        Comparison, compare_job, compare_entries(prompt, named, vary or {}, _listed(traces), settings)
    )


def tune(
    prompts: PromptSource = None,
    *,
    target: ModelName | None = None,
    drafts: Sequence[ModelName] = (),
    pairs: Sequence[str] = (),
    sample: int | None = None,
    logged: bool = True,
    template_options: Mapping[str, Any] | None = None,
    checks: int | None = None,
    max_batch: int | None = None,
    out: str | PathLike[str] | None = None,
    prompt_text: bool = True,
    **settings: Any,
) -> Report:
    """Find the best draft and draft length for `prompts`: a file's path, a list, or a built-in set.

    With `out`, each finished prompt is saved there, and the same call resumes after an interrupt.
    """
    sweep = sweep_of(
        *swept_models(target, _listed(drafts), _listed(pairs)),
        prompts_of(prompts),
        settings,
        sample=sample,
        logged=logged,
        template_options=template_options,
        checks=checks,
        max_batch=max_batch,
    )
    keeper = Keeper(sweep, out, prompt_text=prompt_text)
    try:
        with running(tune_job, keeper.sweep) as events:
            for event in events:
                keeper.add(event)
    finally:
        report = keeper.close()
    return cast(Report, report)


def inspect(
    text: str,
    *,
    target: ModelName | None = None,
    draft: ModelName | None = None,
    pair: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    kernel: str | None = None,
) -> Table:
    """What the target, and the draft if one is named, predict at every position of `text`, in one pass each.

    With no model named, it is the pair gpt2. No chat template is applied.
    """
    asked = inspection(text, target, draft, pair, {"device": device, "dtype": dtype, "kernel": kernel})
    return _result(Table, table_job, asked)


def load(path: str | PathLike[str]) -> Any:
    """Open a saved `Trace`, `Comparison` or `Report`. Needs no model and no torch."""
    return read_document(path, Trace, Comparison, Report)


def _result(kind: type[_Result], job: Job[Asked, Any], asked: Asked) -> _Result:
    with running(job, asked) as events:
        return deque((event for event in events if isinstance(event, kind)), maxlen=1).pop()


def _listed(items: Any) -> list[Any]:
    """A lone string is one item, not a list of letters."""
    return [items] if isinstance(items, str | PathLike | Trace) else list(items)
