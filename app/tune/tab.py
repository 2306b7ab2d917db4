"""The Tune tab: which draft, and how long, on the visitor's prompts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import gradio as gr
from pydantic import ValidationError

from ..errors import DraftscopeError
from ..web.controls import follow_downloads, plain_text
from ..web.form import Shown
from ..web.results import ResultTab
from ..web.site import Site, Values, run_buttons
from ..web.viewer import Feed
from .form import TuneForm, query_of
from .job import tune_job
from .records import Report
from .sweep import Sweep, Swept
from .view import report_view

_OFF = (
    "Live sweeps are off on this server: they hold the models for minutes, and the answer would be for its "
    "hardware. Run draftscope tune on your own machine, then open the report here."
)
_GROWING = ("prompts", "skipped", "timings", "checks", "warnings")
_GROWTH = 1.3  # a partial report is drawn whole, and so ever more rarely. In between, only its additions go


class TuneTab(ResultTab[Report]):
    def __init__(self, site: Site) -> None:
        super().__init__(site, "tune", Report, report_view, query_of)
        with gr.Column(elem_classes="ds-form"):
            self._inputs = inputs = TuneForm(site.policy)
            with gr.Column(visible=site.policy.live_tune, elem_classes="ds-tune-inputs"):
                with gr.Row(elem_classes="ds-bar"):
                    inputs.add_models()
                    start, stop = run_buttons("Tune")
                inputs.add_prompts()
                note = plain_text("")
            if not site.policy.live_tune:
                plain_text(_OFF, elem_id="tune-off")
            self.add_examples("Open a saved report…")
            with gr.Accordion("Settings", open=False, visible=site.policy.live_tune):
                inputs.add_settings()
        self.add_viewer(inputs.boxes, [start.click], stop, inputs.models)
        follow_downloads(inputs.download_note, inputs.models, note, self.view)

    def run(self, values: Values, request: gr.Request, feed: Feed) -> Iterator[None]:
        sweep, sent = self._inputs.read(values), values[self.view]
        # The server keeps no report. To resume one, the browser hands it back.
        if isinstance(sent, dict) and "report" in sent:
            sweep = replace(sweep, earlier=self._earlier(sweep, str(sent["report"])))
        latest, drawn = None, 0
        for batch in self.site.follow(request, "tune", feed, tune_job, sweep):
            before = latest
            latest = next((event.report for event in reversed(batch) if isinstance(event, Swept)), latest)
            if latest and latest is not before and not latest.finished:
                if len(latest.prompts) > _GROWTH * drawn:
                    drawn = len(latest.prompts)
                    # No plots yet: drawing them would take time from the passes being measured.
                    feed.add("open", view=report_view(latest, plots=False), running=True, **_live(latest))
                elif before and drawn:
                    added = {name: getattr(latest, name)[len(getattr(before, name)) :] for name in _GROWING}
                    feed.add("grown", added=added)
            yield
        if latest:
            feed.add("open", view=report_view(latest), **_live(latest))

    def _earlier(self, sweep: Sweep, held: str) -> Report:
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
        return earlier

    def form_for(self, query: Mapping[str, str]) -> Shown:
        return self._inputs.showing(query) if "target" in query else {}

    def form_of(self, document: Report) -> Shown:
        return super().form_of(document) | self._inputs.showing_prompts(document)


def _live(report: Report) -> dict[str, Any]:
    return {"origin": "live", "link": query_of(report)}
