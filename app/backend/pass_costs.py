"""Times what a sweep's rounds are priced with."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import median

from ..engine.decoder import Reader
from ..engine.drafters import Draft, NoDrafter
from ..engine.recording import record_positions
from ..engine.round import play_round
from ..trace.report import Timing
from .devices import clock_for
from .model import Model, Role
from .pairing import sampler_for
from .replaying import LONGEST_PASS, PromptBench

_STRIDE = 4  # the single step and the drafts are timed again after this many longer passes
_DRAFTED = 3
_INSTANT = 1e-9
_BATCH_REPEATS = 3
_LONG_ENOUGH = 1.5  # seconds; a pass this long has averaged its own noise out


@dataclass
class _Filler(NoDrafter):
    """Proposes varied tokens, since a mixture of experts would send equal ones down one path."""

    ids: Sequence[int]

    def propose(self, sequence: list[int], limit: int) -> Draft:
        return Draft(list(islice(cycle(self.ids), limit)))


def time_rounds(bench: PromptBench, repeats: int) -> Generator[None, None, list[Timing]]:
    """Rounds of every size, sampling and recording included, halfway through the bench's output."""
    clock = clock_for(
        {device for model in (bench.target, *bench.drafts.values()) if model for device in model.devices}
    )
    room = max(1, bench.max_length - LONGEST_PASS)
    prompt, reader, sampler = bench.prompt_ids[:room], Reader(bench.decoder), sampler_for(bench.settings)
    start = reader.start(prompt, max_length=bench.max_length, max_draft=LONGEST_PASS - 1)
    sequence = (start + bench.output[: len(bench.output) // 2])[:room]
    reader.logits(sequence)
    runs = {name: pairing.generation() for name, pairing in bench.pairings.items()}
    for run in runs.values():
        run.drafter.start(prompt, start, max_length=len(sequence) + LONGEST_PASS, max_draft=LONGEST_PASS - 1)
        run.drafter.propose(sequence, 1)
        run.draft_laps()
        yield

    def checking(size: int) -> float:
        began = clock()
        outcome = play_round(
            sequence, target=reader, drafter=_Filler(bench.output), sampler=sampler, limit=size, end_ids=()
        )
        record_positions(outcome, greedy=sampler.greedy)
        return max(clock() - began, _INSTANT)

    timings = []
    for _ in range(repeats):
        steps, passes, draft_steps = [], [], defaultdict(list)
        for size in range(1, LONGEST_PASS):
            passes.append(checking(size))
            if size % _STRIDE == 1 or size == LONGEST_PASS - 1:
                steps.append(checking(0))
                for name, run in runs.items():
                    began = clock()
                    run.drafter.propose(sequence, _DRAFTED)
                    seconds = max(clock() - began, _INSTANT)
                    # None where the text is longer than the draft's context.
                    if taken := len(run.draft_laps()) if bench.drafts[name] else 1:
                        draft_steps[name].append(seconds / taken)
            yield
        timings.append(
            Timing(
                context=len(bench.prompt_ids) + len(bench.output) // 2,
                passes=[median(steps), *passes],
                draft_steps={name: median(laps) for name, laps in draft_steps.items()},
            )
        )
    return timings


def time_wide_passes(model: Model, role: Role, widest: float) -> Generator[int, None, list[float]]:
    """Seconds for a pass over 1, 2, 4, ... positions, until `widest` is covered or the context is full.

    The positions are one text's. A batch would put as many rows through the same matrices.
    """
    widths = [1]
    while widths[-1] < widest and 2 * widths[-1] <= (model.context or 2 * widths[-1]):
        widths.append(2 * widths[-1])
    decoder, clock = model.decoder(role), clock_for(model.devices)
    ids = [(7 * i + 3) % model.width for i in range(widths[-1])]
    decoder.start(ids[:1], max_length=max(2, widths[-1]), max_draft=min(widths[-1], LONGEST_PASS) - 1)
    laps: dict[int, list[float]] = {width: [] for width in widths}
    for _ in range(_BATCH_REPEATS):
        for width in widths:
            if sum(laps[width]) < _LONG_ENOUGH:
                yield width
                began = clock()
                decoder.feed(ids[:width], width)
                laps[width].append(max(clock() - began, _INSTANT))
                decoder.rewind(width)
    return [median(times) for times in laps.values()]
