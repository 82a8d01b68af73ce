"""The deterministic methods against NONMEM's own runs."""

import numpy as np
import pytest

import pkpd
from tests.pkpd.population_studies import fit_oral, oral
from tests.pkpd.reference_fits import reference_fit

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::pkpd.ConvergenceWarning")]

WITH_ERRORS = ("pheno", "warfarin_pk", "oral2_block", "theo_fo", "mixture")
"""Those whose standard errors NONMEM's differences have resolved. docs/population-methods.md has the rest."""
OTHERS = ("mox_ss_lag", "mox_iov_foce", "warfarin_pkpd", "pheno_nwpri", "weibull_tte")


def at_nonmems_estimates(run):
    options = run.options | {"covariance": run.covariance, "max_iterations": 0}
    return pkpd.fit_population(run.final_model, run.records, **options)


@pytest.mark.parametrize("name", [*WITH_ERRORS, *OTHERS])
def test_the_objective_is_nonmems_and_the_fit_ends_no_higher(name):
    run = reference_fit(name)
    assert at_nonmems_estimates(run).objective == pytest.approx(run.objective, abs=1e-3)
    assert pkpd.fit_population(run.model, run.records, **run.options).objective < run.objective + 1e-5


@pytest.mark.parametrize("name", WITH_ERRORS)
def test_the_standard_errors_are_nonmems(name):
    run = reference_fit(name)
    fit = pkpd.fit_population(run.model, run.records, covariance=run.covariance, **run.options)
    assert fit.converged
    errors = {key: fit.standard_errors[key] for key in run.standard_errors}
    assert errors == pytest.approx(run.standard_errors, rel=0.02)


def test_censored_subjects_have_nonmems_shares_and_the_singular_one_is_named():
    run = reference_fit("m3_laplace")
    found = at_nonmems_estimates(run)._found
    assert found.findings[-1].names == ("10",)
    gaps = found.subjects.objective - run.individuals["OBJ"].to_numpy()
    assert abs(np.delete(gaps, 9)).max() < 1e-3
    assert pkpd.fit_population(run.model, run.records).objective < run.objective


@pytest.mark.parametrize(
    "start",
    [
        {"CL": 7.0, "V2": 90.0, "KA": 0.5, "Q": 12.0},
        {"CL": 16.5, "V2": 9.3, "KA": 0.18, "Q": 22.5, "V3": 33.8, "CL_SEX": 0.52, "CL_WT": 2.05},
    ],
    ids=["swapped rates", "vanishing compartment"],
)
def test_a_minimum_at_a_bound_is_left_for_a_lower_one(start):
    run = reference_fit("oral2_block")
    fit = pkpd.fit_population(run.model_at(run.initial | start), run.records, **run.options)
    assert fit.converged
    assert fit.objective == pytest.approx(run.objective, abs=1e-3)


def test_a_lag_is_tried_between_other_samples():
    records = reference_fit("warfarin_pk").records.assign(WT=70)
    typical = {"CL": 0.13, "V": 8, "ADD": 0.3}
    starts = (oral.with_values(typical | {"LAG": lag}) for lag in (0.8, 1.8))
    early, late = (fit_oral(start, records, fixed=["ADD"]) for start in starts)
    assert late.objective == pytest.approx(early.objective, abs=1e-3)


def test_measured_zeros_that_draw_the_additive_error_to_zero_are_reported():
    records = reference_fit("warfarin_pk").records.assign(WT=70)
    fit = fit_oral(oral.with_values({"CL": 0.13, "V": 8, "ADD": 0.3, "LAG": 0.8}), records)
    assert [problem.names for problem in fit.problems] == [("ADD",)]
