"""`draftscope.inspect`."""

from ..runs.jobs import result_of
from ..runs.requests import ModelName
from .job import inspect_request, table_job
from .records import Inspection


def inspect(
    text: str,
    *,
    target: ModelName | None = None,
    draft: ModelName | None = None,
    pair: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    kernel: str | None = None,
) -> Inspection:
    """What the target, and the draft if one is named, predict at every position of `text`, in one pass each.

    With no model named, it is the pair gpt2. No chat template is applied.
    """
    asked = inspect_request(text, target, draft, pair, {"device": device, "dtype": dtype, "kernel": kernel})
    return result_of(Inspection, table_job, asked)
