"""Grows a tree of a draft's most promising guesses, a level in each pass (Li et al., EAGLE-2, 2024).

A node's promise is the product of the draft's probabilities along its path. No child has more than its
parent, so the best nodes always form a tree.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from ...trace.records import DraftStop
from ..protocols import Proposal
from ..replay import Guesser
from .base import Drafter, Setup

if TYPE_CHECKING:
    from torch import Tensor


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


class GrowingTree:
    """While `level` holds nodes, hand `add` a row of logits for each. The first level is the text itself."""

    def __init__(self, setup: Setup, text: list[int], depth: int, room: float) -> None:
        """The draft's cache has `room` for so many nodes."""
        self._setup, self._text, self._room = setup, text, room
        self._size, self._depth = (
            min(setup.policy.nodes, setup.slots - len(text)),
            min(depth, setup.policy.depth),
        )
        self._root, self.steps = _Node(), 0
        self.level = [self._root] if min(self._size, self._depth) >= 1 else []
        self._best: list[_Node] = []
        self._read = {self._root: -1}

    def to_read(self) -> tuple[list[int], list[int]]:
        """A later level's tokens, and their parents among the nodes that the draft has read."""
        return [node.path[-1] for node in self.level], [self._read[_parent(node)] for node in self.level]

    def add(self, logits: "Tensor") -> None:
        setup, size, least = self._setup, self._size, self._setup.policy.min_node_confidence
        born = _children(setup, self._text, self.level, logits, size - self.steps)
        self.steps += 1
        sure = [node for node in born if node.joint >= least or (not self._best and node is born[0])]
        self._best = sorted([*self._best, *sure], key=lambda node: -node.promise)[:size]  # parents stay ahead
        # A child would rank behind its parent, so the last place is not worth a pass.
        fresh = [node for node in self._best[: size - 1] if len(node.path) == self.steps < self._depth]
        self.level = [node for node in fresh if _may_have_children(setup, self._text, node)]
        del self.level[max(0, int(min(size, self._room - len(self._read) + 1))) :]
        self._read |= {node: index for index, node in enumerate(self.level, start=len(self._read) - 1)}

    def proposal(self) -> Proposal:
        best, policy = self._best, self._setup.policy
        if not self.steps:
            return Proposal(steps=0, parents=[])
        floors = policy.min_confidence or policy.min_joint_confidence or policy.min_node_confidence
        stop: DraftStop = "length" if len(best) == self._size else "confidence" if floors else "no_match"
        index = {self._root: -1} | {node: n for n, node in enumerate(best)}
        parents = [_parent(node) for node in best]
        return Proposal(
            [node.path[-1] for node in best],
            "context" if len(best) == self._size < policy.nodes else stop,
            probabilities=[parent.q for parent in parents if parent.q is not None],
            confidences=[parent.confidence for parent in parents],
            steps=self.steps,
            parents=[index[parent] for parent in parents],
        )


def regrown(drafter: Drafter, output: list[int]) -> Guesser:
    """A tree depends on where its round began. The limit is on its depth, and the floors are the setup's."""

    @cache
    def tree(done: int, limit: int) -> Proposal:
        proposal = drafter.propose(drafter.setup.prompt.start_ids + output[:done], limit)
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
    unsure = node.own < setup.policy.min_confidence
    unpaid = node.joint < max(setup.policy.min_joint_confidence, setup.policy.min_node_confidence)
    if unsure or unpaid or node.path[-1] in setup.end_ids:
        return False
    return not setup.stop_strings.reached([*text[len(setup.prompt.start_ids) :], *node.path])


def _parent(node: _Node) -> _Node:
    assert node.parent
    return node.parent
