"""Where a sweep resumes, which prompts it runs for real, and how long it will take."""

import random
from collections import Counter
from collections.abc import Sequence

from ..errors import DraftscopeError
from ..trace.settings import PRICE_SETTINGS
from .records import PromptResult, Report
from .samples import worth_keeping
from .sweep import Sweep


def resumed(earlier: Report | None, fresh: Report, sweep: Sweep) -> Report:
    if earlier is None:
        return fresh
    if (earlier.planned, [*earlier.draft_labels()]) != (fresh.planned, [*fresh.draft_labels()]):
        raise DraftscopeError("The unfinished report is of another sweep. Start a new one.")
    # The text comes from the prompts again, as the report may have been saved without it.
    asked = ((one, sweep.prompts[one.index]) for one in earlier.prompts)
    prompts = [
        one.model_copy(update={"text": own.text, "settings": dict(own.settings)}) for one, own in asked
    ]
    kept = {name: getattr(earlier, name) for name in ("skipped", "timings", "checks")}
    # The finished prompts were replayed at those prices, or by a release that had none.
    kept["drafts"] = [
        new.model_copy(update=old.model_dump(include={*PRICE_SETTINGS, "tree"}))
        for old, new in zip(earlier.drafts, fresh.drafts, strict=True)
    ]
    warnings = [*earlier.warnings, *fresh.warnings]
    if any(one.groups and one.text is None for one in earlier.prompts):
        warnings.append(
            "The sweep was saved without text, so the prompts before its resumption have no samples."
        )
    if earlier.environment.hardware != fresh.environment.hardware:
        warnings.append(f"The sweep began on {earlier.environment.hardware}, so its timings mix machines.")
    return fresh.model_copy(update={"prompts": prompts, "warnings": list(dict.fromkeys(warnings)), **kept})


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
