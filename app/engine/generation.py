"""Plays rounds until the text ends, timing and recording each one."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, zip_longest
from time import perf_counter
from typing import Any

from ..trace.records import Round, StopReason
from .drafters.base import Drafter, Setup
from .prefill import prefill
from .protocols import Cache, Decoder
from .recording import emitted_ids, record
from .round import play_round
from .stopping import StopStrings
from .timing import Clock, Timed


@dataclass
class Generation:
    """One run: `prefill`, then `rounds`. Time spent between their steps is not counted."""

    target: Decoder
    cache: Cache  # empty, or holding a start of the prompt
    drafter: Drafter
    setup: Setup
    at_limit: StopReason = "max_new_tokens"  # why the text cannot outgrow the setup's `max_length`
    clock: Clock = perf_counter
    prefill_block: int | None = None
    draft_step_seconds: Callable[[], list[float]] = list  # the draft model's passes since the last call
    detokenize: Callable[[int], str] = str  # the text that each further token adds
    stop_strings: StopStrings = field(default_factory=StopStrings)
    prefill_seconds: float = field(default=0.0, init=False)
    stop_reason: StopReason = field(default="stopped", init=False)

    def prefill(self) -> Generator[float, None, None]:
        """Have the target and then the drafter read the prompt. Yields each one's share after each block."""
        began = self.clock()
        for share in chain(self._prefill_target(), self.drafter.prefill(self.prefill_block)):
            self.prefill_seconds += self.clock() - began
            yield share
            began = self.clock()

    def rounds(self) -> Iterator[Round]:
        if len(self.cache.ids) < len(self.setup.start_ids) - 1:
            deque(self.prefill(), maxlen=0)
        text = list(self.setup.start_ids)
        remaining = self.setup.max_length - len(text)
        while remaining > 0 and self.stop_reason == "stopped":
            # The target always adds a token of its own, so the draft leaves room for it.
            round_ = self.round(text, min(self.setup.max_draft, remaining - 1))
            text += round_.emitted_ids
            remaining -= len(round_.emitted_ids)
            if text[-1] in self.setup.end_ids:
                self.stop_reason = "end_token"
            elif self._stops(text):
                self.stop_reason = "stop_string"
            elif not remaining:
                self.stop_reason = self.at_limit
            yield round_

    def round(self, text: list[int], limit: int) -> Round:
        target: Any = Timed(self.target, self.clock, "forward")
        drafter: Any = Timed(self.drafter, self.clock, "propose", "observe")
        stops = partial(self._stops, text)
        began = self.clock()
        proposal, p, accepted = play_round(
            text, target, self.cache, drafter, self.setup.sampler, limit, self.setup.end_ids, stops
        )
        target_ids, positions = record(proposal, p, accepted)
        emitted, stop = emitted_ids(proposal, accepted), proposal.stop
        if stop == "length" and len(proposal.ids) < self.setup.max_draft:
            stop = "no_match" if len(proposal.ids) < limit else "budget"
        return Round(
            draft_ids=list(proposal.ids),
            target_ids=target_ids,
            accepted=len(accepted.path),
            parents=None if proposal.parents is None else list(proposal.parents),
            path=None if proposal.parents is None else list(accepted.path),
            emitted_ids=emitted,
            pieces=[self.detokenize(token) for token in emitted],
            positions=positions,
            draft_stop=stop,
            source=proposal.source,
            outside_vocabulary=[-1, *accepted.path][-1] in proposal.follows
            and not self.drafter.can_guess(emitted[-1]),
            draft_seconds=sum(drafter.take_seconds()),
            draft_step_seconds=self.draft_step_seconds(),
            verify_seconds=sum(target.take_seconds()),
            seconds=max(self.clock() - began, 1e-9),  # last, so that it includes the recording above
        )

    def _stops(self, text: list[int], guesses: Sequence[int] = ()) -> bool:
        return self.stop_strings.reached([*text[len(self.setup.start_ids) :], *guesses])

    def _prefill_target(self) -> Iterator[float]:
        layers = self.drafter.hidden_layers
        for share, seen in prefill(self.target, self.cache, self.setup.start_ids, self.prefill_block, layers):
            self.drafter.observe([], seen)
            yield share


def prefill_in_turns(runs: Sequence[Generation]) -> Generator[float, None, None]:
    for shares in zip_longest(*(run.prefill() for run in runs)):
        yield next(share for share in shares if share is not None)


def rounds_in_turns(runs: Sequence[Generation]) -> Iterator[tuple[int, Round]]:
    """Each round with its run's index. The run that is furthest behind goes next.

    So all of them pass through the same seconds, and whatever slows the machine slows them all.
    """
    rounds = [run.rounds() for run in runs]
    tokens = dict.fromkeys(range(len(runs)), 0)
    while tokens:
        index = min(tokens, key=tokens.__getitem__)
        if round_ := next(rounds[index], None):
            tokens[index] += len(round_.emitted_ids)
            yield index, round_
        else:
            del tokens[index]
