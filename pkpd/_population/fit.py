"""The public call that fits a population."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dosekit import _engine as engine
from dosekit._runtime import checks
from dosekit._stats import draws
from dosekit._stats.draws import RngLike
from dosekit.errors import InputError
from dosekit.tables import TableSource
from pkpd._design.individual import individual_names
from pkpd._design.uncertainty import entry_key
from pkpd._estimate.convergence import ConvergenceWarning
from pkpd._model.effects import EffectKey
from pkpd._model.estimation import Estimation, Prior
from pkpd._model.model import ModelLike, specification_of
from pkpd._model.specification import Specification
from pkpd._population.fitting import fitted
from pkpd._population.question import (
    COVARIANCES,
    MAX_ITERATIONS,
    MAX_SAMPLES,
    METHODS,
    SAMPLING_METHODS,
    Question,
)
from pkpd._population.result.fit import PopulationFit
from pkpd._records.records import Records

Bounds = Mapping[str, tuple[float | None, float | None]]


def fit_population(
    model: ModelLike,
    records: TableSource,
    *,
    method: str | None = None,
    fixed: Iterable[EffectKey] | str = (),
    bounds: Bounds | None = None,
    priors: Iterable[Prior] | Prior = (),
    covariance: str | None = "sandwich",
    max_iterations: int = MAX_ITERATIONS,
    samples: int | None = None,
    rng: RngLike = None,
    individual: str | Sequence[str] | None = None,
    carry: str | None = None,
    occasions: str | None = None,
    solver: str = "auto",
    **options: Any,
) -> PopulationFit:
    """Estimate a model's parameters, variances and covariances, starting from its own values.

    A variance of 0 stays 0, and so does a covariance that is not in one of the model's `blocks`. A fit that
    stops short, ends on a bound or has a parameter that the data cannot identify is not `converged`, and says
    why in a `ConvergenceWarning`.

    Args:
        model, records, carry, occasions: As in `estimate`.
        method: "focei", or by default "laplace" if there are censored values or likelihoods; "fo"; or
            "foce" and "laplace_no_interaction", in which each residual SD is that of the typical patient.
            "saem" and "imp" (importance sampling) draw the random effects, and so approximate nothing.
        fixed: What keeps its value, beside what the model fixes: parameters, variances by their effect's
            name, and covariances by pair of names.
        bounds: (lower, upper) by parameter, with None for an open end, in place of the model's. A parameter
            may change sign unless these or the model forbid it.
        priors: `NormalPrior` and `WishartPrior`, beside the model's.
        covariance: How standard errors are found: "sandwich", "R" (the Hessian alone), "S" (the patients'
            gradients alone), or None for none.
        max_iterations: With 0, the objective and the standard errors are those at the model's values.
        samples: For "saem" and "imp", the draws of each patient behind the objective. By default 1,024, or
            more if the standard errors need them.
        rng: A seed or a generator for those draws.
        individual: Parameters and random effects that columns set, as in `predict`. They are not estimated.
        solver: What `simulate` calls `method`.
        **options: Solver settings, `workers` and `executor`, as in `simulate`. The result is the same to the
            last bit for any workers.
    """
    settings = engine.Options.of(options, fit_population)
    if settings.on_error != "raise":
        raise InputError("A population's objective needs every patient, so fit_population takes no on_error.")
    spec = _with_estimation(specification_of(model), fixed, bounds, priors)
    spec.check_use("fits")
    table = Records.of(records, private=True)
    question = Question(
        spec=spec,
        records=table,
        method=None if method is None else checks.choice(method, "method", METHODS),
        covariance=None if covariance is None else checks.choice(covariance, "covariance", COVARIANCES),
        max_iterations=checks.count(max_iterations, "max_iterations", minimum=0),
        samples=None if samples is None else checks.count(samples, "samples", maximum=MAX_SAMPLES),
        key=draws.key(rng) if method in SAMPLING_METHODS else 0,
        carry=carry,
        individual=individual_names(spec, table, individual, None),
        occasions=occasions,
        options=replace(settings, method=checks.choice(solver, "solver", engine.options.ROUTES)),
    )
    if samples is not None and method not in SAMPLING_METHODS:
        raise InputError('samples is only for method="saem" and method="imp".')
    estimates = fitted(question)
    if estimates.findings and question.max_iterations:
        reasons = " ".join(finding.message for finding in estimates.findings)
        warnings.warn(f"The fit of {spec.name} did not converge. {reasons}", ConvergenceWarning, stacklevel=2)
    return PopulationFit(estimates)


def _with_estimation(
    spec: Specification,
    fixed: Iterable[EffectKey] | str,
    bounds: Bounds | None,
    priors: Iterable[Prior] | Prior,
) -> Specification:
    """`spec` with a call's arguments beside its own."""
    given = Estimation.of(fixed=fixed, bounds=bounds, priors=priors)
    if not (given.fixed or given.bounds or given.priors):
        return spec
    # A variance may also be named as the fit names it.
    keys = tuple(entry_key(key) or key if isinstance(key, str) else key for key in given.fixed)
    given = replace(given, fixed=keys).renamed(spec.own_name)
    own = spec.estimation
    merged = replace(
        own,
        fixed=(*own.fixed, *given.fixed),
        bounds={**own.bounds, **given.bounds},
        priors=(*own.priors, *given.priors),
    )
    return replace(spec, estimation=merged)
