"""Prompt lookup: guess that the text will go on as it did the last time it ended this way."""

from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from ...trace.records import Source
from ...trace.settings import NGRAM_SIZE
from ..protocols import Proposal
from ..replay import Guesser
from .base import Deployment, Drafter, DrafterKind, EngineOptions, Setup, Wording

LOOKUP = "lookup"

_SOURCE_CONTEXT = 8
_SINCE = {"transformers": "4.39.0", "vLLM": "0.8.2", "llama.cpp": "9222"}
_OWN_WAY = "Its lookup {}, so its tokens per pass will differ somewhat."


class Match(NamedTuple):
    start: int  # where the copied ids begin
    length: int  # how many ids before `start` equal the text's last ones


class NgramIndex:
    """Where each n-gram of a growing text was last followed by something."""

    def __init__(self, text: Sequence[int], end_ids: Collection[int] = (), longest: int = NGRAM_SIZE) -> None:
        self.text: list[int] = []
        self._end_ids, self._longest = end_ids, longest
        self._starts: dict[tuple[int, ...], int] = {}
        self.extend(text)

    def extend(self, ids: Sequence[int]) -> None:
        for token in ids:
            if token not in self._end_ids:
                self._starts |= dict.fromkeys(self._endings(), len(self.text))
            self.text.append(token)

    def match(self) -> Match | None:
        """The longest match of the text's end, and the latest among equals."""
        return next(
            (Match(self._starts[end], len(end)) for end in self._endings() if end in self._starts), None
        )

    def copy(self, start: int, stop: int) -> list[int]:
        """A copy stops before an end token: chat templates put them all through a prompt."""
        return list(takewhile(lambda token: token not in self._end_ids, self.text[start:stop]))

    def _endings(self) -> list[tuple[int, ...]]:
        return [tuple(self.text[-n:]) for n in range(min(self._longest, len(self.text)), 0, -1)]


class LookupDrafter(Drafter):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._index = NgramIndex([], setup.end_ids, setup.ngram_size)

    def prefill(self, block: int | None) -> Iterator[float]:
        self._catch_up([])
        yield 1.0

    def propose(self, text: list[int], limit: int) -> Proposal:
        self._catch_up(text[len(self.setup.prompt.start_ids) :])
        index, match = self._index, self._index.match()
        if match is None or not limit:
            return Proposal(stop="no_match" if limit else "length")
        ids, matched_from = index.copy(match.start, match.start + limit), match.start - match.length
        source = Source(
            start=match.start,
            in_prompt=match.start < len(self.setup.prompt.ids),
            before_ids=index.text[max(0, matched_from - _SOURCE_CONTEXT) : matched_from],
            matched_ids=index.text[matched_from : match.start],
        )
        return Proposal(ids, "length" if len(ids) == limit else "no_match", source=source)

    def guesser(self, output: list[int]) -> Guesser:
        return _guesser(self.setup.prompt.ids, output, self.setup.end_ids, self.setup.ngram_size)

    def _catch_up(self, output: list[int]) -> None:
        # An encoder-decoder's own text lacks the prompt, which is the best place to copy from.
        self._index.extend((self.setup.prompt.ids + output)[len(self._index.text) :])


def _guesser(
    prompt_ids: Sequence[int], output: Sequence[int], end_ids: Collection[int], longest: int
) -> Guesser:
    index, matches = NgramIndex(prompt_ids, end_ids, longest), []
    for token in output:
        matches.append(index.match())
        index.extend([token])

    def guess(done: int, limit: int, floor: float) -> Proposal:
        if (match := matches[done]) is None:
            return Proposal()
        return Proposal(index.copy(match.start, min(match.start + limit, len(prompt_ids) + done)))

    return guess


def _deploy(asked: Deployment) -> EngineOptions:
    if asked.engine == "transformers":
        how = "cannot see an encoder's prompt" if asked.target.encoder_decoder else "takes the first match"
        options: dict[str, Any] = {
            "prompt_lookup_num_tokens": asked.length,
            "max_matching_ngram_size": asked.settings.ngram_size,
        }
    elif asked.engine == "vLLM":
        how = "chooses among matches its own way"
        options = {"method": "ngram", "prompt_lookup_min": 1, "prompt_lookup_max": asked.settings.ngram_size}
    else:
        how = "matches one n-gram size only"
        options = {
            "--spec-type": "ngram-simple",
            "--spec-ngram-simple-size-n": min(
                max(1, asked.settings.ngram_size - 1), asked.length
            ),  # a match longer than the draft finds nothing
            "--spec-ngram-simple-size-m": asked.length,
        }
    return EngineOptions(options, _SINCE[asked.engine], [_OWN_WAY.format(how)])


KIND = DrafterKind(
    LOOKUP,
    "prompt lookup",
    LookupDrafter,
    wording=Wording("lookup", "lookup", "copied", "Lookup found nothing more to copy."),
    trace_guesser=lambda trace: _guesser(
        trace.prompt_ids, trace.output_ids, trace.end_ids, trace.settings.ngram_size
    ),
    deploy=_deploy,
)
