"""Grows a tree of a draft's most promising guesses, a level in each pass (Li et al., EAGLE-2, 2024).

A node's promise is the product of the draft's probabilities along its path. No child has more than its
parent, so the best nodes always form a tree.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from ...trace.records import DraftStop
from ..protocols import Proposal
from ..replay import Score
from .base import Drafter, Setup

if TYPE_CHECKING:
    from torch import Tensor

# One pass over a level, given its tokens, their parents among the nodes read so far, and its depth.
# It returns a row of logits for each token.
Expand = Callable[[Sequence[int], Sequence[int], int], "Tensor"]


@dataclass(eq=False)
class _Node:
    path: tuple[int, ...] = ()  # its own token is the last
    parent: "_Node | None" = None
    promise: float = 1.0
    own: float = 1.0  # its token's probability in the draft's plain softmax
    joint: float = 1.0  # the product of those along its path
    q: "Tensor | None" = None  # once it is expanded: the draft's distribution after it,
    confidence: float = 0.0  # and the top of its plain softmax


def most_read(nodes: int) -> int:
    """The most nodes that a draft can read in a round. Some are later pushed out by better ones."""
    return nodes * (nodes - 1) // 2


def grow(
    setup: Setup, text: list[int], depth: int, first: Callable[[], "Tensor"], expand: Expand, room: float
) -> Proposal:
    """`first` gives the row of logits after `text`. The draft's cache has `room` for so many nodes."""
    assert setup.tree
    size, depth = min(setup.tree.nodes, setup.tree.slots - len(text)), min(depth, setup.tree.deepest)
    if min(size, depth) < 1:
        return Proposal(steps=0, parents=[])
    root = _Node()
    level, logits, steps = [root], first(), 1
    best: list[_Node] = []
    read = {root: -1}
    while True:
        born = _children(setup, text, level, logits, size - steps + 1)
        sure = [
            node for node in born if node.joint >= setup.tree.node_floor or (not best and node is born[0])
        ]
        best = sorted([*best, *sure], key=lambda node: -node.promise)[:size]  # stable: parents stay ahead
        # A child would rank behind its parent, so the last place is not worth a pass.
        fresh = [node for node in best[: size - 1] if len(node.path) == steps < depth]
        level = [node for node in fresh if _may_have_children(setup, text, node)]
        del level[max(0, int(min(size, room - len(read) + 1))) :]
        if not level:
            break
        logits = expand([node.path[-1] for node in level], [read[_parent(node)] for node in level], steps)
        read |= {node: index for index, node in enumerate(level, start=len(read) - 1)}
        steps += 1

    stop: DraftStop = "length" if len(best) == size else "confidence" if _has_floors(setup) else "no_match"
    index = {root: -1} | {node: n for n, node in enumerate(best)}
    parents = [_parent(node) for node in best]
    return Proposal(
        [node.path[-1] for node in best],
        "context" if len(best) == size < setup.tree.nodes else stop,
        probabilities=[parent.q for parent in parents if parent.q is not None],
        confidences=[parent.confidence for parent in parents],
        steps=steps,
        parents=[index[parent] for parent in parents],
    )


def asked_again(drafter: Drafter, output: list[int]) -> Score:
    """A tree depends on where its round began. The limit is on its depth, and the floors are the setup's."""

    @cache
    def tree(done: int, limit: int) -> Proposal:
        proposal = drafter.propose(drafter.setup.start_ids + output[:done], limit)
        return replace(proposal, probabilities=())  # each is as wide as the vocabulary

    return lambda done, limit, floor: tree(done, limit)


def _children(setup: Setup, text: list[int], level: list[_Node], logits: "Tensor", count: int) -> list[_Node]:
    """Each node's `count` likeliest, the likeliest first. A token that has no chance is left out."""
    born = []
    for parent, after in zip(
        level, setup.sampler.likeliest(logits, text, [node.path for node in level], count), strict=True
    ):
        parent.q, parent.confidence = after.q, after.confidence
        born += [
            _Node((*parent.path, token), parent, parent.promise * chance, plain, parent.joint * plain)
            for token, chance, plain in after.tokens
            if chance > 0
        ]
    return born


def _may_have_children(setup: Setup, text: list[int], node: _Node) -> bool:
    assert setup.tree
    unsure = node.own < setup.min_confidence
    unpaid = node.joint < max(setup.min_joint_confidence, setup.tree.node_floor)
    if unsure or unpaid or node.path[-1] in setup.end_ids:
        return False
    return not setup.stop_strings.reached([*text[len(setup.start_ids) :], *node.path])


def _has_floors(setup: Setup) -> bool:
    return bool(setup.min_confidence or setup.min_joint_confidence or (setup.tree and setup.tree.node_floor))


def _parent(node: _Node) -> _Node:
    assert node.parent
    return node.parent
