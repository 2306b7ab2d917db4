"""All that the browser's viewer draws, worked out here so that it only has to lay it out."""

from typing import Any

from ..analysis.comparison import HEADINGS, outcome, table_row
from ..analysis.figures import round_cost
from ..analysis.replay import what_if
from ..analysis.verdict import pair_name, rule, timing_line, verdict
from ..trace.records import Comparison, ModelInfo, Trace
from .plots import run_plots, time_splits

View = dict[str, Any]


def run_view(trace: Trace) -> View:
    cost = round_cost(trace) if trace.drafter != "none" else None
    models = {"Target": trace.target, "Draft": trace.draft}
    return {
        "trace": trace.model_dump(mode="json"),
        "pair": pair_name(trace),
        "verdict": verdict(trace)._asdict(),
        "cost": cost._asdict() if cost else None,
        "rule": rule(trace.settings),
        "timing": timing_line(trace),
        "facts": [
            *([role, model_facts(info)] for role, info in models.items() if info),
            ["Hardware", trace.environment.hardware],
            [
                "Software",
                ", ".join(f"{name} {number}" for name, number in trace.environment.versions.items()),
            ],
            ["Date", trace.environment.date],
        ],
        "whatIf": [option._asdict() for option in what_if(trace)],
        "plots": run_plots(trace),
    }


def comparison_view(comparison: Comparison) -> View:
    return {
        "outcome": outcome(comparison)._asdict(),
        "headings": HEADINGS,
        "columns": [
            {
                "label": column.label,
                "error": column.error,
                "cells": table_row(column),
                "run": run_view(column.trace) if column.trace else None,
            }
            for column in comparison.columns
        ],
        "plots": {"split": time_splits(comparison)},
    }


def model_facts(info: ModelInfo) -> str:
    revision = f" at {info.revision[:8]}" if info.revision else ""
    size = f"{info.parameters / 1e6:,.0f}M parameters"
    return f"{info.name}{revision}; {size}; {info.kernel} kernel on {info.device}; {info.precision}"
