"""Guesses nothing, which turns the round into a step of ordinary decoding: the baseline."""

from ...trace.records import NO_DRAFT
from ..protocols import NO_GUESSES, Proposal
from .base import Drafter, DrafterKind


class NoDrafter(Drafter):
    def propose(self, text: list[int], limit: int) -> Proposal:
        return NO_GUESSES


KIND = DrafterKind(NO_DRAFT, "no draft", NoDrafter)
