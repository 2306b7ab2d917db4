"""Tells the owner of a local page from those who reach it through a proxy, a tunnel or another site."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from .policy import is_loopback

_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip", "true-client-ip", "cf-connecting-ip")


def is_the_owners(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    # nginx, left to its defaults, adds no header and rewrites Host, but speaks HTTP/1.0.
    if scope.get("http_version") == "1.0" or any(name.startswith(_PROXY_HEADERS) for name in headers):
        return False
    places = [headers.get("host", ""), *headers.getlist("origin")]
    return all(is_loopback(_host_in(place)) for place in places)


def _host_in(place: str) -> str:
    authority = place.split("://", 1)[-1]
    host, _, port = authority.rpartition(":")
    return host if port.isdecimal() else authority


class VisitorsApart:
    """Hands every request but the owner's to a second app, which is built when the first of them comes.

    So a visitor meets the hosted page whole, and no handler of the owner's page has to ask who is calling.
    """

    def __init__(self, app: ASGIApp, *, build: Callable[[], Starlette]) -> None:
        self._owners, self._build = app, build
        self._visitors: Starlette | None = None
        self._building, self._running = asyncio.Lock(), AsyncExitStack()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            async with self._running:
                return await self._owners(scope, receive, send)
        app = self._owners if is_the_owners(scope) else await self._for_visitors()
        return await app(scope, receive, send)

    async def _for_visitors(self) -> Starlette:
        async with self._building:
            if self._visitors is None:
                app = await asyncio.to_thread(self._build)
                await self._running.enter_async_context(app.router.lifespan_context(app))
                self._visitors = app
        return self._visitors
