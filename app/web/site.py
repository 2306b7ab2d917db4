"""What the tabs share: the host's policy, the queue, and the wiring of a long job."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.components import Component

from ..errors import DraftscopeError
from ..loading.jobs import Job
from ..trace.records import Document
from .policy import Policy
from .queue import JobQueue
from .viewer import Feed

Values = Mapping[Component, Any]
Restorer = Callable[[Mapping[str, str]], dict[Component, Any]]

# For handlers that only the page uses. None of them waits for another: our own queue does that.
QUIET: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden", "concurrency_limit": None}
# Files are opened one at a time, because they share the cores with the run that is being timed.
OPENING: dict[str, Any] = QUIET | {"concurrency_limit": 1, "concurrency_id": "files"}


@dataclass
class Site:
    policy: Policy
    queue: JobQueue
    load: Callable[[Path], Document]  # opens a saved file of any kind
    opened: Document | None = None  # from `draftscope serve --open`
    # By tab: what a link's query sets, and the components that it may set.
    restorers: dict[str, tuple[Restorer, list[Component]]] = field(default_factory=dict)

    def follow(
        self, request: gr.Request, task: str, feed: Feed, job: Job[Any, Any], asked: Any
    ) -> Iterator[list[Any]]:
        """A job's events in batches. Its statuses, and its error if it fails, go into `feed`."""
        try:
            for batch in self.queue.follow(request.session_hash or "", task, job, asked):
                feed.add_statuses(batch)
                yield batch
        except DraftscopeError as error:
            feed.add("error", text=str(error))

    def wire(
        self,
        task: str,
        work: Callable[[Values, gr.Request, Feed], Iterator[object]],
        *,
        triggers: list[Any],
        inputs: set[Any],
        view: gr.HTML,
        buttons: tuple[gr.Button, gr.Button] | None = None,
    ) -> None:
        """Run `work` on each trigger, sending the feed whenever it yields. `buttons` are Run and Stop."""

        def showing(*, running: bool) -> dict[Any, Any]:
            run, stop = gr.update(visible=not running), gr.update(visible=running)
            return {buttons[0]: run, buttons[1]: stop} if buttons else {}

        def stream(values: Values, request: gr.Request) -> Iterator[dict[Any, Any]]:
            feed = Feed().add("status", text="Starting", fraction=None)
            yield {view: feed.text, **showing(running=True)}
            try:
                for _ in work(values, request, feed):
                    yield {view: feed.text, **showing(running=True)}
            except DraftscopeError as error:
                feed.add("error", text=str(error))
            yield {view: feed.add("done").text, **showing(running=False)}

        running = gr.on(triggers, stream, inputs, [view, *(buttons or ())], **QUIET)
        if buttons:
            running.failure(lambda: showing(running=False), None, list(buttons), **QUIET)
            self.interrupting(task, buttons[1].click)

    def interrupting(self, task: str, trigger: Any) -> Any:
        """Have `trigger` stop the visitor's `task`. Chain what should follow with `.then`."""

        def stop(request: gr.Request) -> None:
            self.queue.stop(request.session_hash or "", task)

        return trigger(stop, **QUIET)


def run_buttons(label: str = "Run") -> tuple[gr.Button, gr.Button]:
    run = gr.Button(label, variant="primary", scale=0, min_width=96, elem_classes="ds-action")
    return run, gr.Button(
        "Stop", variant="stop", scale=0, min_width=96, visible=False, elem_classes="ds-action"
    )
