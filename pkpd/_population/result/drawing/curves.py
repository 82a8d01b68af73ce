"""The fitted curves of many patients at once, for their profiles."""

from collections.abc import Iterator

import numpy as np

from pkpd._design.design import Design
from pkpd._plots.courses import period_titles
from pkpd._plots.profiles import Profile
from pkpd._population.result.patients import FittedPatients
from pkpd._population.result.residuals.weighted import WeightedResiduals
from pkpd._population.result.series import MeasuredSeries, read_by_output
from pkpd._simulate.curves import POINTS, SIDES, VISIBLE_JUMP

_ALL_POINTS = 300_000
"""About how many points all the curves of one kind share, so that their cost stays bounded."""
_FEWEST_POINTS = 30


def periods_of(patients: FittedPatients, series: MeasuredSeries) -> np.ndarray:
    """The period of each measurement of a series."""
    return np.searchsorted(patients.periods.record_starts, patients.data.rows[series.rows], "right") - 1


def profiles(weighted: WeightedResiduals, series: MeasuredSeries, chosen: np.ndarray) -> Iterator[Profile]:
    """For the `chosen` periods."""
    patients = weighted.patients
    own = weighted.own
    measured_at = patients.records.time[patients.data.rows]
    starts, ends = (np.searchsorted(periods_of(patients, series), chosen, side) for side in ("left", "right"))
    design = _as_when_measured(patients, series, chosen, starts)
    solved = None if design is None else _solved(patients, design, series.output)
    titles = period_titles(patients.periods, patients.records.ids, chosen)
    for title, start, end in zip(titles, starts, ends, strict=True):
        rows = series.rows[start:end]
        at_measurements = (measured_at[rows], weighted.typical.prediction[rows], own.prediction[rows])
        times, typical, fitted = at_measurements if solved is None else next(solved)
        yield Profile(title, times, typical, fitted, measured_at[rows], own.value[rows], own.side[rows])


def _as_when_measured(
    patients: FittedPatients, series: MeasuredSeries, chosen: np.ndarray, first_rows: np.ndarray
) -> Design | None:
    """The periods, in which what the output reads of the records is all along as on the series' rows.

    None if that changes from one of them to the next, as TIME does. The output then has no meaning between.
    """
    spec = patients.spec
    records = patients.records
    design = patients.periods.take(chosen)
    names = read_by_output(spec, series.output)
    if not names or not len(series.rows):
        return design if series.selector is None else None
    assert design.covariates is not None
    derived = dict(zip(spec.derived, records.derived(spec) if spec.derived else (), strict=True))
    same_period = np.diff(periods_of(patients, series)) == 0
    for name in names:
        column = derived[name] if name in derived else records.covariate(name, spec.categories.get(name))
        values = column[patients.data.rows[series.rows]]
        if (np.diff(values) != 0)[same_period].any():
            return None
        held = values[np.minimum(first_rows, len(values) - 1)].repeat(np.diff(design.covariates.starts))
        design.covariates.values[:, design.covariates.names.index(name)] = held
    return design


def _solved(patients: FittedPatients, design: Design, output: str) -> Iterator[tuple[np.ndarray, ...]]:
    """For each period: times, and the typical and the individual curve."""
    times = _times(design, int(np.clip(_ALL_POINTS // len(design.patients), _FEWEST_POINTS, POINTS)))
    curves = np.empty((2, *times.shape, len(SIDES)))
    for own in (False, True):
        for k, side in enumerate(SIDES):
            solved = design.at(times, side).sample(patients.inputs(design, own), [output], patients.options)
            curves[int(own), ..., k] = solved.values.reshape(times.shape)
    curves[~np.isfinite(curves)] = np.nan
    # The value before a time is drawn only where a curve jumps, and a time that repeats is drawn once.
    drawn = np.diff(times, prepend=-np.inf)[..., None].repeat(len(SIDES), axis=2) > 0
    drawn[..., 0] &= (abs(curves[..., 1] - curves[..., 0]) > VISIBLE_JUMP * abs(curves[..., 0])).any(axis=0)
    drawn[:, 0, 0] = False
    for k, kept in enumerate(drawn):
        yield times[k].repeat(kept.sum(axis=1)), *curves[:, k, kept]


def _times(design: Design, count: int) -> np.ndarray:
    """(period, time): a third are those of records, a third lie between records, and the rest are even.

    If a period has too many records for that, some of them stand for all.
    """
    starts = design.record_starts[:-1, None]
    gaps = np.diff(design.record_starts)[:, None] - 1
    share = np.linspace(0, 1, count // 3)
    at_records = design.times[starts + np.rint(gaps * share).astype(int)]
    gap, part = np.divmod(gaps * share, 1)
    before = design.times[starts + gap.astype(int)]
    after = design.times[starts + np.minimum(gap.astype(int) + 1, gaps)]
    between = before + (after - before) * part**2  # denser just after a record, which may be a dose
    first, last = design.spans()
    even = first[:, None] + (last - first)[:, None] * share
    return np.sort(np.hstack([at_records, between, even]), axis=1)
