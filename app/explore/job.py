"""One prompt through one pair: the speculative run, its baseline, and the cost of a pass."""

import secrets
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from math import log
from statistics import median
from typing import TYPE_CHECKING, cast

from ..engine.replay import TeacherForced
from ..engine.timing import filler, time_in_turns, trial_pass
from ..loading.requests import Request
from ..trace.events import RoundPlayed, RunEvent, Status, TraceCollector, reporting
from ..trace.records import Baseline, Divergence, Round, Trace
from ..trace.settings import Settings
from ..trace.words import count

if TYPE_CHECKING:
    from ..loading.pairing import Pairing
    from ..loading.pool import ModelPool

_WHAT_IF_LENGTH = 8  # passes are timed far enough to price drafts up to this long
_PASS_REPEATS = 3
_PASS_CONTEXT = 256  # passes are timed after this much of the prompt at most, to spare a third reading


def seeded(settings: Settings) -> Settings:
    """Give a sampled run a seed if it has none, so that its trace says how to repeat it."""
    return (
        settings
        if settings.greedy or settings.seed is not None
        else settings.but(seed=secrets.randbelow(2**31))
    )


@dataclass
class TargetCosts:
    """What was measured of a target on one prompt. Runs that differ only in their draft share it."""

    baseline: Baseline | None = None
    steps: list[Round] = field(default_factory=list)
    pass_seconds: list[float] = field(default_factory=list)


def run_job(
    request: Request, pool: "ModelPool", costs: TargetCosts | None = None
) -> Generator[RunEvent, None, None]:
    """Yields the trace with no rounds, then each round, then the trace again whenever it has grown."""
    settings, costs = seeded(request.settings), costs or TargetCosts()
    pairing = yield from pool.pair(request.but(seed=settings.seed))
    trace = _grown((yield from speculate(pairing, request.prompt)), pairing, [])
    yield trace
    if not request.baseline:
        return
    if costs.baseline is None:
        costs.baseline, costs.steps = yield from measure_baseline(pairing)
    baseline = costs.baseline
    if settings.greedy:
        baseline = baseline.model_copy(update={"divergence": _divergence(trace.output_ids, costs.steps)})
    apart = [baseline.divergence.baseline_id] if baseline.divergence else []
    trace = _grown(trace, pairing, apart, baseline=baseline)
    yield trace

    longest = max(settings.longest_draft, _WHAT_IF_LENGTH) + 1
    if len(costs.pass_seconds) < longest:
        status = Status(f"Timing passes over 1 to {longest} positions")
        costs.pass_seconds = yield from reporting(measure_passes(pairing, longest), status)
    choices = yield from reporting(_draft_choices(pairing, trace), Status("Scoring the draft"))
    yield _grown(trace, pairing, choices or [], pass_seconds=costs.pass_seconds, draft_choices=choices)


def check_job(request: Request, pool: "ModelPool") -> Generator[Status, None, None]:
    yield Status((yield from pool.check(request.target, request.draft, request.settings)), notable=True)


def speculate(pairing: "Pairing", prompt: str) -> Generator[RunEvent, None, Trace]:
    generation, collector = pairing.generation(), TraceCollector()
    yield from reporting(generation.prefill(), _reading(pairing))
    label = pairing.target.tokenizer.label
    header = Trace(
        prompt=prompt,
        prompt_ids=pairing.prompt_ids,
        settings=pairing.settings,
        drafter=pairing.kind.name,
        target=pairing.target.info(),
        draft=pairing.draft.info() if pairing.draft else None,
        environment=pairing.target.environment(),
        warnings=pairing.warnings(),
        start_ids=pairing.start_ids,
        end_ids=pairing.target.end_ids,
        labels={token: label(token) for token in pairing.prompt_ids + pairing.start_ids},
        prefill_seconds=generation.prefill_seconds,
    )
    collector.add(header)
    yield header
    labelled, tokens = set(header.labels), 0
    for round_ in generation.rounds():
        new = set(_tokens_in(round_)) - labelled
        labelled |= new
        played = RoundPlayed(round_, {token: label(token) for token in sorted(new)})
        collector.add(played)
        yield played
        tokens += len(round_.emitted_ids)
        yield Status(f"Generating: {count(tokens, 'token')}", tokens / pairing.settings.max_new_tokens)
    return (collector.trace() or header).model_copy(update={"stop_reason": generation.stop_reason})


def measure_baseline(pairing: "Pairing") -> Generator[Status, None, tuple[Baseline, list[Round]]]:
    generation, steps = pairing.alone().generation(), []
    yield from reporting(generation.prefill(), _reading(pairing))
    for step in generation.rounds():
        steps.append(step)
        yield Status("Timing the target alone", len(steps) / pairing.settings.max_new_tokens)
    baseline = Baseline(
        output_ids=[step.emitted_ids[0] for step in steps],
        text="".join(step.pieces[0] for step in steps),
        prefill_seconds=generation.prefill_seconds,
        decode_seconds=sum(step.seconds for step in steps),
        step_seconds=[step.seconds for step in steps],
    )
    return baseline, steps


def measure_passes(pairing: "Pairing", longest: int) -> Generator[float, None, list[float]]:
    """Seconds for one target pass over 1, 2, ... `longest` positions, after the prompt."""
    target, ids = pairing.target, pairing.prompt_ids[:_PASS_CONTEXT]
    if target.context is not None:
        longest = min(longest, target.context - 1)
        ids = ids[: target.context - longest]
    cache = target.read(ids, spare=longest)
    tasks = [(n, trial_pass(target.decoder, cache, filler(ids, n))) for n in range(1, longest + 1)]
    seconds = yield from time_in_turns(tasks, _PASS_REPEATS, pairing.clock)
    return [median(times) for times in seconds.values()]


def _reading(pairing: "Pairing") -> Status:
    return Status(f"Reading the prompt's {count(len(pairing.prompt_ids), 'token')}")


def _draft_choices(pairing: "Pairing", trace: Trace) -> Generator[float, None, list[int] | None]:
    """The draft's first choice for each output token, where one pass of it gives them all."""
    if not (pairing.settings.greedy and pairing.same_tokenizer):
        return None
    score = yield from pairing.score(trace.output_ids, len(trace.output_ids))
    whole = isinstance(score, TeacherForced) and len(score.choices) == len(trace.output_ids)
    return list(cast(TeacherForced, score).choices) if whole else None


def _tokens_in(round_: Round) -> Iterator[int]:
    yield from round_.draft_ids + round_.target_ids + round_.emitted_ids
    for position in round_.positions:
        yield from (candidate.id for candidate in position.candidates)


def _grown(trace: Trace, pairing: "Pairing", tokens: list[int], **fields: object) -> Trace:
    labels = trace.labels | {token: pairing.target.tokenizer.label(token) for token in tokens}
    # A kernel may have fallen back since the run began.
    fields |= {"target": pairing.target.info(), "warnings": pairing.warnings()}
    fields |= {"draft": pairing.draft.info()} if pairing.draft else {}
    return trace.model_copy(update={"labels": labels, **fields})


def _divergence(output_ids: list[int], steps: list[Round]) -> Divergence | None:
    """Rounding differs between one pass and many, and can tip a near tie the other way."""
    for index, (token, step) in enumerate(zip(output_ids, steps, strict=False)):
        if token != (own := step.emitted_ids[0]):
            p = {candidate.id: candidate.p for candidate in step.positions[0].candidates}
            gap = log(p[own] / p[token]) if p.get(token) else None
            return Divergence(index=index, baseline_id=own, speculative_id=token, logit_gap=gap)
    return None
