"""The browser's files that the page and an export both need."""

from pathlib import Path

import plotly

from ..paths import ASSETS

PLOTLY = Path(plotly.__file__).parent / "package_data" / "plotly.min.js"


def stylesheets(*folders: str) -> list[Path]:
    """Those of some folders of assets, or of all, in the order in which they apply."""
    found = (file for folder in folders or "*" for file in ASSETS.glob(f"{folder}/*.css"))
    return sorted(found, key=lambda file: file.name)
