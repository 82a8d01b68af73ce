"""One model for the tests of prepared calls, so that it is compiled once."""

import numpy as np
import pandas as pd

import pkpd


@pkpd.model(omega={"eta": 0.1})
def saturable(gut, blood, *, KA=1.0, VMAX=10.0, KM=5.0, WT, eta):
    outflow = VMAX * (WT / 70) * np.exp(eta) * blood / (KM + blood)
    return pkpd.Equations({"gut": -KA * gut, "blood": KA * gut - outflow}, outputs={"cp": blood / 10})


DOSES = pkpd.doses(0, 100, ii=12, addl=1)
TIMES = np.array([1.0, 4, 12, 13, 24])
INPUTS = ["KA", "WT", "eta"]
X = np.array([0.8, 60.0, 0.2])
STIFF = np.array([0.8, 60.0, 12.0])
FAILING = np.array([-1e3, 60.0, 0.0])

TABLE = pd.DataFrame(
    {
        "ID": [1, 2, 1, 1, 2, 3, 3, 3, 3],
        "TIME": [0, 0, 1, 5, 2, 0, 1, 2, 30],
        "AMT": [100, 50, 0, 0, 0, 80, 0, 20, 0],
        "WT": [70, 50, 72, 75, 50, 90, 91, 92, 93],
    }
)
"""Its first two patients' rows are mixed."""


def prepared(**options):
    return pkpd.prepare(saturable, DOSES, TIMES, inputs=INPUTS, **options)


def for_each_patient(**options):
    """With two outputs, and inputs for each of the table's patients."""
    return pkpd.prepare(saturable, TABLE, inputs=INPUTS, output=["cp", "gut"], per_patient=True, **options)


def simulated(x):
    return pkpd.simulate(saturable, DOSES, TIMES, dict(zip(INPUTS, np.atleast_2d(x).T, strict=True)))["cp"]


def members(count):
    return X * np.random.default_rng(0).uniform(0.7, 1.4, (count, len(X)))


def differences(function, x, step=1e-4):
    """Central ones, with a last axis for the entries of `x`."""
    steps = np.diag(step * np.where(x == 0, 1, abs(x)))
    return np.stack([(function(x + h) - function(x - h)) / (2 * h.sum()) for h in steps], axis=-1)


def assert_slopes(found, expected, tolerance=1e-5):
    """Each direction is held to its own size."""
    sizes = abs(expected).reshape(-1, expected.shape[-1]).max(axis=0)
    assert (sizes > 0).all()
    np.testing.assert_allclose(found / sizes, expected / sizes, rtol=0, atol=tolerance)
