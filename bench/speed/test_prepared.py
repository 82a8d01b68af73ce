"""Prepared calls: one patient against bare compiled peers, and a gradient under `jax.jit` against diffrax."""

import itertools
from functools import cache, partial

import numpy as np
import pytest

from bench.headline import B1, W1, W2, W3, W4
from bench.ours import prepared
from bench.peers import time_bare_peers
from bench.peers.closed_form import oral_two_compartments
from bench.reference import CHECKED, reference, worst_error
from bench.scoreboard import MAX_ERROR
from bench.timing import measure

GRADIENT_ERROR = 1e-4
"""What either side's gradient may err by, against its largest entry, in the parameters' logarithms."""


def rows(workload, count):
    return np.column_stack(list(workload.patients(count).values()))


@pytest.mark.parametrize("workload", [W1, W2, W3, W4, B1], ids=str)
def test_one_patient(record, workload):
    fast = prepared(workload)
    checked = rows(workload, CHECKED)
    x = checked[0]
    ours = measure(
        "dosekit", lambda: fast(x), error=lambda _: worst_error(fast(checked), reference(workload))
    )
    peers = time_bare_peers(workload)
    if workload is W1:
        formula = partial(oral_two_compartments, x, W1.dosing.times, float(W1.dosing.amount), W1.times)
        peers.append(measure("closed form", formula, error=lambda y: worst_error(y[None], reference(W1))))
    record(f"One patient, {workload}, prepared", ours, *peers, target=2 if workload is W1 else 1)


@pytest.fixture(scope="module")
def jax():
    """In double precision, which diffrax needs to be accurate enough."""
    pytest.importorskip("diffrax")
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    yield jax
    jax.config.update("jax_enable_x64", False)


def loss_and_gradient(jax, outputs, forward=False):
    """For a batch: the sum of each patient's squared outputs, with its gradient."""

    def loss(x):
        value = (outputs(x) ** 2).sum()
        return value, value

    differentiate = jax.jacfwd if forward else jax.grad
    return jax.jit(jax.vmap(differentiate(loss, has_aux=True)))


@cache
def diffrax_tolerance(jax, workload, solver):
    """The loosest at which values and gradients are accurate, or None. Gradients are held to its own."""
    from bench.peers.with_diffrax import outputs

    def solve(x, rtol, share):
        return outputs(workload, solver, rtol, rtol * share, forward=True)(x)

    @jax.jit
    def trial(rtol, share):
        own = partial(solve, rtol=rtol, share=share)
        return jax.vmap(own)(x), loss_and_gradient(jax, own, forward=True)(x)[0] * x

    x = rows(workload, CHECKED)
    exact = trial(1e-10, 1e-3)[1]
    for rtol, share in itertools.product(10 ** -np.arange(3, 10, 0.5), (1.0, 1e-3)):
        values, gradient = trial(rtol, share)
        gradient_error = (abs(gradient - exact).max(axis=1) / abs(exact).max(axis=1)).max()
        if (
            error := worst_error(values, reference(workload))
        ) < MAX_ERROR and gradient_error < GRADIENT_ERROR:
            return rtol, rtol * share, error, exact
    return None


@pytest.mark.parametrize("count", [1, 1000])
@pytest.mark.parametrize("workload", [W1, W2, W3], ids=str)
def test_gradient(record, jax, workload, count):
    from bench.peers.with_diffrax import outputs

    x = jax.numpy.asarray(rows(workload, count))
    rtol, atol, error, exact = diffrax_tolerance(jax, workload, "Tsit5")
    peers = []
    for forward in (False, True):
        call = loss_and_gradient(jax, outputs(workload, "Tsit5", rtol, atol, forward), forward)
        note = f"Tsit5, {'forward' if forward else 'reverse'} mode, rtol {rtol:.1e}, atol {atol:.1e}"
        timed = partial(lambda call: jax.block_until_ready(call(x)), call)
        peers.append(measure("diffrax", timed, error=lambda _: error, note=note))

    fast = prepared(workload)
    ours = loss_and_gradient(jax, fast.jax)
    checked = rows(workload, CHECKED)
    gradient = ours(checked)[0] * checked
    assert (abs(gradient - exact).max(axis=1) < GRADIENT_ERROR * abs(exact).max(axis=1)).all()
    error = worst_error(fast.with_jacobian(checked)[0], reference(workload))
    side = measure("dosekit", lambda: jax.block_until_ready(ours(x)), error=lambda _: error)
    record(f"Gradient under jax.jit, {workload}, {count:,}", side, *peers, target=10)
