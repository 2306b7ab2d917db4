"""What every kernel shares: the list of cached ids, and the checks that keep a bad index out.

In a preallocated cache, a bad index would corrupt memory instead of raising.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor

from ..engine.protocols import NO_GUESSES, AcceptedPath, Capability, Proposal, Seen
from ..trace.tree import chain, is_path, is_tree
from .branches import Branches
from .tree_check import tree_failure


class AttentionCache:
    """Keys and values of attention layers, where forgetting a token is only a matter of dropping it."""

    def __init__(self) -> None:
        self.ids: list[int] = []
        self.max_length = 0
        self.parents: list[int] = []  # of the guesses that await a commit, which are the last of `ids`

    @property
    def uncommitted(self) -> int:
        return len(self.parents)

    def reset(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> None:
        self.ids, self.max_length, self.parents = [], max_length, []

    def commit(self, path: AcceptedPath) -> None:
        if not is_path(self.parents, path):
            raise ValueError(f"{list(path)} is not a start of the last pass's {self.uncommitted} guesses.")
        start = len(self.ids) - self.uncommitted
        if moved := [start + node for n, node in enumerate(path) if node != n]:
            end = start + len(path)
            self.gather(end - len(moved), moved)
            self.ids[end - len(moved) : end] = [self.ids[slot] for slot in moved]
        self.parents = chain(self.uncommitted)  # the path now lies first
        self.rewind(self.uncommitted - len(path))

    def gather(self, start: int, slots: list[int]) -> None:
        """For trees: copy the keys and values in `slots`, which ascend, down to `start`, `start` + 1, ..."""
        raise NotImplementedError

    def mark(self, keep: int = 1) -> None:
        pass

    def rewind(self, count: int) -> None:
        if not 0 <= count <= len(self.ids):
            raise ValueError(f"Cannot rewind {count} ids: the cache holds {len(self.ids)}.")
        if count < self.uncommitted and self.parents != chain(self.uncommitted):
            raise ValueError("A tree is committed or forgotten whole.")
        del self.ids[len(self.ids) - count :]
        self.parents = []


def joined(parts: Sequence[Seen]) -> Seen:
    """Passes over one stretch of ids after another, as one."""
    if len(parts) == 1:
        return parts[0]
    hidden = {layer: torch.cat([part.hidden[layer] for part in parts]) for layer in parts[0].hidden}
    return Seen(torch.cat([part.logits for part in parts]), hidden)


_Cache = TypeVar("_Cache", bound=AttentionCache)


class BaseDecoder(ABC, Generic[_Cache]):
    """The engine's `Decoder`, for a kernel that supplies `new_cache` and `run`."""

    capabilities: frozenset[Capability] = frozenset()
    fallback: str | None = None  # why a slower path has taken over, if one has
    note = ""  # anything else that qualifies its timings
    no_trees = ""  # why it lacks the capability "trees", as a clause

    def __init__(self, vocabulary: int) -> None:
        self._vocabulary = vocabulary
        self._tree_failures: dict[float, str | None] = {}

    @abstractmethod
    def new_cache(self) -> _Cache: ...

    @abstractmethod
    def run(self, cache: _Cache, ids: list[int], rows: int, hidden_layers: Sequence[int]) -> Seen:
        """Read `ids` at position `len(cache.ids)`, and return the last `rows` rows of logits."""

    def run_tree(
        self, cache: _Cache, ids: list[int], rows: int, hidden_layers: Sequence[int], branches: Branches
    ) -> Seen:
        """As `run`, for the capability "trees": `ids` fill the next slots, and `branches` places them.

        Its cache must have `gather`. Guesses that happen to form a chain go to `run`.
        """
        raise NotImplementedError

    def start_ids(self, prompt_ids: Sequence[int]) -> list[int]:
        return list(prompt_ids)

    def prefill(self, cache: _Cache, ids: Sequence[int], hidden_layers: Sequence[int] = ()) -> Seen:
        if ids:
            return self._read(cache, list(ids), [], 0, hidden_layers)
        return Seen(torch.empty(0, 0), {layer: self.no_hidden_states() for layer in hidden_layers})

    def forward(
        self,
        cache: _Cache,
        ids: Sequence[int],
        proposal: Proposal = NO_GUESSES,
        hidden_layers: Sequence[int] = (),
    ) -> Seen:
        guesses = len(proposal.ids)
        parents = chain(guesses) if proposal.parents is None else list(proposal.parents)
        if len(parents) != guesses:
            raise ValueError("Each guess needs one parent.")
        return self._read(cache, [*ids, *proposal.ids], parents, bool(ids) + guesses, hidden_layers)

    def branch(self, cache: _Cache, ids: Sequence[int], parents: Sequence[int]) -> Tensor:
        if len(parents) != len(ids):
            raise ValueError("Each guess needs one parent.")
        return self._read(
            cache, list(ids), [*cache.parents, *parents], len(ids), (), cache.uncommitted
        ).logits

    def shared_kv(self, cache: _Cache) -> Mapping[str, tuple[Tensor, Tensor]]:
        return {}

    def no_hidden_states(self) -> Tensor:
        """A layer's hidden states for no positions, of the width and type that a pass gives."""
        return torch.empty(0, 0)

    def prepare_passes(self, cache: _Cache, lengths: Sequence[int]) -> None:
        """Make passes of these lengths over an empty cache as fast as those of a round."""
        return

    def prepare_trees(self, cache: _Cache, lengths: Sequence[int]) -> None:
        """The same, for passes over a tree."""
        return

    def tree_obstacle(self, rounding: float) -> str | None:
        """Why it cannot take a tree, if so. The first call tries one, which may be off by `rounding`."""
        if "trees" not in self.capabilities:
            return self.no_trees or "its kernel has no tree mask"
        if rounding not in self._tree_failures:
            self._tree_failures[rounding] = tree_failure(self, self._vocabulary, rounding)
        return self._tree_failures[rounding]

    def cut_more_slowly(self) -> bool:
        """Switch to a surer way of taking guesses back, if there is one left."""
        return False

    def logits_of(self, ids: Sequence[int]) -> Tensor:
        """Every row of one pass over `ids`, from an empty cache."""
        cache = self.new_cache()
        cache.reset(ids, max_length=len(ids), max_draft=0)
        return self.forward(cache, [], Proposal(ids)).logits

    def _read(
        self,
        cache: _Cache,
        ids: list[int],
        parents: list[int],
        rows: int,
        hidden_layers: Sequence[int],
        earlier: int = 0,
    ) -> Seen:
        """`parents` are those of all the guesses: `earlier` ones in the cache, then the last of `ids`."""
        if not ids:
            raise ValueError("A pass needs at least one id.")
        if cache.uncommitted != earlier:
            raise ValueError("The last pass's guesses have not been committed.")
        if min(ids) < 0 or max(ids) >= self._vocabulary:
            wrong = next(i for i in ids if not 0 <= i < self._vocabulary)
            raise ValueError(f"Token id {wrong} is outside this model's vocabulary of {self._vocabulary}.")
        if len(ids) > (room := cache.max_length - len(cache.ids)):
            raise ValueError(f"The cache has room for {room} more ids, not {len(ids)}.")
        branched = parents != chain(len(parents))
        if branched and "trees" not in self.capabilities:
            raise ValueError("This decoder cannot take a tree.")
        if branched and not is_tree(parents):
            raise ValueError(f"{parents} is not a tree: each guess must follow an earlier one, or -1.")
        cache.parents = parents
        with torch.no_grad():
            if branched:
                text = earlier + len(ids) - len(parents)  # ids that lead up to the guesses
                whole = [*chain(text), *(parent + text for parent in parents)]
                branches = Branches(len(cache.ids) - earlier, whole, len(ids))
                seen = self.run_tree(cache, ids, rows, hidden_layers, branches)
            else:
                seen = self.run(cache, ids, rows, hidden_layers)
        cache.ids += ids
        return seen
