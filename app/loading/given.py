"""Models and drafters that a Python caller passes as objects. For one call, each has a name."""

import re
import threading
from collections.abc import Callable
from itertools import count
from typing import Any

from ..errors import DraftscopeError

_LOADED = re.compile(r" \(loaded(?: \d+)?\)$")
_objects: dict[str, Any] = {}
_naming = threading.Lock()


def given_model(name: str) -> tuple[Any, Any] | None:
    """The model and its tokenizer."""
    found = _objects.get(name)
    return found if isinstance(found, tuple) else None


def given_drafter(name: str) -> Callable[..., Any] | None:
    found = _objects.get(name)
    return None if isinstance(found, tuple) else found


def source_name(name: str) -> str:
    """What a model that was passed in had been loaded from."""
    return _LOADED.sub("", name)


def unregister(name: str) -> None:
    del _objects[name]


def register(thing: Any) -> str:
    if isinstance(thing, tuple):
        stem, mark = getattr(thing[0], "name_or_path", "") or type(thing[0]).__name__, "loaded"
    elif hasattr(thing, "forward"):
        raise DraftscopeError("A loaded model needs its tokenizer. Pass them together: (model, tokenizer).")
    elif callable(thing) and not isinstance(thing, type):
        stem, mark = getattr(thing, "__name__", type(thing).__name__).strip("<>"), "yours"
    else:
        raise DraftscopeError(
            "A target or draft is a name, a folder or (model, tokenizer). A draft may also be a function of "
            f"(ids, limit). This is {type(thing).__name__}."
        )
    with _naming:
        marks = (mark if n == 1 else f"{mark} {n}" for n in count(1))
        name = next(name for own in marks if (name := f"{stem} ({own})") not in _objects)
        _objects[name] = thing
    return name
