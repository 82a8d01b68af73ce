"""A figure of many small panels, laid out in one go. plotly's own subplots take 10 ms or more for each."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from plotly.graph_objects import Figure

from dosekit._app import report
from pkpd._plots.courses import GREY

Part = dict[str, object]
"""A trace or an axis, as plotly's JSON."""

MAX_POINTS = 3000
"""In one panel. More would only hide one another."""

_ACROSS = 0.085
"""The gap between two columns, as a share of the figure's width."""
_BETWEEN_ROWS = 78  # pixels: room for one row's tick labels and axis title, and the next one's heading
_TOP = 50  # which keeps the first headings clear of plotly's buttons
_TITLE = 14
_BOTTOM = 56
_TREND_COLOUR = 3
_TREND_POINTS = 25
_TREND_SPAN = 2 / 3
"""The share of the points behind each value of a trend, as is usual for a local regression."""
_FEWEST_FOR_A_TREND = 12


class Panel(NamedTuple):
    traces: Sequence[Part]
    x: Part
    y: Part
    heading: str = ""


def axis(title: str, log: bool = False, **more: object) -> Part:
    scale: Part = {"type": "log", "tickformat": "~g", "dtick": "D2"} if log else {}
    return {"title": {"text": report.label(title), "standoff": 6}, "automargin": False, **scale, **more}


def grid(panels: Sequence[Panel], columns: int, height: int, title: str = "") -> Figure:
    """`height` is that of one panel, in pixels."""
    rows = -(-len(panels) // columns)
    inner = rows * height + (rows - 1) * _BETWEEN_ROWS
    width = (1 - (columns - 1) * _ACROSS) / columns
    top = _TOP + _TITLE * bool(title)
    layout: dict[str, object] = {
        "template": report.style(),
        "title": {"text": report.label(title), "y": 1, "yanchor": "top", "pad": {"t": 12}},
        "height": top + inner + _BOTTOM,
        "margin": {"t": top, "b": _BOTTOM},
        "showlegend": False,
    }
    traces = []
    headings = []
    for k, panel in enumerate(panels):
        row, column = divmod(k, columns)
        left = column * (width + _ACROSS)
        upper = 1 - row * (height + _BETWEEN_ROWS) / inner
        suffix = k + 1 if k else ""
        layout[f"xaxis{suffix}"] = {**panel.x, "domain": [left, min(left + width, 1)], "anchor": f"y{suffix}"}
        lower = max(upper - height / inner, 0)
        layout[f"yaxis{suffix}"] = {**panel.y, "domain": [lower, upper], "anchor": f"x{suffix}"}
        traces += [{**trace, "xaxis": f"x{suffix}", "yaxis": f"y{suffix}"} for trace in panel.traces]
        place = {"x": left + width / 2, "y": upper, "xref": "paper", "yref": "paper"}
        anchors = {"xanchor": "center", "yanchor": "bottom"}
        headings.append({"text": report.label(panel.heading), "showarrow": False, **place, **anchors})
    return Figure(traces, {**layout, "annotations": headings})


def points(x: ArrayLike, y: ArrayLike, ids: np.ndarray | None = None) -> Part:
    """A scatter of at most `MAX_POINTS`, which takes in the extremes. Hovering shows a point's ID."""
    x = np.asarray(x, np.float32)
    y = np.asarray(y, np.float32)
    shown = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(shown) > MAX_POINTS:
        extremes = [shown[pick(values[shown])] for values in (x, y) for pick in (np.argmin, np.argmax)]
        shown = np.union1d(np.random.default_rng(0).choice(shown, MAX_POINTS, replace=False), extremes)
    crowded = len(shown) > MAX_POINTS / 3
    marker = {"size": 4 if crowded else 5, "color": report.colour(0, 0.3 if crowded else 0.55)}
    trace: Part = {"type": "scatter", "mode": "markers", "name": "", "marker": marker}
    if ids is not None:
        trace["text"] = np.array([report.label(f"ID {name}") for name in ids[shown]])
    return {**trace, "x": x[shown], "y": y[shown]}


def line(x: ArrayLike, y: ArrayLike, style: Mapping[str, object], name: str = "") -> Part:
    return {"type": "scatter", "mode": "lines", "x": x, "y": y, "line": dict(style), "name": name}


def guide(x: ArrayLike, y: ArrayLike) -> Part:
    """The line on which a perfect fit would lie."""
    return line(x, y, {"width": 1, "dash": "dash", "color": report.colour(GREY)}) | {"hoverinfo": "skip"}


def trend(x: ArrayLike, y: ArrayLike, log_x: bool = False, log_y: bool = False) -> list[Part]:
    """A local linear regression through all the points, with tricube weights. None if they are few."""
    with np.errstate(divide="ignore", invalid="ignore"):
        across = np.log(x) if log_x else np.asarray(x, float)
        up = np.log(y) if log_y else np.asarray(y, float)
    known = np.isfinite(across) & np.isfinite(up)
    across = across[known]
    up = up[known]
    if len(across) < _FEWEST_FOR_A_TREND or across.min() == across.max():
        return []
    at = np.unique(np.quantile(across, np.linspace(0, 1, _TREND_POINTS)))
    level = np.array([_local_line(across - centre, up) for centre in at])
    style = {"width": 2, "color": report.colour(_TREND_COLOUR)}
    return [line(np.exp(at) if log_x else at, np.exp(level) if log_y else level, style, "Trend")]


def _local_line(offset: np.ndarray, y: np.ndarray) -> float:
    """The value at offset 0 of a weighted straight line."""
    distance = abs(offset)
    reach = np.quantile(distance, _TREND_SPAN, method="higher")
    near = distance < reach if reach > distance.min() else distance == reach
    offset = offset[near]
    y = y[near]
    weight = (1 - (distance[near] / reach) ** 3) ** 3 if reach > distance.min() else np.ones(len(y))
    centre = np.average(offset, weights=weight)
    slope = 0.0
    if offset.min() < offset.max():
        slope = np.sum(weight * (offset - centre) * y) / np.sum(weight * (offset - centre) ** 2)
    return float(np.average(y, weights=weight) - slope * centre)
