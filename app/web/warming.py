"""When the page gets ready for a first run: it compiles from its launch, and loads from its first visit."""

import os
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import find_spec

from ..errors import DraftscopeError
from ..loading.catalogue import on_zero_gpu
from ..loading.compiling import COMPILER
from ..runs.requests import RunRequest
from ..runs.warming import can_load_offline, warm_up
from .site import Site


class WarmUp:
    def __init__(self, site: Site) -> None:
        self._site = site

    def on_launch(self) -> None:
        if self.request:
            COMPILER.start()

    def on_visit(self) -> None:
        if self.request:
            self._site.queue.warm_up(partial(warm_up, self.request))

    @cached_property
    def request(self) -> RunRequest | None:
        """None where the page may be there only for viewing. ZeroGPU runs nothing in this process."""
        site = self._site
        off = os.environ.get("DRAFTSCOPE_WARM_UP", "").strip().lower() in ("0", "false", "no", "off")
        if off or on_zero_gpu() or site.opened or not site.untouched_request or not find_spec("torch"):
            return None
        with suppress(
            DraftscopeError
        ):  # the host's limits may refuse the form, or a model's folder be broken
            request = site.untouched_request()
            if request.needs_models and (can_load_offline(request) or not site.policy.hosted):
                return request
        return None
