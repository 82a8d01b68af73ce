"""`dosekit.ode.prepare` and `bcg.prepare`, against the calls that they stand for."""

import math
import pickle

import numpy as np
import pytest
from scipy.special import j1

import bcg
from dosekit import ode
from dosekit.errors import InputError
from tests.dosekit.prepared_models import assert_slopes, differences

TIMES = [0.5, 1, 2.5, 5]


def chain(t, y, rates, loss=2.0):
    first, second = rates
    return [-first * y[0] * math.exp(-y[1]), second * y[0] - loss * y[1]]


def test_arguments_initial_values_and_impulses_are_inputs():
    def solved(x):
        impulses = [(2, 0, x[4]), (1, 1, 2.0)]
        return ode.solve(chain, (0, 5), [1, x[3]], TIMES, args=(x[:2], x[2]), impulses=impulses, rtol=1e-10).y

    inputs = ["rates", "args[1]", "y0[1]", "impulses[0]"]
    impulses = [(2, 0, -0.1), (1, 1, 2.0)]
    fast = ode.prepare(chain, (0, 5), [1, 0], TIMES, args=([1, 0.5],), inputs=inputs, impulses=impulses)
    assert fast.inputs == ("rates[0]", "rates[1]", "loss", "y0[1]", "impulses[0]")
    assert fast.defaults.tolist() == [1, 0.5, 2, 0, -0.1]
    x = fast.defaults + 0.2
    np.testing.assert_allclose(fast(x), solved(x), rtol=1e-5)
    assert_slopes(fast.with_jacobian(x)[1], differences(solved, x))


def test_a_member_whose_loss_is_growth_is_followed_as_in_solve():
    def regrowing(t, y, kill, loss):
        return [-(kill * np.exp(-t) + loss) * y[0] / (1 + y[0] / 1e9)]

    x = np.array([[80, 0.5], [80, -2.0]])
    found = ode.prepare(regrowing, (0, 40), [1.0], [40])(x)
    assert found.tolist() == ode.solve(regrowing, (0, 40), [1.0], [40], args=tuple(x.T)).y.tolist()
    np.testing.assert_allclose(found[1], 1, rtol=1e-3)


@pytest.mark.parametrize(
    ("words", "f", "arguments"),
    [
        ("cannot be compiled", lambda t, y: [j1(y[0])], {}),
        ("f needs k", lambda t, y, k: -k * y, {"inputs": "y0"}),
        ("whole number", lambda t, y, i: [-y[i]], {"args": (0,), "inputs": "i"}),
        ("A batch comes with x", lambda t, y: -y, {"impulses": [(0, 0, [1, 2])]}),
    ],
)
def test_what_cannot_be_prepared_is_refused(words, f, arguments):
    with pytest.raises(InputError, match=words):
        ode.prepare(f, (0, 1), [1.0], **arguments)


@pytest.mark.slow
def test_bcg_takes_each_patient_in_the_form_that_simulate_does():
    """Some are severe, some unusual, and some outgrow the roots."""
    names = ["p2", "lam", "effective_fraction", "tumour"]
    times = [10, 42, 400]
    fast = pickle.loads(pickle.dumps(bcg.prepare("induction", times, inputs=names, output=["Tu", "E"])))
    x = fast.defaults * np.exp(np.random.default_rng(0).normal(0, [1.2, 0.8, 1, 2], (600, 4)))
    x[0] = fast.defaults * [1, 1, 2, 1]
    course = bcg.simulate("induction", times, x[:, 3], parameters=dict(zip(names[:3], x.T, strict=False)))
    assert fast(x).tolist() == np.stack([course["Tu"], course["E"]], axis=1).tolist()
    with pytest.raises(InputError, match="Member 1 of the batch: tumour is in cells"):
        fast([x[0], [*x[0, :3], 1e13]])


def test_bcg_has_derivatives_by_parameters_and_doses():
    def simulated(x):
        protocol = bcg.Protocol([0, 7], [bcg.FULL_DOSE, x[2]])
        return bcg.simulate(protocol, [10, 42], x[1], parameters={"p2": x[0]}, rtol=1e-10)["Tu"][0]

    fast = bcg.prepare(bcg.Protocol([0, 7]), [10, 42], inputs=["p2", "tumour", "doses[1]"], output="Tu")
    x = fast.defaults * 1.1
    assert_slopes(fast.with_jacobian(x)[1], differences(simulated, x), tolerance=1e-4)
