"""Checks for decoders with a preallocated cache, where a bad index would corrupt memory, not raise."""

from collections.abc import Sequence


def check_feed(ids: Sequence[int], rows: int, *, vocabulary: int, room: int) -> None:
    if not ids or not 0 <= rows <= len(ids):
        raise ValueError(f"Cannot return {rows} rows of logits for {len(ids)} ids.")
    if min(ids) < 0 or max(ids) >= vocabulary:
        wrong = next(i for i in ids if not 0 <= i < vocabulary)
        raise ValueError(f"Token id {wrong} is outside this model's vocabulary of {vocabulary}.")
    if len(ids) > room:
        raise ValueError(
            f"The cache has room for {room} more ids, not {len(ids)}: start with a larger max_length."
        )


def check_rewind(count: int, length: int) -> None:
    if not 0 <= count <= length:
        raise ValueError(f"Cannot rewind {count} ids: the cache holds {length}.")
