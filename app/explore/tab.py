"""The Explore tab: one prompt, one pair, every round."""

from collections.abc import Iterator, Mapping
from functools import partial

import gradio as gr

from ..loading.requests import Request
from ..trace.events import RoundPlayed, TraceCollector
from ..trace.records import Trace
from ..trace.settings import Settings, checked
from ..web.controls import ALL_SETTINGS, SMALL, PairPicker, SettingsControls, follow_downloads, plain_text
from ..web.links import query_of, request_in
from ..web.results import ResultTab, Shown
from ..web.routes import answer, options_of, route_request
from ..web.site import Site, Values, run_buttons
from ..web.viewer import Feed
from .job import check_job, run_job
from .view import run_view


class ExploreTab(ResultTab[Trace]):
    def __init__(self, site: Site) -> None:
        super().__init__(site, "explore", Trace, run_view, query_of)
        policy = site.policy
        with gr.Column(elem_classes="ds-form"):
            with gr.Row(elem_classes="ds-bar"):
                self._prompt = gr.Textbox(
                    self.first.prompt, label="Prompt", max_lines=8, scale=5, min_width=260
                )
                self._pair = PairPicker(policy, policy.default_pair.name)
                self._settings = SettingsControls(policy)
                self._settings.add(["draft_length"])
                buttons = run_buttons()
            with gr.Row(elem_classes="ds-bar"):
                self._pair.add_own_models()
            note = plain_text("")
            examples = self.add_examples("Open a saved run…")
            with gr.Accordion("Settings", open=False), gr.Row(elem_classes="ds-settings"):
                self._settings.add(ALL_SETTINGS)
                self._baseline = gr.Checkbox(
                    True, label="Time the target alone", info="Needed for the speed-up"
                )
                check = gr.Button("Check the models", visible=not policy.hosted, **SMALL)

        form = [self._prompt, *self._pair.inputs, *self._settings.inputs.values()]
        wire = partial(site.wire, inputs={*form, self._baseline}, view=self.add_viewer(form, *examples))
        wire("explore", self._run, triggers=[buttons[0].click, self._prompt.submit], buttons=buttons)
        wire("check", self._check, triggers=[check.click])
        follow_downloads(policy, [self._pair], note)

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
        return self.site.policy.check(
            checked(Request, target=target, draft=draft, settings=settings, **fields)
        )

    def _run(self, values: Values, request: gr.Request, feed: Feed) -> Iterator[None]:
        collector, opened = TraceCollector(), False
        for batch in self.site.follow(request, "explore", feed, run_job, self._request(values)):
            for event in batch:
                collector.add(event)
                if isinstance(event, RoundPlayed):
                    feed.add("round", round=event.round.model_dump(mode="json"), labels=event.labels)
                elif isinstance(event, Trace) and not opened:
                    opened = True
                    self.opening(event, "live", feed, running=True)
            yield
        if trace := collector.trace():
            view = run_view(trace)
            del view["trace"]["rounds"]  # the browser has them
            feed.add("finish", view=view)

    def _check(self, values: Values, request: gr.Request, feed: Feed) -> Iterator[object]:
        return self.site.follow(request, "check", feed, check_job, self._request(values))

    def form_for(self, query: Mapping[str, str]) -> Shown:
        if (request := request_in(query)) is None:
            return {}
        pair = self._pair.showing(request.target, request.draft)
        return {self._prompt: request.prompt, **pair, **self._settings.showing(request.settings)}
