"""Who is listening for results. Gradio runs a call whether or not anyone reads its stream."""

from collections.abc import Callable

from gradio.context import LocalContext
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

_open: list[str] = []  # the session or call that each open stream belongs to


class CountListeners:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (owner := _stream_owner(scope)) is None:
            return await self._app(scope, receive, send)
        _open.append(owner)
        try:
            return await self._app(scope, receive, send)
        finally:
            _open.remove(owner)


def _stream_owner(scope: Scope) -> str | None:
    if scope.get("method") != "GET":
        return None
    if scope["path"].endswith("/gradio_api/queue/data"):
        return Request(scope).query_params.get("session_hash")
    return scope["path"].rpartition("/")[2] if "/gradio_api/call/" in scope["path"] else None


def caller_listens() -> Callable[[], bool]:
    """Call this in a handler. The test that it returns works from any thread."""
    # Gradio has no public way to a call's id, by which a plain HTTP client listens.
    request = LocalContext.request.get(None)
    owners = [request and request.session_hash, LocalContext.event_id.get(None)]
    return lambda: any(owner in _open for owner in owners)
