"""A prepared call under JAX's transformations."""

import gc

import numpy as np
import pytest

from dosekit.errors import InputError
from tests.dosekit import prepared_models as given
from tests.dosekit.prepared_models import FAILING, STIFF, X, members

jax = pytest.importorskip("jax")

SINGLE = {"rtol": 2e-5, "atol": 1e-6}


def test_values_and_gradients_under_jit_and_vmap():
    fast = given.prepared(workers=2)
    x = members(3000).astype(np.float32)
    x[1] = STIFF
    y, dy = fast.with_jacobian(x)
    x[2] = FAILING
    y[2] = dy[2] = np.nan
    total, gradient = jax.jit(jax.vmap(jax.value_and_grad(lambda x, fast=fast: fast.jax(x).sum())))(x)
    assert gradient.dtype == np.float32
    np.testing.assert_allclose(total, y.sum(axis=1), **SINGLE)
    np.testing.assert_allclose(gradient, dy.sum(axis=1), **SINGLE)


def test_a_program_outlives_its_prepared_call():
    program = jax.jit(given.prepared().jax).lower(X).compile()
    jax.clear_caches()
    gc.collect()
    np.testing.assert_allclose(program(X), given.simulated(X)[0], **SINGLE)


@pytest.mark.slow
def test_both_modes_in_double_precision_with_inputs_for_each_patient():
    fast = given.for_each_patient()
    x = members(3)
    expected = fast.with_jacobian(x)[1][:, :, None] * np.eye(3)[given.TABLE.ID - 1][:, :, None]
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    try:
        assert fast.jax(x).tolist() == fast(x).tolist()
        for jacobian in (jax.jacfwd, jax.jacrev):
            np.testing.assert_allclose(jacobian(fast.jax)(x), expected, rtol=1e-14)
    finally:
        jax.config.update("jax_enable_x64", before)


@pytest.mark.slow
def test_mistakes_are_named():
    fast = given.prepared()
    np.testing.assert_allclose(fast.jax([1, 70, 0]), fast([1, 70, 0]), **SINGLE)
    with pytest.raises(InputError, match="The inputs are KA, WT, eta"):
        fast.jax(np.ones(4))
    with pytest.raises(InputError, match="first derivatives only"):
        jax.hessian(fast.jax)(X)
    with pytest.raises(InputError, match=r"Call fast\.jax"):
        jax.jit(fast)(X)
