"""A prepared call as a JAX function. XLA calls the solver itself, through `csrc/prepared/xla.c`."""

import ctypes
import functools
from collections.abc import Callable
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from dosekit._native import ffi, lib
from dosekit._prepared.calls import NO_SECOND_DERIVATIVES, Calls
from dosekit._prepared.native import address_of, keep_for_good
from dosekit.errors import InputError

_TARGET = "dosekit_prepared"

jax.ffi.register_ffi_target(
    _TARGET,
    jax.ffi.pycapsule(ctypes.c_void_p(address_of(ffi.addressof(lib, "dk_xla_handler")))),
    platform="cpu",
)


def function_of(calls: Calls) -> Callable[[ArrayLike], jax.Array]:
    problem = calls.problem

    def solve(x: jax.Array, derivatives: bool) -> list[jax.Array]:
        native = calls.native(derivatives)
        keep_for_good(native)
        shape = calls.batch_of(x.shape) + problem.shape
        shapes = [shape, (*shape, len(problem.inputs))] if derivatives else [shape]
        results = [jax.ShapeDtypeStruct(shape, x.dtype) for shape in shapes]
        call = jax.ffi.ffi_call(_TARGET, results, vmap_method="broadcast_all")
        return list(call(x, address=np.uint64(native.address)))

    values = jax.custom_jvp(lambda x: solve(x, derivatives=False)[0])
    with_jacobian = jax.custom_jvp(functools.partial(solve, derivatives=True))

    @values.defjvp
    def push_forward(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
        """It is linear in the tangent, so JAX transposes it for reverse mode."""
        y, dy = with_jacobian(*primals)
        (dx,) = tangents
        own = "ot"[-len(problem.shape) :]  # output and time
        if problem.part_of is None:
            return y, jnp.einsum(f"...{own}i,...i->...{own}", dy, dx)
        return y, jnp.einsum(f"...{own}i,...ti->...{own}", dy, dx[..., problem.part_of, :])

    @with_jacobian.defjvp
    def refuse(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> NoReturn:
        raise InputError(NO_SECOND_DERIVATIVES)

    @jax.jit
    def prepared(x: jax.Array) -> jax.Array:
        if jnp.iscomplexobj(x):
            raise InputError(f"x must be real, but it is {x.dtype}.")
        is_solvable = x.dtype in (np.float32, np.float64)
        return values(x if is_solvable else x.astype(float))

    return lambda x: prepared(x if isinstance(x, jax.Array) else jnp.asarray(x))
