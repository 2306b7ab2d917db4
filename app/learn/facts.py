"""Every number and quoted token in the lesson's text, by the name that the text uses for it."""

from ..engine.policy import draft_policy
from ..explore.analysis import costs_of, what_if
from ..trace.costs import expected_speedup, expected_tokens
from ..trace.records import Trace
from ..trace.words import short_name
from .analysis import (
    LONGEST,
    Sources,
    bonus_round,
    cut_round,
    knee,
    near_miss,
    overdrawn,
    point_of,
    position_seconds,
    read_seconds,
    telling_position,
)
from .records import Lesson, Loads

Facts = dict[str, object]


def facts(sources: Sources) -> dict[str, str]:
    sky, loss, lesson = sources.runs["sky"], sources.runs["loss"], sources.lesson
    model, head = sources.deployed
    assert head.head, "the second of these runs drafts with a head"
    groups = {
        "sky": _run(sky) | _formula(sky),
        "loss": _run(loss),
        "load": _loads(sources.loads),
        "model": _run(model),
        "head": _run(head) | {"training": f"{head.head.training_tokens:,}"},
        "head_on_code": _run(sources.runs["head"]),
        "tree": _run(sources.tree),
        "near": _near_miss(sky, sources.tree),
        "round": _rounds(sky),
        "feed": _feeds(lesson),
        "cost": _costs(sources),
        "odds": _odds(sources.runs["sampled"]),
    }
    return {f"{group}.{name}": str(value) for group, named in groups.items() for name, value in named.items()}


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.0f}"


def _run(trace: Trace) -> Facts:
    assert trace.draft and trace.baseline, "the lesson's runs have a draft model and a baseline"
    point, tokens = point_of(trace), len(trace.output_ids)
    positions = sum(len(round_.target_ids) for round_ in trace.rounds)
    return {
        "target": short_name(trace.target.name),
        "smaller": f"{trace.target.parameters / trace.draft.parameters:.2g}",
        "length": draft_policy(trace.settings).most_guesses,
        "rows": draft_policy(trace.settings).most_guesses + 1,
        "tokens": tokens,
        "passes": len(trace.rounds),
        "positions": positions,
        "guesses": positions - len(trace.rounds),
        "step_ms": _ms(trace.baseline.token_seconds),
        "alone_seconds": f"{trace.baseline.decode_seconds:.1f}",
        "speedup": f"{trace.summary.speedup:.2f}",
        "alpha": f"{point.alpha:.2f}",
        "c": f"{point.c:.2f}",
        "v": f"{point.v:.2f}",
        "yield": f"{point.tokens:.2f}",
        "cost": f"{point.cost:.2f}",
    }


def _loads(recorded: Loads) -> Facts:
    first, *_, last = recorded.loads
    return {
        "most": last.batch,
        "shared": f"{last.alone / first.alone:.0f}",
        "first": f"{first.speedup:.2f}",
        "last": f"{last.speedup:.2f}",
    }


def _formula(trace: Trace) -> Facts:
    alpha, gamma, c, v, *_ = point_of(trace)
    return {
        "expected": f"{expected_tokens(alpha, gamma):.2f}",
        "formula": f"{expected_speedup(alpha, gamma, c, v):.2f}",
        "best": max(what_if(trace), key=lambda option: option.speedup).length,
        "longest": LONGEST,
        "longest_chance": f"{alpha**LONGEST:.1%}",
    }


def _rounds(trace: Trace) -> Facts:
    cut, bonus = (trace.rounds[find(trace)] for find in (cut_round, bonus_round))
    costs = costs_of(trace)
    before = [token for round_ in trace.rounds[: cut_round(trace)] for token in round_.emitted_ids]
    return {
        "last": trace.labels[(trace.start_ids + before)[-1]],
        "draft_ms": _ms(cut.drafted * costs.draft_step),
        "check_ms": _ms(costs.check(cut.drafted)),
        "accepted": cut.accepted,
        "rejected": trace.labels[cut.draft_ids[cut.accepted]],
        "correction": trace.labels[cut.emitted_ids[-1]],
        "emitted": len(cut.emitted_ids),
        "bonus": trace.labels[bonus.emitted_ids[-1]],
        "bonus_emitted": len(bonus.emitted_ids),
    }


def _near_miss(chain: Trace, tree: Trace) -> Facts:
    *_, first, second = near_miss(chain, tree)
    return {
        "first": chain.labels[first.id],
        "first_q": f"{first.q:.0%}",
        "second": chain.labels[second.id],
        "second_q": f"{second.q:.0%}",
    }


def _feeds(lesson: Lesson) -> Facts:
    usable: Facts = {name: check.accepted + 1 for name, check in lesson.feeds.items()}
    return {"rows": len(lesson.feeds["own"].rows), **usable}


def _costs(sources: Sources) -> Facts:
    sky, lesson = sources.runs["sky"], sources.lesson
    stock, guesses = lesson.stock_costs, draft_policy(sky.settings).most_guesses
    return {
        "gigabytes": f"{sky.target.weight_bytes / 1e9:.2f}",
        "bandwidth": f"{lesson.read_bytes_per_second / 1e9:.1f}",
        "read_ms": _ms(read_seconds(sources)),
        "gigaflop": f"{2 * sky.target.parameters / 1e9:.1f}",
        "position_ms": _ms(position_seconds(sources)),
        "longest": len(costs_of(sky).checks),
        "knee": knee(sources),
        "stock_ratio": f"{stock.one_pass[guesses] / stock.a_pass_each[0]:.2f}",
    }


def _odds(trace: Trace) -> Facts:
    odds = telling_position(trace)
    over = overdrawn(odds)
    return {
        "token": odds.tokens[over],
        "p": f"{odds.p[over]:.0%}",
        "q": f"{odds.q[over]:.0%}",
        "kept": f"{odds.p[over] / odds.q[over]:.0%}",
        "overlap": f"{sum(map(min, odds.p, odds.q)):.2f}",
    }
