"""The component that hosts a JavaScript view, and the feed that updates it."""

import json
import secrets
from collections.abc import Iterable
from typing import Any, Self

import gradio as gr
from pydantic_core import PydanticSerializationError, to_json

from ..trace.events import Status
from ..version import VERSION

STATIC = f"draftscope-{VERSION}"  # versioned, so that no browser keeps an older release's scripts

# The template never holds data: Gradio would evaluate it as JavaScript.
# Gradio takes an event of ours only if this script quotes its name.
_ON_LOAD = """
// Events: "fill", "follow", "redraw", "refresh".
const load = (path) => import(new URL(`%s/${path}`, document.baseURI));
Promise.all([load("web/feed.js"), load(%s)]).then(([feed, view]) => {
  const send = (name, sent = {}) => trigger(name, { sent });
  const read = feed.reader(view.mount(element.querySelector(".ds"), send));
  read(props.value);
  watch("value", () => read(props.value));
});
"""


class Feed:
    """JSON Lines that only ever grow, because only then does Gradio stream just the new part."""

    def __init__(self, *, job: bool = False) -> None:
        self.text = ""
        self.add("begin", id=secrets.token_hex(8), job=job)

    def add(self, kind: str, /, **fields: Any) -> Self:
        message = {"type": kind, **fields}
        try:
            line = to_json(message, ensure_ascii=True).decode()  # several times faster on a long trace
        except PydanticSerializationError:  # half a character, as an error may quote from bad input
            line = json.dumps(message)
        self.text += line.replace("<", "\\u003c") + "\n"
        return self

    def add_statuses(self, events: Iterable[object]) -> None:
        """The notable statuses of a batch, and the last of the rest."""
        statuses = [event for event in events if isinstance(event, Status)]
        for status in statuses:
            if status.notable:
                self.add("note", text=status.text)
            elif status is statuses[-1]:
                self.add("status", text=status.text, fraction=status.fraction)


def script(module: str, call: str) -> str:
    """A listener's `js` that makes `call` on a module under assets/. `values` are the listener's inputs."""
    return f"async (...values) => (await import(new URL('{STATIC}/{module}', document.baseURI))).{call}"


def viewer(module: str, feed: Feed, *, elem_id: str) -> gr.HTML:
    """`module` is a path under assets/. Its `mount(root, trigger)` returns a taker of messages."""
    return gr.HTML(
        feed.text,
        html_template='<div class="ds"></div>',
        js_on_load=_ON_LOAD % (STATIC, json.dumps(module)),
        apply_default_css=False,
        elem_id=elem_id,
    )


def sent_with(event: gr.EventData) -> dict[str, Any]:
    """What a view sent with its event. Anyone can send one, so its fields are unchecked."""
    try:
        return dict(event.sent)
    except (AttributeError, TypeError, ValueError):
        return {}
