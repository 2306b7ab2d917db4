"""The Compare tab: up to four pairs on one prompt."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.components import Component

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
    example_buttons,
    follow_downloads,
    plain_text,
)
from ..web.links import known_recording, query_of, request_in, request_of
from ..web.recordings import recordings
from ..web.routes import answer, options_of, route_request
from ..web.site import OPENING, QUIET, Site, Values, run_buttons
from ..web.viewer import Feed, viewer
from .job import Entry, check_entries, compare_job, labels
from .records import MOST_COLUMNS, Column, Comparison
from .view import comparison_view

_PER_COLUMN = ("draft_length", "min_confidence", "temperature", "draft_argmax", "kernel")


class CompareTab:
    def __init__(self, site: Site) -> None:
        self._site, policy = site, site.policy
        self._recordings = recordings("compare", Comparison, site.load)
        self._recorded_view = cache(lambda name: comparison_view(self._recordings[name].document))
        first = next(iter(self._recordings))
        opened = site.opened if isinstance(site.opened, Comparison) else None
        start = _requests(opened or self._recordings[first].document)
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
            with gr.Row(elem_classes="ds-examples"):
                examples = example_buttons({name: found.title for name, found in self._recordings.items()})
                upload = gr.UploadButton("Open saved files…", file_count="multiple", **SMALL)
            with gr.Accordion("Settings for all", open=False):
                self._shared = SettingsControls(policy)
                with gr.Row(elem_classes="ds-settings"):
                    self._shared.add(name for name in ALL_SETTINGS if name not in _PER_COLUMN)
                self._add_files()
        feed = _saved(opened, "file") if opened else self._recorded(first)
        self._view = viewer("compare/compare.js", feed, elem_id="compare")

        form = [self._prompt, *self._shared.inputs.values()]
        form += [box for pair, settings in self._columns for box in (*pair.inputs, *settings.inputs.values())]
        triggers = [buttons[0].click, self._prompt.submit]
        site.wire(
            "compare",
            self._run,
            triggers=triggers,
            inputs={*form, self._files},
            view=self._view,
            buttons=buttons,
        )
        outputs = [*form, self._view]
        for name, button in examples.items():
            site.interrupting("compare", button.click).then(
                partial(self._example, name), None, outputs, **QUIET
            )
        site.interrupting("compare", upload.upload).then(_open, upload, self._view, **OPENING)
        follow_downloads(policy, [pair for pair, _ in self._columns], note)
        site.restorers["compare"] = (self._restore, outputs)

        def compare(prompt: str, columns: list, options: dict | None = None) -> Iterator[dict]:
            """Run 2 to 4 columns and return the comparison. A column is a pair's name, or its own options."""
            yield from answer(site, compare_job, lambda: _route_requests(site, prompt, columns, options))

        gr.api(compare, api_name="compare", concurrency_limit=None)

    def _add_column(self, number: int, name: str) -> None:
        with gr.Column(min_width=220):
            pair = PairPicker(self._site.policy, name, label=f"Pair {number}", optional=True)
            pair.add_own_models()
            settings = SettingsControls(self._site.policy)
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
                entries.append(self._site.policy.check(request))
        paths = values[self._files] or []
        check_entries([*entries, *paths])
        return entries + [read_document(path, Trace) for path in paths]

    def _run(self, values: Values, request: gr.Request, feed: Feed) -> Iterator[None]:
        latest = None
        for batch in self._site.follow(request, "compare", feed, compare_job, self._entries(values)):
            for latest in (event for event in batch if isinstance(event, Comparison)):
                feed.add(
                    "open", view=comparison_view(latest), origin="live", link=_query(latest), running=True
                )
            yield
        if latest:
            feed.add("finish")

    def _recorded(self, name: str) -> Feed:
        return Feed().add(
            "open", view=self._recorded_view(name), origin="recording", link={"recording": name}
        )

    def _example(self, name: str) -> dict[Component, Any]:
        return self._showing(_requests(self._recordings[name].document)) | {
            self._view: self._recorded(name).text
        }

    def _restore(self, query: Mapping[str, str]) -> dict[Component, Any]:
        if "recording" in query:
            return self._example(known_recording(query, self._recordings))
        found = (request_in(query, str(number)) for number in range(1, MOST_COLUMNS + 1))
        return self._showing([request for request in found if request])

    def _showing(self, requests: list[Request]) -> dict[Component, Any]:
        if not requests:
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


def _traces(comparison: Comparison) -> list[Trace]:
    return [column.trace for column in comparison.columns if column.trace]


def _requests(comparison: Comparison) -> list[Request]:
    return [request_of(trace) for trace in _traces(comparison)]


def _query(comparison: Comparison) -> dict[str, str]:
    columns = (query_of(trace, str(number)) for number, trace in enumerate(_traces(comparison), start=1))
    return {name: value for column in columns for name, value in column.items()}


def _saved(comparison: Comparison, origin: str) -> Feed:
    return Feed().add("open", view=comparison_view(comparison), origin=origin, link=_query(comparison))


def _open(paths: list[str]) -> str:
    """One saved comparison, or several saved runs side by side. No model is needed for either."""
    try:
        if len(paths) > 1:
            check_entries(paths)
        documents = [read_document(path, Trace, Comparison) for path in paths]
        if len(documents) == 1 and isinstance(documents[0], Comparison):
            return _saved(documents[0], "file").text
        traces = [
            trace
            for found in documents
            for trace in ([found] if isinstance(found, Trace) else _traces(found))
        ]
        check_entries(traces)
    except DraftscopeError as error:
        return Feed().add("error", text=str(error)).text
    columns = [Column(label=label, trace=trace) for label, trace in zip(labels(traces), traces, strict=True)]
    return _saved(Comparison(columns=columns), "file").text
