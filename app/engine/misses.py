"""Why a guess was wrong, in groups that suggest an action, and what mending a group would gain."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..trace.records import MissCause
from .replay import Opinion

SURE = 0.5  # of a model's first choice


class Group(NamedTuple):
    label: str
    action: str = ""  # as the end of a sentence


# A miss belongs to the first cause that fits.
CAUSES: dict[MissCause, Group] = {
    "vocabulary": Group(
        "the right token is outside the head's vocabulary",
        "train the head with a larger vocabulary, counted on your own traffic",
    ),
    "copy": Group(
        "the right token stood in the prompt", "try prompt lookup, or a draft that is better at copying"
    ),
    "unsure": Group(
        "the target itself was unsure",
        "distil the draft from this target, and keep drafts short until then",
    ),
    "chance": Group(
        "sampling drew apart, though the draft's first choice was right",
        "draft by argmax, or lower the temperature",
    ),
    "near": Group(
        "a near miss: the draft's second choice",
        "try a tree of drafts, which pays where further positions cost little",
    ),
    "confident": Group("the draft was confidently wrong", "fine-tune the draft on the target's own answers"),
    "other": Group("the draft had no good guess", "try a larger draft, or a head trained for this target"),
}
KINDS = {
    "number": Group("numbers", "fine-tune the draft on answers with such numbers, or copy them by lookup"),
    "name": Group("names", "fine-tune the draft on your names and terms, or copy them by lookup"),
    "syntax": Group("punctuation and syntax", "fine-tune the draft on the target's formatting"),
    "piece": Group("word pieces", "fine-tune the draft on your vocabulary"),
    "word": Group("words"),
}


class Copies:
    """Which tokens follow which in a prompt. A lone token is no sign: a long prompt holds most."""

    def __init__(self, prompt_ids: Sequence[int], end_ids: Collection[int]) -> None:
        self._pairs = {pair for pair in pairwise(prompt_ids) if pair[1] not in end_ids}

    def holds(self, before: int, token: int) -> bool:
        return (before, token) in self._pairs


def cause_of(token: int, *, in_prompt: bool, target_top: float | None, draft: Opinion | None) -> MissCause:
    """`token` is the right one, and `target_top` the target's probability of its own first choice."""
    if draft and not draft.knows_token:
        return "vocabulary"
    if in_prompt:
        return "copy"
    if target_top is not None and target_top < SURE:
        return "unsure"
    if draft and token in draft.favourites:
        return "chance" if token == draft.favourites[0] else "near"
    return "confident" if draft and draft.confidence >= SURE else "other"


def kind_of(before: str, piece: str) -> str:
    """`piece` is a token's text, and `before` the end of the text that it follows."""
    if any(map(str.isdigit, piece)):
        return "number"
    if not any(map(str.isalpha, piece)):
        return "syntax"
    if piece[0].isalpha() and before[-1:].isalnum():
        return "piece"
    opens_sentence = before.rstrip(' "“(*#-')[-1:] in ("", ".", "!", "?", ":", "\n")
    return "name" if piece.strip()[0].isupper() and piece.strip() != "I" and not opens_sentence else "word"


def replay_mended(
    guesses: Sequence[tuple[int, int]], mended: Collection[int], length: int
) -> tuple[int, int]:
    """The rounds at one draft length and their guesses, were the draft right at the `mended` positions.

    `guesses[i]` is how many are made and how many accepted in a round that starts at position i.
    """
    rounds = drafted = start = 0
    while start < len(guesses):
        end = min(start + length, len(guesses) - 1)  # the last token is always the target's own
        reach, done = (start + count for count in guesses[start])
        while done < end and done in mended:
            reach, done = (done + 1 + count for count in guesses[done + 1])
        rounds, drafted, start = rounds + 1, drafted + min(reach, end) - start, min(done, end) + 1
    return rounds, drafted
