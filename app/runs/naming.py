"""Gives the objects that a Python caller passes their names, for the length of one call."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

from ..loading.given import given_model, register, unregister
from .jobs import LOCK, shared_pool

Given = str | PathLike[str] | tuple[Any, Any] | Callable[[list[int], int], Iterable[int]]


@contextmanager
def naming() -> Iterator[Callable[[Any], Any]]:
    """Gives a function from a target or draft, in any form, to its name. A list gives a list."""
    names: dict[tuple[int, ...], str] = {}

    def name(thing: Any) -> Any:
        if thing is None or isinstance(thing, str | PathLike):
            return thing
        if isinstance(thing, list | tuple) and not _is_model_pair(thing):
            return [*map(name, thing)]
        thing = tuple(thing) if _is_model_pair(thing) else thing
        key = tuple(map(id, thing)) if isinstance(thing, tuple) else (id(thing),)
        if key not in names:
            names[key] = register(thing)
        return names[key]

    try:
        yield name
    finally:
        # The caller may train the model before the next call, so nothing made from it is kept.
        if models := [one for one in names.values() if given_model(one)]:
            with LOCK:
                shared_pool().forget(models)
        for one in names.values():
            unregister(one)


def _is_model_pair(thing: Any) -> bool:
    return isinstance(thing, list | tuple) and len(thing) == 2 and hasattr(thing[0], "forward")
