"""A run's request as a link's query, and back."""

from collections.abc import Mapping

from ..errors import DraftscopeError
from ..loading.requests import Request
from ..trace.records import Trace
from ..trace.settings import Settings, checked


def query_of(trace: Trace, suffix: str = "") -> dict[str, str]:
    """The models and every setting that is not a default. A comparison gives each column a suffix."""
    request = request_of(trace)
    fields = {
        "target": request.target,
        "draft": request.draft,
        **trace.settings.model_dump(exclude_defaults=True),
    }
    return {"prompt": trace.prompt} | {name + suffix: str(value) for name, value in fields.items()}


def request_in(query: Mapping[str, str], suffix: str = "") -> Request | None:
    """It only fills the form, so a link can never start a run or a download."""
    if f"target{suffix}" not in query:
        return None
    settings = checked(Settings, **{name: query.get(name + suffix) for name in Settings.model_fields})
    names = {name: query.get(name + suffix) for name in ("target", "draft")}
    return checked(Request, prompt=query.get("prompt", ""), settings=settings, **names)


def known_recording(query: Mapping[str, str], recordings: Mapping[str, object]) -> str:
    if query["recording"] not in recordings:
        raise DraftscopeError("This server has no recording by the name in the link.")
    return query["recording"]


def request_of(trace: Trace) -> Request:
    draft = trace.draft.name if trace.draft else trace.drafter
    return Request.model_construct(
        prompt=trace.prompt, target=trace.target.name, draft=draft, settings=trace.settings
    )
