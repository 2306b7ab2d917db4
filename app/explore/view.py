"""All that the browser draws of a run."""

from ..engine.drafters import kind_named
from ..engine.misses import CAUSES
from ..trace.records import Trace, token_states
from ..viewer.facts import (
    View,
    chat_view,
    environment_facts,
    head_facts,
    model_facts,
    request_facts,
    server_facts,
)
from .analysis import round_cost, what_if
from .misses import cut_causes
from .plots import run_plots
from .verdict import pair_name, rule, timing_line, verdict


def run_view(trace: Trace) -> View:
    cost = round_cost(trace) if trace.speculative and trace.summary.timing != "disturbed" else None
    models = {"Target": trace.target, "Draft, run here" if trace.server else "Draft": trace.draft}
    return {
        "trace": trace.model_dump(mode="json"),
        "pair": pair_name(trace),
        "chat": chat_view(trace.chat),
        "wording": kind_named(trace.drafter).wording._asdict(),
        "verdict": verdict(trace)._asdict(),
        "cost": cost._asdict() if cost else None,
        "rule": rule(trace),
        "timing": timing_line(trace),
        "facts": [
            *request_facts(trace),
            *([role, model_facts(info)] for role, info in models.items() if info),
            *head_facts(trace.head),
            *(server_facts(trace) if trace.server else environment_facts(trace.environment)),
        ],
        "misses": [cause and CAUSES[cause].label for cause in cut_causes(trace)],
        "whatIf": what_if_view(trace),
        "plots": run_plots(trace),
    }


def what_if_view(trace: Trace) -> list[View]:
    """A round is how many tokens it emitted, and the state of the last. The others were accepted."""
    steady = trace.summary.timing != "disturbed"
    return [
        {"length": option.length, "speedup": option.speedup if steady else None}
        | {"rounds": [[one.emitted, token_states(*one[:3])[one.emitted - 1]] for one in option.rounds]}
        for option in what_if(trace)
    ]
