"""Residuals and shrinkage, against their formulas and against NONMEM's tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import pkpd
from pkpd._population.result.residuals import npde
from pkpd._population.result.residuals.whitening import whitened
from tests.pkpd.reference_fits import reference_fit
from tests.pkpd.results.studies import concentration, drug, simulated


def root_times(covariance, vector):
    return linalg.solve(linalg.sqrtm(covariance), vector)


def evaluated(model, records, **options):
    return pkpd.fit_population(model, records, max_iterations=0, covariance=None, **options)


def assert_standard_normal(values):
    assert stats.kstest(values, "norm").pvalue > 1e-3 and abs(values.std() - 1) < 3 / np.sqrt(len(values))


@pytest.mark.parametrize("method", ["focei", "foce"])
def test_weighted_residuals_match_their_formulas_under_the_records_index(study, method):
    mixed = study.sort_values("TIME", kind="stable").set_axis([f"r{k}" for k in range(len(study))])
    fit = evaluated(drug, mixed, method=method)
    omega = fit.omega.matrix
    for patient, rows in fit.residuals(replicates=0).groupby("ID"):
        own = mixed.loc[rows.index]
        eta = fit.eta.loc[patient].to_numpy()
        typical, first = concentration(fit.parameters, own["TIME"].to_numpy(), own["WT"].iloc[0], [0, 0])
        fitted, slopes = concentration(fit.parameters, own["TIME"].to_numpy(), own["WT"].iloc[0], eta)
        sd = 0.15 * (fitted if method == "focei" else typical)
        shared = first @ omega @ first.T
        mean_variance = 0.15**2 * (typical**2 + (method == "focei") * np.diag(shared))
        expected = {
            "PRED": typical,
            "IPRED": fitted,
            "IWRES": (own["DV"] - fitted) / sd,
            "WRES": root_times(shared + np.diag(mean_variance), own["DV"] - typical),
            "CWRES": root_times(
                slopes @ omega @ slopes.T + np.diag(sd**2), own["DV"] - fitted + slopes @ eta
            ),
        }
        np.testing.assert_allclose(rows[list(expected)].T, list(expected.values()), atol=1e-5)


@pytest.mark.parametrize("decades", [0, 6, 60])
def test_a_long_or_widely_scaled_series_is_whitened_too(decades):
    random = np.random.default_rng(0)
    variance = 10.0 ** (-decades * random.random(150))
    sd = np.sqrt(variance)[:, None]
    factor, vector = np.hsplit(3 * random.normal(size=(150, 4)), [3])
    [white] = whitened(variance[None], (sd * factor)[None], (sd * vector)[None])
    correlated = np.eye(150) + factor @ factor.T
    assert np.square(white).sum() == pytest.approx(
        (vector.T @ linalg.solve(correlated, vector)).item(), rel=1e-5
    )
    if decades < 10:
        np.testing.assert_allclose(white, root_times(correlated * sd * sd.T, sd * vector), atol=1e-5)


def test_npde_is_standard_normal_and_uncorrelated_only_under_the_true_model(monkeypatch):
    study = simulated(drug, 300)
    errors = evaluated(drug, study).residuals()["NPDE"].to_numpy()
    assert_standard_normal(errors)
    assert abs(np.corrcoef(errors.reshape(-1, 4).T) - np.eye(4)).max() < 0.2
    assert evaluated(drug.with_values({"V": 70}), study).residuals()["NPDE"][::4].mean() > 0.5
    monkeypatch.setattr(npde, "_CHUNK", 100_000)
    np.testing.assert_array_equal(evaluated(drug, study).residuals()["NPDE"], errors)


def test_npde_holds_with_more_measurements_than_simulations():
    narrow = drug.with_values(omega={"eta_cl": 0.003, "eta_v": 0.003, ("eta_cl", "eta_v"): 0})
    study = simulated(narrow, 4, np.linspace(0.1, 20, 350))
    assert_standard_normal(evaluated(narrow, study).residuals()["NPDE"])


def test_censored_rows_have_npde_alone():
    study = simulated(drug, 300)
    side = (study["DV"] < 0.5).astype(int) - (study["DV"] > 2)
    table = evaluated(drug, study.assign(DV=study["DV"].clip(0.5, 2), CENS=side)).residuals()
    assert (table["CWRES"].isna() == (table["CENS"] != 0)).all() and set(table["CENS"]) == {-1, 0, 1}
    assert_standard_normal(table["NPDE"])


@pytest.mark.slow
def test_occasions_classes_and_counts():
    @pkpd.model(omega={"eta": 0.5}, iov={"kappa": 0.25}, mixture="KIND")
    def levels(*, BASE=1.0, GAP=6.0, SD=0.3, SHARE=0.4, KIND, eta, kappa):
        level = BASE + GAP * (KIND == 2) + eta + kappa
        errors = {"level": pkpd.Error(additive_sd=SD), "count": pkpd.Poisson(3 * np.exp(eta))}
        return pkpd.Equations(outputs={"level": level}, error=errors, shares=[SHARE, 1 - SHARE])

    visits = pd.DataFrame({"TIME": range(6), "OCC": [1, 1, 2, 2, 3, 3], "DVID": ["level"] * 5 + ["count"]})
    design = pd.DataFrame({"ID": range(150)}).merge(visits, how="cross").drop(index=[2, 3])
    fit = evaluated(levels, pkpd.simulate_records(levels, design, rng=1).as_records())
    table = fit.residuals()
    for patient, rows in table[table["output"] == "level"].groupby("ID"):
        occasion = design["OCC"][design["ID"] == patient].to_numpy()[:-1]
        covariance = 0.5 + 0.25 * (occasion[:, None] == occasion) + 0.09 * np.eye(len(rows))
        mean = 1 + 6 * (fit.eta.loc[patient, "KIND"] == 2)
        np.testing.assert_allclose(rows["CWRES"], root_times(covariance, rows["DV"] - mean), atol=1e-6)
    counts = table[table["output"] == "count"]
    np.testing.assert_allclose(counts["IWRES"], (counts["DV"] - counts["IPRED"]) / np.sqrt(counts["IPRED"]))
    assert counts["CWRES"].isna().all() and list(fit.shrinkage.index) == ["eta", "kappa"]
    assert_standard_normal(counts["NPDE"])


def beside_nonmem(name):
    run = reference_fit(name)
    fit = evaluated(run.final_model, run.records, **run.options)
    ours = fit.residuals(replicates=1000 if name == "m3_laplace" else 0)
    return run, fit, ours, pd.read_csv(run.folder / "table.txt", sep=r"\s+", skiprows=1).loc[ours.index]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "columns"),
    [("pheno", "CWRES"), ("theo_fo", "WRES"), ("oral2_block", "WRES CWRES"), ("mox_ss_lag", "WRES CWRES")],
)
def test_weighted_residuals_and_shrinkage_are_nonmems(name, columns):
    run, fit, ours, theirs = beside_nonmem(name)
    np.testing.assert_allclose(ours["PRED"], theirs["PRED"], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(ours[columns.split()], theirs[columns.split()], atol=3e-4)
    shrinkages = {"EBV": fit.ebv_shrinkage, "EPS": fit.residual_shrinkage}
    if name == "pheno":  # before version 7.4, NONMEM divided by one patient fewer
        shrinkages["ETA"] = fit.shrinkage
    for kind, values in shrinkages.items():
        for listed in run.results["shrinkage"].get(f"{kind}_sd_percent", []):
            np.testing.assert_allclose(100 * values, listed[: len(values)], atol=0.002)


@pytest.mark.slow
def test_npde_is_nonmems_within_simulation_noise():
    *_, ours, theirs = beside_nonmem("m3_laplace")
    for censored, least in ((0, 0.99), (1, 0.94)):
        assert ours["NPDE"][ours["CENS"] == censored].corr(theirs["NPDE"]) > least
