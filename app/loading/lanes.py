"""Where a sequence keeps its caches."""

from collections.abc import Hashable
from typing import NamedTuple


class Lane(NamedTuple):
    """Sequences that are alive together each have one. A new sequence takes over its lane's caches."""

    name: Hashable = 0
    batched: bool = False  # whether its passes are shared with other lanes
    most_reused: int | None = None  # a limit on the tokens that it takes from earlier texts


FIRST, BASELINE = Lane(), Lane("baseline")
SCRATCH = Lane("scratch")  # for trials, which must leave the other lanes' texts alone
