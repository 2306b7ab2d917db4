"""The shape of a tree of guesses. `parents[i]` is the earlier node that node i follows, or -1 for the text.

The target's pass has a row for the text's last token, and then row i + 1 follows node i.
"""

from collections.abc import Sequence


def chain(count: int) -> list[int]:
    """The parents of guesses that each follow the one before."""
    return list(range(-1, count - 1))


def is_tree(parents: Sequence[int]) -> bool:
    return all(-1 <= parent < node for node, parent in enumerate(parents))


def is_path(parents: Sequence[int], path: Sequence[int]) -> bool:
    """Whether these nodes lead down from the text, each a child of the one before."""
    steps = zip([-1, *path], path, strict=False)
    return all(0 <= node < len(parents) and parents[node] == parent for parent, node in steps)


def depths(parents: Sequence[int]) -> list[int]:
    """By node. A child of the text has depth 1."""
    found: list[int] = []
    for parent in parents:
        found.append(1 if parent < 0 else found[parent] + 1)
    return found


def children(parents: Sequence[int]) -> list[list[int]]:
    """By row: item 0 has the text's children, and item i + 1 those of node i."""
    found: list[list[int]] = [[] for _ in range(len(parents) + 1)]
    for node, parent in enumerate(parents):
        found[parent + 1].append(node)
    return found


def ancestors(parents: Sequence[int]) -> list[list[int]]:
    """By node: the path that leads to it, root first, without the node itself."""
    found: list[list[int]] = []
    for parent in parents:
        found.append([] if parent < 0 else [*found[parent], parent])
    return found


def follow(ids: Sequence[int], parents: Sequence[int], text: Sequence[int]) -> list[int]:
    """The longest path whose tokens are a start of `text`."""
    nodes = {pair: node for node, pair in enumerate(zip(parents, ids, strict=True))}
    path: list[int] = []
    for token in text:
        if (node := nodes.get((path[-1] if path else -1, token))) is None:
            break
        path.append(node)
    return path
