"""One prompt of a sweep: the target's text, and the rounds that each draft would have had over it."""

import random
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from torch import Tensor

from ..analysis.replay import (
    Guesser,
    Replayed,
    lookup_guesser,
    model_guesser,
    replay,
    while_confident,
    within_context,
)
from ..engine.decoder import Decoder
from ..engine.drafters import Draft, ModelDrafter
from ..engine.generation import Generation
from ..engine.sampling import Sampler
from ..engine.translation import TranslatedDrafter
from ..trace.records import Round
from ..trace.report import LENGTHS, LONGEST_SWEPT, Length, Tally
from ..trace.settings import Settings
from .model import Model
from .pairing import Pairing, sampler_for
from .tokenizer import Message

AUTO = Settings(draft_length="auto")
LONGEST_PASS = max(LONGEST_SWEPT, AUTO.longest_draft) + 1

_SMALL = 1 / 8  # of the target's weights: a draft this small seldom costs more than it saves
_LEAD_IN = 16  # tokens of the prompt that decide how a logged response's first word is split


class _PromptKeeper:
    """A decoder that goes back to the end of its prompt, instead of reading the same one again."""

    def __init__(self, decoder: Decoder, max_length: int) -> None:
        self._decoder, self._max_length = decoder, max_length
        self._prompt: list[int] | None = None
        self._beyond = 0

    def start(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> list[int]:
        if self._prompt == list(prompt_ids):
            self._decoder.rewind(self._beyond)
        else:
            self._start = self._decoder.start(
                prompt_ids, max_length=self._max_length, max_draft=LONGEST_PASS - 1
            )
        self._prompt, self._beyond = list(prompt_ids), 0
        return list(self._start)

    def feed(self, ids: Sequence[int], rows: int) -> Tensor:
        self._beyond += len(ids)
        return self._decoder.feed(ids, rows)

    def rewind(self, count: int) -> None:
        self._beyond -= count
        self._decoder.rewind(count)


class _Listener(Sampler):
    """Notes, while a model reads a known output, how sure it was and what odds it gave the true token."""

    def __init__(self, inner: Sampler, output: Sequence[int]) -> None:
        super().__init__(greedy=inner.greedy)
        self._inner, self._output = inner, output
        self.confidences: list[float] = []
        self.odds: list[float] = []

    def distributions(self, logits: Tensor, sequence: Sequence[int]) -> Tensor:
        rows = self._inner.distributions(logits, sequence)
        true = list(self._output[len(self.odds) :][: len(rows)])
        self.odds += rows[list(range(len(rows))), true].tolist()
        self.confidences += logits.softmax(-1).amax(-1).tolist()
        return rows


@dataclass
class _Remembering(ModelDrafter):
    """A greedy draft's short guess is the start of its long one, so each text is drafted from once."""

    guesses: dict[tuple[int, ...], tuple[int, list[int]]] = field(default_factory=dict)
    steps: int = 0

    def propose(self, sequence: list[int], limit: int) -> Draft:
        key = tuple(sequence)
        if key not in self.guesses or self.guesses[key][0] < limit:
            self.guesses[key] = limit, super().propose(sequence, limit).ids
        ids = self.guesses[key][1][:limit]
        self.steps += len(ids)
        return Draft(ids)


class PromptBench:
    """A target, its candidate drafts (None is lookup) and one prompt, which the target reads only once."""

    def __init__(
        self,
        target: Model,
        drafts: Mapping[str, Model | None],
        settings: Settings,
        messages: Sequence[Message],
        template_options: Mapping[str, Any],
    ) -> None:
        self.target, self.drafts, self.settings = target, drafts, settings
        self._alone = Pairing(target, None, False, settings, messages, template_options)
        self.prompt_ids = self._alone.prompt_ids
        self.pairings = {
            name: replace(
                self._alone,
                draft=model,
                lookup=model is None,
                settings=settings.but(draft_length=LONGEST_PASS - 1),
            )
            for name, model in drafts.items()
        }
        longest = len(self.prompt_ids) + settings.max_new_tokens + LONGEST_PASS
        self.max_length = min(longest, target.context or longest)
        self.decoder = _PromptKeeper(target.decoder("target"), self.max_length)
        self.output: list[int] = []
        self._budget = 0  # the most tokens that the output was allowed
        self._odds: list[float] = []  # the target's, for each token of the output

    def generation(self, draft: str | None = None, length: Length = "auto") -> Generation:
        """A real run, ready for its rounds. With no draft it is the baseline."""
        generation = (self._pairing(draft, length) if draft else self._alone).generation()
        generation.target = self.decoder
        generation.prefill(self.prompt_ids)
        return generation

    def generate(self) -> Generator[Round, None, None]:
        """The target's own text. Greedy text is the same with any draft, so a small one may hurry it."""
        generation = self.generation(self._small_draft() if self.settings.greedy else None)
        self._begin(generation.start_ids)
        for round_ in generation.rounds():
            self.output += round_.emitted_ids
            if not self.settings.greedy:
                self._odds += [one.p for one in round_.positions[0].candidates if one.id == self.output[-1]]
            yield round_

    def take_logged(self, response: str) -> None:
        """Use a logged response as the output. The target does not have to read it, or the prompt."""
        tokenizer, encodes = self.target.tokenizer, self.target.checkpoint.config.is_encoder_decoder
        self._begin(self.generation().start_ids if encodes else self.prompt_ids)
        before = "" if encodes else tokenizer.to_bytes(self.prompt_ids[-_LEAD_IN:]).decode(errors="ignore")
        ids = tokenizer.encode_after(before, f" {response}" if encodes else response)
        self.output = [token for token in ids if token < self.target.head_width][: self._budget]
        self._budget = len(self.output)

    def tallies(self, draft: str) -> Generator[None, None, dict[str, Tally]]:
        """By length. Yields between lengths, so that the caller can stop."""
        kind, found = self.pairings[draft].kind, {}
        if kind == "lookup":
            fixed = auto = lookup_guesser(self.prompt_ids, self.output, self.target.end_ids)
        elif kind != "translated":
            fixed, auto = self._model_guessers(draft, sampled=kind == "model" and not self.settings.greedy)
        for length in reversed(LENGTHS):  # the longest first, for `_Remembering`
            # No agreement vector holds across tokenizers, so that draft is asked at each round's start.
            if kind == "translated" and length in ("auto", LONGEST_SWEPT):
                fixed, inner = self._asking(draft, length)
                auto = fixed
            guess, longest = (auto, AUTO.longest_draft) if length == "auto" else (fixed, length)
            rounds = replay(self.output, guess, longest, budget=self._budget, end_ids=self.target.end_ids)
            if kind == "translated":
                steps, inner.steps = inner.steps, 0
            else:
                steps = len(rounds) if kind == "lookup" else sum(round_.drafted for round_ in rounds)
            found[str(length)] = _tally(rounds, steps)
            yield
        return dict(reversed(found.items()))

    def _small_draft(self) -> str | None:
        """Chosen by size and not by timings, which would then decide how a near tie falls."""
        sizes = {
            name: model.weight_bytes
            for name, model in self.drafts.items()
            if model and self.pairings[name].kind == "model"
        }
        smallest = min(sizes, key=sizes.__getitem__, default=None)
        return smallest if smallest and sizes[smallest] <= _SMALL * self.target.weight_bytes else None

    def _pairing(self, draft: str, length: Length) -> Pairing:
        return replace(self.pairings[draft], settings=self.settings.but(draft_length=length))

    def _begin(self, start_ids: list[int]) -> None:
        self.start_ids = start_ids
        self._budget = min(self.settings.max_new_tokens, self.max_length - len(start_ids))

    def _asking(self, draft: str, length: Length) -> tuple[Guesser, _Remembering]:
        drafter = cast(TranslatedDrafter, self._pairing(draft, length).generation().drafter)
        drafter.inner = inner = _Remembering(**vars(drafter.inner))
        longest = len(self.start_ids) + self._budget
        drafter.start(self.prompt_ids, self.start_ids, max_length=longest, max_draft=LONGEST_PASS - 1)
        return lambda done, limit: drafter.propose(self.start_ids + self.output[:done], limit).ids, inner

    def _model_guessers(self, draft: str, *, sampled: bool) -> tuple[Guesser, Guesser]:
        """For fixed lengths and for auto, from one pass of the draft over the output."""
        choices, heard = self._read_output(cast(ModelDrafter, self._pairing(draft, 1).generation().drafter))
        if sampled:
            # The rule emits x as an accepted guess with probability min(p, q), out of p in all.
            # So, given the text, each token was an accepted guess with probability min(1, q/p).
            draws = random.Random(f"accepted {self.settings.seed}")
            odds = zip(self.output, self._target_odds(), heard.odds, strict=False)
            choices = [token if draws.random() * p < q else -1 for token, p, q in odds]
        guess = model_guesser(choices)
        if len(choices) < len(self.output):
            guess = within_context(guess, len(choices))
        return guess, while_confident(guess, heard.confidences, AUTO.joint_confidence_floor)

    def _target_odds(self) -> list[float]:
        if not self._odds:
            width = self.target.head_width
            itself = ModelDrafter(self.decoder, sampler_for(self.settings), width, width)
            self._odds = self._read_output(itself)[1].odds
        return self._odds

    def _read_output(self, drafter: ModelDrafter) -> tuple[list[int], _Listener]:
        drafter.sampler = heard = _Listener(drafter.sampler, self.output)
        longest = len(self.start_ids) + len(self.output)
        drafter.start(self.prompt_ids, self.start_ids, max_length=longest, max_draft=LONGEST_PASS - 1)
        return drafter.first_choices(self.start_ids, self.output), heard


def _tally(rounds: Sequence[Replayed], steps: int) -> Tally:
    sizes = Counter(round_.drafted for round_ in rounds)
    return Tally(
        sizes=[sizes[size] for size in range(max(sizes) + 1)],
        accepted=sum(round_.accepted for round_ in rounds),
        judged=sum(min(round_.drafted, round_.emitted) for round_ in rounds),
        steps=steps,
    )
