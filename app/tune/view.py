"""All that the Tune tab draws."""

import base64
import gzip
from operator import truediv
from statistics import fmean

from pydantic_core import to_json

from ..engine.drafters import kind_named
from ..explore.view import run_view
from ..trace.settings import Settings
from ..trace.words import count, gain, short_name
from ..viewer.facts import View, environment_facts, model_facts, settings_facts
from .advice import concluded, finalists, heads_hint, leader
from .analysis import Pricer, best_fixed, pooled
from .diagnosis import FAMILIES, diagnosis_notes
from .plots import report_plots
from .prices import STEP_LIMITS
from .records import Diagnosis, Report, Result, results_csv
from .tables import (
    batch_table,
    category_advice_table,
    category_table,
    finalist_table,
    length_table,
    miss_table,
    variant_table,
)

_EXPORTED_SAMPLES = 300  # views, over all settings


def report_view(report: Report, *, plots: bool = True) -> View:
    """Conclusions stored in a file are never shown as they are: they could be any text, commands too."""
    pricer = Pricer(report) if report.prompts else None
    report = concluded(report, pricer)
    view: View = {"report": report.model_dump(mode="json"), "target": short_name(report.target.name)}
    if pricer is None:
        return view
    labels = report.draft_labels()
    own = pooled(report.timings, report.drafts[0].name)
    tables = {
        "finalists": finalist_table,
        "lengths": length_table,
        "categories": category_table,
        "batches": batch_table,
        "categoryAdvice": category_advice_table,
        "variants": variant_table,
    }
    return view | {
        "labels": [labels[draft.name] for draft in report.drafts],
        "csv": results_csv(report),
        "heads": heads_hint(report),
        "tables": {name: table(report)._asdict() for name, table in tables.items()},
        "plots": report_plots(report) if plots else None,
        "work": [report.work(row.draft, row.draft_length)._asdict() for row in report.results],
        "costs": [pricer.mean_costs(report.prompts, row)._asdict() for row in report.results],
        "widenings": [report.widening(row.draft, row.draft_length) for row in report.results],
        "lengths": [report.phrase(row.draft_length).partition(" ")[2] for row in report.results],
        "checks": [seconds / own.step for seconds in own.checks],
        "stepLimits": STEP_LIMITS,
        "priceRows": _price_rows(report),
        "misses": [_miss_view(report, one) for one in _leader_first(report)],
        "missNotes": [*diagnosis_notes(report)],
        "leader": report.results.index(leader(report)),
        "speedups": [
            [round(truediv(*pricer.times(one, row.draft, row.draft_length)), 4) for one in report.prompts]
            for row in report.results
        ]
        if plots
        else None,
        "facts": _facts(report),
    }


def exported_view(report: Report) -> View:
    """With each kept sample's own view, packed, as an exported page has no server to ask."""
    view, report = report_view(report), concluded(report)
    kept = [prompt.index for prompt in report.prompts if prompt.sample]
    rows = dict.fromkeys(map(report.results.index, [leader(report), *finalists(report)] if kept else []))
    drills = {
        number: {index: _packed(drill_view(report, index, report.results[number])) for index in kept}
        for number in [*rows][: max(1, _EXPORTED_SAMPLES // max(1, len(kept)))]
    }
    return view | {"drills": drills}


def drill_view(report: Report, index: int, row: Result) -> View:
    return run_view(report.trace(index, draft=row.draft, draft_length=row.draft_length))


def _packed(view: View) -> str:
    return base64.b64encode(gzip.compress(to_json(view), mtime=0)).decode()


def _leader_first(report: Report) -> list[Diagnosis]:
    return sorted(report.diagnoses, key=lambda one: one.draft != leader(report).draft)


def _miss_view(report: Report, diagnosis: Diagnosis) -> View:
    row = best_fixed(report.results, diagnosis.draft)
    kind = next(draft.kind for draft in report.drafts if draft.name == diagnosis.draft)
    now = f"{row.tokens_per_pass:.2f} tokens a pass · {gain(row.predicted_speedup)}"
    return {
        "label": report.draft_labels()[diagnosis.draft],
        "row": report.results.index(row),
        "lead": diagnosis.lead,
        "summary": f"Its first guess is wrong at {diagnosis.misses:,} of {diagnosis.tokens:,} tokens. "
        f"At length {diagnosis.draft_length} it gives {now}. "
        "“If mended” gives both figures for the same replay with none of a group's misses"
        + (", and flatters a head, whose later guesses are worse." if kind_named(kind).head else "."),
        "tables": [miss_table(diagnosis, family)._asdict() for family in FAMILIES],
        "tokens": [one.model_dump() for one in diagnosis.most_missed],
    }


def _price_rows(report: Report) -> list[tuple[str, list[tuple[int, float]]]]:
    """A whole round's seconds, at the lengths that a server timed, or at the best one."""
    prices, rows = report.prices, []
    for name, entry in report.assigned_prices.items():
        assert prices
        sizes = (
            sorted(entry.rounds)[-3:]
            if prices.measured
            else [int(best_fixed(report.results, name).draft_length)]
        )
        costs = prices.costs(entry)
        rows.append(
            (report.draft_labels()[name], [(n, costs.check(n) + n * costs.draft_step) for n in sizes])
        )
    return rows


def _rule_facts(report: Report) -> list[list[str]]:
    labels, facts = report.draft_labels(), []
    if prices := [
        f"{labels[one.name]} {one.draft_price:g} + {one.position_price:g}"
        for one in report.drafts
        if "priced" in one.lengths
    ]:
        rule = "Drafts on while a further guess is likely to repay a draft step and a checked position."
        facts.append(["priced", f"{rule} In target steps it takes those to cost: {'; '.join(prices)}."])
    if any(one.tree for one in report.drafts):
        nodes = count(report.settings.tree or 0, "likeliest node")
        facts.append(["tree", f"The draft's {nodes}. A priced tree sends only those that should pay."])
    return facts


def _facts(report: Report) -> list[list[str]]:
    settings, prompts = report.settings, report.prompts
    rule = "Greedy"
    if not settings.greedy:
        rule = f"Temperature {settings.temperature:g}, top-k {settings.top_k}, top-p {settings.top_p:g}"
        rule += f", min-p {settings.min_p:g}" * bool(settings.min_p)
        rule += "; drafts by argmax" if settings.draft_argmax else "; drafts are sampled"
    return [
        [
            "Prompts",
            f"{count(len(prompts), 'prompt')}, averaging {fmean(one.prompt_tokens for one in prompts):,.0f} "
            f"tokens in and {fmean(one.output_tokens for one in prompts):,.0f} out",
        ],
        ["Decoding", f"{rule}; up to {count(settings.max_new_tokens, 'new token')}"],
        *settings_facts(
            Settings(**settings.model_dump(include={"repetition_penalty", "presence_penalty", "stop"}))
        ),
        [
            "auto",
            f"Up to {count(report.auto_length, 'guess')}, stopping once their joint confidence is below "
            f"{report.auto_confidence:g}. Its drafting cost is an estimate.",
        ],
        *_rule_facts(report),
        *(
            [["Prices", "; ".join(filter(None, [report.prices.source, report.prices.target]))]]
            if report.prices
            else []
        ),
        ["Target", model_facts(report.target)],
        *(["Draft", model_facts(draft.model)] for draft in report.drafts if draft.model),
        *environment_facts(report.environment),
    ]
