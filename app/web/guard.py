"""Turns off the parts of Gradio that fetch a URL or save a session for whoever asks."""

import json
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_FETCHING = ("/gradio_api/file=http", "/gradio_api/proxy=", "/gradio_api/deep_link")
_NO_URLS = "This server fetches no URLs. Upload the file instead."


class Guard:
    def __init__(self, app: ASGIApp, *, megabytes: int) -> None:
        self._app, self._megabytes = app, megabytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and any(part in scope["path"].lower() for part in _FETCHING):
            app = _refusal(403, _NO_URLS)
        # Gradio streams uploads to disk under its own limit, but reads any other body whole.
        elif scope.get("method") == "POST" and scope["path"] != "/gradio_api/upload":
            body = bytearray()
            async for chunk in Request(scope, receive).stream():
                body += chunk
                if len(body) > self._megabytes * 2**20:
                    app = _refusal(413, f"This server takes requests of up to {self._megabytes} MB.")
                    break
            else:
                app = _refusal(403, _NO_URLS) if _names_a_url(body) else app
            receive = _replaying(bytes(body), receive)
        await app(scope, receive, send)


def _refusal(status: int, reason: str) -> ASGIApp:
    return JSONResponse({"detail": reason}, status)


def _names_a_url(body: bytearray) -> bool:
    """Gradio downloads any input shaped like a file whose path is a URL, before a handler sees it."""
    paths: list[Any] = []
    try:
        json.loads(body, object_hook=lambda fields: paths.append(fields.get("path")))
    except (ValueError, RecursionError):
        return False  # Gradio cannot read it either
    return any(isinstance(path, str) and "://" in path for path in paths)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
