"""A run's request as a link's query, and back."""

from collections.abc import Mapping

from ..loading.requests import Request
from ..trace.records import Trace
from ..trace.settings import Settings, checked


def query_of(trace: Trace, suffix: str = "") -> dict[str, str]:
    """The models and every setting that is not a default. A comparison gives each column a suffix."""
    fields = {"target": trace.target.name, "draft": trace.draft.name if trace.draft else trace.drafter}
    fields |= trace.settings.model_dump(exclude_defaults=True)
    return {"prompt": trace.prompt} | {name + suffix: str(value) for name, value in fields.items()}


def request_in(query: Mapping[str, str], suffix: str = "") -> Request | None:
    """The request that a link describes, if it describes one."""
    if f"target{suffix}" not in query:
        return None
    settings = checked(Settings, **{name: query.get(name + suffix) for name in Settings.model_fields})
    names = {name: query.get(name + suffix) for name in ("target", "draft")}
    return checked(Request, prompt=query.get("prompt", ""), settings=settings, **names)
