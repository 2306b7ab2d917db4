"""Prompt lookup: guess that the text will go on as it did the last time it ended this way."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

LONGEST_MATCH = 3


class Match(NamedTuple):
    start: int  # where the copied ids begin
    length: int  # how many ids before `start` equal the text's last ones
    ids: list[int]


def look_up(text: Sequence[int], limit: int, end_ids: Collection[int] = ()) -> Match | None:
    """Up to `limit` ids that followed the longest match of the text's end, the latest among equals.

    A copy stops before an end token: chat templates put them all through a prompt.
    """
    best_start, best_length = 0, 0
    for start in range(len(text) - 1, 0, -1):
        if text[start - 1] != text[-1] or text[start] in end_ids:
            continue
        length = 1
        while length < min(LONGEST_MATCH, start) and text[start - 1 - length] == text[-1 - length]:
            length += 1
        if length > best_length:
            best_start, best_length = start, length
            if length == LONGEST_MATCH:
                break
    if not best_length or limit < 1:
        return None
    ids = list(text[best_start : best_start + limit])
    end = next((i for i, token in enumerate(ids) if token in end_ids), len(ids))
    return Match(best_start, best_length, ids[:end])
