"""How the page drafts until its visitor says otherwise. Python and the command line keep their defaults."""

import platform
import sys
from importlib.util import find_spec

from ..engine.policy import PRICED_LENGTH
from ..loading import catalogue
from ..runs.requests import RunRequest
from ..trace.records import Trace
from ..trace.settings import Settings
from .policy import Policy
from .recordings import Recording, examples

_CHOSEN = ("draft_length", "draft_weights", "tree")


def best_drafting(policy: Policy) -> Settings:
    """What Tune advises for the default pair on a CPU's compiled kernels. No GPU was measured."""
    apple_gpu = sys.platform == "darwin" and platform.machine() == "arm64"
    gpu = catalogue.on_zero_gpu() or catalogue.gpu_gigabytes() or apple_gpu
    if gpu or not find_spec("numba") or policy.draft_length < PRICED_LENGTH:
        return Settings()
    return Settings(draft_length="priced", draft_weights="int8")


def as_meant(request: RunRequest, policy: Policy) -> RunRequest:
    """For a server, without the drafting that the form came with: its user did not ask for that."""
    if not request.server:
        return request
    best = best_drafting(policy)
    untouched = [name for name in _CHOSEN if getattr(request.settings, name) == getattr(best, name)]
    return request.but(**{name: Settings.model_fields[name].default for name in untouched})


def led_by(best: Settings, found: dict[str, Recording[Trace]]) -> dict[str, Recording[Trace]]:
    """Explore's recordings, starting with one that drafts like `best`, unless a host has its own."""
    if next(iter(found)) in examples("explore"):
        for name, one in found.items():
            if all(getattr(one.document.settings, field) == getattr(best, field) for field in _CHOSEN):
                return {name: one} | found
    return found
