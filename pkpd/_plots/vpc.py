"""The figure of a visual predictive check."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from plotly.graph_objects import Figure

from dosekit._app import report
from pkpd._plots.courses import GREY, Place, log_axis, name_once, panels

MAX_POINTS = 5000
"""In a panel."""
_CATEGORIES_A_ROW = 3
_OBSERVED_COLOUR = "#22303f"


class CheckTables(NamedTuple):
    """As in `VPC`."""

    percentiles: pd.DataFrame
    below: pd.DataFrame
    above: pd.DataFrame
    points: pd.DataFrame

    def of_group(self, group: str) -> "CheckTables":
        return CheckTables(*(table[table["group"] == group] for table in self)) if group else self


class _Style(NamedTuple):
    """How one kind of statistic is drawn."""

    simulated: str
    observed: str
    colour: int
    """Its place in the palette of the reports."""
    dash: str


_MEDIAN = _Style("Simulated median", "Observed", 3, "solid")
_PERCENTILE = _Style("Simulated percentiles", "Observed percentiles", 0, "dash")
_PROPORTION = _Style("Simulated proportion", "Observed", 3, "solid")
_BELOW = _Style("Simulated fraction", "Observed", 2, "solid")
_ABOVE = _Style("Simulated fraction above", "Observed fraction above", 4, "dot")


def check_figure(
    tables: CheckTables, x_title: str, y_title: str, interval: float, log: bool, points: bool
) -> Figure:
    """A column of panels for each group: the percentiles, and under them any fractions that are censored."""
    groups = list(dict.fromkeys(tables.percentiles.get("group", [""])))
    any_below = tables.below[["observed", "high"]].to_numpy().any()
    any_above = tables.above[["observed", "high"]].to_numpy().any()
    censored = any_below or any_above
    figure = _empty_panels(groups, censored)
    for column, group in enumerate(groups, 1):
        own = tables.of_group(group)
        _add_percentiles(figure, own, interval, log, {"row": 1, "col": column})
        if points:
            _add_points(figure, own.points, {"row": 1, "col": column})
        if any_below:
            _add_range(figure, own.below, _BELOW, interval, {"row": 2, "col": column})
        if any_above:
            _add_range(figure, own.above, _ABOVE, interval, {"row": 2, "col": column})

    if log:
        log_axis(figure, tables.percentiles[["low", "high"]].to_numpy(), row=1)
    figure.update_yaxes(title_text=report.label(y_title), row=1, col=1)
    if censored:
        figure.update_yaxes(tickformat=".0%", row=2)
        figure.update_yaxes(title_text="Beyond a limit" if any_above else "Below the limit", row=2, col=1)
    figure.update_xaxes(title_text=report.label(x_title), row=2 if censored else 1)
    levels = ", ".join(f"{level:g}" for level in tables.percentiles["percentile"].unique())
    figure.update_layout(title_text=f"Visual predictive check: percentiles {levels}", margin_t=80)
    return name_once(figure)


def proportions_figure(table: pd.DataFrame, x_title: str, output: str, interval: float) -> Figure:
    """A panel for each category, in a column for each group. Of two categories, the second says all."""
    groups = list(dict.fromkeys(table.get("group", [""])))
    categories = table["category"].unique().tolist()
    shown = categories[1:] if len(categories) == 2 else categories
    titles = [", ".join(filter(None, (f"{output} = {k}", group))) for k in shown for group in groups]
    columns = len(groups) if len(groups) > 1 else min(len(shown), _CATEGORIES_A_ROW)
    figure = panels(
        titles, columns, 400 if len(titles) <= columns else 240, shared_xaxes=True, shared_yaxes=True
    )
    for place, (category, group) in enumerate(itertools.product(shown, groups)):
        own = table[(table["category"] == category) & (table.get("group", "") == group)]
        row, column = divmod(place, columns)
        _add_range(figure, own, _PROPORTION, interval, {"row": row + 1, "col": column + 1})
    figure.update_yaxes(tickformat=".0%")
    figure.update_yaxes(title_text="Proportion", col=1)
    figure.update_xaxes(title_text=report.label(x_title), row=math.ceil(len(titles) / columns))
    figure.update_layout(title_text="Visual predictive check: proportions", margin_t=80)
    return name_once(figure)


def survival_figure(table: pd.DataFrame, output: str, interval: float) -> Figure:
    """A panel for each group: the real Kaplan-Meier curve, over the range of the simulated ones."""
    groups = list(dict.fromkeys(table.get("group", [""])))
    figure = _empty_panels(groups, censored=False)
    for column, group in enumerate(groups, 1):
        own = table[table["group"] == group] if group else table
        steps = {"x": own["x"], "mode": "lines", "line_shape": "hv", "row": 1, "col": column}
        band = {"name": f"Simulated, {interval:g}% range", "line_width": 0, "hoverinfo": "skip", **steps}
        figure.add_scatter(y=own["high"], **band | {"name": "", "showlegend": False})
        figure.add_scatter(
            y=own["low"], fill="tonexty", fillcolor=report.colour(_MEDIAN.colour, 0.25), **band
        )
        figure.add_scatter(y=own["observed"], name="Observed", line_color=_OBSERVED_COLOUR, **steps)
    figure.update_yaxes(tickformat=".0%", rangemode="tozero")
    figure.update_yaxes(title_text=report.label(f"Free of {output}"), col=1)
    figure.update_xaxes(title_text="Time")
    figure.update_layout(title_text="Visual predictive check: Kaplan-Meier", margin_t=80)
    return name_once(figure)


def _empty_panels(groups: list[str], censored: bool) -> Figure:
    sharing = {"shared_xaxes": True, "shared_yaxes": True}
    if censored:
        return panels(groups + [""] * len(groups), len(groups), 270, row_heights=[3, 1], **sharing)
    return panels(groups, len(groups), 400, **sharing)


def _add_percentiles(figure: Figure, tables: CheckTables, interval: float, log: bool, where: Place) -> None:
    """A range whose lower end is censored, or is off a logarithmic axis, is drawn to the panel's floor."""
    shown = np.append(tables.points["y"], tables.percentiles[["low", "median", "high"]])
    shown = shown[shown > 0] if log else shown[~np.isnan(shown)]
    floor = shown.min() if shown.size else 0
    for level, line in tables.percentiles.groupby("percentile"):
        line = line.assign(low=line["low"].where(line["low"] >= floor, floor))
        _add_range(figure, line, _MEDIAN if level == 50 else _PERCENTILE, interval, where)


def _add_points(figure: Figure, points: pd.DataFrame, where: Place) -> None:
    measured = points[~points["censored"]]
    drawn = measured.iloc[:: math.ceil(len(measured) / MAX_POINTS) or 1]
    marker = {"size": 4, "color": report.colour(GREY, 0.45)}
    figure.add_scatter(x=drawn["x"], y=drawn["y"], name="Measured", mode="markers", marker=marker, **where)


def _add_range(figure: Figure, line: pd.DataFrame, style: _Style, interval: float, where: Place) -> None:
    """One statistic: a box for its simulated range in each bin, and a line through its observed values."""
    boxes = line.dropna(subset="high")
    start, end, low, high = (boxes[name].to_numpy() for name in ("start", "end", "low", "high"))
    if len(line) == 1 and (start == end).all():  # a lone time would have a box of no width
        start = start - 0.5
        end = end + 0.5
    gap = np.full(len(boxes), np.nan)
    figure.add_scatter(
        x=np.column_stack([start, end, end, start, start, gap]).ravel(),
        y=np.column_stack([low, low, high, high, low, gap]).ravel(),
        name=f"{style.simulated}, {interval:g}% range",
        mode="lines",
        line={"width": 0},
        fill="toself",
        fillcolor=report.colour(style.colour, 0.25),
        hoverinfo="skip",
        **where,
    )
    figure.add_scatter(
        x=line["x"],
        y=line["observed"],
        name=style.observed,
        mode="lines+markers",
        line={"width": 1.8, "color": _OBSERVED_COLOUR, "dash": style.dash},
        marker={"size": 5},
        **where,
    )
