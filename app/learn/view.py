"""All that Learn draws, worked out here so that the browser only has to lay it out."""

from typing import Any

from ..engine.drafters import kind_named
from ..explore.analysis import round_cost, what_if
from ..explore.view import what_if_view
from ..trace.records import Trace
from .analysis import (
    LONGEST,
    Sources,
    bonus_round,
    check_costs,
    cut_round,
    knee,
    near_miss,
    opening_rounds,
    pass_costs,
    point_of,
    telling_position,
)
from .plots import cost_curves, length_axes, run_map


def lesson_data(sources: Sources) -> dict[str, Any]:
    lesson, runs = sources.lesson, sources.runs
    sky, loss, sampled = runs["sky"], runs["loss"], runs["sampled"]
    numbers = {name: str(number) for number, name in enumerate(runs, start=1)}
    points = {name: point_of(trace) for name, trace in runs.items()}
    near = near_miss(sky, sources.tree)
    rounds = {"opening": opening_rounds(sky), "cut": cut_round(sky), "bonus": bonus_round(sky)}
    return {
        **lesson.model_dump(mode="json"),
        "sky": _run(sky) | rounds | {"near": near.in_chain},
        "tree": _run(sources.tree) | {"near": near.in_tree},
        "loss": _run(loss) | {"whatIf": what_if_view(loss)},
        "loads": sources.loads.model_dump(mode="json"),
        "odds": telling_position(sampled)._asdict()
        | {"temperature": sampled.settings.temperature, "prompt": sampled.prompt},
        "costs": pass_costs(sky).model_dump(mode="json"),
        "deployed": [_run(trace) | {"point": point_of(trace)._asdict()} for trace in sources.deployed],
        "longest": LONGEST,
        "points": {
            name: point._asdict()
            | {
                "number": numbers[name],
                "title": sources.titles[name],
                "checks": check_costs(point),
                "timed": len(point.checks) - 1,
                **_measured(runs[name]),
            }
            for name, point in points.items()
        },
        "plots": {
            "costs": cost_curves(pass_costs(sky), knee(sources)),
            "stock": cost_curves(lesson.stock_costs),
            "lengths": length_axes(),
            "map": run_map({numbers[name]: point for name, point in points.items()}),
        },
    }


def _measured(trace: Trace) -> dict[str, Any]:
    disturbed = trace.summary.timing == "disturbed"
    return {
        "prompt": trace.prompt,
        "fixed": isinstance(trace.settings.draft_length, int),
        "speedup": trace.summary.speedup,
        "disturbed": disturbed,
        "replayed": [] if disturbed else [option.speedup for option in what_if(trace)],
    }


def _run(trace: Trace) -> dict[str, Any]:
    """Without the candidates, which are most of a trace and would be sent with every visit."""
    cost = round_cost(trace)
    slim = trace.model_dump(mode="json", exclude={"rounds": {"__all__": {"positions"}}})
    return {
        "trace": slim,
        "wording": kind_named(trace.drafter).wording._asdict(),
        "cost": cost and cost._asdict(),
    }
