"""Whether fits can be trusted: from poor starts, over many studies, and at ten times the size."""

import math
import time
import tracemalloc

import numpy as np
import pytest

import pkpd
from bench import Side, measure
from tests.pkpd.population_studies import fit_oral, oral, oral_study
from tests.pkpd.reference_fits import reference_fit

pytestmark = pytest.mark.filterwarnings("ignore::pkpd.ConvergenceWarning")

STARTS = 20
SCATTER = 3
LOGARITHMS = {"LKA", "LCL", "LV", "LVM", "LKM"}
"""These parameters are scattered as what they are the logarithms of."""
SAME_MINIMUM = {"focei": 0.01, "saem": 1.0}
"""In the objective. SAEM's has Monte Carlo error."""
INSIDE = 0.99
"""A start beyond an upper bound is brought to this share of it."""

STUDIES = 200
SUBJECTS = 100


def scattered(run, rng):
    """The first estimates, each multiplied by up to `SCATTER` either way. Correlations stay as they are."""
    factors = {key: SCATTER ** rng.uniform(-1, 1) for key in run.initial if isinstance(key, str)}
    values = {}
    for key, value in run.initial.items():
        if key in LOGARITHMS:
            values[key] = value + math.log(factors[key])
        elif key in factors:
            values[key] = min(value * factors[key], INSIDE * run.bounds.get(key, (0, math.inf))[1])
        else:
            values[key] = value * math.sqrt(factors[key[0]] * factors[key[1]])
    return run.model_at(values)


@pytest.mark.parametrize("name", ["pheno", "warfarin_pk", "oral2_block", "saturable"])
@pytest.mark.parametrize("method", SAME_MINIMUM)
def test_scattered_starts(record, method, name):
    """The error is the number of starts that miss the minimum."""
    run = reference_fit(name)
    rng = np.random.default_rng(1)

    def objective(model):
        options = run.options | {"method": method, "covariance": None, "rng": 1, "workers": 1}
        return pkpd.fit_population(model, run.records, **options).objective

    lowest = objective(run.model)
    models = [scattered(run, rng) for _ in range(STARTS)]
    ours = measure(
        "dosekit",
        lambda: np.array([*map(objective, models)]),
        error=lambda ends: np.count_nonzero(ends > lowest + SAME_MINIMUM[method]),
        scale=1 / STARTS,
        note="a fit's time",
        budget=0,
        warm_up=False,
    )
    allowed = 1 if method == "focei" else None  # the mark is the default method's
    record(f"{STARTS} starts scattered {SCATTER}-fold, {name} by {method}", ours, max_error=allowed)


@pytest.mark.parametrize("method", ["focei", "saem"])
def test_coverage(record, method):
    """The error is how far the coverage of any estimate's 95% interval lies outside 90 to 98%."""
    truth = {**oral.parameters, "var(eta_cl)": oral.omega["eta_cl"], "var(eta_v)": oral.omega["eta_v"]}
    truth["cov(eta_cl,eta_v)"] = oral.omega["eta_cl", "eta_v"]
    start = oral.with_values({"CL": 4.5, "V": 20.0, "KA": 0.8, "PROP": 0.2})
    covered = 0
    seconds = 0.0
    unconverged = 0
    for seed in range(STUDIES):
        records = oral_study(SUBJECTS, seed)
        began = time.process_time()
        fit = fit_oral(start, records, method=method, rng=seed, workers=1)
        seconds += time.process_time() - began
        ends = fit.intervals()
        true = ends.index.map(truth)
        covered += (ends["low"] <= true) & (true <= ends["high"])
        unconverged += not fit.converged
    percent = 100 * covered / STUDIES
    note = (
        f"{len(percent)} estimates, from {percent.min():g}% ({percent.idxmin()}) to {percent.max():g}%; "
        f"{unconverged} fits did not converge"
    )
    outside = max(90 - percent.min(), percent.max() - 98, 0)
    ours = Side("dosekit", seconds / STUDIES, outside, note)
    record(f"Coverage over {STUDIES} studies of {SUBJECTS} by {method}", ours, max_error=0)


@pytest.mark.parametrize(("method", "subjects"), [("focei", 1000), ("laplace", 300), ("saem", 200)])
def test_ten_times_the_subjects(record, method, subjects):
    """The error is the ratio of the peaks of memory that Python and NumPy hold."""
    sides = []
    peaks = []
    for count in (subjects, 10 * subjects):

        def fit(records=oral_study(count)):  # noqa: B008
            return fit_oral(records=records, method=method, rng=1, workers=1)

        sides.append(measure(f"{count:,} subjects", fit))
        tracemalloc.start()
        fit()
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    ours = Side("dosekit", sides[1].seconds, peaks[1] / peaks[0], f"{peaks[1]:.0f} MB against {peaks[0]:.1f}")
    record(f"{10 * subjects:,} subjects by {method}", ours, sides[0], at_most=12, max_error=12)
