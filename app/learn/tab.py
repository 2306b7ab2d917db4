"""The Learn tab: a lesson that runs in the browser, and three jobs for the reader's own text."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gradio as gr

from ..errors import DraftscopeError
from ..runs.jobs import Job
from ..trace.records import NO_DRAFT, Record
from ..trace.settings import Settings, checked
from ..web.controls import download_size
from ..web.policy import Policy
from ..web.site import QUIET, Site, streamed
from ..web.viewer import Feed, script, sent_with, viewer
from .facts import facts
from .job import InspectRequest, edit_job, guess_job, table_job
from .sources import live_pair, sources
from .text import steps
from .view import lesson_data

_JOBS: dict[str, Job[InspectRequest, Any]] = {"table": table_job, "edit": edit_job, "guess": guess_job}
_MOST_TOKENS = 24  # a longer table or mask is too much to take in
_MOST_CHARACTERS = 500
_DELIMITERS: list[dict[str, str | bool]] = [
    {"left": "$$", "right": "$$", "display": True},
    {"left": "$", "right": "$", "display": False},
]


class LearnTab:
    def __init__(self, site: Site) -> None:
        self._site, recorded = site, sources()
        lesson = steps(facts(recorded))
        feed = Feed().add(
            "lesson",
            steps=[step._asdict() | {"math": bool(step.math)} for step in lesson],
            data=lesson_data(recorded),
            live=_live_note(site.policy),
        )
        view = viewer("learn/learn.js", feed, elem_id="learn")
        # Gradio typesets these out of sight, and the view copies each into its step.
        with gr.Column(elem_id="learn-math"):
            for step in lesson:
                if step.math:
                    gr.Markdown(step.math, latex_delimiters=_DELIMITERS, elem_id=f"learn-math-{step.figure}")
        running = view.submit(self._stream, None, view, trigger_mode="multiple", **QUIET)
        running.failure(None, js=script("learn/live.js", "fail()"))
        view.refresh(lambda: Feed().add("live", **_live_note(site.policy)).text, None, view, **QUIET)
        site.interrupting("learn", view.stop)

    def _stream(self, event: gr.EventData, request: gr.Request) -> Iterator[str]:
        yield from streamed(partial(self._run, sent_with(event), request), job=True)

    def _run(self, sent: dict[str, Any], request: gr.Request, feed: Feed) -> Iterator[None]:
        job, asked = exercise_request(sent, self._site.policy)
        for batch in self._site.follow(request, "learn", feed, job, asked):
            for result in batch:
                if isinstance(result, Record):
                    feed.add("result", result=result.model_dump(mode="json"))
            yield


def exercise_request(sent: dict[str, Any], policy: Policy) -> tuple[Job[InspectRequest, Any], InspectRequest]:
    """The browser names a job and gives its texts. The models and the limits are the server's."""
    if str(sent.get("job")) not in _JOBS:
        raise DraftscopeError("The lesson has no such exercise. Reload the page.")
    pair, job = live_pair(policy), sent["job"]
    asked = checked(
        InspectRequest,
        prompt=sent.get("text", ""),
        other=sent.get("other", ""),
        target=pair.target,
        draft=pair.draft if job == "table" else NO_DRAFT,
        settings=Settings(max_new_tokens=1),
        most_tokens=min(_MOST_TOKENS, policy.draft_length if job == "guess" else policy.new_tokens),
    )
    policy.check(asked)
    policy.check_prompt(asked.other)
    if max(len(asked.prompt), len(asked.other)) > _MOST_CHARACTERS:
        raise DraftscopeError(f"The lesson takes up to {_MOST_CHARACTERS} characters. Shorten the text.")
    return _JOBS[job], asked


def _live_note(policy: Policy) -> dict[str, str]:
    pair = live_pair(policy)
    download = f"The first run downloads {size}." if (size := download_size(pair)) else ""
    return {"target": pair.target, "download": download}
