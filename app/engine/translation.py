"""Drafting across tokenizers, by way of text."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from .drafters import Draft, ModelDrafter

_LEAD_IN = 32  # characters of context that decide how the next ones are split


class Codec(Protocol):
    def to_bytes(self, ids: Sequence[int]) -> bytes:
        """The text of `ids` as UTF-8, which may end inside a character. Special tokens have none."""

    def encode_after(self, before: str, text: str) -> list[int]:
        """Ids that spell `text` where it follows `before`."""


@dataclass
class TranslatedDrafter:
    """A draft with its own tokenizer. It guesses text greedily, and that text is split the target's way.

    The guess is a function of the output so far, so it is a point mass and the result stays exact,
    however poor the translation.
    """

    inner: ModelDrafter
    own_prompt_ids: list[int]
    own_codec: Codec
    target_codec: Codec

    def start(
        self, prompt_ids: Sequence[int], sequence: list[int], *, max_length: int, max_draft: int
    ) -> None:
        self._output_from = len(sequence)
        self._lead_in = self.own_codec.to_bytes(self.own_prompt_ids).decode(errors="ignore")[-_LEAD_IN:]
        self._room = own_room(len(self.own_prompt_ids), max_length - len(sequence), max_draft)
        self.inner.start(self.own_prompt_ids, self.own_prompt_ids, max_length=self._room, max_draft=max_draft)

    def propose(self, sequence: list[int], limit: int) -> Draft:
        text, fragment = _whole_characters(self.target_codec.to_bytes(sequence[self._output_from :]))
        if fragment:
            return Draft(stop="no_match")  # only the target can finish the character that it began
        own = self.own_prompt_ids + self.own_codec.encode_after(self._lead_in, text)
        if len(own) + limit > self._room:
            return Draft(stop="context")
        guess = self.inner.propose(own, limit)
        guessed_text, _ = _whole_characters(self.own_codec.to_bytes(guess.ids))
        ids = self.target_codec.encode_after((self._lead_in + text)[-_LEAD_IN:], guessed_text)
        # The inner drafter's "end" is its own end token, which has no text and so is not in `ids`.
        return Draft(ids[:limit], "length" if len(ids) >= limit else guess.stop)


def own_room(prompt_length: int, new_tokens: int, max_draft: int) -> int:
    """The draft's cache size. Four of its tokens for each of the target's covers CJK and runs of spaces."""
    return prompt_length + 4 * new_tokens + max_draft


def _whole_characters(data: bytes) -> tuple[str, bytes]:
    """Split into text and the start of a character that is still open."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    return decoder.decode(data), decoder.getstate()[0]
