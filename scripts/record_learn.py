"""Measures what Learn shows beyond Explore's recordings. Run it as: python -m scripts.record learn."""

from collections import deque
from collections.abc import Generator
from itertools import accumulate
from statistics import median
from typing import Any, TypeVar

from app import inspect
from app.backend import catalogue
from app.backend.devices import environment
from app.backend.pairing import Pairing
from app.engine.timing import TimedDecoder, time_passes
from app.jobs.inspect import SMALL_PAIR, Inspection, check_guesses, edit_job, guess_job
from app.jobs.lesson import RECORDING
from app.jobs.models import Job, events_of, shared_pool
from app.jobs.recordings import examples
from app.jobs.run import pair_up
from app.trace.lesson import Check, Costs, Lesson
from app.trace.settings import NO_DRAFT, Settings
from benchmarks.kernels import measure_bandwidth

SENTENCES = [
    "predict the next word in this",
    "The president of the United States of",
    "Thank you very much for your",
]
SWAPS = [("the", "my"), ("next", "last"), ("word", "move"), ("in", "of"), ("this", "a")]
CONTEXT = "If you have any questions,"
GUESSES = ["please contact me by email", "feel free to ask", "please let us know", "please contact us at"]

WRITTEN = 5  # tokens of the target's answer before the three feeds
FED = 6
FILLER = " banana"
POSITIONS = 12

_Result = TypeVar("_Result")


def record() -> None:
    small = catalogue.pair(SMALL_PAIR).target
    tables = [inspect(sentence) for sentence in SENTENCES]
    edits = [_last(edit_job, small, SENTENCES[0], _swapped(SENTENCES[0], *swap)) for swap in SWAPS]
    guesses = [_last(guess_job, small, CONTEXT, guess) for guess in GUESSES]
    shared_pool().clear()

    pairing = _sky(Settings(max_new_tokens=WRITTEN + FED, draft_length=FED))
    feeds, costs, bandwidth = _feeds(pairing), _costs(pairing, repeats=7), measure_bandwidth()
    machine = environment(pairing.target.device)
    del pairing
    shared_pool().clear()
    stock_costs = _costs(_sky(Settings(kernel="stock"), alone=True), repeats=9)
    shared_pool().clear()

    Lesson(
        environment=machine,
        tables=tables,
        edits=edits,
        feeds=feeds,
        guesses=guesses,
        costs=costs,
        stock_costs=stock_costs,
        read_bytes_per_second=bandwidth,
    ).save(RECORDING)
    print(f"learn/{RECORDING.name}")


def _swapped(sentence: str, old: str, new: str) -> str:
    return " ".join(new if word == old else word for word in sentence.split())


def _last(job: Job[Inspection, Any], target: str, prompt: str, other: str) -> Any:
    return deque(
        events_of(job, Inspection(prompt=prompt, other=other, target=target, draft=NO_DRAFT)), 1
    ).pop()


def _finished(work: Generator[Any, None, _Result]) -> _Result:
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


def _sky(settings: Settings, *, alone: bool = False) -> Pairing:
    """The models and prompt of the run that the lesson follows."""
    example = examples("explore")["sky"]
    pair, messages = catalogue.pair(example["pair"]), [{"role": "user", "content": example["prompt"]}]
    return _finished(
        pair_up(pair.target, NO_DRAFT if alone else pair.draft, settings, messages, shared_pool())
    )


def _feeds(pairing: Pairing) -> dict[Any, Check]:
    """Three things to put after the same text: filler, the draft's guesses, and the target's own tokens."""
    alone = pairing.generation(alone=True)
    alone.prefill(pairing.prompt_ids)
    own = [step.emitted_ids[0] for step in alone.rounds()]
    context_ids, tokenizer = pairing.prompt_ids + own[:WRITTEN], pairing.target.tokenizer
    context = tokenizer.to_bytes(own[:WRITTEN]).decode()

    speculative = pairing.generation()
    speculative.prefill(context_ids)
    feeds = {
        "filler": (tokenizer.encode_after(context, FILLER) * FED)[:FED],
        "draft": next(speculative.rounds()).draft_ids,
        "own": own[WRITTEN:],
    }
    checks = check_guesses(pairing, context, context_ids, list(feeds.values()), repeats=11)
    return dict(zip(feeds, checks, strict=True))


def _costs(pairing: Pairing, *, repeats: int) -> Costs:
    """Medians. The two ways take turns, so that a slow spell of the machine falls on both."""
    decoder, ids = pairing.target.decoder("target"), pairing.prompt_ids
    timed, together, apart = TimedDecoder(decoder, pairing.clock), [], []
    for _ in range(repeats):
        *_, seconds = time_passes(decoder, ids, longest=POSITIONS, repeats=1, clock=pairing.clock)
        together.append(seconds)
        for token in ids[-POSITIONS:]:  # time_passes has left the prompt cached, with room for these
            timed.feed([token], 1)
        apart.append(list(accumulate(timed.take_laps())))
    one_pass, a_pass_each = (list(map(median, zip(*turns, strict=True))) for turns in (together, apart))
    return Costs(model=pairing.target.info("target"), one_pass=one_pass, a_pass_each=a_pass_each)
