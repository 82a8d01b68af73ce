"""Hands arrays to C, with their types checked."""

import numpy as np

from dosekit._native import ffi

_C_ARRAYS = {
    np.dtype(name): ffi.typeof(f"{c_name}[]")
    for name, c_name in {
        "float64": "double",
        "float32": "float",
        "bool": "_Bool",
        **{name: f"{name}_t" for name in ("int32", "int64", "uint8", "uint16", "uint32")},
    }.items()
}


def c_array(array: np.ndarray) -> ffi.CData:
    """A C-contiguous array, which cffi refuses wherever C expects another type.

    Whoever stores the result in a struct must keep the array.
    """
    return ffi.from_buffer(_C_ARRAYS[array.dtype], array)


def c_table(array: np.ndarray) -> ffi.CData:
    """A `dk_table` over a C-contiguous array of shape (row, column), which the caller must keep."""
    return ffi.new("dk_table *", (*array.shape, c_array(array)))
