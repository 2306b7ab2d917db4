"""The Tune tab: which draft, and how long, on the visitor's prompts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import gradio as gr
from gradio.components import Component
from pydantic import ValidationError

from ..errors import DraftscopeError
from ..trace.reading import read_document
from ..web.controls import SMALL, example_buttons, plain_text
from ..web.links import known_recording
from ..web.recordings import recording_path
from ..web.site import OPENING, QUIET, Site, Values, run_buttons
from ..web.viewer import STATIC, Feed, viewer
from .form import TuneForm, query_of
from .job import tune_job
from .records import Report
from .sweep import Sweep, Swept
from .view import report_view

RECORDING = recording_path("tune", "drafts")

_TITLES = {"drafts": "Three drafts on the built-in prompts"}
_OFF = (
    "Live sweeps are off on this server: they hold the models for minutes, and the answer would be for its "
    "hardware. Run draftscope tune on your own machine, then open the report here."
)
_HELD = f"() => import(new URL('{STATIC}/tune/tune.js', document.baseURI)).then((view) => view.held())"
_GROWTH = 1.3  # each partial report is sent whole, so they are sent ever more rarely


class TuneTab:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._recording = read_document(RECORDING, Report)
        self._recorded_view = cache(lambda: report_view(self._recording))
        opened = site.opened if isinstance(site.opened, Report) else None

        with gr.Column(elem_classes="ds-form"):
            self._form = TuneForm(site.policy)
            with gr.Column(visible=site.policy.live_tune, elem_classes="ds-tune-inputs"):
                with gr.Row(elem_classes="ds-bar"):
                    self._form.add_models()
                    buttons = run_buttons("Tune")
                self._form.add_prompts()
            if not site.policy.live_tune:
                plain_text(_OFF, elem_id="tune-off")
            with gr.Row(elem_classes="ds-examples"):
                [example] = example_buttons(_TITLES).values()
                upload = gr.UploadButton("Open a saved report…", **SMALL)
            with gr.Accordion("Settings", open=False, visible=site.policy.live_tune):
                self._form.add_settings()
        self._view = viewer("tune/tune.js", _saved(opened) if opened else self._recorded(), elem_id="tune")
        # The server keeps no report. To resume one, the browser hands it back through this box.
        self._held = gr.Textbox(visible="hidden")

        inputs = {*self._form.inputs}
        shared: dict[str, Any] = {"view": self._view, "buttons": buttons}
        site.wire("tune", self._run, triggers=[buttons[0].click], inputs=inputs, **shared)
        self._view.submit(None, None, self._held, js=_HELD)
        site.wire("tune", self._resume, triggers=[self._held.change], inputs={*inputs, self._held}, **shared)
        outputs = [*self._form.restored, self._view]
        site.interrupting("tune", example.click).then(self._example, None, self._view, **QUIET)
        site.interrupting("tune", upload.upload).then(self._open, upload, outputs, **OPENING)
        site.restorers["tune"] = (self._restore, outputs)

    def _run(self, values: Values, request: gr.Request, feed: Feed) -> Iterator[None]:
        return self._follow(self._form.read(values), request, feed)

    def _resume(self, values: Values, request: gr.Request, feed: Feed) -> Iterator[None]:
        sweep, held = self._form.read(values), str(values[self._held]).partition("\n")[2]
        if len(held) > self._site.policy.upload_megabytes * 2**20:
            raise DraftscopeError("That report is too large to resume here. Use draftscope tune.")
        try:
            earlier = Report.model_validate_json(held)
        except ValidationError:
            raise DraftscopeError("That report is damaged. Start a new sweep.") from None
        if earlier.resume_key != sweep.key:
            raise DraftscopeError(
                "The models, prompts or settings above are not this sweep's. "
                "Put them back to resume it, or press Tune to start anew."
            )
        return self._follow(replace(sweep, earlier=earlier), request, feed)

    def _follow(self, sweep: Sweep, request: gr.Request, feed: Feed) -> Iterator[None]:
        latest, sent = None, 0
        for batch in self._site.follow(request, "tune", feed, tune_job, sweep):
            latest = next((event.report for event in reversed(batch) if isinstance(event, Swept)), latest)
            if latest and not latest.finished and len(latest.prompts) > _GROWTH * sent:
                sent = len(latest.prompts)
                # No plots yet: drawing them would take time from the passes being measured.
                view = report_view(latest, plots=False)
                feed.add("open", view=view, origin="live", link=query_of(latest), running=True)
            yield
        if latest:
            feed.add("open", view=report_view(latest), origin="live", link=query_of(latest))

    def _recorded(self) -> Feed:
        return Feed().add(
            "open", view=self._recorded_view(), origin="recording", link={"recording": "drafts"}
        )

    def _example(self) -> str:
        return self._recorded().text

    def _open(self, path: str) -> dict[Component, Any]:
        try:
            report = read_document(path, Report)
        except DraftscopeError as error:
            return {self._view: Feed().add("error", text=str(error)).text}
        # An unfinished sweep can only resume from the form that it was started with.
        form = {} if report.finished else self._form.showing(query_of(report))
        return form | {self._view: _saved(report).text}

    def _restore(self, query: Mapping[str, str]) -> dict[Component, Any]:
        if "recording" in query:
            known_recording(query, _TITLES)
            return {self._view: self._example()}
        return self._form.showing(query) if "target" in query else {}


def _saved(report: Report) -> Feed:
    return Feed().add("open", view=report_view(report), origin="file", link=query_of(report))
