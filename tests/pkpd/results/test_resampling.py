"""The bootstrap, and the likelihood-ratio test."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pkpd
from dosekit._stats import draws
from dosekit.errors import InputError
from pkpd._population.result.bootstrap import _Resamples, _strata
from tests.pkpd.results.studies import drug


@pytest.fixture(scope="module")
def without_weight(study):
    return pkpd.fit_population(drug.with_values({"POWER": 0}), study, fixed=["POWER"])


def test_a_replicate_is_the_fit_of_its_resampled_table(fit, study):
    strata = _strata(fit, "sex")
    counts = _Resamples(fit._found, strata, draws.key(5)).counts(2).astype(int)
    patients = fit.ids.repeat(counts)
    table = pd.concat([study[study["ID"] == old].assign(ID=new) for new, old in enumerate(patients)])
    assert counts.max() > 1 and table["SEX"].value_counts().equals(study["SEX"].value_counts())
    direct = pkpd.fit_population(drug, table)
    replicate = pkpd.bootstrap(fit, 2, stratify="sex", rng=5).table.loc[2]
    assert replicate["objective"] == pytest.approx(direct.objective, abs=1e-3)
    np.testing.assert_allclose(
        replicate[list(direct.estimates)].astype(float), list(direct.estimates.values()), atol=2e-3, rtol=2e-3
    )


def test_replicates_do_not_depend_on_the_workers_and_serve_as_uncertainty(fit):
    alone = pkpd.bootstrap(fit, 6, rng=1, workers=1)
    with ThreadPoolExecutor(2) as executor:
        assert pkpd.bootstrap(fit, 4, rng=1, executor=executor).table.equals(alone.table[:4])
    assert pkpd.bootstrap(fit, 6, rng=1, workers=3).table.equals(alone.table)
    for uncertainty in (alone, alone.table, alone.estimates):
        run = pkpd.simulate(fit.model, None, [0], {"WT": 70}, replicates=6, uncertainty=uncertainty)
        assert sorted(run.subjects["var(eta_v)"]) == sorted(alone.table["var(eta_v)"])


def test_failed_replicates_are_counted_named_and_left_out(fit, study):
    hurried = pkpd.fit_population(fit.model, study, max_iterations=1)
    result = pkpd.bootstrap(hurried, 3, rng=1)
    assert list(result.failed.index) == [1, 2, 3] and result.failed.str.contains("stopped short").all()
    assert "0 of 3 replicates are usable" in repr(result) and result.to_frame()["se"].isna().all()


@pytest.mark.slow
def test_a_bootstrap_on_processes_agrees_with_the_sandwich(fit):
    with ProcessPoolExecutor(2) as executor:
        result = pkpd.bootstrap(fit, 200, rng=1, executor=executor)
    assert result.table[:3].equals(pkpd.bootstrap(fit, 3, rng=1).table) and result.failed.empty
    assert result.standard_errors == pytest.approx(fit.standard_errors, rel=0.2)


def test_the_likelihood_ratio_follows_chi_squared_in_either_order(fit, without_weight):
    for test in (pkpd.compare_fits(fit, without_weight), pkpd.compare_fits(without_weight, fit)):
        assert test.statistic == without_weight.objective - fit.objective and test.df == 1
        assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1)) and test.on_boundary == ()
    simulated_too = pkpd.compare_fits(fit, without_weight, replicates=4, rng=1)
    assert simulated_too.simulated_p_value == 1 / 5 and "By 4 usable" in repr(simulated_too)


def test_a_new_variance_is_tested_on_its_boundary(fit, study):
    test = pkpd.compare_fits(fit, pkpd.fit_population(drug.with_values(omega={"eta_v": 0}), study))
    assert test.df == 2 and test.on_boundary == ("var(eta_v)",)
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, [1, 2]).mean(), rel=1e-9, abs=0)


def test_models_that_fix_different_parameters_are_not_nested(study, without_weight):
    other = pkpd.fit_population(drug, study, fixed=["V", "SD"])
    with pytest.raises(InputError, match="estimates POWER, which the larger one holds fixed"):
        pkpd.compare_fits(other, without_weight)


@pytest.mark.slow
def test_simulated_statistics_follow_chi_squared(fit, without_weight):
    studies = pkpd.compare_fits(fit, without_weight, replicates=100, rng=1).simulations
    assert studies["usable"].all() and stats.kstest(studies["statistic"], stats.chi2(1).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda study: study, {"method": "foce"}, "different methods"),
        (lambda study: study[5:], {}, "different patients"),
        (lambda study: study.drop(index=3), {}, "159 measurements"),
        (lambda study: study.assign(DV=study["DV"] * 1.001), {}, "measurements differ"),
        (lambda study: study.assign(AMT=study["AMT"] * 2), {}, "doses differ"),
        (lambda study: study.assign(WT=study["WT"] + 1), {}, "values of WT differ"),
        (lambda study: study, {"priors": pkpd.NormalPrior({"V": 50}, {"V": 9})}, "different priors"),
        (lambda study: study.sort_values(["WT", "ID"], kind="stable"), {}, "Both fits have 7 estimates"),
    ],
)
def test_fits_that_cannot_be_compared_are_refused(fit, study, change, options, message):
    other = pkpd.fit_population(drug, change(study), max_iterations=0, covariance=None, **options)
    with pytest.raises(InputError, match=message):
        pkpd.compare_fits(fit, other)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: pkpd.bootstrap(fit.individuals), "result of pkpd.fit_population"),
        (lambda fit: pkpd.bootstrap(fit, stratify="SEXX"), "Did you mean 'SEX'"),
        (lambda fit: pkpd.bootstrap(fit, stratify="ID"), "Stratify by categories"),
        (lambda fit: pkpd.bootstrap(fit, 10**9), "replicates"),
        (lambda fit: pkpd.bootstrap(fit, seed=1), "Did you mean 'rng'"),
    ],
)
def test_a_mistake_is_named(fit, call, message):
    with pytest.raises(InputError, match=message):
        call(fit)
