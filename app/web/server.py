"""Builds the page and serves it."""

import gc
import mimetypes
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr
from fastapi import FastAPI
from starlette.middleware import Middleware
from starlette.responses import FileResponse, PlainTextResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from ..errors import DraftscopeError
from ..loading.catalogue import on_zero_gpu
from ..paths import ASSETS
from ..trace.records import Document
from ..viewer.assets import PLOTLY, stylesheets
from .guard import Guard
from .listeners import CountListeners
from .policy import Policy, policy_for, policy_of
from .queue import JobQueue
from .site import QUIET, Site
from .theme import THEME
from .viewer import STATIC, script
from .visitors import VisitorsApart
from .warming import WarmUp


class Tab(NamedTuple):
    title: str
    build: Callable[[Site], object]
    opens: tuple[str, ...] = ()  # the kinds of saved file that it shows


class Page(gr.Blocks):
    """Blocks that remember their site, and the address that its policy was made for."""

    host: str
    site: Site
    warm_up: WarmUp
    for_visitors: Callable[[], "Page"]


def build_page(
    tabs: Mapping[str, Tab], load: Callable[[Path], Document], host: str | None, opened: Path | None
) -> Page:
    host = (
        host
        or os.environ.get("GRADIO_SERVER_NAME")
        or ("0.0.0.0" if "SPACE_ID" in os.environ else "127.0.0.1")
    )
    policy = policy_for(host)
    queue = _job_queue(policy)
    page = _page(tabs, Site(policy, queue, load, load(opened) if opened else None), opened)
    page.host = host
    # What the owner opened on their own machine is not for visitors.
    page.for_visitors = lambda: _page(tabs, Site(policy_of(hosted=True), queue, load), None)
    return page


def _page(tabs: Mapping[str, Tab], site: Site, opened: Path | None) -> Page:
    kind = getattr(site.opened, "kind", None)
    if kind and not any(kind in tab.opens for tab in tabs.values()):
        raise DraftscopeError(
            f"{opened} holds {kind}, which no tab shows alone. Open it on a report in Tune."
        )
    first = next((name for name, tab in tabs.items() if kind in tab.opens), next(iter(tabs)))

    page = Page(title="Draftscope", analytics_enabled=False, fill_width=True, delete_cache=(3600, 3600))
    page.site, page.warm_up = site, WarmUp(site)
    page.max_threads = site.policy.queue + 40  # each visitor in the queue holds a thread
    with page:
        gr.HTML('<h1 class="ds-brand">Draftscope</h1>', elem_id="brand", js_on_load=None)
        with gr.Tabs(selected=first, elem_id="tabs"):
            for name, (title, make, _) in tabs.items():
                with gr.Tab(title, id=name) as tab:
                    make(site)
                tab.select(None, js=script("web/address.js", f"enterTab('{name}')"))
        # The browser opens a linked tab itself: Gradio loses a selection that is sent while it is starting.
        page.load(None, js=script("web/address.js", f"openLinkedTab('{first}')"))
        if page.warm_up.request:  # importing slows the server's answers, so the first view is drawn before it
            page.load(page.warm_up.on_visit, js=script("web/address.js", "firstDrawn()"), **QUIET)

        def leave(request: gr.Request) -> None:
            site.queue.stop(request.session_hash or "")
            # Gradio would go on holding the visit's last prompt and result.
            page.state_holder.session_data.pop(request.session_hash or "", None)

        page.unload(leave)
    # Our own queue is the bound that visitors meet. This one only has to be larger (ZeroGPU's is 1).
    page.queue(max_size=1000, api_open=False)
    return page


def serve_page(page: Page, export_shell: Callable[[], str], *, port: int | None, block: bool) -> str:
    """Serve until interrupted, or return the page's URL at once if not `block`."""
    gc.freeze()  # or each collection walks all of Gradio, while a run is being timed or a file opened
    gc.set_threshold(100_000)  # and a long trace is so many objects that opening it would set off hundreds
    page.warm_up.on_launch()

    def for_visitors() -> FastAPI:
        hosted = page.for_visitors()
        return gr.mount_gradio_app(FastAPI(openapi_url=None), hosted, "", **_options(hosted, export_shell))

    sorting = [] if page.site.policy.hosted else [Middleware(VisitorsApart, build=for_visitors)]
    try:
        _, url, _ = page.launch(
            server_name=page.host,
            server_port=port,
            share=False,
            prevent_thread_lock=not block,
            state_session_capacity=200,
            max_threads=page.max_threads,
            **_options(page, export_shell, *sorting),
        )
    except OSError:
        place = f"{page.host}, port {port}" if port else page.host
        raise DraftscopeError(f"Cannot listen on {place}. Choose another --port or --host.") from None
    return url


def _options(page: Page, export_shell: Callable[[], str], *outermost: Middleware) -> dict[str, Any]:
    megabytes = page.site.policy.upload_megabytes
    middleware = [*outermost, Middleware(Guard, megabytes=megabytes), Middleware(CountListeners)]
    styles = [f"{file.parent.name}/{file.name}" for file in stylesheets()]
    return {
        "theme": THEME,
        "head": "".join(f'<link rel="stylesheet" href="{STATIC}/{name}">' for name in styles),
        "app_kwargs": {"routes": _static_routes(export_shell), "middleware": middleware},
        "max_file_size": f"{megabytes}mb",
        "footer_links": ["api"],
        "run_history": False,
        "show_error": False,
        "ssr_mode": False,
        "enable_monitoring": False,
    }


def _job_queue(policy: Policy) -> JobQueue:
    if not on_zero_gpu():
        return JobQueue(policy.queue)
    from .zero_gpu import place_models, run_on_gpu

    place_models(policy)
    return JobQueue(policy.queue, run_on_gpu)


def _static_routes(export_shell: Callable[[], str]) -> list[BaseRoute]:
    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, and modules refuse that
    return [
        Route(f"/{STATIC}/plotly.js", lambda _: FileResponse(PLOTLY, media_type="text/javascript")),
        Route(f"/{STATIC}/shell.txt", lambda _: PlainTextResponse(export_shell())),
        Mount(f"/{STATIC}", StaticFiles(directory=ASSETS)),
    ]
