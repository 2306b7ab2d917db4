"""Gathers the features' Python calls. `docs/reference.md` lists their arguments."""

from os import PathLike
from typing import Any

from .compare.api import compare
from .compare.records import Comparison
from .explore.api import run
from .learn.api import inspect
from .trace.reading import read_document
from .trace.records import Trace, notebook_html
from .tune.api import tune
from .tune.records import Report

__all__ = ["compare", "inspect", "load", "run", "tune"]


def load(path: str | PathLike[str]) -> Any:
    """Open a saved `Trace`, `Comparison` or `Report`. Needs no model and no torch."""
    return read_document(path, Trace, Comparison, Report)


@notebook_html.register
def _viewer(document: Trace | Comparison) -> str:
    from .export.standalone import notebook_frame

    return notebook_frame(document)
