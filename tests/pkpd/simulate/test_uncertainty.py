"""Uncertain variances, bounds on draws, and tables of fits as `uncertainty=`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pkpd
from dosekit.errors import InputError


@pkpd.model(omega={"a": 0.09, "b": 0.04, ("a", "b"): -0.03}, iov={"k": 0.25})
def effects(body, *, P=2.0, a, b, k):
    return pkpd.Equations({"body": -body}, {"a": a, "b": b, "k": k, "P": P})


def drawn(uncertainty, replicates, subjects=1, **options):
    options = {"rng": 1, "occasions": [0, 2], **options}
    return pkpd.simulate(
        effects, None, [1, 3], subjects, replicates=replicates, uncertainty=uncertainty, **options
    )


FITS = pd.DataFrame(
    {
        "P": [1.0, 2.5, 4.0, np.nan],
        "var(a)": [0.01, 0.25, 1.0, np.nan],
        "cov(a,b)": [0.0, 0.05, -0.1, np.nan],
        "var(k)": [4.0, 0.01, 1.0, np.nan],
        "converged": [True, True, True, False],
    }
).rename_axis("replicate")


@pytest.mark.parametrize("subjects", [5, {"b": np.linspace(-1, 1, 5)}])
def test_each_replicate_is_the_simulation_under_one_of_the_fits(subjects):
    run = drawn(FITS, 6, subjects)
    assert sorted(run["P"][:, 0, 0]) == [1, 1, 2.5, 2.5, 4, 4]
    for replicate in range(3):
        fit = FITS[FITS["P"] == run["P"][replicate, 0, 0]].iloc[0]
        omega = {"a": fit["var(a)"], ("a", "b"): fit["cov(a,b)"], "k": fit["var(k)"]}
        plain = drawn(None, 6, subjects, omega=omega)
        for name in "abk":
            np.testing.assert_allclose(run[name][replicate], plain[name][replicate], rtol=1e-12)


def test_a_table_of_fits_can_be_a_file_and_serves_records(tmp_path):
    FITS.rename(columns=str.swapcase).assign(Remark="rerun").to_csv(tmp_path / "fits.csv")
    records = {"ID": [1, 1, 2, 2], "TIME": [1, 3, 1, 3], "OCC": [1, 2, 1, 2], "AMT": 0}
    run = pkpd.simulate_records(effects, records, rng=1, replicates=3, uncertainty=tmp_path / "fits.csv")
    np.testing.assert_allclose(run["k"].reshape(3, 2, 2), drawn(FITS, 3, 2)["k"], rtol=1e-12)


def test_draws_are_normal_within_bounds_and_positive_definite():
    names = ["P", "var(k)", "cov(a,b)"]
    covariance = pd.DataFrame(np.diag([4, 0.09, 0.0025]), names, names)
    covariance.attrs["bounds"] = {"P": (-1, 3)}
    table = drawn(covariance, 4000).subjects
    for name, mean, sd, ends in [
        ("P", 2, 2, (-1, 3)),
        ("var(k)", 0.25, 0.3, (0, 99)),
        (names[2], -0.03, 0.05, (-0.06, 0.06)),
    ]:
        truncated = stats.truncnorm(*(np.array(ends) - mean) / sd, mean, sd)
        assert stats.kstest(table[name], truncated.cdf).pvalue > 1e-3
    assert drawn(covariance, 7).subjects.equals(table[:7])


def test_an_effect_that_is_switched_off_stays_off():
    for uncertainty in (FITS, {"var(a)": 1e-4, "cov(b,a)": 1e-6}):
        assert not drawn(uncertainty, 3, omega={"a": 0})["a"].any()


@pytest.mark.parametrize(
    ("uncertainty", "options", "message"),
    [
        ({"var(c)": 1}, {}, "Unknown random effect in uncertainty: 'c'"),
        ({"cov(a,k)": 1}, {}, "to go with a"),
        (FITS, {"parameters": {"P": 3}}, "P is set both"),
        (FITS, {"omega": {"k": 3}}, r"var\(k\) is set both"),
        (FITS.assign(converged=False), {}, "no fit that converged"),
        (FITS.assign(converged=True), {}, "is missing, in a fit"),
        (FITS.assign(**{"cov(a,b)": 0.1}), {}, "do not make a covariance matrix"),
        ({"cov(a,b)": 1e12}, {}, "draws in a row"),
    ],
)
def test_a_mistake_is_named(uncertainty, options, message):
    with pytest.raises(InputError, match=message):
        drawn(uncertainty, 3, **options)


@pkpd.model(
    omega={"e": 0.1, "k1": 0.2, "k2": 0.2},
    same=[["k1", "k2"]],
    mirrors={"W": "k2"},
    sigma=[[["S1"], ["S12", "S2"]]],
    aliases={"TVCL": "CL", "on_cl": "e"},
)
def rich(body, *, CL=1, KM=1, Q=1, R=1, V=1, SLOPE=1, ON_CL=1, W=0.2, S1=1, S12=0.5, S2=1, e, k1, k2):
    cp = body / V
    outflow = CL * (1 + ON_CL) * np.exp(e + k1 + k2) * cp / (KM + cp) + (Q + R) * cp
    outputs = {"effect": W + SLOPE * cp}
    return pkpd.Equations({"body": -outflow}, outputs, {"effect": pkpd.Error(variance=S1 + 2 * S12 + S2)})


def test_a_fits_covariance_follows_the_form_of_the_model():
    names = ["TVCL", "KM", "Q", "V", "SLOPE", "ON_CL", "S1", "S12", "var(on_cl)", "var(k1)"]
    covariance = pd.DataFrame(np.diag([0.5] * 8 + [0.001] * 2), names, names)
    table = pkpd.simulate(rich, None, [0], rng=1, replicates=500, uncertainty=covariance).subjects
    assert table.columns[(table < 0).any()].tolist() == ["SLOPE", "ON_CL", "S12", "e", "k1", "k2"]
    assert (table["S12"] ** 2 <= table["S1"]).all() and table["var(e)"].std() > 0.02
    assert (table["var(k1)"] == table["var(k2)"]).all() and (table["W"] == table["var(k2)"]).all()
