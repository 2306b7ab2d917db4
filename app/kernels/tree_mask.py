"""Has transformers build its attention masks for a tree.

Each model says which positions a layer sees: all, a sliding window, a chunk. Here that rule is asked about
the nodes' positions in place of their slots, and other branches are hidden. So no model's rule is copied.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS

from .branches import Branches

MASKED_ATTENTION = ("sdpa", "eager")  # flash attention takes no mask of ours

_ONE_AT_A_TIME = threading.Lock()  # the builders are the whole process's


@contextmanager
def tree_masks(branches: Branches) -> Iterator[None]:
    with _ONE_AT_A_TIME:
        for name in MASKED_ATTENTION:
            usual = ALL_MASK_ATTENTION_FUNCTIONS[name]
            ALL_MASK_ATTENTION_FUNCTIONS[name] = partial(_mask, usual, branches, threading.get_ident())
        try:
            yield
        finally:
            for name in MASKED_ATTENTION:
                del ALL_MASK_ATTENTION_FUNCTIONS[name]  # uncovers the usual one


def _mask(usual: Callable[..., Any], branches: Branches, thread: int, *given: Any, **asked: Any) -> Any:
    shape = asked.get("q_length"), asked.get("kv_length")
    if thread != threading.get_ident() or shape != (branches.count, branches.slots):
        return usual(*given, **asked)
    return branch_mask(usual, branches, *given, **asked)


def branch_mask(usual: Callable[..., Any], branches: Branches, *given: Any, **asked: Any) -> Any:
    """The mask that the builder `usual` was asked for, but for the ids of `branches`."""
    rule, first = asked["mask_function"], branches.slots - branches.count
    positions, visible = branches.positions.to(asked["device"]), branches.visible.to(asked["device"])

    def on_own_path(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return rule(batch, head, positions[query], positions[key]) & visible[query - first, key]

    never_skipped = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    shape = {"q_length": branches.count, "kv_length": branches.slots, "q_offset": first, "kv_offset": 0}
    return usual(*given, **asked | never_skipped | shape | {"mask_function": on_own_path})
