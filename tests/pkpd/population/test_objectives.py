"""Each method's objective against its formula, and its derivatives against differences."""

from dataclasses import replace

import numpy as np
import pytest

from pkpd._population.conditional.objective import Objective
from pkpd._population.population import StudyPopulation
from pkpd._population.question import Question
from pkpd._records.records import Records
from tests.pkpd.population_studies import fit_oral, oral, oral_study, plain_objective

METHODS = ("fo", "foce", "focei", "laplace", "laplace_no_interaction")
AWAY = oral.with_values({"CL": 3.6, "KA": 1.0, "PROP": 0.13}, {"eta_v": 0.08})
"""Off the minimum, where the gradient is not 0."""


def objective_of(model, records, method):
    """The objective, its evaluation at the model's values, and each coordinate's standard error."""
    spec = model.trace()
    spec = replace(spec, estimation=replace(spec.estimation, fixed=("F",)))
    objective = Objective(StudyPopulation(Question(spec=spec, records=Records.of(records))), method)
    here = objective.at(objective.space.start)
    return objective, here, objective.information(here).diagonal() ** -0.5


def differences(objective, here, steps, part):
    def at(change):
        return part(objective.at(here.position.coordinates + change, here, 1e-6))

    return np.array([(at(step) - at(-step)) / (2 * step.sum()) for step in np.diag(steps)])


@pytest.mark.parametrize("method", METHODS)
def test_the_objective_is_the_one_written_out(method):
    records = oral_study(6)
    fit = fit_oral(AWAY, records, method=method, max_iterations=0, covariance=None)
    assert fit.objective == pytest.approx(plain_objective(AWAY, records, method), abs=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_the_gradient_and_the_hessian_are_the_objectives(method):
    objective, here, errors = objective_of(AWAY, oral_study(), method)
    gradient = differences(objective, here, 1e-2 * errors, lambda each: each.value)
    assert abs(gradient * errors).max() > 1
    np.testing.assert_allclose(here.gradient * errors, gradient * errors, atol=1e-3)

    hessian = differences(objective, here, 1e-2 * errors, lambda each: each.gradient)
    scale = np.outer(errors, errors)
    np.testing.assert_allclose(objective.hessian(here, errors) * scale, hessian * scale, atol=2e-3)


def test_a_mode_in_a_corner_has_a_gradient_too():
    """A negative value just before the onset holds the lag at that sample's time."""
    model = oral.with_values({"LAG": 0.55}, {"eta_lag": 0.1})
    objective, here, errors = objective_of(model, oral_study(60, model=model), "focei")
    [scores] = here.scores
    in_corner = np.isclose(0.55 * np.exp(scores.modes[:, 2]), 0.5, rtol=1e-4)
    assert in_corner.any() and not scores.status.any()
    by_subject = differences(objective, here, 1e-3 * errors, lambda each: each.subjects.values).T
    np.testing.assert_allclose(
        (here.subjects.gradients * errors)[in_corner], (by_subject * errors)[in_corner], atol=0.05
    )


@pytest.mark.slow
def test_a_stepper_gives_the_fit_of_the_closed_form():
    exact = fit_oral()
    for solver in ("explicit", "stiff"):
        stepped = fit_oral(solver=solver)
        assert stepped.converged
        assert stepped.objective == pytest.approx(exact.objective, abs=1e-3)
        assert dict(stepped.standard_errors) == pytest.approx(dict(exact.standard_errors), rel=5e-3)
