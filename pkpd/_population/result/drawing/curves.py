"""The fitted curves of many patients at once, for their profiles."""

from collections.abc import Iterator

import numpy as np

from pkpd._design.design import Design
from pkpd._plots.courses import period_titles
from pkpd._plots.profiles import Profile
from pkpd._population.result.patients import FittedPatients
from pkpd._simulate.curves import POINTS, SIDES, VISIBLE_JUMP

_ALL_POINTS = 300_000
"""About how many points all the curves of one kind share, so that their cost stays bounded."""
_FEWEST_POINTS = 30


def periods_measuring(patients: FittedPatients, output: str) -> np.ndarray:
    """The periods in which an output is measured. If it never is, all."""
    periods = patients.periods
    data = patients.data
    rows = data.rows[data.observed["output"] == _position(patients, output)]
    if not len(rows):
        return np.arange(len(periods.patients))
    return np.unique(np.searchsorted(periods.record_starts, rows, "right") - 1)


def profiles(
    patients: FittedPatients, output: str, chosen: np.ndarray, measured: np.ndarray, sides: np.ndarray
) -> Iterator[Profile]:
    """For the `chosen` periods. `measured` and `sides` are DV and CENS of all the measurements."""
    periods = patients.periods
    design = periods.take(chosen)
    times = _times(design, int(np.clip(_ALL_POINTS // len(chosen), _FEWEST_POINTS, POINTS)))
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

    data = patients.data
    of_output = data.observed["output"] == _position(patients, output)
    measured_at = patients.records.time[data.rows]
    bounds = data.before[periods.record_starts]
    titles = period_titles(periods, patients.records.ids, chosen)
    for k, period in enumerate(chosen):
        rows = bounds[period] + np.flatnonzero(of_output[bounds[period] : bounds[period + 1]])
        typical, fitted = curves[:, k, drawn[k]]
        at = times[k].repeat(drawn[k].sum(axis=1))
        yield Profile(titles[k], at, typical, fitted, measured_at[rows], measured[rows], sides[rows])


def _position(patients: FittedPatients, output: str) -> int:
    outputs = patients.spec.outputs
    return outputs.index(output) if output in outputs else -1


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
