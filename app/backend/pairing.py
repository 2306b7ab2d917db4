"""Puts loaded models together into something that the engine can run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from transformers import (
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from ..engine.decoder import Decoder
from ..engine.drafters import Drafter, LookupDrafter, ModelDrafter, NoDrafter
from ..engine.generation import Generation
from ..engine.sampling import Sampler
from ..engine.timing import Clock, TimedDecoder
from ..engine.translation import TranslatedDrafter, own_room
from ..errors import DraftscopeError
from ..trace.records import DrafterKind
from ..trace.settings import Settings
from .devices import clock_for
from .model import Model
from .tokenizer import Message


def sampler_for(settings: Settings) -> Sampler:
    """The same processors, in the same order, as transformers' `generate`."""
    processors = []
    if settings.repetition_penalty != 1:
        processors.append(RepetitionPenaltyLogitsProcessor(settings.repetition_penalty))
    if not settings.greedy:
        if settings.temperature != 1:
            processors.append(TemperatureLogitsWarper(settings.temperature))
        if settings.top_k:
            processors.append(TopKLogitsWarper(settings.top_k))
        if settings.top_p < 1:
            processors.append(TopPLogitsWarper(settings.top_p))
    return Sampler(greedy=settings.greedy, processors=processors, seed=settings.seed or 0)


@dataclass
class Pairing:
    """A target, what drafts for it (a model, lookup or nothing), and one prompt."""

    target: Model
    draft: Model | None
    lookup: bool
    settings: Settings
    messages: Sequence[Message]
    template_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        self.prompt_ids = self._encode(self.target)
        if self.target.context is not None and len(self.prompt_ids) >= self.target.context:
            raise DraftscopeError(
                f"The prompt has {len(self.prompt_ids)} tokens, and {self.target.checkpoint.name} holds "
                f"{self.target.context} with its output. Shorten the prompt."
            )
        self.clock: Clock = clock_for(self.target.devices | (self.draft.devices if self.draft else set()))
        self.kind = self._kind()

    def warnings(self) -> list[str]:
        notes = self.target.warnings("target")
        if self.draft:
            notes += self.draft.warnings("draft")
            kernels = self.draft.info("draft").kernel, self.target.info("target").kernel
            if kernels[0] != kernels[1]:
                notes.append(
                    "The draft runs on the {} kernel and the target on {}, so their costs are not like "
                    "for like.".format(*kernels)
                )
        if self.settings.system and (self.settings.raw or not self.target.tokenizer.has_chat_template):
            notes.append(
                "No chat template is in use, so the system message stands before the prompt as text."
            )
        return list(dict.fromkeys(notes))

    def warm_up(self) -> None:
        longest = len(self.prompt_ids) + self.settings.max_new_tokens
        positions = 1 if self.kind == "none" else self.settings.longest_draft + 1
        self.target.warm_up("target", self.prompt_ids, max_length=longest, positions=positions)
        if self.draft:
            ids = self._encode(self.draft)
            room = (
                own_room(len(ids), self.settings.max_new_tokens, positions)
                if self.kind == "translated"
                else longest
            )
            self.draft.warm_up("draft", ids, max_length=room, positions=2)

    def generation(self, *, alone: bool = False) -> Generation:
        """A fresh run. `alone` is the baseline: the same in all but its drafter."""
        sampler = sampler_for(self.settings)
        generation = Generation(
            target=self.target.decoder("target"),
            drafter=NoDrafter(),
            sampler=sampler,
            max_new_tokens=self.settings.max_new_tokens,
            draft_length=self.settings.longest_draft,
            end_ids=self.target.end_ids,
            context=self.target.context,
            clock=self.clock,
            spell=self.target.tokenizer.speller(strip_start=self.target.checkpoint.config.is_encoder_decoder),
        )
        if alone or self.kind == "none":
            generation.draft_length = 0
        elif self.draft is None:
            generation.drafter = LookupDrafter(self.target.end_ids)
        else:
            timed = TimedDecoder(self.draft.decoder("draft"), self.clock)
            generation.drafter = self._drafter(self.draft, timed, sampler)
            generation.draft_laps = timed.take_laps
        return generation

    def draft_choices(self, start_ids: list[int], output_ids: list[int]) -> list[int] | None:
        """The draft's first choice for each output token, given the true ones before it. Untimed.

        None where that has no meaning, or where the draft's context is too short.
        """
        if self.draft is None or self.kind == "translated":
            return None
        drafter = self._same_tokenizer(self.draft, self.draft.decoder("draft"), sampler_for(self.settings))
        longest = len(start_ids) + len(output_ids)
        drafter.start(self.prompt_ids, start_ids, max_length=longest, max_draft=self.settings.longest_draft)
        choices = drafter.first_choices(start_ids, output_ids)
        return choices if len(choices) == len(output_ids) else None

    def _kind(self) -> DrafterKind:
        if self.draft is None:
            return "lookup" if self.lookup else "none"
        if not self.draft.tokenizer.matches(self.target.tokenizer):
            return "translated"
        return "argmax" if self.settings.draft_argmax and not self.settings.greedy else "model"

    def _encode(self, model: Model) -> list[int]:
        return model.tokenizer.encode_prompt(
            self.messages, raw=self.settings.raw, options=self.template_options
        )

    def _drafter(self, draft: Model, decoder: Decoder, sampler: Sampler) -> Drafter:
        if self.kind != "translated":
            return self._same_tokenizer(draft, decoder, sampler)
        inner = ModelDrafter(
            decoder,
            sampler_for(self.settings.but(temperature=0)),
            width=draft.width,
            target_width=draft.head_width,
            end_ids=draft.end_ids,
            context=draft.context,
            min_confidence=self.settings.confidence_floor,
            min_joint_confidence=self.settings.joint_confidence_floor,
        )
        own_prompt = self._encode(draft)
        answers = self.target.tokenizer.has_chat_template and not self.settings.raw
        if answers and not (draft.tokenizer.has_chat_template or draft.checkpoint.config.is_encoder_decoder):
            own_prompt += draft.tokenizer.encode_after("", "\n\n")  # or it would carry on the question
        return TranslatedDrafter(inner, own_prompt, draft.tokenizer, self.target.tokenizer)

    def _same_tokenizer(self, draft: Model, decoder: Decoder, sampler: Sampler) -> ModelDrafter:
        return ModelDrafter(
            decoder,
            sampler,
            width=draft.width,
            target_width=self.target.head_width,
            end_ids=self.target.end_ids,
            context=draft.context,
            min_confidence=self.settings.confidence_floor,
            min_joint_confidence=self.settings.joint_confidence_floor,
            argmax=self.settings.draft_argmax,
        )
