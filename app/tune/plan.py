"""Where a sweep resumes, which prompts it runs for real, and how long it will take."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..errors import DraftscopeError
from ..prompts.rows import Prompt
from ..trace.records import ModelDetails
from ..trace.settings import PRICE_SETTINGS
from .privacy import NO_NOTES, NO_REASON
from .records import PromptResult, Report
from .samples import worth_keeping
from .sweep import Sweep

KERNEL_CHANGED = "a kernel changed during the sweep, so its timings mix the two"
_NO_SAMPLES = "The sweep was saved without text, so the prompts before its resumption have no samples."
_WEIGHTS = {"revision", "parameters", "precision"}


def resumed(earlier: Report | None, fresh: Report, sweep: Sweep) -> Report:
    if earlier is None:
        return fresh
    if (earlier.planned, [*earlier.draft_labels()]) != (fresh.planned, [*fresh.draft_labels()]):
        raise DraftscopeError("The unfinished report is of another sweep. Start a new one.")
    models = [*zip(_models(earlier), _models(fresh), strict=True)]
    for old, new in models:
        if old.model_dump(include=_WEIGHTS) != new.model_dump(include=_WEIGHTS):
            raise DraftscopeError(
                f"The weights of {new.name} are not those that the unfinished sweep began with. "
                "Start a new one, and save it to another file."
            )
    mixed = earlier.mixed_timings
    if earlier.environment.hardware != fresh.environment.hardware:
        mixed = f"the sweep began on {earlier.environment.hardware}, so its timings mix machines"
    elif any((old.device, old.kernel) != (new.device, new.kernel) for old, new in models):
        mixed = KERNEL_CHANGED
    # The report may have been saved without text, so that comes from the prompts again.
    prompts = [one.model_copy(update=from_file(sweep.prompts[one.index])) for one in earlier.prompts]
    # The finished prompts were replayed at those prices.
    drafts = [
        new.model_copy(update=old.model_dump(include={*PRICE_SETTINGS, "tree"}))
        for old, new in zip(earlier.drafts, fresh.drafts, strict=True)
    ]
    bare = [_NO_SAMPLES] * any(one.text is None for one in earlier.prompts)
    warnings = {
        name: [
            note
            for note in dict.fromkeys([*getattr(earlier, name), *getattr(fresh, name), *bare])
            if not note.startswith(NO_NOTES)
        ]
        for name in ("warnings", "general_warnings")
    }
    skipped = [one for one in earlier.skipped if one.reason != NO_REASON]  # the others are tried again
    kept = {
        "skipped": skipped,
        "timings": earlier.timings,
        "checks": earlier.checks,
        "loads": earlier.loads,
        "mixed_timings": mixed,
    }
    return fresh.model_copy(update={"prompts": prompts, "drafts": drafts, **warnings, **kept})


def from_file(prompt: Prompt) -> dict[str, Any]:
    """The fields of a `PromptResult` that repeat its row."""
    return {
        "id": prompt.id,
        "text": prompt.text,
        "category": prompt.category,
        "settings": dict(prompt.settings),
    }


def _models(report: Report) -> list[ModelDetails]:
    return [report.target, *(draft.model for draft in report.drafts if draft.model)]


def with_few_samples(report: Report) -> Report:
    """A prompt is as bad as its best draft is on it."""
    samples = {
        one.index: (one.sample, one.output_tokens / min(own["auto"].rounds for own in one.tallies.values()))
        for one in report.prompts
        if one.sample
    }
    if not (dropped := samples.keys() - worth_keeping(samples)):
        return report
    prompts = [
        one.model_copy(update={"sample": None}) if one.index in dropped else one for one in report.prompts
    ]
    return report.model_copy(update={"prompts": prompts})


def check_count(sweep: Sweep) -> int:
    wanted = min(8, max(3, len(sweep.prompts) // 4)) if sweep.options.checks is None else sweep.options.checks
    return min(wanted, len(sweep.prompts))


def spread(prompts: Sequence[PromptResult]) -> list[int]:
    """Indices in a fixed random order that takes from every category before it repeats one."""
    shuffled = random.Random(0).sample(sorted(prompts, key=lambda prompt: prompt.index), len(prompts))
    seen: Counter[str | None] = Counter()
    turns = {}
    for prompt in shuffled:
        seen[prompt.category] += 1
        turns[prompt.index] = seen[prompt.category]
    return sorted(turns, key=turns.__getitem__)


def time_left(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 1.5 * size:
            return f", about {seconds / size:.0f} {unit} left"
    return f", about {seconds:.0f} s left" if seconds >= 1 else ""
