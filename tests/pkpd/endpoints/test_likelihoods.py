"""Each kind of endpoint in `estimate`, against SciPy's distributions and a search of its own."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import pkpd
from dosekit.errors import InputError, SolverError

OMEGA = {"a": 0.3, "b": 0.2}
TIMES = np.arange(1.0, 7)
KINDS = [
    "binary",
    "ordinal",
    "poisson",
    "spread",
    "student",
    "box_cox",
    "yeo_johnson",
    "logit",
    "probit",
    "event",
]


@pkpd.model(omega=OMEGA, noise=["z"])
def everything(*, t, DV, a, b, z):
    """The second effect moves each distribution's shape, so that those derivatives are tested too."""
    f = (1 + 0.2 * t) * np.exp(a)
    shape = np.exp(b)
    student = -2.5 * np.log1p(((DV - f) / shape) ** 2 / 4) - b + np.log(3 / 8)
    normal = {
        "box_cox": pkpd.Error(additive_sd=0.3, proportional_sd=0.1, box_cox=0.4 + b),
        "yeo_johnson": pkpd.Error(variance=0.5 * shape, yeo_johnson=0.7 + b),
        "logit": pkpd.Error(additive_sd=0.4, logit=(-5 - shape, 40 + shape)),
        "probit": pkpd.Error(additive_sd=0.2, probit=(-5 - shape, 40 + shape)),
    }
    error = {
        "binary": pkpd.Binary(logit=a + b * t - 0.5),
        "ordinal": pkpd.Ordinal(logits=[a + 1, a + 1 - shape, a - 2 * shape], first=1),
        "poisson": pkpd.Poisson(f * shape**t),
        "spread": pkpd.NegativeBinomial(30 * f, 0.2 * shape),
        "student": pkpd.Likelihood(log=student, draw=f + shape * z),
        "event": pkpd.TimeToEvent(0.3 * f * shape**t, repeated=True),
    }
    return pkpd.Equations(outputs=dict.fromkeys(normal, f), error=error | normal)


def transformation(kind, b):
    low, width = -5 - np.exp(b), 45 + 2 * np.exp(b)
    return {
        "box_cox": lambda x: special.boxcox(x, 0.4 + b),
        "yeo_johnson": lambda x: stats.yeojohnson(x, 0.7 + b),
        "logit": lambda x: special.logit((x - low) / width),
        "probit": lambda x: special.ndtri((x - low) / width),
    }[kind]


def log_likelihood(kind, rows, a, b):
    t, y = rows["TIME"].to_numpy(), rows["DV"].to_numpy()
    f, shape = (1 + 0.2 * t) * np.exp(a), np.exp(b)
    if kind == "binary":
        return stats.bernoulli.logpmf(y, special.expit(a + b * t - 0.5))
    if kind == "ordinal":
        return np.log(-np.diff([1, *special.expit([a + 1, a + 1 - shape, a - 2 * shape]), 0]))[
            y.astype(int) - 1
        ]
    if kind == "poisson":
        return stats.poisson.logpmf(y, f * shape**t)
    if kind == "spread":
        return stats.nbinom.logpmf(y, 5 / shape, 1 / (1 + 6 * f * shape))
    if kind == "student":
        return stats.t.logpdf(y, 4, f, shape)
    if kind == "event":
        nodes, weights = np.polynomial.legendre.leggauss(12)
        s = t[:, None] + (nodes - 1) / 2
        exposure = (t > 1) * (0.3 * (1 + 0.2 * s) * np.exp(a + b * s) @ weights / 2)
        return np.where(
            y == 2, np.log(-np.expm1(-exposure) + (y != 2)), y * np.log(0.3 * f * shape**t) - exposure
        )
    h = transformation(kind, b)
    sd = {
        "box_cox": np.hypot(0.3, 0.1 * f),
        "yeo_johnson": np.sqrt(0.5 * shape),
        "logit": 0.4,
        "probit": 0.2,
    }[kind]
    below = stats.norm.cdf(h(y), h(f), sd) - np.nan_to_num(
        stats.norm.cdf(h(rows["LIMIT"].to_numpy()), h(f), sd)
    )
    slope = (h(y + 1e-3) - h(y - 1e-3)) / 2e-3 * 4 / 3 - (h(y + 2e-3) - h(y - 2e-3)) / 4e-3 / 3
    return np.where(
        rows["CENS"], np.log(below), stats.norm.logpdf(h(y), h(f), sd) + np.log(slope * np.sqrt(2 * np.pi))
    )


@pytest.fixture(scope="module")
def study():
    """A patient for each kind."""
    plan = pd.DataFrame({"ID": np.repeat(KINDS, 6), "TIME": np.tile(TIMES, len(KINDS))})
    table = pkpd.simulate_records(everything, plan.assign(DVID=plan["ID"]), rng=3).as_records()
    table = pd.concat([table[table["ID"] != "event"], plan[-6:].assign(DVID="event", DV=[0, 1, 0, 2, 2, 1])])
    table["CENS"] = table["ID"].isin(KINDS[5:9]) * (table["TIME"] > 4) * 1
    table["LIMIT"] = (table["DV"] - 0.5).where((table["CENS"] == 1) & (table["TIME"] == 6))
    table = table.drop(columns=["EVID", "AMT"])
    return table, pkpd.estimate(everything, table, rtol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_the_mode_and_laplaces_objective(study, kind):
    table, fit = study
    rows = table[table["ID"] == kind]
    variances = np.array([*OMEGA.values()])

    def objective(eta):
        return -2 * log_likelihood(kind, rows, *eta).sum() + (eta**2 / variances).sum()

    mode = fit.eta.loc[kind].to_numpy()
    np.testing.assert_allclose(optimize.minimize(objective, np.zeros(2), jac="3-point").x, mode, atol=2e-5)
    steps = 1e-3 * np.eye(2)
    corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [sum(i * j * objective(mode + i * u + j * v) for i, j in corners) / 8e-6 for u in steps]
        for v in steps
    ]
    laplace = objective(mode) + np.log(variances).sum() + np.linalg.slogdet(hessian)[1]
    assert fit.objective[KINDS.index(kind)] == pytest.approx(laplace, abs=2e-4)
    if not rows["CENS"].any():
        covariance = fit.covariance[KINDS.index(kind)]
        np.testing.assert_allclose(covariance, np.linalg.inv(hessian), rtol=2e-3, atol=1e-5)


def test_the_posterior_is_that_of_quadrature(study):
    table, fit = study
    a, b = np.meshgrid(*[np.linspace(-2.5, 2.5, 41)] * 2)
    rows = table[table["ID"] == "binary"]
    weights = np.exp(
        log_likelihood("binary", rows, a[..., None], b[..., None]).sum(2) - a**2 / 0.6 - b**2 / 0.4
    )
    means = [np.average(x, weights=weights) for x in (a, b)]
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(fit)).draws(4000, 1, ids="binary")[0].mean(0), means, atol=0.03
    )


def test_draws_follow_their_distributions():
    run = pkpd.simulate(everything, None, [5.0], {"a": np.full(20_000, 0.1), "b": -0.1}, rng=1)
    f, shape = 2 * np.exp(0.1), np.exp(-0.1)
    discrete = {
        "binary": stats.bernoulli(special.expit(-0.9)).cdf,
        "ordinal": lambda y: (
            1 - special.expit([1.1, 1.1 - shape, 0.1 - 2 * shape, -np.inf])[y.astype(int) - 1]
        ),
        "poisson": stats.poisson(f * shape**5).cdf,
        "spread": stats.nbinom(5 / shape, 1 / (1 + 6 * f * shape)).cdf,
        "student": stats.norm(f, shape).cdf,  # as its draw says
    }
    sds = {
        "box_cox": np.hypot(0.3, 0.1 * f),
        "yeo_johnson": np.sqrt(0.5 * shape),
        "logit": 0.4,
        "probit": 0.2,
    }
    for kind in KINDS[:-1]:
        values, counts = np.unique(run.observed(kind), return_counts=True)
        if kind in sds:
            h = transformation(kind, -0.1)
            expected = stats.norm.cdf(h(values), h(np.array([f])), sds[kind])
        else:
            expected = discrete[kind](values)
        assert abs(counts.cumsum() / 20_000 - expected).max() < 0.012, kind


@pkpd.model(omega={"eta": 0.2})
def flagged(*, t, DV, KIND, eta):
    f = (1 + 0.2 * t) * np.exp(eta)
    if KIND == 1:
        error = pkpd.Likelihood(special.ndtr((DV - f) / 0.5))
    elif KIND == 2:
        error = pkpd.Likelihood(log=(DV - 1) * np.log(f) - f - special.gammaln(DV))
    else:
        error = pkpd.Error(variance=0.25)
    return pkpd.Equations(outputs={"y": f}, error={"y": error})


def test_rows_may_differ_in_family():
    table = pd.DataFrame({"ID": 1, "TIME": TIMES, "DV": [1, 1, 2.2, 1.9, 2.5, 3], "KIND": [1, 1, 0, 0, 0, 0]})
    by_hand = pkpd.estimate(flagged, table)
    censored = pkpd.estimate(flagged, table.assign(CENS=table["KIND"], KIND=0))
    assert censored.approximation == "Laplace"
    assert pkpd.estimate(flagged, table.assign(KIND=0)).approximation == "FOCE-I"
    assert by_hand.objective == pytest.approx(censored.objective, abs=1e-6)
    assert by_hand.residuals()["IWRES"].isna().tolist() == [True] * 2 + [False] * 4
    with pytest.raises(InputError, match="cannot be simulated.*lloq"):
        pkpd.vpc(flagged, table, replicates=5)


def test_a_likelihood_of_whole_numbers_is_simulated_from_its_values():
    table = pd.DataFrame({"ID": 1, "TIME": [5, 5], "DV": [3, 0.3], "KIND": [2, 0]})
    values = pkpd.simulate_records(flagged, table, {"eta": 0}, replicates=20_000, rng=1).observed("y")
    np.testing.assert_allclose(
        np.bincount(values[:, 0].astype(int))[1:6] / 20_000, stats.poisson.pmf(range(5), 2), atol=0.01
    )
    assert values[:, 1].std() == pytest.approx(0.5, rel=0.02)
    with pytest.raises(InputError, match="first="):
        pkpd.simulate(flagged, None, [1], {"KIND": 2}).observed("y")


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        ("binary", [0, 2], "categories: 0, 1"),
        ("poisson", [1, 0.5], "whole number"),
        ("event", [0, 3], "0 for no event"),
        ("event", [1, 0], "first record"),
        ("ordinal", [1, "<2"], "censored"),
    ],
)
def test_a_value_that_the_endpoint_cannot_have_is_refused(kind, values, message):
    with pytest.raises(pkpd.RecordError, match=message):
        pkpd.estimate(everything, {"ID": [1, 1], "TIME": [1, 2], "DVID": [kind] * 2, "DV": values})


def test_a_check_of_categories_has_their_proportions():
    plan = pd.DataFrame({"ID": np.arange(300).repeat(2), "TIME": [1, 5] * 300, "DVID": "ordinal"})
    table = pkpd.simulate_records(everything, plan, rng=1).as_records()
    check = pkpd.vpc(everything, table, output="ordinal", replicates=200, interval=99.5, rng=2)
    real = pd.crosstab(table["TIME"], table["DV"], normalize="index")
    np.testing.assert_allclose(check.table["observed"], real.to_numpy().ravel())
    assert check.table["observed"].between(check.table["low"], check.table["high"]).all()
    assert len(check.plot().data) == 2 * 4


def test_probabilities_that_do_not_sum_to_one_are_refused():
    @pkpd.model(omega={"eta": 0.1})
    def short(*, eta):
        return pkpd.Equations(error={"y": pkpd.Ordinal([0.2, 0.3 * special.expit(eta)])})

    with pytest.raises(SolverError, match="sum to 1"):
        pkpd.estimate(short, {"ID": [1], "TIME": [0], "DV": [1]})
    with pytest.raises(InputError, match="sum to 1"):
        pkpd.simulate(short, None, [0]).observed("y")
