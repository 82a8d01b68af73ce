"""Normalised prediction distribution errors: where each measurement ranks among its simulations.

A patient's measurements and simulations are first decorrelated alike, by the simulated mean and covariance.
"""

import math
from typing import NamedTuple

import numpy as np

from dosekit._runtime import checks, parallel
from dosekit._stats import draws
from pkpd._estimate.measurements import Described
from pkpd._model.endpoints import EndpointFamily
from pkpd._population.result.patients import FittedPatients
from pkpd._population.result.residuals.whitening import DENSE, alike, whitened
from pkpd._records.records import Records
from pkpd._simulate.record_simulation import RecordSimulation
from pkpd._simulate.simulate_records import simulate_records

REPLICATES = 300
"""NONMEM's default ESAMPLE."""
MIN_REPLICATES = 20
MAX_REPLICATES = 100_000

_CHUNK = 2_000_000
"""About how many values are simulated at a time: 16 MB."""
_BATCH = 100_000
"""About how many are decorrelated at a time, which stay in a processor's cache."""
_COMPONENTS = 24
"""How many principal components of a long series' covariance are kept whole. The rest keep their diagonal."""
_DOMINANT = 0.9
"""Of a variance. One of 300 log-normal draws seldom has this share, unless their SD is above 3."""
_LEAST_NOISE = 0.01
"""The share of its error's variance that a row keeps when nearly all its simulations are censored."""
_TAMED = (0.05, 0.95)


class _Simulated(NamedTuple):
    """Some patients' measurements, along the first axis, on the scale on which they are compared."""

    gaps: np.ndarray
    """Each replicate's value, less the real one."""
    factor: np.ndarray
    """F, where F F' is the covariance of the predictions, without residual error."""
    noise: np.ndarray
    """The variance of that error."""


def prediction_errors(
    patients: FittedPatients, real: Described, replicates: int, rng: draws.RngLike
) -> np.ndarray:
    """NPDE, for each measurement. It is NaN for events, and for a likelihood that cannot be simulated."""
    from scipy.special import ndtr, ndtri

    replicates = checks.count(replicates, "replicates", minimum=MIN_REPLICATES, maximum=MAX_REPLICATES)
    key = draws.key(rng)
    offsets = patients.records.offsets
    edges = np.append(np.unique(offsets[:-1] * replicates // _CHUNK, return_index=True)[1], len(offsets) - 1)
    ranges = _censored_ranges(patients, real)
    below, equal, among = np.zeros((3, len(real.value)))

    def rank(chunk: int) -> None:
        rows = slice(*patients.data.start[edges[chunk : chunk + 2]])
        simulated = _simulate(patients, real, ranges, edges[chunk], edges[chunk + 1], replicates, key)
        _decorrelate(simulated, patients.owners[rows], real.family[rows] == EndpointFamily.NORMAL)
        gaps = simulated.gaps
        below[rows] = np.count_nonzero(gaps < 0, axis=1)
        equal[rows] = np.count_nonzero(gaps == 0, axis=1)
        among[rows] = np.count_nonzero(~np.isnan(gaps), axis=1)

    parallel.map_threads(rank, range(len(edges) - 1), patients.options.workers, "Simulating for NPDE")
    # A value takes a random place among its equals, which makes a count's or a category's rank uniform too.
    place = np.where(equal > 0, ndtr(draws.normals(key, np.arange(len(equal)), [0])[:, 0]), 0.5)
    return np.where(among >= MIN_REPLICATES, ndtri((below + place * (equal + 1)) / (among + 1)), np.nan)


def _censored_ranges(patients: FittedPatients, real: Described) -> np.ndarray:
    """(below or above, low or high end, measurement): where each would be censored. NaN if nowhere.

    A value that was measured has the limits at which others of its output were censored.
    """
    observed = patients.data.observed
    ranges = np.empty((2, 2, len(observed)))
    for ends, side in zip(ranges, (1, -1), strict=True):
        own = real.side == side
        far = np.where(own & ~np.isnan(observed["other_limit"]), observed["other_limit"], -side * math.inf)
        outermost = np.full(len(patients.spec.outputs), np.nan)
        (np.fmin if side > 0 else np.fmax).at(
            outermost, observed["output"][own & np.isinf(far)], real.value[own & np.isinf(far)]
        )
        limit = np.where(own, real.value, outermost[observed["output"]])
        ends[:] = (far, limit) if side > 0 else (limit, far)
    return ranges


def _simulate(
    patients: FittedPatients,
    real: Described,
    ranges: np.ndarray,
    first: int,
    stop: int,
    replicates: int,
    key: int,
) -> _Simulated:
    """The measurements of the patients from `first` up to `stop`. Their draws are keyed by ID."""
    data = patients.data
    spec = patients.spec
    own = slice(data.start[first], data.start[stop])
    count = own.stop - own.start
    simulated = _Simulated(
        np.full((count, replicates), np.nan), np.zeros((count, replicates)), np.zeros(count)
    )
    output = data.observed["output"][own]
    names = [spec.outputs[k] for k in np.unique(output)]
    names = [name for name in names if EndpointFamily.EVENT not in spec.families(name)]
    if not names or "simulation" in spec.refusals:
        return simulated
    records, places = _excerpt(patients.records, first, stop)
    places = places[data.rows[own] - patients.records.offsets[first]]
    run = simulate_records(spec, records, replicates=replicates, rng=key, outputs=names, **patients.settings)
    for name in names:
        rows = np.flatnonzero(output == spec.outputs.index(name))
        measured = Described(*(field[own][rows] for field in real))
        parts = _of_output(run, name, places[rows], measured, ranges[..., own][..., rows])
        for whole, part in zip(simulated, parts, strict=True):
            whole[rows] = part
    return simulated


def _excerpt(records: Records, first: int, stop: int) -> tuple[Records, np.ndarray]:
    """The records of some consecutive patients, and where each of their grouped rows is in its table."""
    rows = np.arange(records.offsets[first], records.offsets[stop])
    given = rows if records.order is None else records.order[rows]
    if len(rows) == len(records):
        return records, given
    return Records.of(records.frame.iloc[given]), rows - rows[0]


def _of_output(
    run: RecordSimulation, name: str, places: np.ndarray, real: Described, ranges: np.ndarray
) -> _Simulated:
    """`places` says where the output's measurements are among the run's records."""
    values = np.column_stack([real.value, run._drawn(name).T[places]])
    predictions = run[name].T[places]
    lloq = np.broadcast_to(run._limit(name), run[name].shape)[0, places]
    ranges[0, 1] = np.fmax(ranges[0, 1], np.where(real.side == 0, lloq, np.nan))
    if (name, "log_sd") in run._spec.error_parts(name):
        with np.errstate(divide="ignore"):
            values, predictions, ranges = (np.log(np.maximum(x, 0)) for x in (values, predictions, ranges))
    values[np.isinf(values)] = np.nan
    predictions[np.isinf(predictions)] = np.nan
    noise = _variance(values[:, 1:] - predictions)
    least = _LEAST_NOISE * noise
    for side, (low, high) in zip((1, -1), ranges, strict=True):
        rows = np.flatnonzero(low < high)
        if len(rows):
            merged = _merged(values[rows], predictions[rows], low[rows], high[rows], real.side[rows] == side)
            values[rows], predictions[rows] = merged
            noise[rows] = np.maximum(_variance(values[rows, 1:] - predictions[rows]), least[rows])
    return _Simulated(values[:, 1:] - values[:, :1], _deviations(predictions), noise)


def _merged(
    values: np.ndarray, predictions: np.ndarray, low: np.ndarray, high: np.ndarray, censored: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An assay cannot tell a row's values from `low` to `high` apart, so all become their simulated mean."""
    hidden, also_hidden = ((low[:, None] <= x) & (x < high[:, None]) for x in (values, predictions))
    hidden[:, 0] = censored
    mean = _mean(np.where(hidden, values, np.nan)[:, 1:])
    mean = np.where(np.isnan(mean), values[:, 0], mean)[:, None]
    return np.where(hidden, mean, values), np.where(also_hidden, mean, predictions)


def _variance(values: np.ndarray) -> np.ndarray:
    return np.square(_deviations(values)).sum(axis=1)


def _mean(values: np.ndarray) -> np.ndarray:
    """Along the last axis, of the values that are not NaN. A replicate's are, if it failed."""
    mean = values.mean(axis=-1)
    if (partial := np.isnan(mean)).any():
        with np.errstate(invalid="ignore"):
            mean[partial] = np.nansum(values[partial], axis=-1) / (~np.isnan(values[partial])).sum(axis=-1)
    return mean


def _deviations(values: np.ndarray) -> np.ndarray:
    """(row, replicate) from each row's mean, over the root of their number. A failed replicate's is 0.

    A row in which one replicate has nearly all the variance, as an exploding one has, loses its tails first.
    """
    deviations = values - _mean(values)[:, None]
    deviations[np.isnan(deviations)] = 0
    with np.errstate(over="ignore"):
        squares = np.square(deviations)
        wild = squares.max(axis=1) > _DOMINANT * np.minimum(squares.sum(axis=1), np.finfo(float).max)
    if wild.any():
        tamed = np.clip(values[wild], *np.nanquantile(values[wild], _TAMED, axis=1, keepdims=True))
        deviations[wild] = np.nan_to_num(tamed - _mean(tamed)[:, None])
    return deviations / math.sqrt(values.shape[1])


def _decorrelate(simulated: _Simulated, owners: np.ndarray, normal: np.ndarray) -> None:
    """Whiten the gaps of the measurements that have a `normal` error. The others stay as they are.

    The covariance is that of the predictions plus the error's variance. Unlike that of the values, it is
    well conditioned however many measurements a patient has.
    """
    gaps, factor, noise = simulated
    gaps[normal & ~(noise > 0)] = np.nan  # such as a prediction of 0 under proportional error
    rows = np.flatnonzero(normal & ~np.isnan(gaps).all(axis=1))
    counts = np.unique(owners[rows], return_counts=True)[1]
    for batch in alike(counts, max(_BATCH // gaps.shape[1], 1)):
        chosen = rows[batch]
        with np.errstate(over="ignore", invalid="ignore"):  # a failed replicate stays NaN
            gaps[chosen] = whitened(*_condensed(noise[chosen], factor[chosen]), gaps[chosen])


def _condensed(variance: np.ndarray, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nearly the same diag(variance) + factor factor', with few columns in the factor."""
    if factor.shape[1] <= DENSE:
        return variance, factor
    sd = np.sqrt(variance)[..., None]
    axes, sizes, _ = np.linalg.svd(factor / sd, full_matrices=False)
    components = sd * axes * sizes[:, None, :]
    return variance + np.square(components[..., _COMPONENTS:]).sum(axis=2), components[..., :_COMPONENTS]
