"""The lesson's plots. The browser adds the lines that follow a slider."""

from collections.abc import Mapping

import plotly.graph_objects as go

from ..viewer.figure import ACCEPTED, NEUTRAL, TARGET, Figure, figure
from .analysis import LONGEST, Point
from .records import PassCosts

_SLOWER = "#cf3325"
_EVEN = {"mode": "lines", "name": "break-even", "line": {"color": _SLOWER, "dash": "dash", "width": 1.5}}
_FAR = 100


def cost_curves(costs: PassCosts, knee: int | None = None) -> Figure:
    """In target steps, so that two kernels share a scale. The flat stretch, up to `knee`, is shaded."""
    lines = [
        go.Scatter(
            x=list(range(1, len(times) + 1)),
            y=[seconds / costs.a_pass_each[0] for seconds in times],
            customdata=[1000 * seconds for seconds in times],
            name=name,
            mode="lines+markers",
            line={"color": colour, "dash": dash},
            marker={"size": 5},
            hovertemplate="%{customdata:.0f} ms<extra></extra>",
        )
        for name, times, colour, dash in (
            ("a pass each", costs.a_pass_each, NEUTRAL, "dash"),
            ("one pass", costs.one_pass, TARGET, "solid"),
        )
    ]
    x = {"title": "positions", "dtick": 1, "showgrid": False, "range": [0.5, len(costs.one_pass) + 0.5]}
    y = {"title": "time, in target steps", "range": [0, 6.4], "dtick": 1}
    if knee is None:
        return figure(lines, x=x, y=y, height=300)
    flat = {"type": "rect", "x0": 0.5, "x1": knee + 0.5, "y0": 0, "y1": 6.4, "layer": "below"}
    shade = {"fillcolor": ACCEPTED, "opacity": 0.13, "line": {"width": 0}}
    notes = [
        {"text": words, "x": place, "y": 0.45, "showarrow": False}
        for words, place in (
            ("nearly flat", (1 + knee) / 2),
            ("climbing", (knee + 1 + len(costs.one_pass)) / 2),
        )
    ]
    return figure(lines, x=x, y=y, height=300, shapes=[flat | shade], annotations=notes)


def length_axes() -> Figure:
    even = go.Scatter(x=[0, _FAR], y=[1, 1], hoverinfo="skip", **_EVEN)
    x = {"title": "draft length γ", "range": [0.5, LONGEST + 0.5], "dtick": 2, "showgrid": False}
    return figure([even], x=x, y={"title": "speed-up", "ticksuffix": "×"}, height=300)


def run_map(points: Mapping[str, Point]) -> Figure:
    """Yield against cost. A speed-up is a slope here, so runs of any γ, c and v share one map."""
    twice = go.Scatter(
        x=[0, _FAR],
        y=[0, 2 * _FAR],
        mode="lines",
        name="2×",
        line={"color": NEUTRAL, "dash": "dot", "width": 1.5},
        hoverinfo="skip",
    )
    runs = go.Scatter(
        x=[point.cost for point in points.values()],
        y=[point.tokens for point in points.values()],
        text=list(points),
        customdata=[point.tokens / point.cost for point in points.values()],
        mode="markers+text",
        marker={
            "color": [ACCEPTED if point.tokens >= point.cost else _SLOWER for point in points.values()],
            "size": 17,
        },
        showlegend=False,
        textfont={"color": "#ffffff", "size": 11, "weight": 600},
        hovertemplate="%{text}: %{customdata:.2f}×<extra></extra>",
    )
    even = go.Scatter(x=[0, _FAR], y=[0, _FAR], hoverinfo="skip", **_EVEN)
    x, y = {"title": "a round's cost, γc + v"}, {"title": "tokens a round, E"}
    return figure([even, twice, runs], x=x, y=y, height=300)
