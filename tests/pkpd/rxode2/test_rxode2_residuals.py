"""Residual errors and distributions, against SciPy's densities."""

import math

import numpy as np
import pytest
from scipy import special, stats

from pkpd._formats.rxode2.residuals import NOISE
from tests.pkpd.rxode2.samples import function, read, results_at

A, B, C, F = 0.2, 0.3, 0.7, 0.6


def parts(folder, endpoint, **values):
    model = read(folder, function(f"y <- f; {endpoint}", f"a <- {A}; b <- {B}; c <- {C}; f <- {F}"))
    return {part: x for (name, part), x in results_at(model, **values).items() if name == "y"}


@pytest.mark.parametrize(
    ("error", "variance", "others"),
    [
        ("add(a) + prop(b)", A**2 + (B * F) ** 2, {}),
        ("prop(b) + add(a) + combined1()", (A + B * F) ** 2, {}),
        ("add(a) + pow(b, c)", A**2 + (B * F**C) ** 2, {}),
        ("add(a) + prop(b) + var()", A + B * F**2, {}),
        ("propF(b, c)", (B * C) ** 2, {}),
        ("boxCox(c) + propT(b)", (B * special.boxcox(F, C)) ** 2, {"box_cox": C}),
        ("yeoJohnson(c) + prop(b)", (B * F) ** 2, {"yeo_johnson": C}),
        ("logitNorm(a, -1, 5)", A**2, {"logit_low": -1, "logit_high": 5}),
        ("probitNorm(a)", A**2, {"probit_low": 0, "probit_high": 1}),
        ("lnorm(a)", 0, {"log_sd": A}),
        ("lnorm(NA) + prop(b)", 0, {"log_sd": B * F}),
    ],
)
def test_normal_errors(tmp_path, error, variance, others):
    found = parts(tmp_path, f"y ~ {error}")
    assert found.pop("output") == F
    spreads = [
        found.pop("additive_sd", 0) ** 2,
        (found.pop("proportional_sd", 0) * F) ** 2,
        found.pop("variance", 0),
    ]
    assert sum(spreads) == pytest.approx(variance)
    assert found == pytest.approx(others)


def twice_transformed(x):
    return stats.yeojohnson(np.array([special.logit(x)]), C)[0]


SLOPE = (twice_transformed(0.400001) - twice_transformed(0.399999)) / 2e-6


@pytest.mark.parametrize(
    ("endpoint", "log_density"),
    [
        ("y ~ add(a) + dt(4)", stats.t.logpdf(0.4, 4, F, A)),
        ("y ~ prop(b) + dcauchy()", stats.cauchy.logpdf(0.4, F, B * F)),
        ("y ~ lnorm(a) + dt(4)", stats.t.logpdf(math.log(0.4), 4, math.log(F), A) - math.log(0.4)),
        (
            "y ~ logitNorm(a) + yeoJohnson(c)",
            stats.norm.logpdf(twice_transformed(0.4), twice_transformed(F), A) + math.log(SLOPE),
        ),
        ("y ~ dbeta(a, b)", stats.beta.logpdf(0.4, A, B)),
        ("y ~ dgamma(a, b)", stats.gamma.logpdf(0.4, A, scale=1 / B)),
        ("y ~ dweibull(a, b)", stats.weibull_min.logpdf(0.4, A, scale=B)),
        ("y ~ dchisq(3)", stats.chi2.logpdf(0.4, 3)),
        ("y ~ dexp(a)", stats.expon.logpdf(0.4, scale=1 / A)),
        ("y ~ dunif(a, c)", stats.uniform.logpdf(0.4, A, C - A)),
        ("y ~ df(3, 5)", stats.f.logpdf(0.4, 3, 5)),
        ("y ~ c(a = 0, b = 0.4, 1)", math.log(B)),
        ("ll(y) ~ DV * log(a) - b", 0.4 * math.log(A) - B),
    ],
)
def test_likelihoods(tmp_path, endpoint, log_density):
    assert parts(tmp_path, endpoint, DV=0.4)["log_likelihood"] == pytest.approx(log_density, 1e-8)


def test_categories_and_counts(tmp_path):
    assert parts(tmp_path, "y ~ c(a, b)") == pytest.approx({"output": 2.3, "P(1)": A, "P(2)": B, "P(3)": 0.5})
    binomial = parts(tmp_path, "y ~ dbinom(3, b)")
    assert [binomial[f"P({k})"] for k in range(4)] == pytest.approx(stats.binom.pmf(range(4), 3, B))
    many = parts(tmp_path, "y ~ dbinom(N, b)", N=80, DV=20)
    assert many["log_likelihood"] == pytest.approx(stats.binom.logpmf(20, 80, B))
    for endpoint, known in {"pois(a)": stats.poisson(A), "dnbinom(4, b)": stats.nbinom(4, B)}.items():
        found = parts(tmp_path, f"y ~ {endpoint}")
        mean = found["count_mean"]
        assert (mean, mean + found["dispersion"] * mean**2) == pytest.approx(known.stats())


@pytest.mark.parametrize(
    ("error", "known"),
    [("add(a) + dt(3)", stats.t(3, F, A)), ("dweibull(c, b)", stats.weibull_min(C, scale=B))],
)
def test_draws_follow_the_distribution(tmp_path, error, known):
    model = read(tmp_path, function(f"y <- {F}; y ~ {error}", f"a <- {A}; b <- {B}; c <- {C}"))
    noise = np.random.default_rng(0).normal(size=(400, 2))
    used = [name for name in NOISE if name in model.trace().noise]
    draws = [results_at(model, **dict(zip(used, z, strict=False)))["y", "draw"] for z in noise]
    assert stats.kstest(draws, known.cdf).pvalue > 0.01
