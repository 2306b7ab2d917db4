"""Times what a sweep's rounds are priced with."""

from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from statistics import fmean, median
from typing import TYPE_CHECKING

import numpy as np

from ..engine.drafters.base import Drafter
from ..engine.drafters.none import NoDrafter
from ..engine.prefill import unread
from ..engine.protocols import Proposal
from ..engine.timing import filler, time_in_turns, trial_pass
from ..trace.costs import CostModel
from .records import TREES, Length, RealRun, Timing
from .replay import LONGEST_PASS, PromptReplay
from .trust import timing_flaw

if TYPE_CHECKING:
    from ..loading.model import Model

_STRIDE = 4  # the single step and the drafts are timed again after this many longer passes
_DRAFTED = 3
_TREES_TIMED = 4  # at successive tokens, as a tree's shape depends on its place
_RETRIES = 1
_BATCH_REPEATS = 3
_LONG_ENOUGH = 1.5  # seconds; a pass this long has averaged its own noise out


class _Filler(Drafter):
    def propose(self, text: list[int], limit: int) -> Proposal:
        return Proposal(filler(text[::-1], limit))


def time_rounds(prompt: PromptReplay, repeats: int) -> Generator[object, None, list[Timing]]:
    """Rounds of every size, sampling and recording included, halfway through the prompt's output."""
    run, widest = prompt.generation(), prompt.widest_pass
    text = (prompt.alone.start_ids + prompt.output[: len(prompt.output) // 2])[
        : max(1, run.cache.max_length - widest)
    ]
    unread(run.cache, text)
    run = replace(run, setup=replace(run.setup, start_ids=text, end_ids=()), drafter=_Filler(run.setup))
    yield from run.prefill()
    run.cache.mark()
    room = len(prompt.output) + widest
    drafters = {name: own.drafter(room) for name, own in prompt.pairings.items()}
    trees = {
        (name, n): prompt.pairing(name, n) for name, own in prompt.drafts.items() if own.tree for n in TREES
    }
    # A draft's drafters share its cache, which the last one sizes.
    growers = {key: own.drafter(room) for key, own in trees.items()}
    for drafter in (*drafters.values(), *growers.values()):
        yield from drafter.prefill(run.prefill_block)
    for drafter in (*drafters.values(), *growers.values()):
        drafter.propose(text, 1)

    def check(size: int) -> None:
        run.cache.rewind(1 + run.round(text, size).accepted)

    def draft(name: str) -> int:
        return drafters[name].propose(text, _DRAFTED).steps  # none, where the text is beyond its context

    def grow(key: tuple[str, Length], back: int) -> int:
        start = text[: max(len(prompt.alone.start_ids), len(text) - back)]
        return growers[key].propose(start, trees[key].settings.deepest).steps

    tasks: list[tuple[object, Callable[[], int | None]]] = []
    for size in range(1, LONGEST_PASS):
        tasks.append((size, partial(check, size)))
        if size % _STRIDE == 1 or size == LONGEST_PASS - 1:
            tasks += [(0, partial(check, 0)), *((name, partial(draft, name)) for name in drafters)]
    wider = [positions - 1 for positions in prompt.wider_passes]
    tasks += [(size, partial(check, size)) for size in wider]
    tasks += [(key, partial(grow, key, back)) for key in growers for back in reversed(range(_TREES_TIMED))]
    sizes = [*range(LONGEST_PASS), *wider]
    timings: list[Timing] = []
    # A flawed timing is kept, to say why there is no advice, and is taken again.
    while len(timings) < repeats + _RETRIES and sum(not timing_flaw(timing) for timing in timings) < repeats:
        meter = prompt.alone.target.contention_meter()
        seconds = yield from time_in_turns(tasks, 1, run.clock)
        timings.append(
            Timing(
                context=len(prompt.alone.prompt_ids) + len(prompt.output) // 2,
                passes=np.interp(range(widest), sizes, [median(seconds[size]) for size in sizes]).tolist(),
                draft_steps={name: median(seconds[name]) for name in drafters if seconds[name]},
                tree_steps={
                    name: {str(n): fmean(seconds[name, n]) for n in TREES if seconds[name, n]}
                    for name, _ in growers
                },
                contention=meter.share(),
            )
        )
    return timings


def time_real_run(prompt: PromptReplay, draft: str, length: Length) -> Generator[object, None, RealRun]:
    """Before each round the target takes one step alone, and takes it back: both meet the same machine."""
    run = prompt.generation(draft, length)
    alone = replace(
        run,
        drafter=NoDrafter(run.setup),
        setup=replace(run.setup, sampler=run.setup.sampler.fork()),
        detokenize=str,
    )
    yield from run.prefill()
    text, rounds, steps, meter = list(run.setup.start_ids), [], [], prompt.alone.target.contention_meter()
    played = run.rounds()
    while run.stop_reason == "stopped":
        run.cache.mark()
        steps.append(alone.round(text, 0).seconds)
        run.cache.rewind(1)
        rounds.append(next(played))
        text += rounds[-1].emitted_ids
        yield None
    return RealRun(
        draft=draft,
        draft_length=length,
        tokens=len(text) - len(run.setup.start_ids),
        rounds=len(rounds),
        seconds=sum(round_.seconds for round_ in rounds),
        baseline_token_seconds=fmean(steps),
        contention=meter.share(),
    )


def time_wide_passes(model: "Model", widest: float) -> Generator[object, None, list[float]]:
    """Seconds for a pass over 1, 2, 4, ... positions, until `widest` is covered or the context is full.

    The positions are one text's. A batch would put as many rows through the same matrices.
    """
    widths = [1]
    while widths[-1] < widest and 2 * widths[-1] <= (model.context or 2 * widths[-1]):
        widths.append(2 * widths[-1])
    ids = [(7 * i + 3) % model.embedding_size for i in range(widths[-1])]
    cache = model.decoder.new_cache()  # its own, so that the wide graphs and buffers are not kept
    cache.reset(ids[:1], max_length=1 + widths[-1], max_draft=0)
    model.decoder.prepare_passes(cache, widths)  # or the cost of launching kernels would pass for a batch's
    model.decoder.prefill(cache, [])  # an encoder reads the prompt
    tasks = [(width, trial_pass(model.decoder, cache, ids[:width])) for width in widths]
    seconds = yield from time_in_turns(tasks, _BATCH_REPEATS, model.clock, _LONG_ENOUGH)
    return [median(times) for times in seconds.values()]


def head_costs(single: CostModel, target: list[float], block: int | None) -> list[float]:
    """A head's step at 1, 2, 4, ... requests. Its layers are like the target's, and are taken to grow so."""
    timed = min(_DRAFTED.bit_length() if block else 0, len(target) - 1)  # a block's step had several rows
    step = single.draft_step / single.step * target[0]
    return [max(step * wider / target[timed], 1e-9) for wider in target[timed:]]
