"""What Explore, Compare and Tune share: a form above a viewer, recorded examples, saved files and links."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, Generic, TypeVar

import gradio as gr
from gradio.components import Component

from ..errors import DraftscopeError
from ..trace.reading import read_document
from ..trace.records import Document
from ..viewer.facts import View
from .controls import SMALL
from .recordings import recordings
from .site import OPENING, QUIET, Site
from .viewer import Feed, viewer

_Kind = TypeVar("_Kind", bound=Document)

Shown = dict[Component, Any]


class ResultTab(ABC, Generic[_Kind]):
    """A tab whose name is that of its folder of assets. It builds its form, then calls `add_viewer`."""

    def __init__(
        self,
        site: Site,
        name: str,
        kind: type[_Kind],
        view_of: Callable[[_Kind], View],
        query_of: Callable[[_Kind], dict[str, str]],
    ) -> None:
        self.view_of, self.query_of = view_of, query_of  # what is drawn of a result, and what its link holds
        self.site, self._name, self._kind = site, name, kind
        self._recordings = recordings(name, kind, site.load)
        self._recorded_view = cache(lambda recording: self.view_of(self._recordings[recording].document))
        self._opened = site.opened if isinstance(site.opened, kind) else None
        self.first = self._opened or next(iter(self._recordings.values())).document

    @abstractmethod
    def form_for(self, query: Mapping[str, str]) -> Shown:
        """It only fills the form, so a link can never start a run or a download."""

    def read(self, upload: Any) -> _Kind:
        return read_document(upload, self._kind)

    def add_examples(self, open_label: str, **options: Any) -> tuple[dict[str, gr.Button], gr.UploadButton]:
        with gr.Row(elem_classes="ds-examples"):
            looks: dict[str, Any] = SMALL | {"elem_classes": "ds-example"}
            buttons = {name: gr.Button(found.title, **looks) for name, found in self._recordings.items()}
            return buttons, gr.UploadButton(open_label, **SMALL, **options)

    def add_viewer(
        self, form: list[Component], examples: dict[str, gr.Button], upload: gr.UploadButton
    ) -> gr.HTML:
        site, name = self.site, self._name
        feed = self.opening(self._opened, "file") if self._opened else self._recorded(next(iter(examples)))
        view = viewer(f"{name}/{name}.js", feed, elem_id=name)

        def example(recording: str) -> Shown:
            query = self.query_of(self._recordings[recording].document)
            return self.form_for(query) | {view: self._recorded(recording).text}

        def open_file(path: Any) -> Shown:
            try:
                document = self.read(path)
                return self.form_for(self.query_of(document)) | {view: self.opening(document, "file").text}
            except DraftscopeError as error:
                return {view: Feed().add("error", text=str(error)).text}

        def restore(query: Mapping[str, str]) -> Shown:
            if "recording" not in query:
                return self.form_for(query)
            if query["recording"] not in self._recordings:
                raise DraftscopeError("This server has no recording by the name in the link.")
            return example(query["recording"])

        for recording, button in examples.items():
            site.interrupting(name, button.click).then(
                partial(example, recording), None, [*form, view], **QUIET
            )
        upload.upload(open_file, upload, [*form, view], **OPENING)  # first, since Gradio sends these in turn
        site.interrupting(name, upload.upload)
        site.restorers[name] = (restore, [*form, view])
        return view

    def opening(self, document: _Kind, origin: str, feed: Feed | None = None, **more: Any) -> Feed:
        """`feed`, or a new one, with the message that puts `document` on show."""
        fields = {"origin": origin, "link": self.query_of(document), **more}
        return (feed or Feed()).add("open", view=fields.pop("view", None) or self.view_of(document), **fields)

    def _recorded(self, name: str) -> Feed:
        return Feed().add(
            "open", view=self._recorded_view(name), origin="recording", link={"recording": name}
        )
