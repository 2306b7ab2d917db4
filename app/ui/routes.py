"""The named API routes, /run and /compare. `docs/reference.md` describes them."""

import secrets
from collections.abc import Iterator
from typing import Any

import gradio as gr

from ..errors import DraftscopeError
from ..jobs.compare import check_entries, compare_job
from ..jobs.models import Job
from ..jobs.run import run_job
from ..jobs.waiting import API
from ..trace.events import Status
from ..trace.records import Document
from ..trace.settings import Request, Settings, checked
from .site import Site


def add_routes(site: Site) -> None:
    def run(prompt: str, pair: str = "", options: dict | None = None) -> Iterator[dict]:
        """Run one pair and return its trace. `options` holds settings, baseline, target or draft."""
        yield from _answer(site, run_job, lambda: _request(site, prompt, {"pair": pair, **_mapping(options)}))

    def compare(prompt: str, columns: list, options: dict | None = None) -> Iterator[dict]:
        """Run 2 to 4 columns and return the comparison. A column is a pair's name, or its own options."""

        def requests() -> list[Request]:
            if not isinstance(columns, list):
                raise DraftscopeError("columns must be a list of pair names or of objects.")
            check_entries(columns)
            own = [{"pair": column} if isinstance(column, str) else _mapping(column) for column in columns]
            return [_request(site, prompt, _mapping(options) | column) for column in own]

        yield from _answer(site, compare_job, requests)

    for route in (run, compare):
        gr.api(route, api_name=route.__name__, concurrency_limit=None)


def _mapping(options: object) -> dict[str, Any]:
    if options is not None and not isinstance(options, dict):
        raise DraftscopeError('Options must be an object, such as {"max_new_tokens": 32}.')
    return options or {}


def _request(site: Site, prompt: str, options: dict[str, Any]) -> Request:
    settings = dict(options)
    fields = {name: settings.pop(name, None) for name in ("target", "draft", "baseline")}
    name = settings.pop("pair", None)
    if fields["target"] is None:  # a column's own target overrides a pair that all share
        pair = site.policy.pair(str(name)) if name else site.policy.default_pair
        fields |= {"target": pair.target, "draft": fields["draft"] or pair.draft}
    return site.policy.check(
        checked(Request, prompt=prompt, settings=checked(Settings, **settings), **fields)
    )


def _answer(site: Site, job: Job[Any, Any], asked: Any) -> Iterator[dict[str, Any]]:
    """Statuses while it waits and runs, then the result. Yielding is how a client's leaving is noticed."""
    status, result = "Starting", None
    try:
        for batch in site.line.follow(secrets.token_hex(8), API, job, asked()):
            status = next((event.text for event in reversed(batch) if isinstance(event, Status)), status)
            result = next((event for event in reversed(batch) if isinstance(event, Document)), result)
            yield {"status": status}
    except DraftscopeError as error:
        raise gr.Error(str(error), print_exception=False) from None
    if result is not None:
        yield result.model_dump(mode="json")
