"""Where the effects are linear and the error constant, every method has the exact likelihood.

So these fits are checked against normal densities: of blocks, occasions, mixtures, priors and tied entries.
"""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import pkpd

TIMES = np.arange(6.0)
MIDDLE = 2.5
STEP = 5e-4
"""Of a difference, in standard errors."""
OMEGA = {"level": 1.0, "trend": 0.2, ("level", "trend"): 0.1}


def line(*, t, BASE=5.0, SLOPE=1.0, S11=0.3, S21=0.05, S22=0.1, level, trend, visit):
    """The residual error is eps1 + (t - MIDDLE) eps2."""
    mean = BASE + level + visit + (SLOPE + trend) * t
    variance = S11 + 2 * S21 * (t - MIDDLE) + S22 * (t - MIDDLE) ** 2
    return pkpd.Equations({}, outputs={"y": mean}, error={"y": pkpd.Error(variance=variance)})


def model_of(omega=OMEGA, visit=0.2, **options):
    return pkpd.model(line, omega=omega, iov={"visit": visit}, sigma=[[["S11"], ["S21", "S22"]]], **options)


@functools.cache
def study():
    """Subjects have one, two or three occasions. The slope is negative, unlike the models'."""
    design = pd.DataFrame({"ID": np.arange(90).repeat(6), "TIME": np.tile(TIMES, 90)})
    design["OCC"] = design["TIME"] // np.array([6, 3, 2])[design["ID"] % 3]
    truth = model_of(visit=0.4).with_values({"SLOPE": -1.5})
    return pkpd.read_records(pkpd.simulate_records(truth, design, rng=3).as_records())


def deviances(v):
    """Each subject's, at the values `v`, which are named as a fit names them."""
    records = study()
    residuals = records["DV"].to_numpy().reshape(-1, 6) - v["BASE"] - v["SLOPE"] * TIMES
    occasions = records["OCC"].to_numpy().reshape(-1, 6)
    columns = np.column_stack([np.ones(6), TIMES])
    omega = [[v["var(level)"], v["cov(level,trend)"]], [v["cov(level,trend)"], v["var(trend)"]]]
    errors = v["S11"] + 2 * v["S21"] * (TIMES - MIDDLE) + v["S22"] * (TIMES - MIDDLE) ** 2
    covariance = columns @ omega @ columns.T + np.diag(errors)
    covariance = covariance + v["var(visit)"] * (occasions[:, :, None] == occasions[:, None])
    squares = (residuals * np.linalg.solve(covariance, residuals[..., None])[..., 0]).sum(axis=1)
    return squares + np.linalg.slogdet(covariance)[1]


def check_minimum(fit, shares, held=None):
    """`shares` gives terms of the objective. Returns NONMEM's R and S for them, by differences."""
    names = list(fit.estimates)
    values = np.array([*fit.estimates.values()])
    errors = np.array([fit.standard_errors[name] for name in names])

    def at(change):
        return shares(dict(zip(names, values + change, strict=True)) | (held or {}))

    assert fit.converged
    assert fit.objective == pytest.approx(at(0).sum(), abs=1e-5)
    steps = np.diag(STEP * errors)
    gradients = np.array([(at(a) - at(-a)) / (4 * a.sum()) for a in steps])
    assert abs(gradients.sum(axis=1) * errors).max() < 1e-2
    bends = [[(at(a + b) - at(a - b) - at(b - a) + at(-a - b)).sum() for a in steps] for b in steps]
    return np.array(bends) / (8 * STEP**2 * np.outer(errors, errors)), gradients @ gradients.T


@pytest.mark.parametrize("kind", ["sandwich", "R", "S"])
def test_each_kind_of_covariance_with_occasions_and_a_block_of_sigma(kind):
    fit = pkpd.fit_population(model_of(), study(), covariance=kind)
    r, s = check_minimum(fit, deviances)
    expected = {
        "R": np.linalg.inv(r),
        "S": np.linalg.inv(s),
        "sandwich": np.linalg.inv(r @ np.linalg.solve(s, r)),
    }
    np.testing.assert_allclose([*fit.standard_errors.values()], expected[kind].diagonal() ** 0.5, rtol=2e-3)
    assert fit.parameters["SLOPE"] < 0


@pytest.mark.parametrize("held", ["var(level)", "var(trend)", "cov(level,trend)", "S22"])
def test_one_entry_of_a_block_can_be_fixed(held):
    value = {"var(level)": 1.0, "var(trend)": 0.2, "cov(level,trend)": 0.1, "S22": 0.1}[held]
    fit = pkpd.fit_population(model_of(), study(), fixed=[held])
    assert held not in fit.estimates
    check_minimum(fit, deviances, {held: value})


def test_tied_variances_are_one_estimate():
    model = model_of({"level": 0.5, "trend": 0.5}, same=[["level", "trend"]])
    fit = pkpd.fit_population(model, study())
    assert fit.omega["level"] == fit.omega["trend"]
    check_minimum(fit, lambda v: deviances(v | {"var(trend)": v["var(level)"], "cov(level,trend)": 0}))


def test_priors_add_the_penalties_of_nwpri():
    mode = np.array([[2.0, -0.1], [-0.1, 0.1]])
    priors = [
        pkpd.NormalPrior({"BASE": 4.0}, {"BASE": 0.04}),
        pkpd.WishartPrior({"level": 2.0, "trend": 0.1, ("level", "trend"): -0.1}, df=20),
        pkpd.WishartPrior({"S11": 0.2}, df=5),
    ]

    def shares(v):
        omega = [[v["var(level)"], v["cov(level,trend)"]], [v["cov(level,trend)"], v["var(trend)"]]]
        of_omega = 20 * (np.trace(mode @ np.linalg.inv(omega)) + np.linalg.slogdet(omega)[1])
        of_sigma = 5 * (0.2 / v["S11"] + np.log(v["S11"]))
        return np.append(deviances(v), (v["BASE"] - 4) ** 2 / 0.04 + of_omega + of_sigma)

    fit = pkpd.fit_population(model_of(), study(), priors=priors, covariance="R")
    r, _ = check_minimum(fit, shares)
    np.testing.assert_allclose([*fit.standard_errors.values()], np.linalg.inv(r).diagonal() ** 0.5, rtol=2e-3)


def test_a_mixture_sums_its_classes():
    @pkpd.model(omega={"eta": 0.5}, mixture="CLASS", bounds={"SHARE": (0, 1)})
    def levels(*, LOW=1.0, HIGH=3.0, SHARE=0.5, SD=1.0, eta, CLASS):
        mean = np.where(CLASS == 1, LOW, HIGH) + eta
        error = {"y": pkpd.Error(additive_sd=SD)}
        return pkpd.Equations({}, outputs={"y": mean}, error=error, shares=[SHARE, 1 - SHARE])

    rng = np.random.default_rng(2)
    observed = (np.where(rng.random(120) < 0.3, 0, 4) + rng.normal(0, 0.7, 120))[:, None]
    observed = observed + rng.normal(0, 0.5, (120, 3))
    records = {"ID": np.arange(120).repeat(3), "TIME": np.tile([0, 1, 2], 120), "DV": observed.ravel()}

    def shares(v):
        covariance = v["var(eta)"] + v["SD"] ** 2 * np.eye(3)
        residuals = observed - np.array([v["LOW"], v["HIGH"]])[:, None, None]
        squares = (residuals @ np.linalg.inv(covariance) * residuals).sum(axis=2)
        weights = [[v["SHARE"]], [1 - v["SHARE"]]]
        return np.linalg.slogdet(covariance)[1] - 2 * special.logsumexp(-squares / 2, axis=0, b=weights)

    fit = pkpd.fit_population(levels, records, covariance="R")
    r, _ = check_minimum(fit, shares)
    np.testing.assert_allclose([*fit.standard_errors.values()], np.linalg.inv(r).diagonal() ** 0.5, rtol=2e-3)


def test_counts_are_fitted_by_laplace():
    @pkpd.model(omega={"eta": 0.2})
    def counts(*, RATE=1.0, eta):
        return pkpd.Equations(
            {}, outputs={"n": RATE * np.exp(eta)}, error={"n": pkpd.Poisson(RATE * np.exp(eta))}
        )

    rng = np.random.default_rng(4)
    observed = rng.poisson(3 * np.exp(rng.normal(0, 0.6, (40, 1))), (40, 4))
    records = {"ID": np.arange(40).repeat(4), "TIME": np.tile(np.arange(4), 40), "DV": observed.ravel()}
    totals = observed.sum(axis=1)

    def shares(v):
        rate, omega = v["RATE"], v["var(eta)"]
        eta = optimize.newton(lambda x: 4 * rate * np.exp(x) - totals + x / omega, np.ones(40), tol=1e-12)
        mean = rate * np.exp(eta)
        loss = 4 * mean - totals * np.log(mean) + special.gammaln(observed + 1).sum(axis=1)
        return 2 * loss + eta**2 / omega + np.log(1 + 4 * mean * omega)

    check_minimum(pkpd.fit_population(counts, records), shares)
    with pytest.raises(ValueError, match='Use method="laplace"'):
        pkpd.fit_population(counts, records, method="focei")
