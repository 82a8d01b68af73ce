"""`pkpd.prepare` against `simulate`, `predict` and differences of them."""

import random

import numpy as np
import pandas as pd
import pytest

import pkpd
from dosekit.errors import InputError
from tests.dosekit import prepared_models as given
from tests.dosekit.prepared_models import INPUTS, TABLE, TIMES, X, assert_slopes, differences, saturable
from tests.pkpd import dosing_rules as rules

TIGHT = {"rtol": 1e-10}


def test_derivatives_by_a_parameter_a_covariate_and_an_effect():
    def simulated(x):
        return pkpd.simulate(saturable, given.DOSES, TIMES, dict(zip(INPUTS, x, strict=True)), **TIGHT)["cp"][
            0
        ]

    assert_slopes(given.prepared().with_jacobian(X)[1], differences(simulated, X))


def test_records_keep_their_order_and_their_columns():
    fast = pkpd.prepare(saturable, TABLE, inputs=["VMAX"], eta={"eta": [0.1, 0.2, 0.3]})
    for found, value in zip(fast([[7.0], [12.0]]), (7, 12), strict=True):
        expected = pkpd.predict(saturable, TABLE, {"eta": [0.1, 0.2, 0.3]}, parameters={"VMAX": value})
        assert found.tolist() == expected["cp"].tolist()


def test_each_patient_may_have_inputs_of_their_own():
    def predicted(x, **options):
        own = TABLE.assign(KA=x[TABLE.ID - 1, 0], WT=x[TABLE.ID - 1, 1])
        found = pkpd.predict(
            saturable, own, {"eta": x[:, 2]}, individual="KA", outputs=["cp", "gut"], **options
        )
        return found.to_numpy().T

    fast = given.for_each_patient()
    x = given.members(3)
    assert fast.defaults.tolist() == [[1, 70, 0], [1, 50, 0], [1, 90, 0]]
    assert_slopes(fast(x).T, predicted(x).T)
    expected = differences(lambda shift: predicted(x + shift, **TIGHT), np.zeros(3))
    assert_slopes(fast.with_jacobian(x)[1], expected)
    without_column = pkpd.prepare(saturable, TABLE.drop(columns="WT"), inputs=INPUTS, per_patient=True)
    assert without_column(x).tolist() == fast(x)[0].tolist()


@pkpd.model
def remembering(gut, blood, *, K=0.3, F=0.8, last_dose, last_dose_gut):
    return pkpd.Equations(
        {"gut": -gut, "blood": gut - K * blood / (1 + blood / 200) + last_dose_gut / 100},
        outputs={"share": blood / (1 + last_dose)},
        bioavailability={"gut": F / (1 + last_dose / 500)},
        lag={"gut": 0.5},
    )


def test_derivatives_by_amounts_reach_steady_states_infusions_and_the_last_dose():
    def regimen(first, second):
        steady = pkpd.doses(0, first, ii=12, ss=1, addl=1)
        return (
            steady
            + pkpd.doses(3, second, "blood", rate=20)
            + pkpd.doses(11, 2, "blood", duration=3, per="SIZE")
        )

    def simulated(x, **options):
        run = pkpd.simulate(remembering, regimen(*x[:2]), TIMES, {"SIZE": x[2], "F": x[3]}, **options)
        return run["share"][0]

    fast = pkpd.prepare(remembering, regimen(1, 1), TIMES, inputs=["amt[0]", "amt[1]", "SIZE", "F"])
    x = np.array([100, 50, 7, 0.6])
    assert fast(x).tolist() == simulated(x).tolist()
    assert_slopes(fast.with_jacobian(x)[1], differences(lambda x: simulated(x, **TIGHT), x))
    with pytest.raises(InputError, match=r"amt\[1\] must be at least 0, but it is -50"):
        fast(x * [1, -1, 1, 1])


def test_a_dose_of_nothing_has_a_derivative():
    """An optimiser may start there. Such small doses are eliminated at the first-order rate VMAX / KM."""
    fast = pkpd.prepare(saturable, pkpd.doses(0, 0), TIMES, inputs="amt", subjects={"WT": 70})
    y, dy = fast.with_jacobian([0])
    assert not y.any()
    assert_slopes(dy, (np.exp(-TIMES) - np.exp(-2 * TIMES))[:, None] / 10)


@pytest.mark.slow
def test_derivatives_by_amounts_under_every_dosing_rule():
    """The tables' times are round, so amounts are not: an infusion's end on a record would be a corner."""
    pick = random.Random(1).choice
    records = rules.table([rules.random_rows(pick, switching=True) for _ in range(150)])
    records["AMT"] *= np.pi / 3
    fast = pkpd.prepare(rules.model, records, inputs="amt", per_patient=True)
    x = fast.defaults
    assert fast(x).tolist() == pkpd.predict(rules.model, records).to_numpy().T.tolist()
    expected = differences(lambda factors: fast(x * factors), np.ones(x.shape[1]), step=1e-7)
    np.testing.assert_allclose(
        fast.with_jacobian(x)[1] * x[records.ID.astype(int) - 1], expected, rtol=1e-5, atol=1e-5
    )


@pkpd.model(iov={"kappa": 0.1})
def varying(blood, *, K=0.2, kappa):
    return pkpd.Equations({"blood": -K * np.exp(kappa) * blood})


def test_an_effect_has_a_value_for_each_occasion():
    kappa = np.array([0.3, -0.2, 0.1])
    decay = 0.2 * np.exp(kappa) * 2
    expected = 100 * np.exp(-decay.cumsum())
    table = pd.DataFrame({"TIME": [0, 2, 4, 6], "AMT": [100, 0, 0, 0], "VISIT": [5, 5, 7, 9]})
    regimen = pkpd.prepare(varying, pkpd.doses(0, 100), [2, 4, 6], inputs="kappa", occasions=[0, 2, 4])
    records = pkpd.prepare(varying, table, inputs="kappa", occasions="VISIT")
    for fast in (regimen, records):
        assert fast.inputs == ("kappa[0]", "kappa[1]", "kappa[2]")
        y, dy = fast.with_jacobian(kappa)
        np.testing.assert_allclose(y[-3:], expected, rtol=1e-9)
        np.testing.assert_allclose(dy[-3:], -np.tril(np.outer(expected, decay)), rtol=1e-9, atol=1e-9)
    throughout = pkpd.prepare(varying, pkpd.doses(0, 100), [2], inputs="kappa")
    np.testing.assert_allclose(throughout([0.3]), expected[:1])
