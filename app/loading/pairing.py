"""Puts loaded models together into something that the engine can run."""

import math
import sys
from collections.abc import Generator, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from transformers import (
    ForcedBOSTokenLogitsProcessor,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from ..engine.drafters import KINDS, kind_for_model
from ..engine.drafters.base import Drafter, DrafterKind, DraftHead, DraftModel, Setup, TreeLimits
from ..engine.generation import Generation
from ..engine.protocols import Cache
from ..engine.replay import Score
from ..engine.sampling import PresencePenalty, Processor, Sampler
from ..engine.states import StateReader, TargetStates
from ..engine.stopping import StopStrings
from ..engine.timing import Clock, Timed
from ..errors import DraftscopeError, first_line
from ..prompts.chat import Chat
from ..trace.pricing import with_prices
from ..trace.records import NO_DRAFT, ModelDetails, ModelInfo
from ..trace.settings import Settings
from .devices import clock_for, is_out_of_memory
from .head import LoadedHead
from .model import Model

Draft = Model | LoadedHead | DrafterKind | str  # the last two have no weights; a string is a keyword

_NO_TREE = "Leave the tree out to draft a chain."
_WARMED = 9  # a tree's passes are warmed up to this length; the trial of a tree makes a longer one


def sampler_for(settings: Settings, forced_first_id: int | None = None, start: int = 0) -> Sampler:
    """The same processors, in the same order, as transformers' `generate`. `start` ids precede the output.

    `generate` has no presence penalty. It stands where vLLM has it, after the repetition penalty.
    """
    penalties: list[Processor] = []
    warpers: list[Processor] = []
    if settings.repetition_penalty != 1:
        penalties.append(RepetitionPenaltyLogitsProcessor(settings.repetition_penalty))
    if settings.presence_penalty:
        penalties.append(PresencePenalty(settings.presence_penalty, start))
    if forced_first_id is not None:  # it picks a translation's language
        penalties.append(ForcedBOSTokenLogitsProcessor(forced_first_id))
    if settings.temperature not in (0, 1):
        warpers.append(TemperatureLogitsWarper(settings.temperature))
    if settings.top_k:
        warpers.append(TopKLogitsWarper(settings.top_k))
    if settings.top_p < 1:
        warpers.append(TopPLogitsWarper(settings.top_p))
    if settings.min_p:
        warpers.append(MinPLogitsWarper(settings.min_p))
    return Sampler(greedy=settings.greedy, penalties=penalties, warpers=warpers, seed=settings.seed or 0)


@dataclass(frozen=True)
class Pairing:
    """A target, what drafts for it, and one prompt. Make one with `pair_models`."""

    target: Model
    draft: Model | None
    kind: DrafterKind
    settings: Settings
    chat: Chat
    prompt_ids: list[int]
    lane: Hashable = 0  # pairings that run side by side have a cache each
    head: LoadedHead | None = None
    _readers: list[StateReader] = field(default_factory=list, compare=False)  # one at most, shared by copies
    notes: tuple[str, ...] = ()  # on how the prompt was read

    @property
    def clock(self) -> Clock:
        return clock_for(self.target.devices | (self.draft.devices if self.draft else set()))

    @property
    def start_ids(self) -> list[int]:
        return self.target.decoder.start_ids(self.prompt_ids)

    @property
    def end_ids(self) -> list[int]:
        """A chat model's generation config may name only the end of a document, and not that of a turn."""
        tokenizer, ends = self.target.tokenizer, self.target.end_ids
        if ends and tokenizer.has_chat_template and not self.settings.raw and tokenizer.end_id is not None:
            return list(dict.fromkeys([*ends, tokenizer.end_id]))
        return ends

    @property
    def stop_strings(self) -> StopStrings:
        return StopStrings(self.settings.stop, self.target.tokenizer.spelling)

    @property
    def same_tokenizer(self) -> bool:
        return self.draft is not None and self.draft.tokenizer.matches(self.target.tokenizer)

    @property
    def longest_draft(self) -> int:
        return 0 if self.kind.name == NO_DRAFT else self.settings.longest_draft

    @property
    def nodes(self) -> int:
        """The most in a tree, or 0 if it drafts none."""
        return (self.settings.tree or 0) if self.kind.trees else 0

    def draft_info(self) -> ModelInfo | None:
        weights = self.draft or self.head
        return weights.info() if weights else None

    def draft_details(self) -> ModelDetails | None:
        weights = self.draft or self.head
        return weights.details() if weights else None

    def release(self) -> None:
        """Drop its caches. A lone run's are worth keeping, but a comparison's would add up."""
        for model in filter(None, (self.target, self.draft)):
            model.drop_caches(self.lane)

    def alone(self) -> "Pairing":
        """The baseline: the same in all but its drafter."""
        return replace(self, draft=None, head=None, kind=KINDS[NO_DRAFT])

    def warnings(self) -> list[str]:
        notes = [*self.notes, *self.target.warnings(), *(self.head.warnings() if self.head else [])]
        if self.draft:
            notes += self.draft.warnings()
            if len(self.prompt_ids) > (self.draft.context or math.inf):
                notes.append(
                    f"A prompt is longer than {self.draft.checkpoint.name} can hold, so it drafts nothing."
                )
            kernels = self.draft.info().kernel, self.target.info().kernel
            if kernels[0] != kernels[1]:
                notes.append(
                    "The draft runs on the {} kernel and the target on {}, so their costs are not like "
                    "for like.".format(*kernels)
                )
        if self.settings.system and (self.settings.raw or not self.target.tokenizer.has_chat_template):
            notes.append(
                "No chat template is in use, so the system message stands before the prompt as text."
            )
        return list(dict.fromkeys([*notes, *self._left_out()]))

    def warm_up(self) -> None:
        longest = len(self.prompt_ids) + self.settings.max_new_tokens + self.nodes
        layers = self.head.head.reads if self.head else ()
        positions = min(self.nodes + 1, _WARMED) if self.nodes else self.longest_draft + 1
        self.target.warm_up(("target", self.lane), longest, positions, layers)
        self._check_trees()
        if self.head:
            self._try_head(self.head)
        if self.draft:
            self.draft.warm_up(("draft", self.lane), longest, 2)

    def empty_cache(self, spare: int = 0) -> Cache:
        """The target's, with room for the run and `spare` positions more."""
        longest = len(self.prompt_ids) + self.settings.max_new_tokens + max(spare, self.nodes)
        cache = self.target.empty_cache(
            ("target", self.lane), self.prompt_ids, longest, max(self.longest_draft, spare - 1)
        )
        if self.nodes:
            self.target.decoder.prepare_trees(cache, range(3, self.nodes + 2))
        return cache

    def generation(self, cache: Cache | None = None) -> Generation:
        """A fresh run, on an empty cache unless one is given."""
        cache, clock = cache or self.empty_cache(), self.clock
        room = min(self.settings.max_new_tokens, cache.max_length - len(self.start_ids))
        timed: Any = Timed(
            self._stepper(cache), clock, "forward", "forward_batch", "first", "further", "branch"
        )
        drafter = self.drafter(room, timed, cache.max_length)
        return Generation(
            target=self.target.decoder,
            cache=cache,
            drafter=drafter,
            setup=drafter.setup,
            at_limit="max_new_tokens" if room == self.settings.max_new_tokens else "context",
            clock=clock,
            prefill_block=self.target.prefill_block,
            draft_step_seconds=timed.take_seconds,
            detokenize=self.target.tokenizer.detokenizer(strip_start=self.target.encoder_decoder),
            stop_strings=self.stop_strings,
        )

    def drafter(self, new_tokens: int, stepper: Any = None, slots: int | None = None) -> Drafter:
        """One with room for `new_tokens`, beside a target's cache of `slots`.

        `stepper` stands in for what `_stepper` gives.
        """
        draft = head = tree = None
        if self.nodes:
            self._check_trees()
            slots = slots or self.target.context or sys.maxsize
            tree = TreeLimits(self.nodes, self.settings.deepest, self.settings.node_floor, slots)
        stepper = stepper or self._stepper(None)
        if self.head:
            head = DraftHead(self.head.head, stepper, TargetStates(self.head.head.reads), self._reader)
        if model := self.draft:
            draft = DraftModel(
                stepper,
                model.cache(("draft", self.lane)),
                model.tokenizer,
                model.embedding_size,
                model.vocabulary_size,
                model.end_ids,
                model.context,
                partial(self._encode_for, model),
            )
        setup = Setup(
            prompt_ids=self.prompt_ids,
            start_ids=self.start_ids,
            max_length=len(self.start_ids) + new_tokens,
            max_draft=self.longest_draft,
            end_ids=self.end_ids,
            vocabulary_size=self.target.vocabulary_size,
            tokenizer=self.target.tokenizer,
            sampler=sampler_for(
                self.settings,
                self.target.forced_first_id if self.target.encoder_decoder else None,
                len(self.start_ids),
            ),
            draft=draft,
            head=head,
            min_confidence=self.settings.confidence_floor,
            min_joint_confidence=self.settings.joint_confidence_floor,
            argmax=self.settings.draft_argmax,
            ngram_size=self.settings.ngram_size,
            tree=tree,
            stop_strings=self.stop_strings,
        )
        drafter = self.kind.build(setup)
        if tree and self.draft and draft:  # the drafter has just emptied this cache
            self.draft.decoder.prepare_trees(draft.cache, range(1, self.nodes))
        return drafter

    def score(self, output: list[int], new_tokens: int) -> Generator[float, None, Score]:
        """The drafter's guesses along a known output. Yields while it reads the prompt."""
        drafter = self.drafter(new_tokens)
        yield from drafter.prefill(self.target.prefill_block)
        yield from drafter.read(output)
        return drafter.score(output)

    def _check_trees(self) -> None:
        if not self.nodes:
            return
        for model, verb in ((self.target, "check"), (self.draft, "draft")):
            if model and (obstacle := model.decoder.tree_obstacle):
                name, kind = model.checkpoint.name, model.checkpoint.config.model_type
                raise DraftscopeError(f"{name} ({kind}) cannot {verb} a tree: {obstacle}. {_NO_TREE}")

    def _stepper(self, cache: Cache | None) -> object:
        """What makes the draft's steps: a model's decoder, or a head's run beside the target's `cache`."""
        if self.head is None:
            return self.draft and self.draft.decoder
        return self.head.head.begin(lambda: self.target.decoder.shared_kv(cache or self._reader().cache))

    def _reader(self) -> StateReader:
        assert self.head
        if not self._readers:
            target, longest = self.target, len(self.prompt_ids) + self.settings.max_new_tokens
            cache = target.empty_cache((self.head.checkpoint.name, self.lane), self.prompt_ids, longest, 0)
            self._readers.append(
                StateReader(target.decoder, cache, self.head.head.reads, target.prefill_block)
            )
        return self._readers[0]

    def _try_head(self, head: LoadedHead) -> None:
        cache = self.empty_cache()
        drafter = self.drafter(2, self._stepper(cache))
        drafter.observe([], self.target.decoder.prefill(cache, [0], drafter.hidden_layers))
        try:
            drafter.propose([0, 0], 2)
        except (RuntimeError, TypeError, ValueError, IndexError, KeyError) as error:
            if is_out_of_memory(error):
                raise
            names = head.checkpoint.name, self.target.checkpoint.name
            raise DraftscopeError("{} does not run on {}: {}".format(*names, first_line(error))) from None

    def _left_out(self) -> Iterator[str]:
        """What the chat holds and the target never sees."""
        tokenizer, (messages, options) = self.target.tokenizer, self.chat
        templated = tokenizer.has_chat_template and not self.settings.raw
        others = {name: value for name, value in options.items() if name != "tools"}
        if "tools" in options and self._reads_the_same(Chat(messages, others)):
            yield "A prompt has tools, but the target's template leaves them out."
        spoken = [{name: value for name, value in one.items() if name != "tool_calls"} for one in messages]
        if spoken != list(messages) and self._reads_the_same(Chat(spoken, options)):
            yield "A prompt's history has tool calls, but the target's template leaves them out."
        if len(messages) > 1 + bool(self.settings.system) and not templated:
            yield "No chat template is in use, so a chat's messages are joined as plain text."
        for name in others:
            if not (templated and tokenizer.template_reads(name)):
                yield f"The template option {name[:40]} has no effect: no template in use reads it."

    def _reads_the_same(self, chat: Chat) -> bool:
        try:
            return self.target.tokenizer.encode_prompt(chat, raw=self.settings.raw) == self.prompt_ids
        except DraftscopeError:  # the template needs what was taken away
            return False

    def _encode_for(self, draft: Model) -> list[int]:
        ids = draft.tokenizer.encode_prompt(self.chat, raw=self.settings.raw)
        answers = self.target.tokenizer.has_chat_template and not self.settings.raw
        if answers and not (draft.tokenizer.has_chat_template or draft.encoder_decoder):
            ids += draft.tokenizer.encode_after("", "\n\n")  # or it would carry on the question
        return ids


def pair_models(target: Model, draft: Draft, settings: Settings, chat: Chat) -> Pairing:
    prompt_ids = _prompt_ids(target, chat, settings)
    model = head = None
    if isinstance(draft, str):
        kind = KINDS[draft]
    elif isinstance(draft, DrafterKind):
        kind = draft
    elif isinstance(draft, LoadedHead):
        head, kind = draft, KINDS[draft.checkpoint.kind]
    else:
        model, kind = (
            draft,
            kind_for_model(settings, same_tokenizer=draft.tokenizer.matches(target.tokenizer)),
        )
    if missing := kind.needs - target.decoder.capabilities:
        raise DraftscopeError(
            f"The drafter {kind.name} needs {' and '.join(sorted(missing))} from its target, and the "
            f"{target.info().kernel} kernel gives none for {target.checkpoint.name}. Try the stock kernel."
        )
    if settings.tree and not kind.trees and kind.name != NO_DRAFT:
        raise DraftscopeError(
            f"A tree needs a head, or a draft model with the target's tokenizer, to rank its branches; "
            f"{kind.label} gives one chain of guesses. {_NO_TREE}"
        )
    weights = model or head
    settings = with_prices(
        settings, target.info(), weights.info() if weights else None, head.head_info() if head else None
    )
    return Pairing(target, model, kind, settings, chat, prompt_ids, head=head)


def _prompt_ids(target: Model, chat: Chat, settings: Settings) -> list[int]:
    prompt_ids = target.tokenizer.encode_prompt(chat, raw=settings.raw)
    if target.context is not None and len(prompt_ids) >= target.context:
        raise DraftscopeError(
            f"The prompt has {len(prompt_ids)} tokens, and {target.checkpoint.name} holds "
            f"{target.context} with its output. Shorten the prompt."
        )
    return prompt_ids
