"""Runs jobs on Hugging Face's ZeroGPU, which lends a GPU to a fork of this process, one call at a time."""

import html
import re
from collections.abc import Generator
from typing import Any

import gradio as gr
import spaces  # must come before anything starts CUDA

from ..errors import DraftscopeError
from ..runs.jobs import Job, events_of, needs_models, shared_pool
from ..runs.requests import RunRequest
from ..trace.settings import Settings
from .policy import Policy

# ZeroGPU asks the visitor's quota for 1.5 times the duration, and an anonymous visitor has 120 seconds.
_LONGEST = 75
_SETUP = 15
_PER_TOKEN = 0.08  # a token of the speculative run and one of the baseline, on a 7B target with no graphs


def place_models(policy: Policy) -> None:
    """Load every allowed model now: a fork's own loading would be lost, and paid for from the quota."""
    for pair in policy.pairs.values():
        for _ in shared_pool().assemble(pair.target, [pair.draft], Settings()):
            pass


def duration(job: Job[Any, Any], asked: Any, visit: str) -> int:
    requests = [
        entry for entry in (asked if isinstance(asked, list) else [asked]) if isinstance(entry, RunRequest)
    ]
    tokens = sum(request.settings.max_new_tokens for request in requests)
    return min(_LONGEST, round(_SETUP + _PER_TOKEN * tokens)) if requests else _LONGEST


@spaces.GPU(duration=duration)
def _on_gpu(job: Job[Any, Any], asked: Any, visit: str) -> Generator[Any, None, None]:
    try:
        yield from events_of(job, asked, visit)
    except DraftscopeError as error:
        yield error  # raised, it would lose its message and cost a warm worker


def run_on_gpu(job: Job[Any, Any], asked: Any, visit: str) -> Generator[Any, None, None]:
    try:
        for event in (_on_gpu if needs_models(asked) else events_of)(job, asked, visit):
            if isinstance(event, DraftscopeError):
                raise event
            yield event
    except gr.Error as error:  # ZeroGPU's own, written as HTML: the quota is spent, or no GPU came free
        said = html.unescape(re.sub(r"<[^>]*>", "", error.message)).rstrip(". ")
        raise DraftscopeError(f"{error.title}: {said}. The recorded examples above need no GPU.") from None
