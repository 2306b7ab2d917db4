"""One prompt through one pair: the speculative run, its baseline, and the cost of a pass."""

import secrets
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from math import inf, log
from statistics import median
from typing import TYPE_CHECKING, cast

import numpy as np

from ..engine.replay import TeacherForced
from ..engine.timing import filler, time_in_turns, trial_pass
from ..runs.requests import RunRequest
from ..trace.events import RoundPlayed, RunEvent, Status, TraceCollector, reporting
from ..trace.records import Baseline, Divergence, Round, SavedChat, Trace
from ..trace.words import count
from .passes import WHAT_IF_LENGTH, timed_sizes
from .server_job import check_server, server_job

if TYPE_CHECKING:
    from ..engine.generation import Generation
    from ..loading.pairing import Pairing
    from ..loading.pool import ModelPool

_PASS_REPEATS = 3
_PASS_CONTEXT = 256  # passes are timed after this much of the prompt at most, to spare a third reading


def run_job(request: RunRequest, pool: "ModelPool") -> Generator[RunEvent, None, None]:
    """Yields the trace with no rounds, then each round, then the trace again whenever it has grown."""
    if request.server:
        yield from server_job(seeded(request, secrets.randbelow(2**31)), pool)
        return
    pairing = yield from pool.pair(seeded(request, secrets.randbelow(2**31)))
    for event in run_together([pairing], request.prompt, baseline=request.baseline, chat=request.chat):
        yield event if isinstance(event, Status) else event[1]


def seeded(request: RunRequest, seed: int) -> RunRequest:
    """Give a sampled run a seed if it has none, so that its trace says how to repeat it."""
    return request if request.settings.greedy or request.settings.seed is not None else request.but(seed=seed)


def run_together(
    pairings: Sequence["Pairing"], prompt: str, *, baseline: bool, chat: SavedChat | None = None
) -> Iterator[Status | tuple[int, RoundPlayed | Trace]]:
    """Runs that differ only in their drafting, and their one baseline, in alternating slices.

    Rounds and traces come with the index of their pairing.
    """
    from ..engine.generation import prefill_in_turns, rounds_in_turns

    first, most = pairings[0], pairings[0].settings.max_new_tokens
    alone = [replace(first.alone(), lane="baseline")] if baseline else []
    for pairing in alone:
        pairing.warm_up()
    runs = [pairing.generation() for pairing in [*pairings, *alone]]
    reading = f"Reading the prompt's {count(len(first.prompt_ids), 'token')}"
    yield from (Status(reading, share) for share in prefill_in_turns(runs))
    recorders = [_Recorder(pairing, prompt, chat, run) for pairing, run in zip(pairings, runs, strict=False)]
    yield from enumerate(recorder.trace() for recorder in recorders)

    steps, meter = [], first.target.contention_meter()
    for index, round_ in rounds_in_turns(runs):
        if index < len(recorders):
            yield index, recorders[index].add(round_)
        else:
            steps.append(round_)
        tokens = max(recorder.tokens for recorder in recorders)
        yield Status(f"Generating: {count(tokens, 'token')}", tokens / most)
    contention, traces = meter.share(), [recorder.trace() for recorder in recorders]
    if baseline:
        traces = [_with_baseline(trace, first, runs[-1], steps, contention) for trace in traces]
    yield from enumerate(traces)
    if not baseline:
        return

    # The verdict has all that it needs by now. The rest is for the plot of passes and the what-if.
    sizes = _pass_sizes(pairings)
    status = Status(f"Timing passes over 1 to {max(map(max, sizes))} positions")
    timed = yield from reporting(measure_passes(first, sorted(set().union(*sizes))), status)
    for index, (pairing, trace) in enumerate(zip(pairings, traces, strict=True)):
        seconds = np.interp(range(1, max(sizes[index]) + 1), [*timed], [*timed.values()]).tolist()
        choices = yield from reporting(_draft_choices(pairing, trace), Status("Scoring the draft"))
        yield index, _grown(trace, pairing, choices or [], pass_seconds=seconds, draft_choices=choices)


class _Recorder:
    """One run's trace as it grows, with a label for each token that it mentions."""

    def __init__(self, pairing: "Pairing", prompt: str, chat: SavedChat | None, run: "Generation") -> None:
        self._pairing, self._run, self._label = pairing, run, pairing.target.tokenizer.label
        self._header = Trace(
            prompt=prompt,
            chat=chat,
            prompt_ids=pairing.prompt_ids,
            settings=pairing.settings,
            drafter=pairing.kind.name,
            target=pairing.target.info(),
            draft=pairing.draft_info(),
            head=pairing.head.head_info() if pairing.head else None,
            environment=pairing.target.environment(),
            start_ids=pairing.start_ids,
            end_ids=pairing.end_ids,
            labels={token: self._label(token) for token in pairing.prompt_ids + pairing.start_ids},
            prefill_seconds=run.prefill_seconds,
        )
        self._collector, self._labelled, self.tokens = TraceCollector(), set(self._header.labels), 0
        self._collector.add(self._header)

    def add(self, round_: Round) -> RoundPlayed:
        new = set(_tokens_in(round_)) - self._labelled
        self._labelled |= new
        self.tokens += len(round_.emitted_ids)
        played = RoundPlayed(round_, {token: self._label(token) for token in sorted(new)})
        self._collector.add(played)
        return played

    def trace(self) -> Trace:
        return _grown(
            self._collector.trace() or self._header, self._pairing, [], stop_reason=self._run.stop_reason
        )


def _with_baseline(
    trace: Trace, pairing: "Pairing", run: "Generation", steps: list[Round], contention: float
) -> Trace:
    apart = _divergence(trace.output_ids, steps) if trace.settings.greedy else None
    baseline = Baseline(
        output_ids=[step.emitted_ids[0] for step in steps],
        text="".join(step.pieces[0] for step in steps),
        prefill_seconds=run.prefill_seconds,
        decode_seconds=sum(step.seconds for step in steps),
        step_seconds=[step.seconds for step in steps],
        divergence=apart,
    )
    labels = {token: pairing.target.tokenizer.label(token) for token in baseline.output_ids}
    return trace.model_copy(
        update={"baseline": baseline, "contention": contention, "labels": trace.labels | labels}
    )


def check_job(request: RunRequest, pool: "ModelPool") -> Generator[Status, None, None]:
    if request.server:
        yield Status(check_server(request.server), notable=True)
        return
    yield Status((yield from pool.check(request.target, request.draft, request.settings)), notable=True)


def _pass_sizes(pairings: Sequence["Pairing"]) -> list[list[int]]:
    """For each pairing. Chains all get the sizes of the longest."""
    chains = max((one.longest_draft for one in pairings if not one.settings.tree), default=0)
    room = (pairings[0].target.context or inf) - 1
    drafts = [max(WHAT_IF_LENGTH, one.longest_draft if one.settings.tree else chains) for one in pairings]
    return [
        timed_sizes(one.settings, int(min(draft + 1, room)))
        for one, draft in zip(pairings, drafts, strict=True)
    ]


def measure_passes(pairing: "Pairing", sizes: Sequence[int]) -> Generator[float, None, dict[int, float]]:
    """Seconds for one target pass over each number of positions, after the prompt."""
    target, ids = pairing.target, pairing.prompt_ids[:_PASS_CONTEXT]
    if target.context is not None:
        ids = ids[: target.context - max(sizes)]
    cache = target.read(ids, spare=max(sizes), timed=sizes if pairing.nodes else ())
    tasks = [(n, trial_pass(target.decoder, cache, filler(ids, n))) for n in sizes]
    seconds = yield from time_in_turns(tasks, _PASS_REPEATS, pairing.clock)
    return {n: median(times) for n, times in seconds.items()}


def _draft_choices(pairing: "Pairing", trace: Trace) -> Generator[float, None, list[int] | None]:
    """The draft's first choice for each output token, where one pass of it gives them all."""
    if not (pairing.settings.greedy and pairing.same_tokenizer):
        return None
    chain = replace(pairing, settings=pairing.settings.but(tree=None))
    score = yield from chain.score(trace.output_ids, len(trace.output_ids))
    whole = isinstance(score, TeacherForced) and len(score.choices) == len(trace.output_ids)
    return list(cast(TeacherForced, score).choices) if whole else None


def _tokens_in(round_: Round) -> Iterator[int]:
    yield from round_.draft_ids + round_.target_ids + round_.emitted_ids
    for position in round_.positions:
        yield from (candidate.id for candidate in position.candidates)


def _grown(trace: Trace, pairing: "Pairing", tokens: list[int], **fields: object) -> Trace:
    labels = trace.labels | {token: pairing.target.tokenizer.label(token) for token in tokens}
    # A kernel may have fallen back since the run began.
    fields |= {"target": pairing.target.info(), "draft": pairing.draft_info(), "warnings": pairing.warnings()}
    return trace.model_copy(update={"labels": labels, **fields})


def _divergence(output_ids: list[int], steps: list[Round]) -> Divergence | None:
    """Rounding differs between one pass and many, and can tip a near tie the other way."""
    for index, (token, step) in enumerate(zip(output_ids, steps, strict=False)):
        if token != (own := step.emitted_ids[0]):
            p = {candidate.id: candidate.p for candidate in step.positions[0].candidates}
            gap = log(p[own] / p[token]) if p.get(token) else None
            return Divergence(index=index, baseline_id=own, speculative_id=token, logit_gap=gap)
    return None
