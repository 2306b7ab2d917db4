"""What every plot shares. Text colour comes from the page's CSS, so one figure serves both themes."""

import html
from typing import Any

import plotly.graph_objects as go

TARGET = "#3472d8"
DRAFT = "#df8b0a"
ACCEPTED = "#2f9e63"
NEUTRAL = "#8a93a2"
PALE = "rgba(138, 147, 162, 0.45)"
GRID = "rgba(138, 147, 162, 0.22)"

Figure = dict[str, Any]


def text(value: str) -> str:
    """plotly reads tags and %{...} in its labels; this keeps a name from being either."""
    return html.escape(value, quote=False).replace("%{", "%&#123;").replace("$", "&#36;")


def figure(
    traces: list[Any], *, x: dict[str, Any], y: dict[str, Any], height: int = 250, **layout: Any
) -> Figure:
    """A figure as plain JSON. `x` and `y` are axis settings, where `title` is a string."""
    axes = {
        name: {
            "gridcolor": GRID,
            "zeroline": False,
            "fixedrange": True,
            "automargin": True,
            **axis,
            "title": {"text": axis.get("title", ""), "standoff": 8, "font": {"size": 12}},
        }
        for name, axis in (("xaxis", x), ("yaxis", y))
    }
    defaults = {
        "template": "none",
        "height": height,
        "margin": {"l": 8, "r": 12, "t": 8, "b": 8},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"family": "IBM Plex Sans, system-ui, sans-serif", "size": 12},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "#1c2230", "bordercolor": "#1c2230", "font": {"color": "#ffffff"}},
    }
    # go.Figure would validate every point a second time.
    data = [trace.to_plotly_json() for trace in traces]
    return {"data": data, "layout": go.Layout(defaults | axes | layout).to_plotly_json()}
