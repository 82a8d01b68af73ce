"""One small study and its fit, which the tests of a fit's results share."""

import pytest

import pkpd
from tests.pkpd.results.studies import drug, simulated


@pytest.fixture(scope="session")
def study():
    return simulated(drug, 40)


@pytest.fixture(scope="session")
def fit(study):
    return pkpd.fit_population(drug, study)
