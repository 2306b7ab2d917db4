"""A model's KV caches. They outlive their texts, so a later text need not read again what it shares."""

from collections.abc import Hashable, Sequence
from typing import Any

from ..engine.protocols import Cache
from ..kernels.base import BaseDecoder
from ..kernels.cache import AttentionCache
from .lanes import Lane


class Caches:
    def __init__(self, decoder: BaseDecoder[Any], context: int | None) -> None:
        self._decoder, self._context = decoder, context
        self._kept: dict[tuple[str, Hashable], AttentionCache] = {}  # by role and lane

    def reusable(self, prompt_ids: list[int], hidden_layers: Sequence[int] = ()) -> int:
        """How many of a prompt's tokens `open` would not have to read."""
        return max((one.lendable(n) for one, n in self._shared(prompt_ids, hidden_layers)), default=0)

    def open(
        self,
        role: str,
        lane: Lane,
        prompt_ids: list[int],
        max_length: int,
        max_draft: int,
        hidden_layers: Sequence[int] = (),
        *,
        trees: Sequence[int] = (),
        passes: Sequence[int] = (),
    ) -> Cache:
        """The lane's cache, holding the longest start of the prompt that any cache has, less its last token.

        Passes over `trees` and `passes` positions take the kernel's fastest path, however long they are.
        """
        if (key := (role, lane.name)) not in self._kept:
            self._kept[key] = self._decoder.new_cache()
        cache, shared = self._kept[key], self._shared(prompt_ids, hidden_layers)
        most = len(prompt_ids[: lane.most_reused])
        lenders = [(one.lendable(min(length, most)), one is cache, one) for one, length in shared]
        length, _, lender = max(lenders, key=lambda entry: entry[:2], default=(0, True, cache))
        prefix = lender.prefix(length) if length else None
        cache.batched = lane.batched
        cache.reset(prompt_ids, max_length=min(max_length, self._context or max_length), max_draft=max_draft)
        if trees:  # before the prefix, as capturing a graph empties the cache
            self._decoder.prepare_trees(cache, trees)
        if passes:
            self._decoder.prepare_passes(cache, passes)
        if prefix:
            cache.start_from(prefix)
        cache.shared = max((length for _, length in shared), default=0)
        return cache

    def drop(self, lane: Lane) -> None:
        self._kept = {key: cache for key, cache in self._kept.items() if key[1] != lane.name}

    def clear(self) -> None:
        self._kept = {}

    def forget_texts(self) -> None:
        """The buffers and graphs stay, since they are slow to make."""
        for cache in self._kept.values():
            cache.stale = True

    def _shared(self, prompt_ids: list[int], layers: Sequence[int]) -> list[tuple[AttentionCache, int]]:
        text, any_prompt = self._decoder.start_ids(prompt_ids)[:-1], self._decoder.reuses_prefixes
        caches = (cache for cache in self._kept.values() if any_prompt or cache.prompt_ids == prompt_ids)
        return [(cache, cache.shared_with(text, layers)) for cache in caches]
