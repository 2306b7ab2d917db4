"""The box for a server's key, which stays with the address beside which it was typed."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gradio as gr
from gradio.components import Component

from ..errors import DraftscopeError
from ..servers.address import Address
from .site import Values

_REMEMBER = "(...urls) => urls.join('\\n')"
# This shows the visitor what `for_server` decides.
_CLEAR_IF_MOVED = """(typedFor, ...urls) => {
    const origin = (url) => URL.parse(url?.includes("://") ? url : `http://${url ?? ""}`)?.origin;
    const theirs = typedFor.split("\\n").map(origin).filter(Boolean);
    return urls.some((url) => theirs.includes(origin(url))) ? { __type__: "update" } : "";
}"""


class KeyBox:
    def __init__(self, urls: Sequence[Any], **looks: Any) -> None:
        self.box = gr.Textbox(
            "", label="Server key", info="For this server only. Never saved", type="password", **looks
        )
        self._typed_for = gr.Textbox("", visible=False)
        # These go with a run, but are no part of the form, which the browser stores.
        self.sent: list[Component] = [self.box, self._typed_for]
        self.box.change(None, list(urls), self._typed_for, js=_REMEMBER)
        gr.on([url.change for url in urls], None, [self._typed_for, *urls], self.box, js=_CLEAR_IF_MOVED)

    def for_server(self, url: str, values: Values) -> str | None:
        """The typed key, unless a link, a saved run or an edit has since put another server in the form."""
        origin = Address.parse(url).origin
        for typed in (values[self._typed_for] or "").splitlines():
            with suppress(DraftscopeError):  # the box was empty, or half filled in
                if Address.parse(typed).origin == origin:
                    return values[self.box]
        return None
