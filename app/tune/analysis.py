"""Prices replayed rounds with measured costs, and sets real runs beside them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from statistics import median

from ..trace.costs import CostModel, Split, Work
from ..trace.steadiness import Interval, around
from .records import (
    FIXED_LENGTHS,
    CategoryResult,
    Choice,
    Length,
    PromptResult,
    Report,
    Result,
    Timing,
)
from .trust import real_runs, usable

_SHORT = 128  # below this many cached tokens, attention is too small a part of a pass to matter

Times = tuple[float, float]  # one prompt's seconds: the target alone, and with a draft


def band(context: int) -> int:
    """Prompts whose lengths are within a factor of √2 share their timings."""
    return int(2 * math.log2(max(context, _SHORT)))


def pooled(timings: Sequence[Timing], draft: str, fallback: CostModel | None = None) -> CostModel:
    """Ratios are taken within each timing first, so that a slow period of the machine cancels out.

    `fallback` supplies the draft's step if these timings lack it, as they do beyond its context.
    """
    timings = usable(timings)
    step = median(own.passes[0] for own in timings)
    passes = zip(*([seconds / own.passes[0] for seconds in own.passes] for own in timings), strict=False)
    drafting = [own.draft_steps[draft] / own.passes[0] for own in timings if draft in own.draft_steps]
    draft_step = median(drafting or [fallback.draft_step / fallback.step if fallback else 0])
    return CostModel(step, [step * cost for cost in _rising([*map(median, passes)])], step * draft_step)


def _rising(costs: list[float]) -> list[float]:
    """A longer pass does all that a shorter one does, so a dip is noise, and is evened out."""
    floors, ceilings = accumulate(costs, max), reversed([*accumulate(reversed(costs), min)])
    return [
        1.0,
        *(max(1, (floor + ceiling) / 2) for floor, ceiling in [*zip(floors, ceilings, strict=True)][1:]),
    ]


class Pricer:
    """Prices each prompt with the timings nearest its own length. The report must have a prompt."""

    def __init__(self, report: Report) -> None:
        self._nearest: dict[tuple[str, int], CostModel] = {}
        self._widening = cache(report.widening)
        # By the prompt's identity. Each entry holds its prompt, so that no other can take that.
        self._priced: dict[tuple[int, str, Length], tuple[PromptResult, float, Split]] = {}
        if prices := report.prices:  # they have one context length
            self._costs = {name: {0: prices.costs(entry)} for name, entry in report.assigned_prices.items()}
            return
        banded = defaultdict(list)
        for timing in usable(report.timings):
            banded[band(timing.context)].append(timing)
        overall = {draft.name: pooled(report.timings, draft.name) for draft in report.drafts}
        self._costs = {
            name: {number: pooled(own, name, fallback) for number, own in banded.items()}
            for name, fallback in overall.items()
        }

    def costs(self, prompt: PromptResult, draft: str) -> CostModel:
        if (key := (draft, prompt.context)) not in self._nearest:
            bands, own = self._costs[draft], band(prompt.context)
            self._nearest[key] = bands[min(bands, key=lambda number: abs(number - own))]
        return self._nearest[key]

    def times(self, prompt: PromptResult, draft: str, length: Length) -> Times:
        alone, split = self._price(prompt, draft, length)
        return alone, sum(split)

    def mean_costs(self, prompts: Sequence[PromptResult], row: Result) -> CostModel:
        """One model that gives `row` the speed-up that its prompts' own models do together."""
        priced = [self._price(prompt, row.draft, row.draft_length) for prompt in prompts]
        drafting, checking = (sum(split[part] for _, split in priced) for part in (0, 1))
        step = sum(alone for alone, _ in priced) / row.tokens
        return CostModel(step, [checking / row.rounds], drafting / (row.draft_steps or 1))

    def _price(self, prompt: PromptResult, draft: str, length: Length) -> tuple[float, Split]:
        if (known := self._priced.get(key := (id(prompt), draft, length))) is None:
            tally, costs = prompt.tallies[draft][str(length)], self.costs(prompt, draft)
            sizes = {size: rounds for size, rounds in enumerate(tally.sizes) if rounds}
            work = Work(prompt.output_tokens, sizes, tally.steps * self._widening(draft, length))
            known = self._priced[key] = prompt, prompt.output_tokens * costs.step, costs.price(work)
        return known[1:]


def speedup(times: Sequence[Times]) -> float:
    return sum(alone for alone, _ in times) / sum(drafted for _, drafted in times)


def interval(times: Sequence[Times]) -> Interval | None:
    """95%, over prompts: the delta method for a ratio of sums, on a log scale."""
    n = len(times)
    if n < 2:
        return None
    alone, drafted = (sum(column) for column in zip(*times, strict=True))
    return around(alone / drafted, [n * (a / alone - d / drafted) for a, d in times])


def results(report: Report, pricer: Pricer | None = None) -> list[Result]:
    pricer = pricer or Pricer(report)
    return [
        _result(report, pricer, draft.name, length)
        for draft in report.priced_drafts
        for length in report.lengths(draft)
    ]


def best_fixed(rows: Sequence[Result], draft: str) -> Result:
    """The shortest of the lengths that tie for the best prediction."""
    own = (row for row in rows if row.draft == draft and row.draft_length in FIXED_LENGTHS)
    return max(own, key=lambda row: row.predicted_speedup)


def by_category(report: Report, pricer: Pricer, rows: Sequence[Result]) -> list[CategoryResult]:
    """Each draft at its best length overall, since a server runs one length for every request."""
    bests = [best_fixed(rows, draft.name) for draft in report.priced_drafts]
    return [
        CategoryResult(
            category=category,
            prompts=len(prompts),
            draft=best.draft,
            draft_length=best.draft_length,
            tokens_per_pass=_tokens_per_pass(prompts, best.draft, best.draft_length),
            predicted_speedup=speedup([pricer.times(one, best.draft, best.draft_length) for one in prompts]),
        )
        for category, prompts in _categories(report).items()
        for best in bests
    ]


def category_advice(report: Report, pricer: Pricer) -> list[Choice]:
    """For those who can send each kind of request to a server of its own. No server runs our int8."""
    drafts = [draft.name for draft in report.priced_drafts if not draft.copy_of]
    return [_best(pricer, name, prompts, drafts) for name, prompts in _categories(report).items()]


def by_variant(report: Report, pricer: Pricer) -> list[Choice]:
    """Each draft under each variant, priced with the timings of the sweep's own settings."""
    found = []
    for number, variant in enumerate(report.options.variants):
        subject = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in variant.items())
        prompts = [one.model_copy(update=dict(one.varied[number])) for one in report.prompts]
        found += [_best(pricer, subject, prompts, [draft.name]) for draft in report.priced_drafts]
    return found


def _best(pricer: Pricer, subject: str, prompts: list[PromptResult], drafts: list[str]) -> Choice:
    """Of the fixed lengths, which every engine has."""
    times = {
        (draft, n): [pricer.times(one, draft, n) for one in prompts]
        for draft in drafts
        for n in FIXED_LENGTHS
    }
    draft, length = max(times, key=lambda key: speedup(times[key]))
    return Choice(
        subject=subject,
        prompts=len(prompts),
        draft=draft,
        draft_length=length,
        tokens_per_pass=_tokens_per_pass(prompts, draft, length),
        predicted_speedup=speedup(times[draft, length]),
        predicted_interval=interval(times[draft, length]),
    )


def _categories(report: Report) -> dict[str, list[PromptResult]]:
    groups = defaultdict(list)
    for prompt in report.prompts if any(prompt.category for prompt in report.prompts) else []:
        groups[prompt.category or "no category"].append(prompt)
    return groups


def _tokens_per_pass(prompts: Sequence[PromptResult], draft: str, length: Length) -> float:
    return sum(one.output_tokens for one in prompts) / sum(
        one.tallies[draft][str(length)].rounds for one in prompts
    )


def _result(report: Report, pricer: Pricer, draft: str, length: Length) -> Result:
    tallies = [prompt.tallies[draft][str(length)] for prompt in report.prompts]
    rounds, drafted, accepted, judged, steps = (
        sum(getattr(tally, name) for tally in tallies)
        for name in ("rounds", "drafted", "accepted", "judged", "steps")
    )
    tokens = sum(prompt.output_tokens for prompt in report.prompts)
    predicted = {prompt.index: pricer.times(prompt, draft, length) for prompt in report.prompts}
    measured = {} if report.prices else real_runs(report, draft, length)
    return Result.model_construct(  # a damaged file's sums may pass the bounds that its parts kept
        draft=draft,
        draft_length=length,
        rounds=rounds,
        rounds_exact=report.greedy and not any(prompt.logged for prompt in report.prompts),
        tokens=tokens,
        drafted=drafted,
        draft_steps=steps,
        alpha=accepted / judged if judged else None,
        acceptance_rate=accepted / drafted if drafted else None,
        tokens_per_pass=tokens / rounds,
        predicted_speedup=speedup(list(predicted.values())),
        predicted_interval=interval(list(predicted.values())),
        measured_speedup=speedup(list(measured.values())) if measured else None,
        measured_interval=interval(list(measured.values())),
        measured_prompts=len(measured),
        predicted_on_measured=speedup([predicted[index] for index in measured]) if measured else None,
    )
