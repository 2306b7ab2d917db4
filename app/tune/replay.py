"""One prompt of a sweep: the target's text, and the rounds that each draft would have had over it."""

import random
from collections import Counter, defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ..engine.replay import DrawnScore, Replayed, Score, replay, replayed_rounds
from ..prompts.chat import user_says
from ..prompts.rows import Prompt
from ..trace.records import SavedChat, StopReason
from ..trace.settings import PRICED_LENGTH, Settings
from .grading import Text, grade, missed_tokens
from .logs import SHORT, evidence
from .records import FIXED_LENGTHS, LONGEST_SWEPT, Length, SweptDraft, Tally
from .samples import Sample

if TYPE_CHECKING:
    from ..engine.generation import Generation
    from ..engine.reading import Position
    from ..loading.pairing import Pairing

AUTO = Settings(draft_length="auto")
LONGEST_PASS = max(LONGEST_SWEPT, AUTO.longest_draft, PRICED_LENGTH) + 1

_SMALL = 1 / 8  # of the target's weights: a draft this small seldom costs more than it saves
_WIDER_STRIDE = 4
_LEAD_IN = 16  # tokens of the prompt that decide how a logged response's first word is split


def at_length(pairing: "Pairing", draft: SweptDraft, length: Length) -> "Pairing":
    return replace(pairing, settings=pairing.settings.but(**draft.settings_for(length)))


class Reading(NamedTuple):
    """What the target makes of a logged response."""

    p: list[float]  # of each token, under the prompt's own settings
    top: list[float]  # and of its first choice there
    evidence: float  # that another writer wrote it


class PromptReplay:
    """A target, its candidate drafts by name, and one prompt, which the target reads only once."""

    def __init__(self, pairings: Mapping[str, "Pairing"], drafts: Sequence[SweptDraft]) -> None:
        self.pairings, self.drafts = pairings, {draft.name: draft for draft in drafts}
        self.widest_pass = max(LONGEST_PASS, *(1 + (draft.tree or 0) for draft in drafts))
        self.alone = next(iter(pairings.values())).alone()
        self.output: list[int] = []
        self._cache = self.alone.empty_cache(spare=self.widest_pass)
        # Timed for trees; the sizes between are interpolated.
        self.wider_passes = range(self.widest_pass, LONGEST_PASS, -_WIDER_STRIDE)[::-1]
        if nodes := max(draft.tree or 0 for draft in drafts):  # now, because capturing empties the cache
            self.alone.target.decoder.prepare_trees(self._cache, range(3, nodes + 2))
            self.alone.target.decoder.prepare_passes(self._cache, self.wider_passes)
        # The most tokens that the output was allowed.
        self._budget = self._room = min(
            self.alone.settings.max_new_tokens, self._cache.max_length - len(self.alone.start_ids)
        )
        self._p: Sequence[float] = ()  # the target's, for each token of a sampled output
        self._top: list[float] = []  # and for its first choice there
        self._stop_reason: StopReason = "stopped"

    def generation(self, draft: str | None = None, length: Length = "auto") -> "Generation":
        """A real run from the end of the prompt. With no draft it is the baseline."""
        self._cache.rewind(max(0, len(self._cache.ids) - len(self.alone.start_ids) + 1))
        return (self.pairing(draft, length) if draft else self.alone).generation(self._cache)

    def pairing(self, draft: str, length: Length) -> "Pairing":
        return at_length(self.pairings[draft], self.drafts[draft], length)

    def generate(self) -> Generator[object, None, None]:
        """The target's own text. Greedy text is the same with any draft, so a small one may hurry it."""
        greedy = self.alone.settings.greedy
        self.output, self._budget = [], self._room  # in place of any logged response
        generation, p = self.generation(self._small_draft() if greedy else None), []
        yield from generation.prefill()
        generation.cache.mark()
        for round_ in generation.rounds():
            self.output += round_.emitted_ids
            for token, position in zip(round_.emitted_ids, round_.positions, strict=False):
                p += [one.p for one in position.candidates if one.id == token]
                self._top.append(max(one.p for one in position.candidates))
            yield round_
        self._p, self._stop_reason = () if greedy else p, generation.stop_reason

    def take_from(self, other: "PromptReplay") -> None:
        """Use the output of a replay whose settings differ in their drafting only."""
        self.output, self._budget, self._p = other.output, other._budget, other._p

    def take_logged(self, prompt: Prompt) -> bool:
        """Use its logged answer as the output, if it has one. False if its tool calls cannot be written."""
        alone, tokenizer, ids = self.alone, self.alone.target.tokenizer, list[int]()
        if prompt.tool_calls and not alone.settings.raw:
            ids = tokenizer.encode_tool_calls(alone.chat, prompt.response or "", prompt.tool_calls)
            ids = ids[: next((n for n, token in enumerate(ids, start=1) if token in alone.end_ids), None)]
        written = bool(ids) or not prompt.tool_calls
        if prompt.response and not ids:
            before = tokenizer.to_bytes(alone.start_ids[-_LEAD_IN:]).decode(errors="ignore")
            ids = tokenizer.encode_after(before, " " * alone.target.encoder_decoder + prompt.response)
        ids = [token for token in ids if token < alone.target.vocabulary_size][: self._room]
        self.output = alone.stop_strings.cut(ids)
        self._budget = len(self.output) or self._room
        return written

    def read_logged(self) -> Generator[object, None, Reading]:
        """One pass of the target over a logged output. The cache keeps the prompt, in case it generates."""
        from ..engine.reading import read_text

        alone, run, size = self.alone, self.generation(), len(self.output)
        yield from run.prefill()
        run.cache.mark()
        # A log seldom says how it was sampled, or with which penalties, so the widest of the rules stands in.
        widest = Settings(temperature=max(1, alone.settings.temperature))
        penalised = widest.but(
            **alone.settings.model_dump(include={"repetition_penalty", "presence_penalty"})
        )
        rules = [alone.settings, *dict.fromkeys([widest, penalised])]
        samplers = [replace(alone, settings=rule).drafter(1).setup.sampler for rule in rules]
        ended = size < min(SHORT, self._room) and not alone.settings.stop
        end = self._end_of_turn() if ended and self.output[-1] not in alone.end_ids else []
        found: list[list[Position]] = [[] for _ in rules]
        for block in read_text(run.target, run.cache, alone.start_ids, self.output + end, samplers):
            found = [before + more for before, more in zip(found, block, strict=True)]
            yield None
        own, *wider = found
        return Reading(
            [one.p for one in own[:size]], [one.top for one in own[:size]], min(map(evidence, wider))
        )

    def keep_logged(self, reading: Reading) -> None:
        self._p, self._top = reading.p, reading.top

    def _end_of_turn(self) -> list[int]:
        """Of the target's end tokens, if it has any, the one that its template writes."""
        ends, own = self.alone.end_ids, self.alone.target.tokenizer.end_id
        return [own] if own in ends else ends[-1:]

    def tallies(self, draft: str) -> Generator[object, None, dict[str, Tally]]:
        """By length, for chains."""
        _, rounds = yield from self._rounds(draft)
        return {length: _tally(own) for length, own in rounds.items()}

    def findings(self) -> Generator[object, None, dict[str, Any]]:
        """Every draft's rounds and misses, and the sample, as fields of a `PromptResult`."""
        alone, label = self.alone, self.alone.target.tokenizer.label
        pieces = [
            *map(alone.target.tokenizer.detokenizer(strip_start=alone.target.encoder_decoder), self.output)
        ]
        text = Text(alone.prompt_ids, alone.start_ids[-1], alone.end_ids, self.output, pieces, self._top)
        labels, found = [*map(label, self.output)], defaultdict[str, dict[str, Any]](dict)
        drafts, guesses = {}, {text.start_id}
        for draft in self.pairings:
            score, rounds = yield from self._rounds(draft)
            graded = yield from grade(text, score)
            for length in self.drafts[draft].trees:  # last, as each takes the draft's cache
                rounds[str(length)] = trees = yield from self._trees(draft, length)
                guesses.update(token for one in trees if one.tree for token in one.tree.ids)
            found["tallies"][draft] = {length: _tally(own) for length, own in rounds.items()}
            found["groups"][draft], found["missed"][draft] = graded.groups, missed_tokens(graded, labels)
            drafts[draft] = graded.sample(rounds)
            wrong = [one.wrong for own in rounds.values() for one in own]
            guesses |= {
                one for one in (*wrong, *(miss.guess for miss in graded.misses.values())) if one is not None
            }
        odd = {
            token: name
            for token, name, piece in zip(self.output, labels, pieces, strict=True)
            if name != piece
        }
        plain = user_says(alone.chat.messages[-1]["content"]).with_system(alone.settings.system)
        sample = Sample(
            chat=None if alone.chat == plain else SavedChat.model_validate(alone.chat._asdict()),
            seed=None if alone.settings.greedy else alone.settings.seed,
            prompt_ids=alone.prompt_ids,
            start_id=text.start_id,
            end_ids=alone.end_ids,
            output_ids=self.output,
            pieces=pieces,
            stop_reason=self._stop_reason,
            labels=odd | {token: label(token) for token in guesses - {*self.output}},
            target_top=[int(1000 * top) / 1000 for top in self._top],  # down, so none crosses a threshold
            drafts=drafts,
        )
        return {**found, "sample": sample}

    def _rounds(self, draft: str) -> Generator[object, None, tuple[Score, dict[str, list[Replayed]]]]:
        """Yields between lengths, so that the caller can stop."""
        pairing, lengths, found = self.pairings[draft], self.drafts[draft].chains, {}
        score = yield from pairing.score(self.output, self._budget)
        if isinstance(score, DrawnScore) and score.sampled:
            draws = random.Random(f"accepted {pairing.settings.seed}")
            score = score.under_sampling(self._p, draws)
        for length in reversed(FIXED_LENGTHS):  # a drafter may reuse a long guess for a shorter one
            found[str(length)] = replay(self.output, score, length, budget=self._budget)
            yield length
        for rule in lengths[LONGEST_SWEPT:]:
            own = self.pairing(draft, rule).settings
            floor = own.joint_confidence_floor
            found[str(rule)] = replay(self.output, score, own.deepest, budget=self._budget, floor=floor)
        return score, {str(length): found[str(length)] for length in lengths}

    def _trees(self, draft: str, length: Length) -> Generator[object, None, list[Replayed]]:
        """The draft grows a tree at each round's start. That is slow, so this yields after each."""
        pairing, rounds = self.pairing(draft, length), []
        score = yield from pairing.score(self.output, self._budget)
        for round_ in replayed_rounds(self.output, score, pairing.settings.deepest, budget=self._budget):
            rounds.append(round_)
            yield round_
        return rounds

    def _small_draft(self) -> str | None:
        """Chosen by size and not by timings, which would then decide how a near tie falls."""
        sizes = {
            name: own.draft.weight_bytes
            for name, own in self.pairings.items()
            if own.draft and own.same_tokenizer
        }
        smallest = min(sizes, key=sizes.__getitem__, default=None)
        return smallest if smallest and sizes[smallest] <= _SMALL * self.alone.target.weight_bytes else None


def _tally(rounds: Sequence[Replayed]) -> Tally:
    sizes = Counter(round_.drafted for round_ in rounds)
    return Tally(
        sizes=[sizes[size] for size in range(max(sizes) + 1)],
        accepted=sum(round_.accepted for round_ in rounds),
        judged=sum(round_.accepted + round_.rejected for round_ in rounds),
        steps=sum(round_.steps for round_ in rounds),
    )
