"""Brings a cache up to a text."""

from collections.abc import Iterator, Sequence

from ..trace.tree import follow
from .protocols import Cache, Decoder, PassOutput


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    most = min(len(first), len(second))
    if first[:most] == second[:most]:
        return most
    return next((i for i in range(most) if first[i] != second[i]), most)


def unread(cache: Cache, text: Sequence[int]) -> Sequence[int]:
    """Rewind `cache` to where it parts from `text`, and return the rest: the last id at least."""
    if cache.parents:  # a draft's tree: the branch that the text took need not be read again
        trunk = len(cache.ids) - len(cache.parents)
        cache.commit(follow(cache.ids[trunk:], cache.parents, text[trunk:]))
    keep = shared_length(cache.ids, text[:-1])
    cache.rewind(len(cache.ids) - keep)
    return text[keep:]


def prefill(
    decoder: Decoder,
    cache: Cache,
    text: Sequence[int],
    block: int | None = None,
    hidden_layers: Sequence[int] = (),
) -> Iterator[tuple[float, PassOutput]]:
    """Read what `cache` lacks of `text`, less its last id. Yields the share read after each block."""
    ids = text[len(cache.ids) : -1]
    size = block or len(ids) or 1
    for begin in range(0, len(ids) or 1, size):  # once at least, for an encoder
        seen = decoder.prefill(cache, ids[begin : begin + size], hidden_layers)
        yield len(cache.ids) / len(text), seen
