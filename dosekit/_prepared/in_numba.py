"""A prepared call as a value that `@njit` functions can call, whether it is a global or an argument."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, errors
from numba.core.imputils import lower_builtin, lower_constant
from numba.extending import (
    NativeValue,
    intrinsic,
    models,
    overload,
    overload_method,
    register_jitable,
    register_model,
    unbox,
)

from dosekit._native import ffi, lib
from dosekit._prepared.calls import Calls
from dosekit._prepared.native import DOUBLES, address_of, keep_for_good

Lowering = Any
"""Numba's contexts, builders and LLVM values, which have no static types."""

# Compiled code goes by the symbol and not by its address, and so can be cached.
_SYMBOL = "dk_callable_checked"
binding.add_symbol(_SYMBOL, address_of(ffi.addressof(lib, _SYMBOL)))


class SolverType(types.Type):
    """One type serves every prepared call, so a function that is passed one is compiled only once."""

    def __init__(self, derivatives: bool) -> None:
        self.derivatives = derivatives
        super().__init__(f"NumbaSolver(derivatives={derivatives})")


class NumbaSolver:
    """`solve(x, out)`, or `solve(x, out, jacobian)`. It returns 0, or a failed member's `Status`."""

    def __init__(self, calls: Calls, derivatives: bool) -> None:
        self._calls = calls
        self._numba_type_ = SolverType(derivatives)
        self.native = calls.native(derivatives)
        self.address = self.native.address

    def __call__(self, x: np.ndarray, out: np.ndarray, jacobian: np.ndarray | None = None) -> int:
        """The same outside compiled code."""
        results = [out, np.empty(0) if jacobian is None else jacobian]
        arrays = [np.array(array, float, order="C", ndmin=1) for array in (x, *results)]
        arguments = [part for a in arrays for part in (ffi.from_buffer(DOUBLES, a), a.size, a.shape[-1])]
        status: int = lib.dk_callable_checked(self.native.c, *arguments)
        for result, filled in zip(results, arrays[1:], strict=True):
            result[...] = filled
        return status

    def __reduce__(self) -> tuple[type["NumbaSolver"], tuple[Calls, bool]]:
        return NumbaSolver, (self._calls, self._numba_type_.derivatives)


@register_model(SolverType)
class _SolverModel(models.StructModel):
    """The address of a `dk_callable`, and a counted reference to the object that keeps it valid."""

    def __init__(self, manager: Lowering, kind: SolverType) -> None:
        members = [("owner", types.MemInfoPointer(types.voidptr)), ("address", types.voidptr)]
        super().__init__(manager, kind, members)


@unbox(SolverType)
def _from_argument(kind: SolverType, given: Lowering, c: Lowering) -> NativeValue:
    solver = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    address = c.pyapi.object_getattr_string(given, "address")
    solver.address = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    solver.owner = c.pyapi.nrt_meminfo_new_from_pyobject(solver.address, given)
    return NativeValue(solver._getvalue())


@lower_constant(SolverType)
def _from_global(context: Lowering, builder: Lowering, kind: SolverType, given: NumbaSolver) -> Lowering:
    """Numba does not cache a function with such an address in it, which would be stale in another process."""
    keep_for_good(given.native)
    solver = cgutils.create_struct_proxy(kind)(context, builder)
    solver.address = context.add_dynamic_addr(builder, given.address, info="a prepared call")
    return solver._getvalue()


@intrinsic
def _solve(
    typing: Lowering, solver: SolverType, x: types.Array, y: types.Array, dy: types.Array | types.NoneType
) -> tuple[Lowering, Callable[..., Lowering]]:
    """Calls C. It takes whole arrays, since Numba would free one of which only the address is used."""

    def emit(context: Lowering, builder: Lowering, signature: Lowering, given: Lowering) -> Lowering:
        arguments = [cgutils.create_struct_proxy(solver)(context, builder, value=given[0]).address]
        for kind, value in zip(signature.args[1:], given[1:], strict=True):
            if not isinstance(kind, types.Array):
                arguments += [cgutils.voidptr_t(None), cgutils.intp_t(0), cgutils.intp_t(0)]
                continue
            array = context.make_array(kind)(context, builder, value)
            last_axis = builder.extract_value(array.shape, kind.ndim - 1)
            arguments += [builder.bitcast(array.data, cgutils.voidptr_t), array.nitems, last_axis]
        function = ir.FunctionType(cgutils.intp_t, [argument.type for argument in arguments])
        return builder.call(cgutils.get_or_insert_function(builder.module, function, _SYMBOL), arguments)

    return types.int64(solver, x, y, dy), emit


def _is_ready(array: types.Type) -> bool:
    """Whether C can use it as it is, or it is absent."""
    if not isinstance(array, types.Array):
        return True
    return array.dtype == types.float64 and array.layout == "C" and array.aligned


def _for_c(array: np.ndarray) -> np.ndarray:
    """Compiled only. The array, or else a copy that C can use."""
    raise NotImplementedError


def _copy_back(used: np.ndarray, array: np.ndarray) -> None:
    """Compiled only. Gives `array` what C has written to the result of `_for_c`."""
    raise NotImplementedError


@register_jitable
def _copy(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """An assignment to a slice would take seconds to compile."""
    for index in np.ndindex(source.shape):
        target[index] = source[index]
    return target


# Without `strict`, the annotations of an overload and of its implementation may differ.
@overload(_for_c, strict=False)
def _compile_for_c(array: types.Type) -> Callable[..., np.ndarray]:
    if _is_ready(array):
        return lambda array: array
    return lambda array: _copy(array, np.empty(array.shape))


@overload(_copy_back, strict=False)
def _compile_copy_back(used: types.Type, array: types.Type) -> Callable[..., object]:
    if _is_ready(array):
        return lambda used, array: None
    return lambda used, array: _copy(used, array)


def _check_array(kind: types.Type | None, name: str, written: bool) -> None:
    numbers = (types.Float,) if written else (types.Float, types.Integer)
    if not isinstance(kind, types.Array) or not kind.ndim or not isinstance(kind.dtype, numbers):
        raise errors.TypingError(f"{name} must be an array of floats, but it is {kind}.")
    if written and not kind.mutable:
        raise errors.TypingError(
            f"{name} is read-only, as a global array is in Numba. Pass it as an argument."
        )


@overload_method(SolverType, "__call__", strict=False)  # type: ignore[call-arg]
def _compile_call(
    solver: SolverType, x: types.Type, out: types.Type, jacobian: types.Type | None = None
) -> Callable[..., int]:
    derivatives = solver.derivatives
    if derivatives == cgutils.is_nonelike(jacobian):
        raise errors.TypingError("numba takes (x, out), and numba_with_jacobian takes (x, out, jacobian).")
    _check_array(x, "x", written=False)
    _check_array(out, "out", written=True)
    if derivatives:
        _check_array(jacobian, "jacobian", written=True)

    def call(solver: Lowering, x: Lowering, out: Lowering, jacobian: Lowering = None) -> int:
        y = _for_c(out)
        dy = _for_c(jacobian)
        status: int = _solve(solver, _for_c(x), y, dy)  # type: ignore[arg-type, call-arg]
        _copy_back(y, out)
        _copy_back(dy, jacobian)
        return status

    return call


@lower_builtin(SolverType, SolverType, types.VarArg(types.Any))
def _call(context: Lowering, builder: Lowering, signature: Lowering, arguments: Lowering) -> Lowering:
    """Numba types a call by the value's `__call__`, but does not look for that method's code."""
    method = context.typing_context.resolve_getattr(signature.args[0], "__call__")
    method.get_call_type(context.typing_context, signature.args[1:], {})
    return context.get_function(method, signature)(builder, arguments)
