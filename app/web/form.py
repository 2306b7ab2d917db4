"""A tab's form, as the browser sees it: values by name, which it reads, keeps and puts back by itself."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gradio as gr
from gradio.components import Component

from .viewer import script

Shown = dict[Component, Any]


class Missing(NamedTuple):
    """Stands for a value that the form cannot hold."""

    reason: str
    nearest: Any = None  # None leaves the box as it is


class When(NamedTuple):
    """A box counts only while `box` holds `value`, or, if not `holds`, while it holds anything else."""

    box: Component
    value: str
    holds: bool = True


class Form:
    def __init__(self, tab: str, boxes: Sequence[Component], used: Mapping[Component, When]) -> None:
        self._used = used
        self._tab, self.boxes = tab, list(boxes)
        seen: Counter[str | None] = Counter()
        self._names: dict[Component, str] = {}
        for box in boxes:
            seen[box.label] += 1  # type: ignore[index]
            self._names[box] = f"{box.label}#{seen[box.label]}"  # type: ignore[index]

    def start_with(self, shown: Shown) -> None:
        for box, value in _held(shown).items():
            box.value = value

    def values(self) -> dict[str, Any]:
        return {name: box.value for box, name in self._names.items()}

    def fields(self, shown: Shown) -> dict[str, Any]:
        """What a message says of the form that asks for its result."""
        reasons = (value.reason for value in shown.values() if isinstance(value, Missing))
        form = {self._names[box]: value for box, value in _held(shown).items()}
        return {"form": form, "missing": [*dict.fromkeys(reasons)]}

    def call(self, method: str) -> str:
        """A listener's `js` that calls the tab's stage, where `values` are the listener's inputs."""
        return script("web/stage.js", f"stageOf('{self._tab}')?.{method}")

    def mirror_in(self, view: gr.HTML) -> None:
        changes = [box.change for box in self.boxes]  # type: ignore[attr-defined]
        gr.on(changes, None, self.boxes, js=self.call("form.changed(values)"))
        filling = view.fill(None, None, self.boxes, js=self.call("form.wanted()"))
        filling.then(None, self.boxes, js=self.call("form.filled(values)"))


def _held(shown: Shown) -> Shown:
    kept = {box: value for box, value in shown.items() if not isinstance(value, Missing) or value.nearest}
    return {box: value.nearest if isinstance(value, Missing) else value for box, value in kept.items()}
