"""Why each draft misses over the whole workload, and what mending each group of misses would gain."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from ..engine.misses import CAUSES, KINDS, Group
from ..trace.words import count
from .analysis import best_fixed
from .grading import CONTEXTS, PLACES, UNMENDED
from .records import Diagnosis, MissedToken, MissExample, MissGroup, PromptResult, Report, Result

FAMILIES = {"cause": "why", "kind": "kind of token", "place": "position in the answer", "context": "context"}

_TOKENS, _EXAMPLES, _CONTEXT = 10, 2, 8


def _bands(starts: Sequence[int], unit: str) -> dict[str, Group]:
    bands = {str(low): Group(f"{unit} {low + 1:,} to {high:,}") for low, high in pairwise(starts)}
    return bands | {str(starts[-1]): Group(f"{unit} {starts[-1] + 1:,} on")}


_GROUPS: dict[str, dict[str, Group]] = {
    "cause": dict(CAUSES.items()),
    "kind": KINDS,
    "place": _bands(PLACES, "tokens"),
    "context": _bands(CONTEXTS, "length"),
}


def diagnoses(report: Report) -> list[Diagnosis]:
    """For each draft at its best fixed length. The report must have its results."""
    found = []
    for draft in report.priced_drafts:
        if graded := [one for one in report.prompts if UNMENDED in one.groups.get(draft.name, {})]:
            found.append(_diagnosis(report, graded, best_fixed(report.results, draft.name)))
    return found


def diagnosis_notes(report: Report) -> Iterator[str]:
    graded = sum(bool(prompt.groups) for prompt in report.prompts)
    if graded < len(report.prompts):
        yield (
            f"For {count(len(report.prompts) - graded, 'prompt')} this report holds no misses and no "
            "samples, as an earlier release made it. Sweep again for those."
        )
    kept = sum(prompt.sample is not None for prompt in report.prompts)
    if graded and not kept:
        yield "This report was saved without text, so no prompt can be opened and no token is named."
    elif kept < graded:
        yield f"Samples are kept for {count(kept, 'prompt')}: the worst, and a random few."
    if logged := sum(prompt.logged for prompt in report.prompts if prompt.groups):
        responses = count(logged, "logged response")
        yield f"The target did not read {responses}, so no miss there is put down to its doubt."


def _diagnosis(report: Report, prompts: list[PromptResult], row: Result) -> Diagnosis:
    length = int(row.draft_length)
    sums: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0])  # tokens, misses and rounds saved
    for prompt in prompts:
        own = prompt.groups[row.draft]
        for name, tally in own.items():
            total, saved = sums[name], own[UNMENDED][1 + length] - tally[1 + length]
            total[:] = total[0] + tally[0], total[1] + tally[1], total[2] + saved
    tokens, misses, _ = sums[UNMENDED]
    rounds = sum(prompt.groups[row.draft][UNMENDED][1 + length] for prompt in prompts)
    groups = []
    for family, described in _GROUPS.items():
        for key, group in described.items():
            if (name := f"{family}:{key}") in sums:
                # A round of one length costs the same whatever it yields, so the gain is in the rounds saved.
                ratio = rounds / max(1, rounds - sums[name][2])
                groups.append(
                    MissGroup(
                        family=family,
                        name=key,
                        label=group.label,
                        tokens=tokens if family == "cause" else sums[name][0],
                        misses=sums[name][1],
                        tokens_per_pass=row.tokens_per_pass * ratio,
                        predicted_speedup=row.predicted_speedup * ratio,
                    )
                )
    groups.sort(
        key=lambda one: (
            [*FAMILIES].index(one.family),
            -one.tokens_per_pass * (one.family in ("cause", "kind")),
        )
    )
    return Diagnosis(
        draft=row.draft,
        draft_length=length,
        tokens=tokens,
        misses=misses,
        lead=_lead(report, row, groups, misses),
        groups=groups,
        most_missed=_most_missed(prompts, row.draft),
    )


def _lead(report: Report, row: Result, groups: list[MissGroup], misses: int) -> str:
    """Of equal gains a kind of token wins, as it says more. Words and places name no action."""
    mendable = [one for one in groups if one.misses and _GROUPS[one.family][one.name].action]
    label = report.draft_labels()[row.draft]
    if not mendable:
        return f"{label} missed no token."
    top = max(mendable, key=lambda one: (one.tokens_per_pass, one.family == "kind"))
    where = f"on {top.label}" if top.family == "kind" else f"where {top.label}"
    where = "in near misses" if top.name == "near" else where
    gain = f"{row.tokens_per_pass:.2f} to {top.tokens_per_pass:.2f} tokens a pass"
    if report.timing == "steady":
        gain = f"{row.predicted_speedup:.2f}× to a predicted {top.predicted_speedup:.2f}×"
    return (
        f"{label} loses most {where} ({top.misses / max(1, misses):.0%} of its misses), and mending "
        f"all of those would take it from {gain}: {_GROUPS[top.family][top.name].action}."
    )


def _most_missed(prompts: list[PromptResult], draft: str) -> list[MissedToken]:
    counts = Counter[str]()
    for prompt in prompts:
        counts.update(prompt.missed.get(draft, {}))
    return [
        MissedToken(
            token=token, misses=misses, examples=[*islice(_examples(prompts, draft, token), _EXAMPLES)]
        )
        for token, misses in counts.most_common(_TOKENS)
    ]


def _examples(prompts: list[PromptResult], draft: str, token: str) -> Iterator[MissExample]:
    """One a prompt at most."""
    for prompt in prompts:
        if (sample := prompt.sample) and token in prompt.missed.get(draft, {}):
            labels = sample.all_labels()
            for position, miss in sample.drafts[draft].misses.items():
                if labels[sample.output_ids[position]] == token:
                    before = "".join(sample.pieces[max(0, position - _CONTEXT) : position])
                    guess = None if miss.guess is None else labels.get(miss.guess)
                    yield MissExample(prompt=prompt.index, position=position, before=before, guess=guess)
                    break
