"""How the page drafts until its visitor says otherwise. Python and the command line keep their defaults."""

import platform
import sys
from importlib.util import find_spec

from ..loading import catalogue
from ..trace.settings import PRICED_LENGTH, Settings
from .policy import Policy

CHOSEN = ("draft_length", "draft_weights", "tree")


def best_drafting(policy: Policy) -> Settings:
    """The fastest that was measured on a CPU with the compiled kernels. No GPU was, so there it is `auto`."""
    apple_gpu = sys.platform == "darwin" and platform.machine() == "arm64"
    gpu = catalogue.on_zero_gpu() or catalogue.gpu_gigabytes() or apple_gpu
    if gpu or not find_spec("numba") or policy.draft_length < PRICED_LENGTH:
        return Settings()
    return Settings(draft_length="priced", draft_weights="int8")


def drafts_alike(one: Settings, other: Settings) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in CHOSEN)
