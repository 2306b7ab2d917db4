"""`draftscope.tune`."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from typing import Any, cast

from ..loading.jobs import running
from ..loading.requests import ModelName, listed
from ..terminal.signals import interruptible
from .job import tune_job
from .records import Report
from .saving import ReportFile
from .sweep import PromptSource, prompts_of, sweep_of, swept_models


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
        *swept_models(target, listed(drafts), listed(pairs)),
        prompts_of(prompts),
        settings,
        sample=sample,
        logged=logged,
        template_options=template_options,
        checks=checks,
        max_batch=max_batch,
    )
    inputs = [prompts] if isinstance(prompts, str | PathLike) else []
    report_file = ReportFile(sweep, out, prompt_text=prompt_text, others=inputs)
    with interruptible() if out else nullcontext():
        try:
            with running(tune_job, report_file.sweep) as events:
                for event in events:
                    report_file.add(event)
        finally:
            report = report_file.close()
    return cast(Report, report)
