"""Ways to guess the target's next tokens."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Protocol

import torch
from torch import Tensor

from ..analysis.lookup import look_up
from ..trace.records import DraftStop, Source
from .decoder import Decoder, Reader
from .sampling import Sampler

_SOURCE_CONTEXT = 8
_ROWS_AT_ONCE = 256  # bounds the logits held in memory


@dataclass
class Draft:
    """Guesses in the target's vocabulary."""

    ids: list[int] = field(default_factory=list)
    stop: DraftStop = "length"
    beliefs: list[Tensor] = field(default_factory=list)  # the draft's distributions, where it has any
    sampled: bool = False  # whether the ids were drawn from `beliefs`
    confidences: list[float] = field(default_factory=list)
    source: Source | None = None

    def q(self, i: int) -> Tensor | None:
        """What guess i was really drawn from, or None where it was the only possible guess."""
        return self.beliefs[i] if self.sampled else None


class Drafter(Protocol):
    def start(
        self, prompt_ids: Sequence[int], sequence: list[int], *, max_length: int, max_draft: int
    ) -> None:
        """Read the prompt. `sequence` is what the target's output continues."""

    def propose(self, sequence: list[int], limit: int) -> Draft:
        """Guess at most `limit` tokens to follow `sequence`."""


class NoDrafter:
    """Guesses nothing, which turns the loop into ordinary decoding: the baseline."""

    def start(
        self, prompt_ids: Sequence[int], sequence: list[int], *, max_length: int, max_draft: int
    ) -> None:
        pass

    def propose(self, sequence: list[int], limit: int) -> Draft:
        return Draft()


@dataclass
class LookupDrafter:
    """Copies from the prompt or the output so far, with no model."""

    end_ids: Collection[int]

    def start(
        self, prompt_ids: Sequence[int], sequence: list[int], *, max_length: int, max_draft: int
    ) -> None:
        # An encoder-decoder's sequence lacks the prompt, which is the best place to copy from.
        self._prompt, self._output_from = list(prompt_ids), len(sequence)

    def propose(self, sequence: list[int], limit: int) -> Draft:
        text = self._prompt + sequence[self._output_from :]
        match = look_up(text, limit, self.end_ids)
        if match is None:
            return Draft(stop="no_match" if limit else "length")
        matched_from = match.start - match.length
        source = Source(
            start=match.start,
            in_prompt=match.start < len(self._prompt),
            before_ids=text[max(0, matched_from - _SOURCE_CONTEXT) : matched_from],
            matched_ids=text[matched_from : match.start],
        )
        return Draft(match.ids, "length" if len(match.ids) == limit else "no_match", source=source)


@dataclass
class ModelDrafter:
    """A small model that shares the target's tokenizer."""

    decoder: Decoder
    sampler: Sampler
    width: int  # rows in the draft's own embedding
    target_width: int  # heads are padded to different sizes, even with one tokenizer
    end_ids: Collection[int] = ()
    context: int | None = None
    min_confidence: float = 0.0
    min_joint_confidence: float = 0.0
    argmax: bool = False

    def start(
        self, prompt_ids: Sequence[int], sequence: list[int], *, max_length: int, max_draft: int
    ) -> None:
        self._reader = Reader(self.decoder)
        self._output_from = len(sequence)
        self._own_start: list[int] | None = None
        if self.context is None or len(prompt_ids) <= self.context:
            # Its start differs from the target's when only one of them is an encoder-decoder.
            longest = max_length + max(0, len(prompt_ids) - len(sequence))
            self._own_start = self._reader.start(
                self._readable(prompt_ids),
                max_length=min(longest, self.context or longest),
                max_draft=1,  # it reads at most two ids at a time, however long its draft
            )

    def propose(self, sequence: list[int], limit: int) -> Draft:
        draft = Draft(sampled=not (self.argmax or self.sampler.greedy))
        if self._own_start is None:
            return Draft(stop="context")
        seen = self._own_start + self._readable(sequence[self._output_from :])
        while len(draft.ids) < limit:
            if self.context is not None and len(seen) + len(draft.ids) > self.context:
                draft.stop = "context"
                break
            logits = self._fit(self._reader.logits(seen + draft.ids))
            q = self.sampler.distributions(logits, sequence + draft.ids)[0]
            draft.ids.append(self.sampler.choose(q) if draft.sampled else int(q.argmax()))
            draft.beliefs.append(q)
            draft.confidences.append(float(logits.softmax(-1).max()))
            if draft.ids[-1] in self.end_ids:
                draft.stop = "end"
                break
            # The unsure token stays in the draft: dropping it would bias the samples.
            if self._unsure(draft.confidences) and len(draft.ids) < limit:
                draft.stop = "confidence"
                break
        return draft

    def first_choices(self, sequence: list[int], output: list[int]) -> list[int]:
        """Its guess for each token of `output`, given the true ones before. Ends where its context does."""
        if self._own_start is None:
            return []
        room = len(output) if self.context is None else self.context - len(self._own_start) + 1
        output = output[:room]
        choices: list[int] = []
        while len(choices) < len(output):
            rows = min(_ROWS_AT_ONCE, len(output) - len(choices))
            known = output[: len(choices) + rows - 1]
            logits = self._fit(self._reader.logits(self._own_start + self._readable(known), rows))
            choices += self.sampler.distributions(logits, sequence + known).argmax(-1).tolist()
        return choices

    def _unsure(self, confidences: list[float]) -> bool:
        return confidences[-1] < self.min_confidence or prod(confidences) < self.min_joint_confidence

    def _readable(self, ids: Sequence[int]) -> list[int]:
        """An id beyond the draft's embedding is read as 0. That can only cost acceptance."""
        if self.width >= self.target_width:
            return list(ids)
        return [token if token < self.width else 0 for token in ids]

    def _fit(self, logits: Tensor) -> Tensor:
        """Cut or pad the draft's logits to the target's width, so it never guesses an id out of range."""
        missing = self.target_width - logits.shape[-1]
        return torch.nn.functional.pad(logits, (0, missing), value=-torch.inf) if missing else logits
