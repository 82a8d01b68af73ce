"""The one place that sets Numba's options."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.core.typing.templates import Signature

Function = TypeVar("Function", bound=Callable[..., Any])

_SERIAL: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_LEAN: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True}
"""Without Numba's run time there is no allocation, and no atomic count of references to each array view."""


def jit(function: Callable[..., object], **options: Any) -> Any:
    """Compile a serial kernel that releases the GIL, cached on disk wherever a folder is writable.

    The cache watches the function's own file, and the kernels, numbers and classes that the file imports by
    name. Write results to arrays that are passed in: returning one turns Ctrl-C into a SystemError.
    """
    try:
        return numba.njit(_stamped(function), cache=True, **_SERIAL, **options)
    except (RuntimeError, OSError):  # nowhere to cache, or no source to watch
        return numba.njit(function, **_SERIAL, **options)


def lean_jit(function: Function) -> Function:
    """As `jit`, for a kernel that makes no arrays, and is built of `subroutine`s."""
    return cast(Function, jit(function, **_LEAN))


def checked_jit(function: Function) -> Function:
    """As `lean_jit`, for arrays that users may have changed: an index past an end raises IndexError."""
    return cast(Function, jit(function, boundscheck=True, **_LEAN))


def subroutine(function: Function) -> Function:
    """A part of `lean_jit` kernels, which is compiled into its callers. Python must not call it."""
    options: dict[str, Any] = _SERIAL | _LEAN | {"no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(_stamped(function), **options))


def external(native: ModuleType, name: str, signature: Signature) -> Any:
    """A function of a cffi module, for kernels to call. It goes by a symbol, so they can still be cached."""
    address = native.ffi.cast("uintptr_t", native.ffi.addressof(native.lib, name))
    binding.add_symbol(name, int(address))
    return numba.types.ExternalFunction(name, signature)


def _stamped(function: Function) -> Function:
    """Add a hash of all that goes into `function` to its name, from which Numba names its cache file.

    Numba's own check comes too late: it unpickles a stale file first, and fails if a class has moved since.
    """
    values = function.__globals__.values()
    numbers = [value for value in values if type(value) in (int, float)]
    callees = [value.py_func.__qualname__ for value in values if numba.extending.is_jitted(value)]
    classes = [(value.__module__, value.__qualname__) for value in values if isinstance(value, type)]
    source = Path(function.__code__.co_filename).read_bytes()
    ingredients = repr((source, numbers, callees, classes))
    function.__qualname__ += "_" + hashlib.blake2b(ingredients.encode(), digest_size=6).hexdigest()
    return function
