"""One prompt of a report as a trace: the very rounds that were counted, with no model and no times."""

from typing import TYPE_CHECKING

from pydantic import ValidationError

from ..errors import DraftscopeError
from ..trace.records import ModelInfo, ReplayedRound, Trace
from .samples import Sample, SampledRounds

if TYPE_CHECKING:
    from .records import Length, PromptResult, Report


def sample_trace(report: "Report", index: int, draft: str | None, length: "Length | None") -> Trace:
    prompt = next((one for one in report.prompts if one.index == index), None)
    if prompt is None:
        raise DraftscopeError(
            f"This report has no prompt {index!r}. They are counted from 0, less any skipped."
        )
    if (sample := prompt.sample) is None:
        raise DraftscopeError(f"Prompt {index} has no sample: {_why_none(report, prompt)}.")
    labels, advice = report.draft_labels(), report.advice
    best = max(report.results, key=lambda row: row.predicted_speedup, default=None)
    draft = draft or (advice and advice.draft) or (best.draft if best else report.drafts[0].name)
    swept = next((one for one in report.drafts if str(draft) in (one.name, labels[one.name])), None)
    if swept is None:
        raise DraftscopeError(f"This report has no draft {str(draft)[:80]!r}. It has {', '.join(labels)}.")
    if length is None:
        own = [row for row in report.results if row.draft == swept.name]
        advised = advice and advice.draft == swept.name and advice.draft_length
        length = advised or (max(own, key=lambda row: row.predicted_speedup).draft_length if own else "auto")
    if (rounds := sample.drafts[swept.name].rounds.get(str(length))) is None:
        raise DraftscopeError(f"The draft length is 1 to 12 or auto, and not {str(length)[:20]!r}.")
    try:
        return Trace(
            replayed=True,
            prompt=prompt.text or "",
            chat=sample.chat,
            prompt_ids=sample.prompt_ids,
            output_ids=sample.output_ids,
            text="".join(sample.pieces),
            stop_reason=sample.stop_reason,
            settings=report.settings.but(**prompt.settings).but(draft_length=length, seed=sample.seed),
            drafter=swept.kind,
            target=ModelInfo(**report.target.model_dump()),
            draft=swept.model and ModelInfo(**swept.model.model_dump()),
            environment=report.environment,
            warnings=["This text is a logged response, and not the target's own."] * prompt.logged,
            start_ids=[sample.start_id] if report.target.encoder_decoder else sample.prompt_ids,
            end_ids=sample.end_ids,
            labels=sample.all_labels(),
            prefill_seconds=0,
            rounds=list(_rounds(sample, swept.name, rounds)),
        )
    except (ValidationError, ValueError, IndexError):
        raise DraftscopeError(f"The sample of prompt {index} is damaged. Sweep again.") from None


def _rounds(sample: Sample, draft: str, packed: SampledRounds) -> list[ReplayedRound]:
    rounds, done = [], 0
    for number, (drafted, accepted) in enumerate(packed.counts()):
        cut = done + accepted
        emitted, guesses = sample.output_ids[done : cut + 1], sample.output_ids[done:cut]
        rejected = accepted < min(drafted, len(emitted))
        miss = sample.drafts[draft].misses.get(cut) if rejected else None
        wrong = packed.other_guesses.get(number, miss.guess if miss else None) if rejected else None
        rounds.append(
            ReplayedRound(
                drafted=drafted,
                accepted=accepted,
                draft_ids=guesses + ([] if wrong is None else [wrong]),
                emitted_ids=emitted,
                pieces=sample.pieces[done : cut + 1],
                cause=miss.cause if miss else None,
                confidence=miss.confidence if miss and number not in packed.other_guesses else None,
                target_top=sample.target_top[cut] if rejected and sample.target_top else None,
            )
        )
        done = cut + 1
    return rounds


def _why_none(report: "Report", prompt: "PromptResult") -> str:
    if not prompt.groups:
        return "an earlier release made this report. Sweep again"
    if prompt.text is None:
        return "the report was saved without text"
    return "a large report keeps few, and a save without text none. Sweep this prompt alone"
