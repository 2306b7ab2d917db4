"""What the tabs share: the host's policy, the queue, and the wiring of a long job."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import gradio as gr
from gradio.components import Component

from ..errors import DraftscopeError
from ..runs.jobs import Job
from ..runs.requests import RunRequest
from ..trace.records import Document
from .listeners import caller_listens
from .policy import Policy
from .queue import JobQueue
from .viewer import Feed

Values = Mapping[Component, Any]

# For handlers that only the page uses. None of them waits for another: our own queue does that.
QUIET: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden", "concurrency_limit": None}
# Files are opened one at a time, because they share the cores with the run that is being timed.
OPENING: dict[str, Any] = QUIET | {"concurrency_limit": 1, "concurrency_id": "files"}
_BEAT = 5.0  # seconds. A browser takes a long silence for a lost connection


@dataclass
class Site:
    policy: Policy
    queue: JobQueue
    load: Callable[[Path], Document]  # opens a saved file of any kind
    opened: Document | None = None  # from `draftscope serve --open`
    # By tab: the link and form of a result, for another tab that hands it one.
    describers: dict[str, Callable[[Any], dict[str, Any]]] = field(default_factory=dict)
    untouched_request: Callable[[], RunRequest] | None = None  # of Explore's form as it opens

    def batches(self, visitor: str, task: str, job: Job[Any, Any], asked: Any) -> Iterator[list[Any]]:
        """Call this in a handler. The time limit is this page's, as another page may share the queue."""
        return self.queue.follow(visitor, task, job, asked, caller_listens(), self.policy.seconds)

    def follow(
        self, request: gr.Request, task: str, feed: Feed, job: Job[Any, Any], asked: Any
    ) -> Iterator[list[Any]]:
        """A job's events in batches. Its statuses, and its error if it fails, go into `feed`."""
        try:
            for batch in self.batches(request.session_hash or "", task, job, asked):
                feed.add_statuses(batch)
                yield batch
        except DraftscopeError as error:
            feed.add("error", text=str(error))

    def interrupting(self, task: str, trigger: Any) -> None:
        """Have `trigger` stop the visitor's `task`."""

        def stop(request: gr.Request) -> None:
            self.queue.stop(request.session_hash or "", task)

        trigger(stop, **QUIET)


def streamed(work: Callable[[Feed], Iterator[object]], *, job: bool = False) -> Iterator[str]:
    """A new feed's text, whenever `work` yields. `job` marks the feed of a tab's run."""
    feed = Feed(job=job).add("status", text="Starting", fraction=None)
    yield feed.text
    beat = monotonic()
    try:
        for _ in work(feed):
            if monotonic() - beat > _BEAT:
                beat = monotonic()
                feed.add("beat")
            yield feed.text
    except DraftscopeError as error:
        feed.add("error", text=str(error))
    yield feed.add("done").text


def run_buttons(label: str = "Run") -> tuple[gr.Button, gr.Button]:
    """Run and Stop. The browser shows one at a time, since it alone knows when a connection is lost."""
    size: dict[str, Any] = {"scale": 0, "min_width": 96}
    run = gr.Button(label, variant="primary", elem_classes=["ds-action", "ds-start"], **size)
    return run, gr.Button("Stop", variant="stop", elem_classes=["ds-action", "ds-stop"], **size)
