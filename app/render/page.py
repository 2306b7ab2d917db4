"""One HTML file that holds the viewer and its data, and needs no server."""

import base64
import html
import json
import re
from functools import cache
from pathlib import Path

import plotly

from ..paths import ASSETS
from ..trace.records import Comparison, Trace
from .views import comparison_view, run_view

PLOTLY = Path(plotly.__file__).parent / "package_data" / "plotly.min.js"
DATA_SLOT = '"@view@"'  # assets/viewer/saving.js fills the same slot in the browser

_STYLES = ("base", "tokens", "run", "compare")
_IMPORT = re.compile(r'from "\./([\w-]+)\.js"')
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'; img-src data: blob:"
)


def standalone_page(document: Trace | Comparison) -> str:
    view = run_view(document) if isinstance(document, Trace) else comparison_view(document)
    # With no "<" left, nothing in the data can close its script element.
    return page_shell().replace(DATA_SLOT, json.dumps(view).replace("<", "\\u003c"), 1)


def notebook_frame(document: Trace | Comparison) -> str:
    """The page in a frame, so that neither it nor the notebook can touch the other."""
    return (
        '<iframe title="Draftscope" sandbox="allow-scripts allow-downloads" '
        'style="width:100%;height:860px;border:0" '
        f'srcdoc="{html.escape(standalone_page(document))}"></iframe>'
    )


@cache
def page_shell() -> str:
    """The page with `DATA_SLOT` where its view goes."""
    styles = "".join((ASSETS / "styles" / f"{name}.css").read_text(encoding="utf-8") for name in _STYLES)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>Draftscope</title>
<script id="view" type="application/json">{DATA_SLOT}</script>
<script type="importmap">{json.dumps({"imports": _modules("standalone", {})})}</script>
<style>{styles}</style>
</head>
<body class="ds-page">
<main class="ds"></main>
<script>{PLOTLY.read_text(encoding="utf-8")}</script>
<script type="module">import "standalone";</script>
</body>
</html>
"""


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """A module and all that it imports, as data URLs. Those cannot resolve "./x.js", so it becomes "x"."""
    if name not in found:
        source = (ASSETS / "viewer" / f"{name}.js").read_text(encoding="utf-8")
        encoded = base64.b64encode(_IMPORT.sub(r'from "\1"', source).encode()).decode()
        found[name] = f"data:text/javascript;base64,{encoded}"
        for needed in _IMPORT.findall(source):
            _modules(needed, found)
    return found
