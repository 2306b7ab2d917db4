"""One prompt through one pair: the speculative run, its baseline, and the cost of a pass."""

import secrets
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from math import log
from typing import TYPE_CHECKING

from ..analysis.replay import WHAT_IF_LENGTH
from ..trace.events import RoundPlayed, RunEvent, Status, TraceCollector
from ..trace.records import Baseline, Divergence, Round, Trace
from ..trace.settings import LOOKUP, NO_DRAFT, Request, Settings
from .check import check_pair

if TYPE_CHECKING:
    from ..backend.pairing import Pairing
    from ..backend.pool import ModelPool
    from ..engine.generation import Generation

_PASS_REPEATS = 3
_PASS_CONTEXT = 256  # passes are timed after this much of the prompt at most, to spare a third reading
_PREFILL_BLOCK = 96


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
    messages = [{"role": "user", "content": request.prompt}]
    if settings.system:
        messages.insert(0, {"role": "system", "content": settings.system})
    pairing = yield from pair_up(request.target, request.draft, settings, messages, pool)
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

    longest = max(settings.longest_draft, WHAT_IF_LENGTH) + 1
    if len(costs.pass_seconds) < longest:
        costs.pass_seconds = yield from measure_passes(pairing, longest)
    choices = pairing.draft_choices(trace.start_ids, trace.output_ids) if settings.greedy else None
    yield _grown(trace, pairing, choices or [], pass_seconds=costs.pass_seconds, draft_choices=choices)


def seeded(settings: Settings) -> Settings:
    """Give a sampled run a seed if it has none, so that its trace says how to repeat it."""
    return (
        settings
        if settings.greedy or settings.seed is not None
        else settings.but(seed=secrets.randbelow(2**31))
    )


def pair_up(
    target: str, draft: str, settings: Settings, messages: Sequence[dict[str, str]], pool: "ModelPool"
) -> Generator[Status, None, "Pairing"]:
    """Check, download, load and warm a pair."""
    from ..backend.pairing import Pairing

    names = [target] if draft in (LOOKUP, NO_DRAFT) else [target, draft]
    if not pool.holds(names, settings):
        yield Status("Checking the models")
        yield Status(" ".join(check_pair(target, draft, settings, pool)), notable=True)
    models = yield from pool.acquire(names, settings)
    pairing = Pairing(models[0], models[1] if len(models) > 1 else None, draft == LOOKUP, settings, messages)
    yield Status("Warming up")
    pairing.warm_up()
    return pairing


def speculate(pairing: "Pairing", prompt: str) -> Generator[RunEvent, None, Trace]:
    from ..backend.devices import environment

    yield Status("Reading the prompt")
    generation, collector = pairing.generation(), TraceCollector()
    prefill = yield from _prefill(generation, pairing)
    label = pairing.target.tokenizer.label
    header = Trace(
        prompt=prompt,
        prompt_ids=pairing.prompt_ids,
        settings=pairing.settings,
        drafter=pairing.kind,
        target=pairing.target.info("target"),
        draft=pairing.draft.info("draft") if pairing.draft else None,
        environment=environment(pairing.target.device),
        warnings=pairing.warnings(),
        start_ids=generation.start_ids,
        end_ids=pairing.target.end_ids,
        labels={token: label(token) for token in pairing.prompt_ids + generation.start_ids},
        prefill_seconds=prefill,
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
        yield Status(f"Generating: {tokens} tokens", tokens / pairing.settings.max_new_tokens)
    return (collector.trace() or header).model_copy(update={"stop_reason": generation.stop_reason})


def measure_baseline(pairing: "Pairing") -> Generator[Status, None, tuple[Baseline, list[Round]]]:
    yield Status("Timing the target alone", 0.0)
    generation = pairing.generation(alone=True)
    prefill = yield from _prefill(generation, pairing)
    steps = []
    for step in generation.rounds():
        steps.append(step)
        yield Status(
            f"Timing the target alone: {len(steps)} tokens", len(steps) / pairing.settings.max_new_tokens
        )
    baseline = Baseline(
        output_ids=[step.emitted_ids[0] for step in steps],
        text="".join(step.pieces[0] for step in steps),
        prefill_seconds=prefill,
        decode_seconds=sum(step.seconds for step in steps),
        step_seconds=[step.seconds for step in steps],
    )
    return baseline, steps


def measure_passes(pairing: "Pairing", longest: int) -> Generator[Status, None, list[float]]:
    """Seconds for one target pass over 1, 2, ... `longest` positions, after the prompt."""
    from ..engine.timing import time_passes

    yield Status("Timing passes", 0.0)
    ids, context = pairing.prompt_ids[:_PASS_CONTEXT], pairing.target.context
    if context is not None:
        longest = min(longest, context - 1)
        ids = ids[: context - longest]
    passes = time_passes(
        pairing.target.decoder("target"), ids, longest=longest, repeats=_PASS_REPEATS, clock=pairing.clock
    )
    seconds: list[float] = []
    for done, so_far in enumerate(passes, start=1):
        seconds = so_far
        yield Status(f"Timing passes over 1 to {longest} positions", done / (longest * _PASS_REPEATS))
    return seconds


def _prefill(generation: "Generation", pairing: "Pairing") -> Generator[Status, None, float]:
    """A CPU takes minutes over a long prompt, so it reads in blocks, between which it can be stopped."""
    target, ids = pairing.target, pairing.prompt_ids
    whole = target.device.type != "cpu" or target.checkpoint.config.is_encoder_decoder
    for share in generation.prefill_by_blocks(ids, len(ids) if whole else _PREFILL_BLOCK):
        yield Status(f"Reading the prompt's {len(ids):,} tokens", share)
    return generation.prefill_seconds


def _tokens_in(round_: Round) -> Iterator[int]:
    yield from round_.draft_ids + round_.target_ids + round_.emitted_ids
    for position in round_.positions:
        yield from (candidate.id for candidate in position.candidates)


def _grown(trace: Trace, pairing: "Pairing", tokens: list[int], **fields: object) -> Trace:
    labels = trace.labels | {token: pairing.target.tokenizer.label(token) for token in tokens}
    # A kernel may have fallen back since the run began.
    fields |= {"target": pairing.target.info("target"), "warnings": pairing.warnings()}
    fields |= {"draft": pairing.draft.info("draft")} if pairing.draft else {}
    return trace.model_copy(update={"labels": labels, **fields})


def _divergence(output_ids: list[int], steps: list[Round]) -> Divergence | None:
    """Rounding differs between one pass and many, and can tip a near tie the other way."""
    for index, (token, step) in enumerate(zip(output_ids, steps, strict=False)):
        if token != (own := step.emitted_ids[0]):
            p = {candidate.id: candidate.p for candidate in step.positions[0].candidates}
            gap = log(p[own] / p[token]) if p.get(token) else None
            return Divergence(index=index, baseline_id=own, speculative_id=token, logit_gap=gap)
    return None
