"""Plots of simulated time courses, and the panels that all of pkpd's plots share."""

from collections.abc import Hashable, Sequence
from typing import TypedDict

import numpy as np
from plotly.graph_objects import Figure

from dosekit import _engine as engine
from dosekit._app import report
from dosekit._runtime import checks
from dosekit.errors import InputError
from pkpd._design.design import Design
from pkpd._design.subjects import Subjects
from pkpd._records.records import Records
from pkpd._simulate.curves import fine_times, solved_curves

FEW = 12
"""How many patients are drawn singly by default."""
MAX_SINGLY = 1000
MAX_PANELS = 60
MAX_VALUES = 10_000_000
"""Bands take as many subjects as this many values allow, but at least `MIN_BANDED`."""
MIN_BANDED = 200
MAX_REPLICATES = 500
"""The most behind the bands of one patient."""
MAX_DECADES = 5
"""On a logarithmic axis. A washout would otherwise flatten all the rest."""

GREY = 7
"""Among the report's colours."""
MARKERS = {
    0: ("Measured", "circle"),
    1: ("Below a limit", "triangle-down-open"),
    -1: ("Above a limit", "triangle-up-open"),
}
"""The name and the symbol for each value of CENS."""


class Place(TypedDict, total=False):
    """Where a panel is, as plotly's keywords. A figure without panels needs neither."""

    row: int
    col: int


def panels(titles: Sequence[str], columns: int, height: int, **sharing: object) -> Figure:
    """An empty grid of panels in the shared style. `height` is that of one row."""
    rows = -(-len(titles) // columns)
    figure = report.plot().set_subplots(
        rows,
        columns,
        subplot_titles=[report.label(title) for title in titles],
        vertical_spacing=(0.28 if any(titles) else 0.1) / rows,
        horizontal_spacing=0.06,
        **sharing,
    )
    return figure.update_annotations(font_size=13).update_layout(height=120 + height * rows)


def patient_panels(titles: Sequence[str], output: str) -> tuple[Figure, list[Place]]:
    """An empty panel of `output` over time for each title, and the place of each."""
    columns = min(len(titles), 2 if len(titles) == 4 else 3)
    figure = panels(titles, columns, 320 if len(titles) <= columns else 200)
    places = [Place(row=j // columns + 1, col=j % columns + 1) for j in range(len(titles))]
    figure.update_yaxes(title_text=report.label(output), col=1)
    return figure.update_xaxes(title_text="Time", row=places[-1]["row"]), places


def log_axis(figure: Figure, values: np.ndarray, **where: int) -> None:
    """A logarithmic axis for these values."""
    positive = values[(values > 0) & np.isfinite(values)]
    top, bottom = np.log10([positive.max(), positive.min()]) if positive.size else (0, 0)
    decades = top - bottom
    shown = [top - MAX_DECADES, top + 0.2] if decades > MAX_DECADES else None
    figure.update_yaxes(type="log", range=shown, dtick=1 if decades > 2 else None, tickformat="~g", **where)


def population_figure(
    design: Design,
    subjects: Subjects,
    options: engine.Options,
    outputs: Sequence[str],
    percentiles: Sequence[float],
    individuals: int | None,
    log: bool,
) -> Figure:
    """See `Simulation.plot`."""
    levels = checks.floats(percentiles, "percentiles", minimum=0).ravel().tolist()
    if max(levels, default=0) > 100:
        raise InputError("percentiles must lie between 0 and 100.")
    count = subjects.count
    banded = bool(levels) and count > FEW
    if individuals is None:
        individuals = 0 if banded else FEW
    singly = min(checks.count(individuals, "individuals", minimum=0, maximum=MAX_SINGLY), count)
    end = design.times[-1]
    grid = fine_times(design.events, design.times[0] if design.times[0] < end else design.start, end)
    drawn = max(singly, 1)
    if banded:
        drawn = min(count, max(MAX_VALUES // (len(grid) * len(outputs)), singly, MIN_BANDED))
    # The first subjects are the ones drawn singly, and the rest are spread over the population.
    spread = np.linspace(singly, count - 1, drawn - singly).round().astype(int)
    inputs = subjects.take(np.append(np.arange(singly), spread)).inputs(design)
    times, curves = solved_curves(design, inputs, outputs, grid, options)

    labels = subjects.labels()
    names = [" ".join(f"{key} {column[k]}" for key, column in labels.items()) for k in range(singly)]
    figure = panels([""] * len(outputs), 1, 320 if len(outputs) == 1 else 230, shared_xaxes=True)
    for k, (output, values) in enumerate(zip(outputs, curves, strict=True)):
        where = Place(row=k + 1, col=1)
        if banded:
            report.add_band(figure, times, values, series=k, percentiles=levels, **where)
        _add_individuals(figure, times, values, names, banded, where)
        figure.update_yaxes(title_text=report.label(output), **where)
        if log:
            log_axis(figure, values, **where)
    if banded:
        subtitle = f"Median and percentiles {', '.join(f'{level:g}' for level in sorted(levels))}"
        if drawn < count:
            subtitle += f", from {drawn:,} of them"
        figure.update_layout(title_subtitle_text=subtitle, margin_t=72)
    title = f"{design.spec.name}: {count:,} simulated {'subjects' if count > 1 else 'subject'}"
    figure.update_xaxes(title_text="Time", row=len(outputs))
    return figure.update_layout(title_text=report.label(title), showlegend=not banded and 1 < singly <= FEW)


def patients_figure(
    periods: Design,
    records: Records,
    subjects: Subjects,
    options: engine.Options,
    output: str,
    ids: Hashable | Sequence[Hashable],
    measured: np.ndarray | None,
    log: bool,
) -> Figure:
    """See `RecordSimulation.plot`. `measured` says which records are samples of the output."""
    wanted = np.arange(FEW) if ids is None else records.positions(ids)
    shown = np.flatnonzero(np.isin(periods.patients, wanted))
    if len(shown) > MAX_PANELS and ids is not None:
        raise InputError(f"ids asks for {len(shown):,} panels, and the limit is {MAX_PANELS}.")
    shown = shown[:MAX_PANELS]
    copies = min(subjects.replicates or 1, MAX_REPLICATES)
    figure, places = patient_panels(period_titles(periods, records.ids, shown), output)
    for period, where in zip(shown, places, strict=True):
        design = periods.take(np.array([period]))
        grid = fine_times(design.events, design.times[0], design.times[-1])
        times, [values] = solved_curves(design, subjects.inputs(design, copies), [output], grid, options)
        if copies > 1:
            report.add_band(figure, times, values, name="Median, with 50% and 90% of replicates", **where)
        else:
            mode = "lines" if len(grid) > 1 else "markers"
            line = {"width": 1.8, "color": report.colour(0)}
            figure.add_scatter(x=times, y=values[0], name="Model", mode=mode, line=line, **where)
        if measured is not None:
            own = slice(*periods.record_starts[period : period + 2])
            dv = np.where(measured[own], records.dv[own], np.nan)
            add_measurements(figure, records.time[own], dv, records.cens[own], where)
        if log:
            log_axis(figure, values, **where)
    patients = len(np.unique(periods.patients[shown]))
    title = f"{periods.spec.name}: {output} in {patients:,} of {len(records.ids):,} patients"
    return name_once(figure.update_layout(title_text=report.label(title), margin_t=80))


def add_measurements(
    figure: Figure, time: np.ndarray, dv: np.ndarray, cens: np.ndarray, where: Place
) -> None:
    """Draw the values that are not NaN, and mark the censored ones."""
    for code, (name, symbol) in MARKERS.items():
        rows = (cens == code) & ~np.isnan(dv)
        if rows.any():
            marker = {"color": report.colour(1), "size": 7, "symbol": symbol}
            figure.add_scatter(x=time[rows], y=dv[rows], name=name, mode="markers", marker=marker, **where)


def name_once(figure: Figure) -> Figure:
    """Put one legend under the panels, with an entry for each name."""
    seen = set()
    for trace in figure.data:
        if trace.showlegend is not False:
            trace.update(legendgroup=trace.legendgroup or trace.name, showlegend=trace.name not in seen)
            seen.add(trace.name)
    legend = {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"}
    return figure.update_layout(legend=legend, showlegend=True, height=figure.layout.height + 40)


def _add_individuals(
    figure: Figure, times: np.ndarray, values: np.ndarray, names: Sequence[str], faint: bool, where: Place
) -> None:
    """A line for each of the first patients, who have `names`."""
    for k, name in enumerate(names):
        line = {"width": 1.8, "color": report.colour(k)}
        if faint:
            line = {"width": 1, "color": report.colour(GREY, 0.6)}
        figure.add_scatter(
            x=times,
            y=values[k],
            name=report.label(name),
            legendgroup=str(k),
            mode="lines",
            line=line,
            showlegend=where["row"] == 1,
            **where,
        )


def period_titles(periods: Design, ids: np.ndarray, shown: np.ndarray) -> list[str]:
    counts = np.bincount(periods.patients)
    titles = []
    for patient, number in zip(periods.patients[shown], periods.period_numbers()[shown], strict=True):
        titles.append(f"ID {ids[patient]}, period {number}" if counts[patient] > 1 else f"ID {ids[patient]}")
    return titles
