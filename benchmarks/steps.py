"""For scripts, which have no progress to show."""

from collections.abc import Generator
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def finished(work: Generator[Any, None, _Result]) -> _Result:
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value
