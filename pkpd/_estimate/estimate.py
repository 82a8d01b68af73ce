"""MAP estimation of each patient's random effects."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dosekit import _engine as engine
from dosekit._runtime import checks, parallel
from dosekit.errors import InputError, SolverError
from dosekit.tables import TableSource
from pkpd._design.classes import record_shares
from pkpd._design.design import Design, Reading
from pkpd._design.individual import check_independent, individual_names, known_effects
from pkpd._estimate.convergence import Convergence, ConvergenceWarning
from pkpd._estimate.distribute import solve_on
from pkpd._estimate.fit import Fit
from pkpd._estimate.measurements import Measurements
from pkpd._estimate.mixtures import solve_classes
from pkpd._estimate.modes import Modes
from pkpd._estimate.occasions import Occasions
from pkpd._estimate.problem import Problem
from pkpd._model.effects import OmegaLike
from pkpd._model.model import ModelLike, specification_of
from pkpd._records.records import Records

MAX_STARTS = 10_000


def estimate(
    model: ModelLike,
    records: TableSource,
    *,
    parameters: Mapping[str, float] | None = None,
    omega: OmegaLike | None = None,
    individual: str | Sequence[str] | None = None,
    carry: str | None = None,
    occasions: str | None = None,
    starts: int | None = None,
    max_iterations: int | None = None,
    **options: Any,
) -> Fit:
    """Each patient's most probable random effects, given their measurements.

    The estimate minimises  sum[(DV - f)²/v + ln v] + eta' inv(Omega) eta,  where the prediction f and the
    residual variance v both depend on eta. A value below the LLOQ adds -2 ln P(below) in place of its term,
    and a likelihood L adds -2 ln L. Where there are several minima, it is the lowest. Under a mixture it is
    that of the most probable class.

    Args:
        model, records, parameters, carry: As in `predict`. The measurements are in DV.
        omega: Variances and covariances in place of the model's. A variance of 0 fixes that effect at 0.
        individual: As in `predict`. A random effect that it lists is held at its column's value, and the
            others have their prior given that.
        occasions: For a model with `iov`, the column that numbers each patient's occasions. By default
            the model's, which is usually OCC.
        starts: By default each patient gets as many starting points as their objective calls for.
            1 is a plain local search from the prior's mean. More are tried on top of the default.
        max_iterations: The most trial points from one start. Patients whom it cuts short are marked in the
            result, and named in a `ConvergenceWarning`.
        **options: Solver settings, as in `simulate`. A patient who cannot be fitted raises. With
            `on_error="nan"` that patient is marked and named in the same way, and the others are fitted.
    """
    settings = engine.Options.of(options, estimate)
    here = replace(settings, executor=None)  # the fit may outlive it
    spec = specification_of(model)
    values = spec.values(parameters)
    between, within = spec.variability(omega)
    if not (spec.effects or spec.mixture):
        raise InputError(f"{spec.name} has no random effects to estimate. Name them in omega=.")
    starts = None if starts is None else checks.count(starts, "starts", maximum=MAX_STARTS)
    limit = None if max_iterations is None else checks.count(max_iterations, "max_iterations")
    table = Records.of(records, private=True)
    from_columns = individual_names(spec, table, individual, parameters)
    centre = None
    known = known_effects(spec, table, None, from_columns)
    if known := {name: column for name, column in known.items() if name != spec.mixture}:
        centre, between = between.conditional(known, len(table.ids))
    if from_columns:
        check_independent(within, from_columns)
        within = within.among([name for name in within.names if name not in from_columns])
    data = Measurements.of(spec, table)
    periods = Occasions(spec.name, table, occasions or spec.occasions) if within.matrix.any() else None
    reading = Reading(carry, from_columns, None if periods is None else periods.of_record)
    design = Design.of_records(spec, table, reading)
    problem = Problem(design.only_at(data.rows, data.before), data, table.ids, values, between, centre, here)
    has_classes = spec.mixture and spec.mixture not in from_columns
    shares = record_shares(spec, table, values, from_columns) if has_classes else None

    def solve(whole: Problem, patients: np.ndarray) -> Modes:
        alone = functools.partial(solve_on, settings.executor, patients=patients, starts=starts, limit=limit)
        return alone(whole) if shares is None else solve_classes(alone, whole, shares)

    if periods is None:
        groups = [solve(problem, np.arange(len(table.ids)))]
    else:
        rooms = np.unique(periods.room).tolist()
        groups = [
            solve(problem.unrolled(within, room), np.flatnonzero(periods.room == room)) for room in rooms
        ]
    fit = Fit(model, design, table, reading, values, (between, within), periods, groups)
    if np.count_nonzero(fit.converged) < len(fit) and not parallel.stopping():
        _report_unconverged(fit, strict=settings.on_error == "raise" and limit is None)
    return fit


def _report_unconverged(fit: Fit, strict: bool) -> None:
    """Refuse estimates that are not at a minimum, unless the user has asked to go on. Name any others."""
    unfinished = np.isin(fit.status, (Convergence.STALLED, Convergence.ITERATION_LIMIT))
    if strict and unfinished.any():
        first = unfinished.argmax()
        raise SolverError(
            f"ID {fit.ids[first]} cannot be fitted ({unfinished.sum():,} of {len(fit):,} patients cannot). "
            f"{Convergence(fit.status[first]).message} To mark such patients and fit the others, pass "
            'on_error="nan" or --on-error nan.'
        )
    first = fit.converged.argmin()
    warnings.warn(
        f"{np.count_nonzero(~fit.converged):,} of {len(fit):,} patients did not converge; see the fit's "
        f"status. The first is ID {fit.ids[first]}. {Convergence(fit.status[first]).message}",
        ConvergenceWarning,
        stacklevel=3,
    )
