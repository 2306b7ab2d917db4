"""The recorders and benchmarks are too slow to run here, but they must keep up with the package."""

from importlib import import_module

import pytest

from .browsing import ROOT

PATHS = sorted(path for folder in ("scripts", "benchmarks") for path in (ROOT / folder).glob("[!_]*.py"))


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}.{path.stem}")
def test_it_imports_and_says_what_it_is_for(path):
    assert import_module(f"{path.parent.name}.{path.stem}").__doc__
