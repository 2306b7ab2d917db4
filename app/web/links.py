"""A run's request as a link's query, and back."""

from collections.abc import Mapping

from ..loading.requests import Request
from ..trace.records import Trace
from ..trace.settings import Settings, checked


def request_of(trace: Trace) -> Request:
    """What a trace was asked with. A stopped run may have ended before its baseline."""
    return Request.model_construct(
        prompt=trace.prompt,
        target=trace.target.name,
        draft=trace.draft.name if trace.draft else trace.drafter,
        settings=trace.settings,
        baseline=trace.baseline is not None or trace.stop_reason == "stopped",
    )


def query_of(request: Request, suffix: str = "") -> dict[str, str]:
    """The models and all that is not a default. A comparison gives each column a suffix."""
    fields = request.model_dump(exclude_defaults=True, exclude={"prompt", "settings"})
    fields |= request.settings.model_dump(exclude_defaults=True)
    return {"prompt": request.prompt} | {name + suffix: str(value) for name, value in fields.items()}


def request_in(query: Mapping[str, str], suffix: str = "") -> Request | None:
    """The request that a link describes, if it describes one."""
    if f"target{suffix}" not in query:
        return None
    settings = checked(Settings, **{name: query.get(name + suffix) for name in Settings.model_fields})
    fields = {name: query.get(name + suffix) for name in ("target", "draft", "baseline")}
    return checked(Request, prompt=query.get("prompt", ""), settings=settings, **fields)
