"""Gathers the features' tabs into the page."""

from pathlib import Path

from .api import load
from .compare.tab import CompareTab
from .explore.tab import ExploreTab
from .export.standalone import page_shell
from .learn.tab import LearnTab
from .tune.tab import TuneTab
from .web.server import Page, Tab, build_page, serve_page

_TABS = {
    "learn": Tab("Learn", LearnTab),
    "explore": Tab("Explore", ExploreTab, ("trace",)),
    "compare": Tab("Compare", CompareTab, ("comparison",)),
    "tune": Tab("Tune", TuneTab, ("report", "server report")),
}


def build(*, host: str | None = None, opened: Path | None = None) -> Page:
    return build_page(_TABS, load, host, opened)


def launch(page: Page, *, port: int | None = None, block: bool = True) -> str:
    return serve_page(page, page_shell, port=port, block=block)
