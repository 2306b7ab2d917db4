"""Which sizes of a target pass are timed after a run."""

from ..trace.settings import Settings

WHAT_IF_LENGTH = 8  # every size is timed far enough to price drafts up to this long
_BEYOND = (13, 17, 25, 33, 49)


def timed_sizes(settings: Settings, longest: int) -> list[int]:
    """Out of 1 to `longest` positions. Timing every large pass of a tree or of `priced` takes too long."""
    sizes, every = range(1, longest + 1), not settings.tree and settings.draft_length != "priced"
    return [n for n in sizes if every or n <= WHAT_IF_LENGTH + 1 or n in (*_BEYOND, longest)]
