"""Fits with standard errors against nlmixr2's, in CPU seconds. With nlmixr2 installed they take minutes.

A side's error is how far its objective ends above the lowest known.
"""

import pytest

import pkpd
from bench import Side, measure
from bench.peers import with_nlmixr2
from tests.pkpd.reference_fits import reference_fit

TARGETS = {"pheno": 300, "warfarin_pk": 300, "oral2_block": 300, "saturable": 300, "theophylline": 100}
SHORT = 0.5
"""nlmixr2 is run again with bobyqa if its default optimiser ends this far above the minimum."""
JUDGING_DRAWS = 20_000


@pytest.mark.parametrize("name", TARGETS)
def test_focei(record, name):
    run = reference_fit(name)

    def fit():
        return pkpd.fit_population(run.model, run.records, workers=1, **run.options)

    peers = []
    for optimiser in ("nlminb", "bobyqa") if with_nlmixr2.available() else ():
        theirs = with_nlmixr2.fit(name, run.records, "focei", optimiser)
        peers.append(Side("nlmixr2", theirs["seconds"], theirs["objective"] - run.objective, optimiser))
        if peers[-1].error < SHORT:
            break
    ours = measure("dosekit", fit, error=lambda found: found.objective - run.objective)
    record(f"FOCE-I with standard errors, {name}", ours, *peers, target=TARGETS[name], max_error=1e-3)


def test_saem(record):
    """Each at its defaults. dosekit's time also covers the objective and the variances' standard errors.

    Both sides' estimates are judged by the likelihood from many draws, which are the same for both.
    """
    run = reference_fit("warfarin_pk")

    def judged(model, **options):
        return pkpd.fit_population(
            model, run.records, method="imp", samples=JUDGING_DRAWS, rng=0, covariance=None, **options
        ).objective

    def excess(model):
        return judged(model, max_iterations=0) - lowest

    def fit():
        return pkpd.fit_population(run.model, run.records, method="saem", rng=1, workers=1)

    lowest = judged(run.model)
    peers = []
    if with_nlmixr2.available():
        theirs = with_nlmixr2.fit("warfarin_pk", run.records, "saem")
        peers = [Side("nlmixr2", theirs.pop("seconds"), excess(run.model_at(theirs)), "200 + 300 iterations")]
    ours = measure("dosekit", fit, error=lambda found: excess(found.model), budget=1)
    record("SAEM, warfarin_pk", ours, *peers, target=50, max_error=0.2)
