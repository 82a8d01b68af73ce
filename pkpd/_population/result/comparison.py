"""The likelihood-ratio test of a model against a larger one that contains it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dosekit._runtime import checks
from dosekit._runtime.executors import Scheduler
from dosekit._stats import draws
from dosekit.errors import InputError, SolverError
from pkpd._design.uncertainty import REPLICATE, entry_key, entry_name
from pkpd._model.endpoints import SPREADS, EndpointFamily
from pkpd._model.specification import Specification
from pkpd._population.population import StudyPopulation
from pkpd._population.question import Estimates
from pkpd._population.result.estimates import FitNumbers
from pkpd._population.result.patients import FittedPatients
from pkpd._population.result.replicates import MAX_REPLICATES, Refit, found_by, in_parts, on_one_thread
from pkpd._population.result.summary import stated_values
from pkpd._records.records import Records
from pkpd._simulate.simulate_records import simulate_records

_NOISE = 0.01
"""A smaller difference between two objectives is within what a search leaves."""
_SAME = 1e-9
"""The relative difference up to which two tables have the same number."""


@dataclass(frozen=True, eq=False)
class FitComparison:
    """The result of `compare_fits`."""

    table: pd.DataFrame
    """A row for the reduced fit and one for the full: model, estimates, objective, aic, bic and converged."""
    statistic: float
    """By how much the full model's objective is lower."""
    df: int
    """How many more estimates it has."""
    on_boundary: tuple[str, ...]
    """Those of them that the reduced model holds on a bound, as a variance at 0."""
    p_value: float
    """From chi-squared, or from a mixture of them if any estimate is `on_boundary`."""
    simulations: pd.DataFrame | None
    """A row for each simulated study: its statistic, whether both its fits are usable, and their problems."""
    notes: tuple[str, ...]
    """Reasons to doubt the test."""

    @property
    def simulated_p_value(self) -> float | None:
        """The share of the usable studies, the real one included, whose statistic is at least as large."""
        if self.simulations is None:
            return None
        usable = self.simulations.loc[self.simulations["usable"], "statistic"]
        extreme = np.count_nonzero(usable.clip(lower=0) >= self.statistic - _NOISE)
        return (1 + extreme) / (1 + len(usable)) if len(usable) else math.nan

    def __repr__(self) -> str:
        boundary = f", with {', '.join(self.on_boundary)} on a bound" if self.on_boundary else ""
        lines = [
            self.table.to_string(float_format="{:.3f}".format),
            f"The objective falls by {self.statistic:.3f} on {self.df} df{boundary}: p = {self.p_value:.3g}",
        ]
        if (studies := self.simulations) is not None:
            counted = f"{studies['usable'].sum():,} usable of {len(studies):,} simulated studies"
            lines.append(f"By {counted}: p = {self.simulated_p_value:.3g}")
        return "\n".join([*lines, *self.notes])


def compare_fits(
    first: FitNumbers,
    second: FitNumbers,
    *,
    replicates: int = 0,
    rng: draws.RngLike = None,
    workers: int | None = None,
    executor: Scheduler | None = None,
    **unknown: object,
) -> FitComparison:
    """Test whether the fit with more estimates is better than chance would make it.

    The smaller model must be a special case of the larger. Both must be fitted to the same data by the same
    method.

    Args:
        first, second: From `fit_population`, in either order.
        replicates: How many studies to simulate from the smaller model and fit with both, for a p-value that
            does not rest on chi-squared.
        rng, workers, executor: As in `bootstrap`.
    """
    checks.keywords(unknown, (), compare_fits)
    replicates = checks.count(replicates, "replicates", minimum=0, maximum=MAX_REPLICATES)
    sizes = [len(found_by(fit, name).names) for fit, name in ((first, "first"), (second, "second"))]
    reduced, full = (first, second) if sizes[0] <= sizes[1] else (second, first)
    _check_comparable(reduced, full)
    if not (df := abs(sizes[1] - sizes[0])):
        raise InputError(
            f"Both fits have {sizes[0]} estimates, so neither model is a special case of the other. "
            "Compare their aic or bic."
        )
    if held := [name for name in reduced.estimates if name in full.parameters and name not in full.estimates]:
        raise InputError(
            f"The smaller model estimates {held[0]}, which the larger one holds fixed, so it is no special "
            "case of it. Compare their aic or bic."
        )
    statistic = reduced.objective - full.objective
    on_boundary = _on_boundary(reduced._found, full._found)[:df]
    simulations = None
    if replicates:
        task = _NullStudies(on_one_thread(reduced._found), on_one_thread(full._found), draws.key(rng))
        rows = in_parts(task, replicates, workers, executor, "Fitting simulated studies")
        index = pd.RangeIndex(1, replicates + 1, name=REPLICATE)
        simulations = pd.DataFrame(rows, index, ["statistic", "usable", "problems"])
    columns = ["model", "estimates", "objective", "aic", "bic", "converged"]
    fits = [(x.model.name, len(x.estimates), x.objective, x.aic, x.bic, x.converged) for x in (reduced, full)]
    table = pd.DataFrame(fits, ["reduced", "full"], columns)
    p_value = _tail(statistic, df, len(on_boundary))
    return FitComparison(table, statistic, df, on_boundary, p_value, simulations, _notes(reduced, full))


def _tail(statistic: float, df: int, on_boundary: int) -> float:
    """Each estimate on a bound would go beyond it half of the time, and then adds no degree of freedom.

    That is exact in large samples for one such estimate, and for several that are uncorrelated.
    """
    from scipy.special import chdtrc

    if statistic <= 0:
        return 1.0
    held = range(min(on_boundary, df - 1) + 1)
    return float(sum(math.comb(on_boundary, k) * chdtrc(df - k, statistic) for k in held) / 2**on_boundary)


def _on_boundary(reduced: Estimates, full: Estimates) -> tuple[str, ...]:
    """The full model's further estimates that the reduced one has on a bound.

    There can be only as many of each kind as it has gained, which tells a new one from one that was renamed.
    """
    further = [name for name in full.names if name not in reduced.names]
    values = stated_values(reduced.spec)
    variances = [name for name in further if _is_variance(name) and not values.get(name)]
    gained = len(_variances(full)) - len(_variances(reduced))
    found = variances[max(len(variances) - gained, 0) :]

    # A part of the residual error that a model lacks is as good as 0.
    values = dict.fromkeys(_of_errors_alone(full.spec), 0.0) | values
    ends = dict(zip(full.names, zip(full.lower, full.upper, strict=True), strict=True))
    parameters = [name for name in further if not entry_key(name) and values.get(name) in ends[name]]
    gained = len(full.spec.parameters.keys() & full.names) - len(
        reduced.spec.parameters.keys() & reduced.names
    )
    return (*found, *parameters[: max(gained, 0)])


def _is_variance(name: str) -> bool:
    return isinstance(entry_key(name), str)


def _variances(found: Estimates) -> list[str]:
    """Those that are estimated, or are fixed above 0. Effects that share one count once."""
    tied = {
        entry_name(name) for _, *copies in found.spec.estimation.same for block in copies for name in block
    }
    values = stated_values(found.spec)
    return [
        name
        for name in values
        if _is_variance(name) and name not in tied and (values[name] or name in found.names)
    ]


def _of_errors_alone(spec: Specification) -> set[str]:
    """The inputs that nothing but the residual errors' spreads uses."""
    in_errors: set[str] = set()
    elsewhere: set[str] = set()
    for label in spec.results:
        if label[1] in SPREADS:
            in_errors |= spec.uses(label)
        elif label[1] not in ("variable", "draw"):
            elsewhere |= spec.uses(label)
    return in_errors - elsewhere


def _notes(reduced: FitNumbers, full: FitNumbers) -> tuple[str, ...]:
    notes = [
        f"The {role} fit did not converge. {problem.message}"
        for role, fit in (("reduced", reduced), ("full", full))
        for problem in fit.problems
    ]
    error = math.hypot(reduced.objective_error, full.objective_error)
    if full.objective > reduced.objective + _NOISE + 3 * error:
        notes.append(
            "The full model fits worse, so its search stopped short or it does not contain the other."
        )
    if error:
        notes.append(f"The difference has a Monte Carlo standard error of {error:.2g}.")
    if len(full._found.spec.shares) != len(reduced._found.spec.shares):
        notes.append("Chi-squared does not hold for the number of a mixture's classes. Use replicates=.")
    return tuple(notes)


def _check_comparable(first: FitNumbers, second: FitNumbers) -> None:
    if first.method != second.method:
        raise InputError(
            f"The fits are by different methods, {first.method} and {second.method}, whose objectives cannot "
            "be compared. Fit both with the same method=."
        )
    if difference := _difference(first._patients, second._patients):
        raise InputError(f"The fits are of different data: {difference}. Fit both to the same records.")
    if first._found.spec.estimation.priors != second._found.spec.estimation.priors:
        raise InputError("The fits have different priors, whose penalties are part of their objectives.")
    if not np.array_equal(_constants(first), _constants(second)):
        raise InputError(
            "The fits' objectives leave out different constants: one has a measurement with log_sd, or a "
            "likelihood, where the other does not. For a log-normal error that can be compared with others, "
            "use Error(additive_sd=..., box_cox=0)."
        )


def _constants(fit: FitNumbers) -> np.ndarray:
    """How many measurements have their density taken on the log scale, and how many have a normal one."""
    spec = fit._found.spec
    own = fit._weighted.own
    logged = np.array([(name, "log_sd") in spec.error_parts(name) for name in spec.outputs])
    normal = (own.family == EndpointFamily.NORMAL) & (own.side == 0)
    return np.array([np.count_nonzero(normal & logged[fit._patients.data.observed["output"]]), normal.sum()])


def _difference(first: FittedPatients, second: FittedPatients) -> str | None:
    """What differs between the records of two fits, whatever the order of their patients."""
    if {*map(str, first.records.ids)} != {*map(str, second.records.ids)}:
        counts = f"{len(first.records.ids):,} and {len(second.records.ids):,}"
        return f"they have different patients ({counts})"
    shared = [
        name for name in first.spec.covariates if name in second.spec.covariates and first.records.has(name)
    ]
    shared = [
        name
        for name in shared
        if name not in {*first.spec.categories, *second.spec.categories, first.spec.observed}
    ]
    tables = [_facts(patients.records, shared) for patients in (first, second)]
    for part, ours in tables[0].items():
        theirs = tables[1][part]
        if ours.shape != theirs.shape:
            return f"they have {len(ours):,} and {len(theirs):,} {part}"
        if not np.allclose(ours, theirs, rtol=_SAME, atol=0, equal_nan=True):
            return f"their {part} differ"
    return None


def _facts(records: Records, covariates: list[str]) -> dict[str, np.ndarray]:
    """Tables that do not depend on how a model numbers its compartments and outputs."""
    patient = np.argsort(np.argsort(records.ids.astype(str)))[records.patient]
    parts = {
        "measurements": (records.measured, [records.dv, records.cens]),
        "doses": (records.amt > 0, [records.amt, records.ii, records.addl, records.ss]),
    }
    parts |= {f"values of {name}": (records.measured, [records.covariate(name)]) for name in covariates}
    tables = {
        name: np.column_stack([patient, records.time, *more])[rows] for name, (rows, more) in parts.items()
    }
    return {name: table[np.lexsort(table.T[::-1])] for name, table in tables.items()}


@dataclass(frozen=True)
class _NullStudies:
    """What a worker needs to simulate and fit any of the studies."""

    reduced: Estimates
    full: Estimates
    key: int

    def __call__(self, numbers: range) -> list[tuple[float, bool, str]]:
        patients = FittedPatients(self.reduced)
        settings = patients.settings
        settings["on_error"] = "raise"
        rows = []
        for number in numbers:
            seed = draws.label(self.key, "study", number)
            try:
                study = Records.of(
                    simulate_records(patients.spec, patients.records, rng=seed, **settings).as_records()
                )
            except SolverError:
                rows.append((math.nan, False, "not simulated"))
                continue
            reduced = _refitted(self.reduced, study)
            full = _refitted(self.full, study)
            problems = [
                f"{role}: {x}" for role, fit in (("reduced", reduced), ("full", full)) for x in fit.problems
            ]
            rows.append(
                (reduced.objective - full.objective, reduced.usable and full.usable, "; ".join(problems))
            )
        return rows


def _refitted(found: Estimates, study: Records) -> Refit:
    return Refit.of(StudyPopulation(replace(found.question, records=study)), found.spec)
