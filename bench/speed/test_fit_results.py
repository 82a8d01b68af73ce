"""What follows a population fit: the bootstrap, and how residuals and the report grow with the data."""

import numpy as np
import pytest

import pkpd
from bench import measure
from tests.pkpd.results.studies import drug, simulated

LINEAR = 12
"""The most that ten times the data may cost, as a multiple."""


def test_a_bootstrap_replicate_costs_no_more_than_a_fit(record):
    study = simulated(drug, 60)
    fit = pkpd.fit_population(drug, study)
    ours = measure("1,000 replicates", lambda: pkpd.bootstrap(fit, 1000, rng=1, workers=1), budget=1)
    record(
        "Bootstrap of 60 patients",
        ours,
        measure("one fit", lambda: pkpd.fit_population(drug, study)),
        at_most=1000,
    )


@pytest.mark.parametrize(
    ("work", "small", "large"),
    [("patients", (500, 8), (5000, 8)), ("measurements of each", (4, 400), (4, 4000))],
)
@pytest.mark.parametrize("step", ["residuals", "report"])
def test_ten_times_the_data(record, tmp_path, step, work, small, large):
    def side(patients, samples):
        study = simulated(drug, patients, np.linspace(1, 24, samples))
        found = pkpd.fit_population(drug, study)._found
        arguments = [tmp_path / "fit.html"] if step == "report" else []
        # A new result each time, since one keeps what it has computed.
        return measure(
            f"{patients:,} x {samples:,}",
            lambda: getattr(pkpd.PopulationFit(found), step)(*arguments),
            budget=1,
        )

    record(f"A fit's {step}, ten times the {work}", side(*large), side(*small), at_most=LINEAR)
