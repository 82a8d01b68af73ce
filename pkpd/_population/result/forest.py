"""What the fitted model says that its covariates do: the numbers of a forest plot."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from dosekit._engine import Order
from dosekit._runtime import checks
from dosekit._stats import draws
from dosekit.errors import InputError
from pkpd._design.design import Design, Inputs, Reading
from pkpd._design.uncertainty import StatedValues, UncertaintyLike, drawn_populations
from pkpd._model.endpoints import EndpointFamily
from pkpd._model.model import specification_of
from pkpd._population.result.covariates import MAX_LEVELS
from pkpd._population.result.patients import FittedPatients
from pkpd._population.result.series import MeasuredSeries, read_by_output
from pkpd._population.result.summary import tails_of
from pkpd._records.names import STANDARD
from pkpd._records.records import Records

MAX_PARAMETERS = 7
"""The most individual parameters in a forest plot."""
MAX_REPLICATES = 100_000
_EXTREMES = (0.05, 0.95)
"""The quantiles at which a continuous covariate is set against its median."""
_UNCHANGED = 1e-5
"""A smaller relative change is the solver's error."""


class _Contrast(NamedTuple):
    """One covariate at one value, as the engine takes it."""

    name: str
    value: float


def covariate_effects(
    patients: FittedPatients,
    outputs: list[MeasuredSeries],
    uncertainty: UncertaintyLike,
    replicates: int,
    level: float,
    rng: draws.RngLike,
) -> pd.DataFrame:
    """See `PopulationFit.covariate_effects`."""
    spec = patients.spec
    replicates = checks.count(replicates, "replicates", minimum=2, maximum=MAX_REPLICATES)
    tails = tails_of(level)
    typical, contrasts = _contrasts(patients, [series.selector for series in outputs])
    if not contrasts:
        raise InputError("The model has no covariate that varies in these records.")
    names = _individual_parameters(patients)
    rows = _typical_period(patients)
    reading = Reading(patients.reading.carry, patients.reading.individual)
    design = Design.of_records(
        specification_of(spec, names), _scenarios(patients, rows, typical, contrasts), reading
    )
    inputs = _under_uncertainty(patients, design, uncertainty, replicates, draws.key(rng))

    def shown(name: str, value: float) -> str:
        return spec.categories[name].texts[int(value)] if name in spec.categories else f"{value:.4g}"

    table = []
    measures = list(_at_start(patients, design, inputs, names))
    for series in outputs:
        measures += _exposures(
            patients, design, inputs, series, np.isin(rows, patients.data.rows[series.rows])
        )
    for measure, values in measures:
        values = values.reshape(-1, 1 + len(contrasts))  # the estimates, and then each replicate
        is_ratio = (values[0] > 0).all()
        with np.errstate(all="ignore"):
            changes = values[:, 1:] / values[:, :1] if is_ratio else values[:, 1:] - values[:, :1]
        moved = abs(values[0, 1:] - values[0, 0]) > _UNCHANGED * abs(values[0, 0])
        affecting = {contrast.name for contrast, moves in zip(contrasts, moved, strict=True) if moves}
        ends = pd.DataFrame(changes[1:]).quantile(list(tails)).to_numpy()
        for k, (name, value) in enumerate(contrasts):
            if name in affecting:
                where = (measure, name, shown(name, value), shown(name, typical[name]))
                table.append((*where, "ratio" if is_ratio else "difference", changes[0, k], *ends[:, k]))
    if not table:
        raise InputError(f"No covariate of {spec.name} changes a typical patient's outputs.")
    columns = ["measure", "covariate", "value", "reference", "scale", "estimate", "low", "high"]
    return pd.DataFrame(table, columns=columns)


def _contrasts(
    patients: FittedPatients, skipped: list[str | None]
) -> tuple[dict[str, float], list[_Contrast]]:
    """The typical value of each covariate that varies, and those that are set against it.

    A continuous one counts as at each patient's start, and any other on every record, as food may change.
    """
    spec = patients.spec
    records = patients.records
    typical = {}
    contrasts = []
    for name in spec.as_written().covariates:
        if name in (spec.observed, *skipped) or name.upper() in STANDARD or not records.has(name):
            continue
        column = records.covariate(name, spec.categories.get(name))
        at_start = column[records.offsets[:-1]]
        levels = np.unique(column)
        if len(levels) > MAX_LEVELS and name not in spec.categories:
            centre = np.quantile(at_start, 0.5, method="nearest")
            levels = np.unique(np.quantile(at_start, _EXTREMES, method="nearest"))
        else:
            centre = levels[np.bincount(np.searchsorted(levels, at_start)).argmax()]
        if others := [_Contrast(name, value) for value in levels.tolist() if value != centre]:
            typical[name] = float(centre)
            contrasts += others
    return typical, contrasts


def _typical_period(patients: FittedPatients) -> np.ndarray:
    """The records of the period whose length is the median, among those with doses and measurements."""
    periods = patients.periods
    records = patients.records
    first, last = periods.spans()
    starts = periods.record_starts[:-1]
    candidates = np.arange(len(starts))
    for wanted in (
        last > first,
        np.add.reduceat(records.measured, starts),
        np.add.reduceat(records.amt, starts),
    ):
        if wanted[candidates].any():
            candidates = candidates[wanted[candidates] > 0]
    by_length = candidates[np.argsort((last - first)[candidates], kind="stable")]
    period = by_length[len(by_length) // 2]
    return np.arange(*periods.record_starts[period : period + 2])


def _scenarios(
    patients: FittedPatients, rows: np.ndarray, typical: dict[str, float], contrasts: list[_Contrast]
) -> Records:
    """Some records with the typical covariates and then with each contrast, as if of so many patients."""
    records = patients.records
    count = 1 + len(contrasts)
    frame = records.frame.iloc[np.tile(rows if records.order is None else records.order[rows], count)]
    frame = frame.reset_index(drop=True).assign(ID=np.arange(1, count + 1).repeat(len(rows)))
    for name, value in typical.items():
        values = np.array([value, *(x.value if x.name == name else value for x in contrasts)])
        frame[records.clean.table.find(name)] = patients.spec.shown(name, values).repeat(len(rows))
    return Records.of(frame)


def _under_uncertainty(
    patients: FittedPatients, design: Design, uncertainty: UncertaintyLike, replicates: int, key: int
) -> Inputs:
    """Each scenario at the estimates, and then in each replicate. A mixture is in its commonest class."""
    spec = design.spec
    scenarios = len(design.patients)
    values = spec.values()
    if spec.mixture:
        values[spec.inputs[spec.mixture]] = float(np.bincount(patients.classes).argmax())
    varying = {}
    if uncertainty is None:
        replicates = 0
    else:
        stated = StatedValues(spec, {}, spec.omega, spec.iov, 1)
        for name, drawn in drawn_populations(uncertainty, stated, key, replicates).parameters.items():
            varying[spec.inputs[name]] = np.append(spec.parameters[name], drawn).repeat(scenarios)
    schedule_of = np.tile(np.arange(scenarios), 1 + replicates)
    return Inputs(len(schedule_of), values, varying, lambda _: "The typical patient", schedule_of)


def _at_start(
    patients: FittedPatients, design: Design, inputs: Inputs, names: list[str]
) -> Iterator[tuple[str, np.ndarray]]:
    if names:
        at_start = design.at(design.times[:1], Order.AFTER)
        yield from zip(names, at_start.sample(inputs, names, patients.options).values, strict=True)


def _exposures(
    patients: FittedPatients, design: Design, inputs: Inputs, series: MeasuredSeries, measured: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """An output's mean and peak. One that reads its records has them over those that are `measured`."""
    if series.family == EndpointFamily.LIKELIHOOD:
        return []
    span = design.times[[0, -1]]
    rows = design.covariates
    assert rows is not None
    read = rows.values[
        : rows.starts[1], [rows.names.index(x) for x in read_by_output(design.spec, series.output)]
    ]
    if span[1] > span[0] and series.selector is None and (read == read[0]).all():
        area, highest = design.exposure(inputs, series.output, span, None, patients.options)[:, 0, :2].T
        mean = area / (span[1] - span[0])
        if series.family == EndpointFamily.EVENT:
            return [(f"Mean hazard of {series.name}", mean)]
        return [(f"Mean {series.name}", mean), (f"Peak {series.name}", highest)]
    if not measured.any():
        return []
    values = design.sample(inputs, [series.output], patients.options).values.reshape(inputs.patients, -1)
    return [(f"Mean sample of {series.name}", values[:, measured].mean(axis=1))]


def _individual_parameters(patients: FittedPatients) -> list[str]:
    """The outputs and variables that follow from covariates and parameters, and from no amount.

    Those with random effects come alone if there are any, since the rest are then mostly steps towards them.
    """
    spec = patients.spec.as_written()
    uses = {name: spec.uses((name, kind)) for name, kind in spec.results if kind in ("variable", "output")}
    found = [
        name
        for name, used in uses.items()
        if name not in patients.outputs
        and used.isdisjoint(spec.compartments)
        and not used.isdisjoint(spec.covariates)
        and not used.isdisjoint(spec.parameters)
    ]
    found = [name for name in found if not uses[name].isdisjoint(spec.effects)] or found
    # Of two with the same inputs, such as V and S1, the first stands for both.
    return list({frozenset(uses[name]): name for name in reversed(found)}.values())[::-1][:MAX_PARAMETERS]
