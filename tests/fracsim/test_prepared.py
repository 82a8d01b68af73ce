"""fracsim.prepare, against the Mittag-Leffler function and differences of tight solutions."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import fracsim
from dosekit.errors import InputError, SolverError
from tests.fracsim.exact import decay, relaxation

TIMES = np.array([0, 0.01, 0.4, 1, 2.5])


def exchange(t, y, vmax, back, inflow):
    cleared = vmax * y[0] / (2 + y[0])
    return [inflow - cleared - 0.4 * y[0] + back * y[1], 0.4 * y[0] - back * np.maximum(y[1], 0.5)]


def differences(solve, x, step=1e-4):
    return np.stack(
        [(solve(x + move) - solve(x - move)) / (2 * step) for move in step * np.eye(len(x))], axis=-1
    )


@pytest.mark.parametrize("order", [0.2, 0.7, 0.9999, 1.0, 1.0001, 1.6])
def test_derivatives_of_a_decay_are_those_of_mittag_leffler(order):
    fast = fracsim.prepare(
        decay, (0, 2.5), [2.0], TIMES, order=0.5, args=(1.0,), inputs=["y0[0]", "rate", "order"]
    )
    point = np.array([3.0, 0.6, order])

    def exact(x):
        return x[0] * relaxation(TIMES, x[2], x[1])

    y, dy = fast.with_jacobian(point)
    assert y[0] == pytest.approx(exact(point), abs=1e-6)
    assert dy[0] == pytest.approx(differences(exact, point), abs=2e-6)


@pytest.mark.parametrize(
    "settings", [{}, {"step": 0.01}, {"step": 0.01, "method": "pece"}, {"step": 0.01, "method": "l1"}]
)
def test_a_nonlinear_system_with_orders_by_state_impulses_and_a_changing_argument(settings):
    inflow = fracsim.Piecewise([0, 0.7], [1.0, 0.2])

    def solve(x, **tolerances):
        impulses = [(1.5, 1, 0.3), (0.5, 0, x[4])]
        args = (x[0], x[1], inflow)
        return fracsim.solve(
            exchange,
            (0, 2.5),
            [4, 1],
            TIMES,
            order=x[2:4],
            args=args,
            impulses=impulses,
            **settings,
            **tolerances,
        ).y

    fast = fracsim.prepare(
        exchange,
        (0, 2.5),
        [4, 1],
        TIMES,
        order=[0.5, 0.5],
        args=(1.0, 1.0, inflow),
        impulses=[(1.5, 1, 0.3), (0.5, 0, 1.0)],
        inputs=["vmax", "back", "order", "impulses[1]"],
        **settings,
    )
    x = np.array([3.0, 0.3, 0.8, 0.6, 2.0])
    assert np.array_equal(fast(x), solve(x))
    y, dy = fast.with_jacobian(x)
    assert y == pytest.approx(solve(x), rel=1e-6)
    assert dy == pytest.approx(differences(lambda x: solve(x, rtol=1e-11), x), abs=1e-5)


def test_derivatives_under_an_order_that_changes_and_a_slope():
    keywords = {"order": fracsim.Piecewise([0, 0.8], [1.4, 0.6]), "slope": 0.5}
    fast = fracsim.prepare(decay, (0, 2.5), [1.0], TIMES, args=(1.0,), **keywords)
    expected = differences(
        lambda k: fracsim.solve(decay, (0, 2.5), [1.0], TIMES, args=(k[0],), rtol=1e-11, **keywords).y,
        np.array([0.9]),
    )
    assert fast.with_jacobian([0.9])[1] == pytest.approx(expected, abs=1e-6)


def test_a_member_is_the_same_alone_in_a_batch_on_threads_pickled_and_in_numba():
    fast = fracsim.prepare(
        lambda t, y, k: -k * y, (0, 2.5), [1.0], TIMES, order=0.5, args=(1.0,), inputs=["k", "order"]
    )
    x = np.random.default_rng(0).uniform(0.2, 1.8, (40, 2))
    y, dy = fast.with_jacobian(x)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(pickle.loads(pickle.dumps(fast)).with_jacobian, x))
    assert np.array_equal(y, [each[0] for each in alone]) and np.array_equal(dy, [each[1] for each in alone])

    solve = fast.numba
    out = np.empty((1, len(TIMES)))
    assert numba.njit(lambda x, out: solve(x, out))(x[7], out) == 0
    assert np.array_equal(out, fast(x)[7])


def test_failures_are_named_or_nan():
    def explosive(t, y, k):
        return k * y**2

    problem = (explosive, (0, 2.5), [1.0], TIMES)
    keywords = {"order": 0.7, "args": (0.0,), "inputs": ["k", "order"]}
    with pytest.raises(SolverError, match="1.* failed at t = "):
        fracsim.prepare(*problem, **keywords)([[-1, 0.7], [5, 0.7]])
    with pytest.raises(InputError, match="order 2.5"):
        fracsim.prepare(*problem, **keywords)([-1, 2.5])
    y, dy = fracsim.prepare(*problem, **keywords, on_error="nan").with_jacobian(
        [[-1, 0.7], [5, 0.7], [-1, 0]]
    )
    assert np.isfinite(dy[0]).all() and np.isnan(y[1:]).all() and np.isnan(dy[1:]).all()


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda t, y, level: np.where(y > level, -y, -2 * y), "a state passes"),
        (lambda t, y, lag: np.where(t > lag, 1, 0) - y, "the time passes"),
    ],
)
def test_a_jump_that_moves_has_values_but_no_derivatives(f, cause):
    fast = fracsim.prepare(f, (0, 2.5), [1.0], TIMES, order=0.7, args=(0.5,))
    assert np.array_equal(fast([0.6]), fracsim.solve(f, (0, 2.5), [1.0], TIMES, order=0.7, args=(0.6,)).y)
    with pytest.raises(InputError, match=cause):
        fast.with_jacobian([0.6])
