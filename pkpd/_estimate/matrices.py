"""Linear algebra on the small matrices of many patients.

BLAS would cost more to call than to run, and would make a patient's last bits depend on the batch.
"""

import numpy as np

from dosekit._native import ffi, lib


def roots(information: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of each information matrix. Unlike NumPy's, it survives rounding."""
    factors = np.array(information, order="C")
    if factors.size:
        size = factors.shape[-1]
        lib.dk_modes_roots(ffi.from_buffer("double[]", factors), factors.size // size**2, size)
    return factors


def around(centres: np.ndarray, roots: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Points (patient, point, dimension) at `offsets` from `centres`, in the SDs that `roots` of H imply."""
    points = np.broadcast_to(offsets, (len(centres), *offsets.shape[-2:])).copy()
    for i in reversed(range(centres.shape[1])):  # back substitution, with the transposed root
        points[..., i] /= roots[:, None, i, i]
        points[..., :i] -= points[..., i, None] * roots[:, None, i, :i]
    return centres[:, None] + points


def transformed(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each patient's matrix times each of its vectors, summed in an order that the batch cannot change."""
    total = np.zeros((len(matrices), vectors.shape[-2], matrices.shape[1]))
    for j in range(matrices.shape[2]):
        total += matrices[:, None, :, j] * vectors[..., j, None]
    return total
