"""Each reference run against NONMEM's results. Its times are those of its listings, on other machines."""

import numpy as np
import pytest

import pkpd
from bench import Side, measure
from tests.pkpd.reference_fits import reference_fit

pytestmark = pytest.mark.filterwarnings("ignore::pkpd.ConvergenceWarning")

DETERMINISTIC = (
    *("pheno", "warfarin_pk", "oral2_block", "theo_fo", "mox_ss_lag", "mox_iov_foce", "warfarin_pkpd"),
    *("tmdd_block8", "m3_laplace", "mixture", "pheno_nwpri", "weibull_tte"),
)
SAME_MINIMUM = 0.01
"""Standard errors are compared if the two objectives are this near."""
SINGULAR_SUBJECT = 9
"""The place in m3_laplace of ID 10, whose nearly singular Hessian NONMEM's own outputs disagree on."""
NONMEMS_NOISE = 0.15
"""The SD of its sampled objectives, whose repeats range over 0.3."""


def fit(run, model, **options):
    kind = run.covariance or "sandwich"
    return pkpd.fit_population(model, run.records, covariance=kind, workers=1, **run.options | options)


def listed(run):
    seconds = run.results["elapsed_estimation_s"] + (run.results["elapsed_covariance_s"] or 0)
    return [Side("NONMEM", seconds, note="its listing's time")] if seconds else []


def errors_apart(run, found):
    """The largest relative difference in a standard error, and whose it is."""
    shares = {key: found.standard_errors[key] / theirs - 1 for key, theirs in run.standard_errors.items()}
    worst = max(shares, key=lambda key: abs(shares[key]))
    return f"SEs within {abs(shares[worst]):.1%} ({worst})"


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_deterministic_run(record, name):
    """The error is that of the objective at NONMEM's estimates."""
    run = reference_fit(name)
    there = fit(run, run.final_model, max_iterations=0)
    gap = abs(there.objective - run.objective)
    if name == "m3_laplace":
        gaps = there._found.subjects.objective - run.individuals["OBJ"].to_numpy()
        gap = abs(np.delete(gaps, SINGULAR_SUBJECT)).max()
    found = fit(run, run.model)
    rise = found.objective - run.objective
    notes = [f"ends at {rise:+.4f}", *dict.fromkeys(problem.kind for problem in found.problems)]
    if run.standard_errors and abs(rise) < SAME_MINIMUM:
        notes.append(errors_apart(run, found))
    ours = measure(
        "dosekit", lambda: fit(run, run.model), error=lambda _: gap, note=", ".join(notes), warm_up=False
    )
    record(f"{name} by {run.method}", ours, *listed(run), max_error=1e-3)
    if name == "tmdd_block8":
        record("tmdd_block8 against its limit", ours, Side("5 CPU seconds", 5), at_most=1, max_error=1e-3)
    assert rise < 1e-5


@pytest.mark.parametrize("name", ["infusion_saem", "m3_imp"])
def test_sampled_run(record, name):
    """The error is that of the objective at NONMEM's estimates, in the two sides' Monte Carlo SDs."""
    run = reference_fit(name)
    there = fit(run, run.final_model, max_iterations=0, rng=1)
    noise = np.hypot(there.objective_error, NONMEMS_NOISE)
    found = fit(run, run.model, rng=1)
    distance = max(abs(found.estimates[key] - run.final[key]) / se for key, se in run.standard_errors.items())
    note = (
        f"{there.objective - run.objective:+.2f} ± {there.objective_error:.2f} there, ends at "
        f"{found.objective - run.objective:+.2f}, estimates within {distance:.2f} SEs, "
        f"{errors_apart(run, found)}"
    )
    gap = abs(there.objective - run.objective) / noise
    ours = measure(
        "dosekit", lambda: fit(run, run.model, rng=1), error=lambda _: gap, note=note, warm_up=False
    )
    record(f"{name} by {run.method}", ours, *listed(run), max_error=3)
    assert found.converged and found.objective < run.objective + 3 * noise
