"""A report's conclusions: its figures, and what to do about them in words."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ..engine.drafters import kind_named
from ..loading.hub import named_alike
from ..trace.costs import EVEN_UP_TO
from ..trace.settings import PRICE_SETTINGS, Settings
from ..trace.steadiness import MEASURE_AGAIN, crowding
from ..trace.words import count, short_name
from .analysis import Pricer, best_fixed, by_category, by_variant, category_advice, results
from .concurrency import by_batch, concurrency_line
from .diagnosis import diagnoses
from .engines import engine_settings
from .prices import Prices
from .privacy import with_conclusions
from .records import FIXED_LENGTHS, TREES, Advice, Report, Result, Skipped
from .trust import DOUBTFUL, miss, miss_clause, sweep_problem

_AUTO_MARGIN = 1.03  # auto's cost is an estimate, and every engine has a fixed length
_SKIPS_NAMED = 3


def concluded(report: Report, pricer: Pricer | None = None) -> Report:
    """The report with all that follows from its measurements worked out afresh, by its `pricer` if given."""
    pricer = pricer or (Pricer(report) if report.prompts else None)
    rows = results(report, pricer) if pricer else []
    report = report.model_copy(update={"results": rows})
    problem = sweep_problem(report) if rows and not report.prices else None
    report = report.model_copy(
        update={
            "timing": "disturbed" if problem else "steady" if rows else None,
            "categories": by_category(report, pricer, rows) if pricer else [],
            "category_advice": category_advice(report, pricer) if pricer and not problem else [],
            "variants": by_variant(report, pricer) if pricer else [],
            "batches": by_batch(report),
        }
    )
    report = report.model_copy(update={"advice": _no_advice(report, problem) if problem else _advice(report)})
    if pricer is None:
        return report.model_copy(update={"engines": [], "diagnoses": []})
    return report.model_copy(
        update={"engines": engine_settings(report), "diagnoses": diagnoses(report, pricer)}
    )


with_conclusions.register(Report, concluded)


def heads_hint(report: Report) -> str:
    if any(kind_named(draft.kind).head for draft in report.drafts):
        return ""
    return "No trained head (EAGLE-3, DFlash, MTP) was among the drafts. If your target has one, add it."


def with_prices(report: Report, prices: Prices | None) -> Report:
    """None goes back to the report's own timings."""
    if prices:
        prices.check_covers(report.has_weights)
    return concluded(report.model_copy(update={"prices": prices}))


def finalists(report: Report) -> list[Result]:
    """Each draft's best fixed length, and the rules that vary it, which no server has."""
    bests = (
        [best_fixed(report.results, draft.name) for draft in report.priced_drafts] if report.results else []
    )
    rules = not (report.prices and report.prices.measured)
    return [
        row for row in report.results if (rules and row.draft_length not in FIXED_LENGTHS) or row in bests
    ]


def to_check(report: Report) -> list[Result]:
    """The rows to run for real: two for each draft that was named, the best other chain and the best tree."""
    rows = finalists(report)
    chains = [row for row in rows if row.draft_length not in TREES and not _always_checked(report, row)]
    trees = [row for row in rows if row.draft_length in TREES]
    bests = [max(own, key=_merit) for own in (chains, trees) if own]
    return [row for row in rows if _always_checked(report, row)] + bests


def leader(report: Report) -> Result:
    chain, tree = _best_chain_and_tree(report)
    return tree if tree and _trusted(tree) >= _trusted(chain) * EVEN_UP_TO else chain


def _best_chain_and_tree(report: Report) -> tuple[Result, Result | None]:
    rows = _contenders(report)
    chains, trees = (
        [row for row in rows if (row.draft_length in TREES) == is_tree] for is_tree in (False, True)
    )
    return max(chains, key=_merit), max(trees, key=_merit, default=None)


def _always_checked(report: Report, row: Result) -> bool:
    return row.draft_length not in ("priced", *TREES) and not report.swept(row.draft).copy_of


def _contenders(report: Report) -> list[Result]:
    """A row that was not run for real must not win because the one that stood for it was marked down."""
    rows = finalists(report)
    if not any(row.measured_prompts for row in rows):
        return rows
    return [row for row in rows if row.measured_prompts or _always_checked(report, row)]


def _merit(row: Result) -> float:
    return _trusted(row) / (1 if row.draft_length in FIXED_LENGTHS else _AUTO_MARGIN)


def _trusted(row: Result) -> float:
    """The prediction, marked down if real runs fell clearly short of it."""
    return row.predicted_speedup * (1 + miss(row) if miss(row) < -DOUBTFUL else 1)


def _no_advice(report: Report, problem: str) -> Advice:
    best = max(
        (row for row in report.results if row.draft_length == "auto"), key=lambda row: row.tokens_per_pass
    )
    label = report.draft_labels()[best.draft]
    return Advice(
        draft=None,
        draft_length=None,
        headline=f"{best.tokens_per_pass:.2f} tokens a pass with {label} on auto. No advice on speed.",
        detail=f"The speed-ups below cannot be trusted: {problem}. {MEASURE_AGAIN}",
        notes=list(_notes(report)),
    )


def _advice(report: Report) -> Advice:
    if not report.prompts:
        headline = "No prompt has finished."
        return Advice(draft=None, draft_length=None, headline=headline, detail="", notes=list(_notes(report)))
    best = leader(report)
    choice = f"{report.draft_labels()[best.draft]} {report.phrase(best.draft_length, 'draft length')}"
    evidence = f"{best.predicted_speedup:.2f}× over {count(len(report.prompts), 'prompt')}"
    if report.prices:
        evidence += (
            f", with the prices of {report.prices.source}"
            if report.prices.measured
            else ", with typed step times"
        )
    if best.measured_speedup is not None:
        evidence += (
            f". Run for real on {best.measured_prompts} of them it gave {best.measured_speedup:.2f}×, "
            f"where {best.predicted_on_measured:.2f}× was predicted"
        )
    notes = [*_price_notes(report, best), *_notes(report)]
    if (best.predicted_interval or (0, 0))[0] <= 1 < _trusted(best):
        notes.insert(
            0, "These prompts are too few or too unlike to show a gain on others. Sweep more of them."
        )
    proviso = f", but only if {other} is this target" if (other := _other_target(report)) else ""
    if _trusted(best) < EVEN_UP_TO:
        detail = f"The best choice, {choice}, is predicted at {evidence}. {_tree_line(report)}".strip()
        return Advice(
            draft=None, draft_length=None, headline=f"Don't speculate{proviso}.", detail=detail, notes=notes
        )
    draft, settings = report.run_of(best)
    lines = [_tree_line(report), _flags_line(report, settings), concurrency_line(report, best.draft)]
    return Advice(
        draft=draft,
        draft_length=settings.pop("draft_length"),
        settings=settings,
        headline=f"Use {choice} for about {_trusted(best):.2f}×{proviso}.",
        detail=" ".join(filter(None, [f"Predicted: {evidence}.", *lines])),
        notes=notes,
    )


def _tree_line(report: Report) -> str:
    chain, tree = _best_chain_and_tree(report)
    if tree is None:
        return ""
    figures = [f"{_trusted(row):.2f}× from {row.tokens_per_pass:.2f} tokens a pass" for row in (tree, chain)]
    gains = "These prices gain" if report.prices else "This hardware gains"
    pays = tree == leader(report) and _trusted(tree) >= EVEN_UP_TO
    little = "next to nothing" if _trusted(tree) > max(1, _trusted(chain)) else "nothing"
    verdict = f"{gains} from trees" if pays else f"{gains} {little} from trees"
    return f"{verdict}: the best is predicted at {figures[0]}, and the best chain at {figures[1]}."


def _flags_line(report: Report, settings: Mapping[str, object]) -> str:
    """A run on this machine fills the same prices in, unless they were given."""
    usual = (
        [] if report.prices else [name for name in PRICE_SETTINGS if getattr(report.settings, name) is None]
    )
    flags = [f"--{name.replace('_', '-')} {value}" for name, value in settings.items() if name not in usual]
    return f"Its flags are {' '.join(flags)}." if len(flags) > 1 else ""


def skip_notes(skipped: Sequence[Skipped]) -> Iterator[str]:
    for one in skipped[:_SKIPS_NAMED]:
        yield f"Prompt {one.index + 1} was skipped. {one.reason}"
    if len(skipped) > _SKIPS_NAMED:
        yield f"{len(skipped):,} prompts were skipped in all; the saved report lists them."


def _price_notes(report: Report, best: Result) -> Iterator[str]:
    if (prices := report.prices) is None:
        return
    labels, assigned = report.draft_labels(), report.assigned_prices
    if unpriced := [label for name, label in labels.items() if name not in assigned]:
        yield f"These prices do not cover {', '.join(unpriced)}. Only what they cover is shown."
    if prices.measured and any(draft.tree for draft in report.drafts):
        yield "A server's prices are for chains, so the trees are left out."
    if prices.measured and assigned[best.draft].draft is None:
        yield f"These prices do not name the server's draft. They hold only if it was {labels[best.draft]}."
    if prices.measured and best.draft_length not in (timed := assigned[best.draft].rounds):
        yield (
            f"The server's rounds were timed at length {', '.join(map(str, sorted(timed)))}. Length "
            f"{best.draft_length} is priced on a straight line from there: start it so, and measure again."
        )
    if _other_target(report):
        own = short_name(report.target.name)
        yield f"These prices were measured with {prices.target}, and the rounds are those of {own}."


def _other_target(report: Report) -> str | None:
    """The name of the prices' model, if that is not like the target's. It may still be an alias."""
    name = report.prices.target if report.prices else None
    return name if name and not named_alike(report.target.name, name) else None


def _notes(report: Report) -> Iterator[str]:
    if not report.finished:
        done = len(report.prompts) + len(report.skipped)
        yield f"This sweep is unfinished: {done:,} of {count(report.planned, 'prompt')} are done."
    yield from skip_notes(report.skipped)
    own = {name for prompt in report.prompts for name in prompt.settings}
    if titles := [str(field.title).lower() for name, field in Settings.model_fields.items() if name in own]:
        rows = count(sum(bool(prompt.settings) for prompt in report.prompts), "prompt")
        yield f"For {rows} the row's own settings won over the sweep's: {', '.join(titles)}."
    or_own = " or the row's own limit" * ("max_new_tokens" in own)
    if logged := sum(prompt.logged for prompt in report.prompts):
        yield (
            f"For {count(logged, 'prompt')} a logged response was replayed, up to "
            f"{count(report.settings.max_new_tokens, 'token')}{or_own}, so the rounds are estimates."
        )
    if refused := sum(prompt.log_refused for prompt in report.prompts):
        yield (
            f"For {count(refused, 'prompt')} the logged response was not used, because this target is "
            "unlikely to have written it. The target generated its own."
        )
    if not report.greedy:
        yield "Under sampling the rounds are estimates: right in distribution, from one sample a prompt."
    for row in finalists(report) if report.timing == "steady" else []:
        if abs(miss(row)) > DOUBTFUL:
            yield f"The replay is an estimate here, and {miss_clause(report, row)}."
    if report.options.max_batch and report.prices:
        yield "Concurrent requests were timed on this machine, so they are left out."
    elif crowded := [*filter(None, (crowding(run.contention) for run in report.loads))]:
        yield f"{len(crowded)} of {len(report.loads)} runs under load are left out: {crowded[0]}."
    if report.results and report.results[0].rounds_exact and (apart := _replays_matched(report)[False]):
        yield (
            f"{count(apart, 'real run')} took other rounds than replayed. One pass over many positions "
            "rounds differently from many passes over one, which can tip a near tie."
        )
    yield from report.warnings


def _replays_matched(report: Report) -> Counter[bool]:
    tallies = {prompt.index: prompt.tallies for prompt in report.prompts}
    return Counter(
        tally.rounds == run.rounds
        for check in report.checks
        for run in check.runs
        if (tally := tallies[check.index].get(run.draft, {}).get(str(run.draft_length)))
    )
