"""`draftscope.compare`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from ..loading.jobs import result_of
from ..loading.requests import ModelName, listed
from ..prompts.single import PromptInput
from ..trace.records import Trace
from .job import column_models, compare_entries, compare_job
from .records import Comparison


def compare(
    prompt: PromptInput | None = None,
    *,
    target: ModelName | None = None,
    drafts: Sequence[ModelName] = (),
    pairs: Sequence[str] = (),
    servers: Sequence[str] = (),
    vary: Mapping[str, Sequence[Any]] | None = None,
    traces: Sequence[Trace | str | PathLike[str]] = (),
    **settings: Any,
) -> Comparison:
    """Run two to four columns on one prompt. `vary={"draft_length": [2, 6]}` gives each pair one for each."""
    named = column_models(target, listed(drafts), listed(pairs), listed(servers))
    return result_of(
        Comparison, compare_job, compare_entries(prompt, named, vary or {}, listed(traces), settings)
    )
