"""SAEM and importance sampling, against quadrature, exact likelihoods and NONMEM's runs."""

import functools
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from scipy import optimize, special

import pkpd
from dosekit.errors import InputError, SolverError
from pkpd._population.fitting import refit
from pkpd._population.population import StudyPopulation
from pkpd._population.sampling import sampler
from tests.pkpd.population.test_linear_models import model_of, study
from tests.pkpd.population_studies import fit_oral, oral, oral_study
from tests.pkpd.reference_fits import reference_fit

pytestmark = pytest.mark.filterwarnings("ignore::pkpd.ConvergenceWarning")
METHODS = ("saem", "imp")
DOSES = np.array([0.0, 1, 2, 4])
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


@pkpd.model(omega={"eta": 1.0})
def response(*, BASE=0.0, SLOPE=0.3, t, eta):
    """Four binary observations leave a posterior that is far from normal."""
    binary = pkpd.Binary(logit=BASE + SLOPE * t + eta)
    return pkpd.Equations({}, outputs={"y": BASE + SLOPE * t + eta}, error={"y": binary})


@functools.cache
def responses():
    rng = np.random.default_rng(5)
    return rng.random((100, 4)) < special.expit(-1 + 0.8 * DOSES + rng.normal(0, 2, (100, 1)))


def fit_responses(model=response, **options):
    records = {"ID": np.arange(100).repeat(4), "TIME": np.tile(DOSES, 100), "DV": 1.0 * responses().ravel()}
    return pkpd.fit_population(model, records, **{"rng": 1, **options})


def joint(values):
    """(subject, node): the likelihood times the weight of quadrature."""
    base, slope, variance = values
    logits = base + slope * DOSES + np.sqrt(variance) * NODES[:, None]
    return (
        special.expit(np.where(responses()[:, None], logits, -logits)).prod(axis=2) * WEIGHTS / WEIGHTS.sum()
    )


def by_quadrature(values):
    return -2 * np.log(joint(values).sum(axis=1)).sum()


def assert_same_fit(sampled, exact):
    """To within the Monte Carlo error."""
    errors = np.array([*exact.standard_errors.values()])
    gaps = np.subtract([*sampled.estimates.values()], [*exact.estimates.values()])
    assert sampled.converged and exact.converged
    assert abs(sampled.objective - exact.objective) < 0.1 + 4 * sampled.objective_error
    assert abs(gaps / errors).max() < 0.3
    np.testing.assert_allclose([*sampled.standard_errors.values()], errors, rtol=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_the_fit_is_that_of_quadrature_and_not_laplaces(method):
    best = optimize.minimize(by_quadrature, [0, 0.5, 2], method="Nelder-Mead", options={"fatol": 1e-8})
    steps = 1e-3 * np.eye(3)
    at = lambda change: by_quadrature(best.x + change)  # noqa: E731
    hessian = (
        np.array([[at(a + b) - at(a - b) - at(b - a) + at(-a - b) for a in steps] for b in steps]) / 8e-6
    )
    errors = np.linalg.inv(hessian).diagonal() ** 0.5

    fit = fit_responses(method=method, covariance="R")
    values = np.array([*fit.estimates.values()])
    assert fit.converged and by_quadrature(values) < best.fun + 0.06
    assert abs(fit.objective - by_quadrature(values)) < 4 * fit.objective_error < 0.3
    np.testing.assert_allclose([*fit.standard_errors.values()], errors, rtol=0.1)
    assert fit_responses().objective > best.fun + 1

    posterior = joint(values) / joint(values).sum(axis=1, keepdims=True)
    effects = np.sqrt(values[2]) * NODES
    means = posterior @ effects
    np.testing.assert_allclose(fit.conditional_means["eta"], means, atol=0.02)
    np.testing.assert_allclose(
        fit.conditional_means["eta_sd"] ** 2, posterior @ effects**2 - means**2, rtol=0.03
    )


def test_the_monte_carlo_error_is_the_objectives_scatter():
    options = {"method": "imp", "max_iterations": 0, "covariance": None, "samples": 128}
    fits = [fit_responses(rng=seed, **options) for seed in range(20)]
    assert fits[0].estimates == {"BASE": 0, "SLOPE": 0.3, "var(eta)": 1} and not fits[0].converged
    scores = [(fit.objective - by_quadrature([0, 0.3, 1])) / fit.objective_error for fit in fits]
    assert abs(np.mean(scores)) < 0.8 and 0.6 < np.std(scores) < 1.5


@pytest.mark.parametrize("method", ["saem", pytest.param("imp", marks=pytest.mark.slow)])
def test_occasions_blocks_fixed_entries_and_priors_have_the_exact_likelihood(method):
    """The model is linear, so FOCE is exact."""
    priors = [pkpd.NormalPrior({"BASE": 4.5}, {"BASE": 0.04}), pkpd.WishartPrior({"visit": 0.3}, df=10)]
    fit = functools.partial(pkpd.fit_population, model_of(), study(), priors=priors, fixed=["var(trend)"])
    assert_same_fit(fit(method=method, rng=1), fit())


def test_a_mixture_has_the_exact_likelihood():
    @pkpd.model(omega={"eta": 0.5}, mixture="CLASS")
    def levels(*, LOW=1.0, HIGH=3.0, SHARE=0.5, SD=1.0, eta, CLASS):
        mean = np.where(CLASS == 1, LOW, HIGH) + eta
        error = {"y": pkpd.Error(additive_sd=SD)}
        return pkpd.Equations({}, outputs={"y": mean}, error=error, shares=[SHARE, 1 - SHARE])

    rng = np.random.default_rng(2)
    observed = (3.0 * (rng.random(100) < 0.7) + rng.normal(0, 0.7, 100)).repeat(3) + rng.normal(0, 0.5, 300)
    records = {"ID": np.arange(100).repeat(3), "TIME": np.tile([0, 1, 2], 100), "DV": observed}
    sampled = pkpd.fit_population(levels, records, method="saem", rng=1)
    exact = pkpd.fit_population(levels, records)
    assert_same_fit(sampled, exact)
    np.testing.assert_allclose(sampled.classes, exact.classes, atol=0.05)


def test_a_seed_fixes_the_result_whatever_the_workers(monkeypatch):
    monkeypatch.setattr(sampler, "PANEL_NANOSECONDS", 1)
    fit = functools.partial(fit_responses, method="saem", max_iterations=6, samples=128)
    alone = fit(workers=1)
    with ThreadPoolExecutor(2) as executor:
        for other in (fit(workers=3), fit(executor=executor)):
            assert other.objective == alone.objective and other.covariance.equals(alone.covariance)
    assert fit(rng=2).objective != alone.objective


@pytest.mark.slow
@pytest.mark.subprocess
def test_other_processes_give_the_same_result():
    fit = functools.partial(fit_oral, method="saem", rng=1, max_iterations=6, samples=128)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert fit(executor=executor).covariance.equals(fit().covariance)


def test_a_resample_counts_its_subjects_by_their_weights():
    found = fit_responses(method="saem", covariance=None)._found
    weights = np.arange(100) % 3
    again = refit(StudyPopulation(found.question), found.spec, weights)

    def weighted(values):
        return -2 * weights @ np.log(joint(values).sum(axis=1))

    assert again.converged
    assert weighted(again.values) < optimize.minimize(weighted, found.values, method="Nelder-Mead").fun + 0.1


def kinds(fit):
    return {(problem.kind.value, problem.names) for problem in fit.problems}


def test_stopping_short_is_reported():
    fit = fit_responses(response.with_values({"BASE": 6.0}), method="saem", max_iterations=2, covariance=None)
    assert [problem.kind.value for problem in fit.problems] == ["stopped short"] and fit.iterations == 2


def test_a_bound_is_reported():
    fit = fit_responses(method="saem", bounds={"SLOPE": (0, 0.4)})
    assert kinds(fit) == {("at a bound", ("SLOPE",))} and fit.parameters["SLOPE"] == 0.4


@pytest.mark.parametrize("method", METHODS)
def test_a_variance_that_the_data_do_not_need_reaches_zero(method):
    """Every subject has the same mean, so they differ less than the residual error alone would make them."""
    observed = np.random.default_rng(1).normal(0, 1, (30, 6))
    observed += 2 - observed.mean(axis=1, keepdims=True) + np.arange(6)
    records = {"ID": np.arange(30).repeat(6), "TIME": np.tile(np.arange(6), 30), "DV": observed.ravel()}
    model = model_of({"level": 1.0, "trend": 0.0}, visit=0.0).with_values({"S21": 0, "S22": 0})
    fit = pkpd.fit_population(model, records, method=method, fixed=["S21", "S22"], rng=1)
    assert kinds(fit) == {("at a bound", ("var(level)",))}
    exact = pkpd.fit_population(model, records, fixed=["S21", "S22"])
    assert fit.objective == pytest.approx(exact.objective, abs=0.2)
    assert fit.standard_errors["SLOPE"] == pytest.approx(exact.standard_errors["SLOPE"], rel=0.05)


@pytest.mark.slow
def test_what_the_data_cannot_identify_is_named():
    fit = pkpd.fit_population(oral, oral_study(), method="saem", rng=1)
    assert kinds(fit) == {("unidentifiable", ("CL", "V", "F"))}


def test_what_cannot_be_sampled_is_refused():
    with pytest.raises(InputError, match="has none that vary"):
        fit_responses(response.with_values(omega={"eta": 0}), method="saem")
    with pytest.raises(InputError, match="samples is only for"):
        fit_responses(samples=100)
    with pytest.raises(SolverError, match="rules out a measurement of ID 1"):
        fit_oral(oral.with_values({"LAG": 0.3, "ADD": 0}), fixed=["ADD"], method="saem")


@pytest.mark.slow
def test_a_stepper_gives_the_fit_of_the_closed_form():
    fit = functools.partial(
        fit_oral, records=oral_study(12), fixed=["ADD"], method="saem", rng=1, samples=512
    )
    assert_same_fit(fit(solver="explicit"), fit())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["infusion_saem", "m3_imp"])
def test_nonmems_sampled_runs(name):
    """NONMEM's own repeats of the objective range over 0.3."""
    run = reference_fit(name)
    fit = pkpd.fit_population(run.model, run.records, covariance="R", rng=1, **run.options)
    assert fit.converged and fit.objective == pytest.approx(run.objective, abs=0.5)
    for key, error in run.standard_errors.items():
        assert fit.estimates[key] == pytest.approx(run.final[key], abs=0.4 * error)
        assert fit.standard_errors[key] == pytest.approx(error, rel=0.2)
    deviations = fit.conditional_means.iloc[:, len(fit.omega.names)]
    np.testing.assert_allclose(deviations, run.individuals["PHC(1,1)"] ** 0.5, rtol=0.25)
