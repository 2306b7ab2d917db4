"""Plays rounds until the text ends, timing and recording each one."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter

from ..trace.records import Round, StopReason
from .decoder import Decoder, Reader
from .drafters import Drafter
from .recording import record_positions
from .round import play_round
from .sampling import Sampler
from .timing import Clock, TimedDecoder, TimedDrafter


@dataclass
class Generation:
    """One run. Call `prefill`, then iterate over `rounds`; time spent between rounds is not counted."""

    target: Decoder
    drafter: Drafter
    sampler: Sampler
    max_new_tokens: int
    draft_length: int
    end_ids: Collection[int] = ()
    context: int | None = None
    clock: Clock = perf_counter
    draft_laps: Callable[[], list[float]] = list  # the draft model's step times since the last call
    spell: Callable[[int], str] = str  # the text that each further token adds

    def prefill(self, prompt_ids: Sequence[int]) -> float:
        """Have both models read the prompt, and return how long that took."""
        for _ in self.prefill_by_blocks(prompt_ids, len(prompt_ids)):
            pass
        return self.prefill_seconds

    def prefill_by_blocks(self, prompt_ids: Sequence[int], block: int) -> Iterator[float]:
        """The same, pausing after each block with the share read. An encoder needs one whole block."""
        self._target = TimedDecoder(self.target, self.clock)
        self._drafter = TimedDrafter(self.drafter, self.clock)
        self._reader = Reader(self._target)
        longest = len(prompt_ids) + self.max_new_tokens
        longest = min(longest, self.context or longest)
        self.prefill_seconds, began = 0.0, self.clock()
        self.start_ids = self._reader.start(
            prompt_ids[: block + 1], max_length=longest, max_draft=self.draft_length
        )
        for read in range(block, len(prompt_ids) - 1, block):
            self.prefill_seconds += self.clock() - began
            yield read / len(prompt_ids)
            began, self.start_ids = self.clock(), list(prompt_ids)
            self._reader.logits(self.start_ids[: min(read + block, len(prompt_ids) - 1)])
        self._room = min(self.max_new_tokens, longest - len(self.start_ids))
        longest = len(self.start_ids) + self._room
        self._drafter.start(prompt_ids, self.start_ids, max_length=longest, max_draft=self.draft_length)
        self.prefill_seconds += self.clock() - began
        self._target.take_laps()

    def rounds(self) -> Iterator[Round]:
        self.stop_reason: StopReason = "max_new_tokens" if self._room == self.max_new_tokens else "context"
        sequence, remaining = list(self.start_ids), self._room
        while remaining > 0:
            # The target always adds a token of its own, so the draft leaves room for it.
            round_ = self._round(sequence, min(self.draft_length, remaining - 1))
            sequence += round_.emitted_ids
            remaining -= len(round_.emitted_ids)
            if sequence[-1] in self.end_ids:
                self.stop_reason, remaining = "end_token", 0
            yield round_

    def _round(self, sequence: list[int], limit: int) -> Round:
        began = self.clock()
        outcome = play_round(
            sequence,
            target=self._reader,
            drafter=self._drafter,
            sampler=self.sampler,
            limit=limit,
            end_ids=self.end_ids,
        )
        draft = outcome.draft
        return Round(
            draft_ids=draft.ids,
            target_ids=outcome.p.argmax(-1).tolist(),
            accepted=sum(verdict.accepted for verdict in outcome.verdicts),
            emitted_ids=outcome.emitted,
            pieces=[self.spell(token) for token in outcome.emitted],
            positions=record_positions(outcome, greedy=self.sampler.greedy),
            draft_stop="budget" if draft.stop == "length" and limit < self.draft_length else draft.stop,
            source=draft.source,
            draft_seconds=self._drafter.seconds,
            draft_step_seconds=self.draft_laps(),
            verify_seconds=sum(self._target.take_laps()),
            seconds=self.clock() - began,  # last, so that it includes the recording above
        )
