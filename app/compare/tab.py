"""The Compare tab: up to four pairs on one prompt."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gradio as gr

from ..errors import DraftscopeError
from ..loading.requests import Request
from ..trace.reading import read_document
from ..trace.records import Trace
from ..trace.settings import Settings, checked
from ..web.controls import (
    ALL_SETTINGS,
    SMALL,
    UNUSED,
    PairPicker,
    SettingsControls,
    follow_downloads,
    plain_text,
)
from ..web.links import query_of, request_in
from ..web.results import ResultTab, Shown
from ..web.routes import answer, options_of, route_request
from ..web.site import QUIET, Site, Values, run_buttons
from ..web.viewer import Feed
from .job import Entry, check_entries, compare_job, labels
from .records import MOST_COLUMNS, Column, Comparison
from .view import comparison_view

_PER_COLUMN = ("draft_length", "min_confidence", "temperature", "draft_argmax", "kernel")


class CompareTab(ResultTab[Comparison]):
    def __init__(self, site: Site) -> None:
        super().__init__(site, "compare", Comparison, comparison_view, _query)
        policy, start = site.policy, _requests(self.query_of(self.first))
        offered = {(pair.target, pair.draft): name for name, pair in policy.pairs.items()}
        names = [offered.get((request.target, request.draft), UNUSED) for request in start]

        self._columns: list[tuple[PairPicker, SettingsControls]] = []
        with gr.Column(elem_classes="ds-form"):
            with gr.Row(elem_classes="ds-bar"):
                self._prompt = gr.Textbox(
                    start[0].prompt if start else "", label="Prompt", max_lines=8, min_width=260
                )
                buttons = run_buttons("Compare")
            with gr.Row(elem_classes="ds-pairs"):
                for number, name in enumerate([*names, *[UNUSED] * MOST_COLUMNS][:MOST_COLUMNS], start=1):
                    self._add_column(number, name)
            note = plain_text("")
            examples = self.add_examples("Open saved files…", file_count="multiple")
            with gr.Accordion("Settings for all", open=False):
                self._shared = SettingsControls(policy)
                with gr.Row(elem_classes="ds-settings"):
                    self._shared.add(name for name in ALL_SETTINGS if name not in _PER_COLUMN)
                self._add_files()

        form = [self._prompt, *self._shared.inputs.values()]
        form += [box for pair, settings in self._columns for box in (*pair.inputs, *settings.inputs.values())]
        triggers = [buttons[0].click, self._prompt.submit]
        view = self.add_viewer(form, *examples)
        site.wire(
            "compare", self._run, triggers=triggers, inputs={*form, self._files}, view=view, buttons=buttons
        )
        follow_downloads(policy, [pair for pair, _ in self._columns], note)

        def compare(prompt: str, columns: list, options: dict | None = None) -> Iterator[dict]:
            """Run 2 to 4 columns and return the comparison. A column is a pair's name, or its own options."""
            yield from answer(site, compare_job, lambda: _route_requests(site, prompt, columns, options))

        gr.api(compare, api_name="compare", concurrency_limit=None)

    def _add_column(self, number: int, name: str) -> None:
        with gr.Column(min_width=220):
            pair = PairPicker(self.site.policy, name, label=f"Pair {number}", optional=True)
            pair.add_own_models()
            settings = SettingsControls(self.site.policy)
            with gr.Accordion(f"Settings for pair {number}", open=False):
                settings.add(_PER_COLUMN)
        self._columns.append((pair, settings))

    def _add_files(self) -> None:
        with gr.Row(elem_classes="ds-bar"):
            self._files = gr.UploadButton("Add saved runs as columns…", file_count="multiple", **SMALL)
            remove = gr.Button("Remove them", visible=False, **SMALL)
            names = plain_text("")

        def listed(paths: list[str] | None) -> tuple[str, Any]:
            return ", ".join(Path(path).name for path in paths or []), gr.update(visible=bool(paths))

        self._files.upload(listed, self._files, [names, remove], **QUIET)
        remove.click(lambda: (None, *listed(None)), None, [self._files, names, remove], **QUIET)

    def _entries(self, values: Values) -> list[Entry]:
        entries: list[Entry] = []
        for pair, own in self._columns:
            if values[pair.pair] != UNUSED:
                target, draft = pair.read(values)
                settings = checked(Settings, **self._shared.read(values), **own.read(values))
                request = checked(
                    Request, prompt=values[self._prompt] or "", target=target, draft=draft, settings=settings
                )
                entries.append(self.site.policy.check(request))
        paths = values[self._files] or []
        check_entries([*entries, *paths])
        return entries + [read_document(path, Trace) for path in paths]

    def _run(self, values: Values, request: gr.Request, feed: Feed) -> Iterator[None]:
        latest = None
        for batch in self.site.follow(request, "compare", feed, compare_job, self._entries(values)):
            for latest in (event for event in batch if isinstance(event, Comparison)):
                self.opening(latest, "live", feed, running=True)
            yield
        if latest:
            feed.add("finish")

    def read(self, upload: list[str]) -> Comparison:
        """One saved comparison, or several saved runs side by side. No model is needed for either."""
        if len(upload) > 1:
            check_entries(upload)
        documents = [read_document(path, Trace, Comparison) for path in upload]
        if len(documents) == 1 and isinstance(documents[0], Comparison):
            return documents[0]
        traces = [trace for found in documents for trace in _traces(found)]
        check_entries(traces)
        return Comparison(
            columns=[
                Column(label=label, trace=trace) for label, trace in zip(labels(traces), traces, strict=True)
            ]
        )

    def form_for(self, query: Mapping[str, str]) -> Shown:
        if not (requests := _requests(query)):
            return {}
        shown = {self._prompt: requests[0].prompt, **self._shared.showing(requests[0].settings)}
        shown |= {pair.pair: UNUSED for pair, _ in self._columns}
        for (pair, settings), request in zip(self._columns, requests, strict=False):
            shown |= pair.showing(request.target, request.draft) | settings.showing(request.settings)
        return shown


def _route_requests(site: Site, prompt: str, columns: object, options: object) -> list[Request]:
    if not isinstance(columns, list):
        raise DraftscopeError("columns must be a list of pair names or of objects.")
    check_entries(columns)
    own = [{"pair": column} if isinstance(column, str) else options_of(column) for column in columns]
    return [route_request(site, prompt, options_of(options) | column) for column in own]


def _traces(found: Trace | Comparison) -> list[Trace]:
    return [found] if isinstance(found, Trace) else [column.trace for column in found.columns if column.trace]


def _requests(query: Mapping[str, str]) -> list[Request]:
    return [request for number in range(1, MOST_COLUMNS + 1) if (request := request_in(query, str(number)))]


def _query(document: Comparison) -> dict[str, str]:
    columns = (query_of(trace, str(number)) for number, trace in enumerate(_traces(document), start=1))
    return {name: value for column in columns for name, value in column.items()}
