"""The Tune tab: which draft, and how long, on the visitor's prompts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import gradio as gr
from pydantic import ValidationError

from ..errors import DraftscopeError
from ..web.controls import plain_text
from ..web.results import ResultTab, Shown
from ..web.site import Site, Values, run_buttons
from ..web.viewer import STATIC, Feed
from .form import TuneForm, query_of
from .job import tune_job
from .records import Report
from .sweep import Sweep, Swept
from .view import report_view

_OFF = (
    "Live sweeps are off on this server: they hold the models for minutes, and the answer would be for its "
    "hardware. Run draftscope tune on your own machine, then open the report here."
)
_HELD = f"() => import(new URL('{STATIC}/tune/tune.js', document.baseURI)).then((view) => view.held())"
_GROWTH = 1.3  # each partial report is sent whole, so they are sent ever more rarely


class TuneTab(ResultTab[Report]):
    def __init__(self, site: Site) -> None:
        super().__init__(site, "tune", Report, report_view, query_of)
        with gr.Column(elem_classes="ds-form"):
            self._form = TuneForm(site.policy)
            with gr.Column(visible=site.policy.live_tune, elem_classes="ds-tune-inputs"):
                with gr.Row(elem_classes="ds-bar"):
                    self._form.add_models()
                    buttons = run_buttons("Tune")
                self._form.add_prompts()
            if not site.policy.live_tune:
                plain_text(_OFF, elem_id="tune-off")
            examples = self.add_examples("Open a saved report…")
            with gr.Accordion("Settings", open=False, visible=site.policy.live_tune):
                self._form.add_settings()
        view = self.add_viewer(self._form.restored, *examples)
        # The server keeps no report. To resume one, the browser hands it back through this box.
        self._held = gr.Textbox(visible="hidden")

        inputs = {*self._form.inputs}
        shared: dict[str, Any] = {"view": view, "buttons": buttons}
        site.wire("tune", self._run, triggers=[buttons[0].click], inputs=inputs, **shared)
        view.submit(None, None, self._held, js=_HELD)
        site.wire("tune", self._resume, triggers=[self._held.change], inputs={*inputs, self._held}, **shared)

    def _run(self, values: Values, request: gr.Request, feed: Feed) -> Iterator[None]:
        return self._follow(self._form.read(values), request, feed)

    def _resume(self, values: Values, request: gr.Request, feed: Feed) -> Iterator[None]:
        sweep, held = self._form.read(values), str(values[self._held]).partition("\n")[2]
        if len(held) > self.site.policy.upload_megabytes * 2**20:
            raise DraftscopeError("That report is too large to resume here. Use draftscope tune.")
        try:
            earlier = Report.model_validate_json(held)
        except ValidationError:
            raise DraftscopeError("That report is damaged. Start a new sweep.") from None
        if difference := sweep.difference(earlier):
            raise DraftscopeError(
                f"The inputs above are not this sweep's: {difference}. "
                "Put them back to resume it, or press Tune to start anew."
            )
        return self._follow(replace(sweep, earlier=earlier), request, feed)

    def _follow(self, sweep: Sweep, request: gr.Request, feed: Feed) -> Iterator[None]:
        latest, sent = None, 0
        for batch in self.site.follow(request, "tune", feed, tune_job, sweep):
            latest = next((event.report for event in reversed(batch) if isinstance(event, Swept)), latest)
            if latest and not latest.finished and len(latest.prompts) > _GROWTH * sent:
                sent = len(latest.prompts)
                # No plots yet: drawing them would take time from the passes being measured.
                self.opening(latest, "live", feed, view=report_view(latest, plots=False), running=True)
            yield
        if latest:
            self.opening(latest, "live", feed)

    def form_for(self, query: Mapping[str, str]) -> Shown:
        return self._form.showing(query) if "target" in query else {}
