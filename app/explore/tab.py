"""The Explore tab: one prompt, one pair, every round."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import gradio as gr
from gradio.components import Component

from ..errors import DraftscopeError
from ..loading.requests import Request
from ..trace.events import RoundPlayed, TraceCollector
from ..trace.reading import read_document
from ..trace.records import Trace
from ..trace.settings import Settings, checked
from ..viewer.facts import View
from ..web.controls import (
    ALL_SETTINGS,
    SMALL,
    PairPicker,
    SettingsControls,
    example_buttons,
    follow_downloads,
    plain_text,
)
from ..web.links import known_recording, query_of, request_in, request_of
from ..web.recordings import recordings
from ..web.routes import answer, options_of, route_request
from ..web.site import OPENING, QUIET, Site, Values, run_buttons
from ..web.viewer import Feed, viewer
from .job import check_job, run_job
from .view import run_view


class ExploreTab:
    def __init__(self, site: Site) -> None:
        self._site, policy = site, site.policy
        self._recordings = recordings("explore", Trace, site.load)
        self._recorded_view = cache(lambda name: run_view(self._recordings[name].document))
        first = next(iter(self._recordings))
        opened = site.opened if isinstance(site.opened, Trace) else None

        with gr.Column(elem_classes="ds-form"):
            with gr.Row(elem_classes="ds-bar"):
                start = opened or self._recordings[first].document
                self._prompt = gr.Textbox(start.prompt, label="Prompt", max_lines=8, scale=5, min_width=260)
                self._pair = PairPicker(policy, policy.default_pair.name)
                self._settings = SettingsControls(policy)
                self._settings.add(["draft_length"])
                buttons = run_buttons()
            with gr.Row(elem_classes="ds-bar"):
                self._pair.add_own_models()
            note = plain_text("")
            with gr.Row(elem_classes="ds-examples"):
                examples = example_buttons({name: found.title for name, found in self._recordings.items()})
                upload = gr.UploadButton("Open a saved run…", **SMALL)
            with gr.Accordion("Settings", open=False), gr.Row(elem_classes="ds-settings"):
                self._settings.add(ALL_SETTINGS)
                self._baseline = gr.Checkbox(
                    True, label="Time the target alone", info="Needed for the speed-up"
                )
                check = gr.Button("Check the models", visible=not policy.hosted, **SMALL)
        feed = _saved(opened) if opened else self._recorded(first)
        self._view = viewer("explore/explore.js", feed, elem_id="explore")

        form = [self._prompt, *self._pair.inputs, *self._settings.inputs.values()]
        wire = partial(site.wire, inputs={*form, self._baseline}, view=self._view)
        wire("explore", self._run, triggers=[buttons[0].click, self._prompt.submit], buttons=buttons)
        wire("check", self._check, triggers=[check.click])
        outputs = [*form, self._view]
        for name, button in examples.items():
            site.interrupting("explore", button.click).then(
                partial(self._example, name), None, outputs, **QUIET
            )
        upload.upload(_open, upload, self._view, **OPENING)  # first, since Gradio sends these in turn
        site.interrupting("explore", upload.upload)
        follow_downloads(policy, [self._pair], note)
        site.restorers["explore"] = (self._restore, outputs)

        def run(prompt: str, pair: str = "", options: dict | None = None) -> Iterator[dict]:
            """Run one pair and return its trace. `options` holds settings, baseline, target or draft."""
            yield from answer(
                site, run_job, lambda: route_request(site, prompt, {"pair": pair, **options_of(options)})
            )

        gr.api(run, api_name="run", concurrency_limit=None)

    def _request(self, values: Values) -> Request:
        target, draft = self._pair.read(values)
        settings = checked(Settings, **self._settings.read(values))
        fields = {"prompt": values[self._prompt] or "", "baseline": values[self._baseline]}
        return self._site.policy.check(
            checked(Request, target=target, draft=draft, settings=settings, **fields)
        )

    def _run(self, values: Values, request: gr.Request, feed: Feed) -> Iterator[None]:
        collector, opened = TraceCollector(), False
        for batch in self._site.follow(request, "explore", feed, run_job, self._request(values)):
            for event in batch:
                collector.add(event)
                if isinstance(event, RoundPlayed):
                    feed.add("round", round=event.round.model_dump(mode="json"), labels=event.labels)
                elif isinstance(event, Trace) and not opened:
                    opened = True
                    feed.add("open", view=run_view(event), origin="live", link=query_of(event), running=True)
            yield
        if trace := collector.trace():
            view = run_view(trace)
            del view["trace"]["rounds"]  # the browser has them
            feed.add("finish", view=view)

    def _check(self, values: Values, request: gr.Request, feed: Feed) -> Iterator[object]:
        return self._site.follow(request, "check", feed, check_job, self._request(values))

    def _recorded(self, name: str) -> Feed:
        view: View = self._recorded_view(name)
        return Feed().add("open", view=view, origin="recording", link={"recording": name})

    def _example(self, name: str) -> dict[Component, Any]:
        return self._showing(request_of(self._recordings[name].document)) | {
            self._view: self._recorded(name).text
        }

    def _restore(self, query: Mapping[str, str]) -> dict[Component, Any]:
        if "recording" in query:
            return self._example(known_recording(query, self._recordings))
        request = request_in(query)
        return self._showing(request) if request else {}

    def _showing(self, request: Request) -> dict[Component, Any]:
        pair = self._pair.showing(request.target, request.draft)
        return {self._prompt: request.prompt, **pair, **self._settings.showing(request.settings)}


def _saved(trace: Trace) -> Feed:
    return Feed().add("open", view=run_view(trace), origin="file", link=query_of(trace))


def _open(path: str) -> str:
    try:
        return _saved(read_document(path, Trace)).text
    except DraftscopeError as error:
        return Feed().add("error", text=str(error)).text
