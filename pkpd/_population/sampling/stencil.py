"""First and second derivatives from values on one side of a point, so that a bound is never in the way."""

import numpy as np

Corner = tuple[int, ...]
"""The coordinates along which a point has taken a step. One that is listed twice has taken two."""


def corners(size: int) -> list[Corner]:
    pairs = [(j, k) for j in range(size) for k in range(j + 1)]
    return [(), *((j,) for j in range(size)), *pairs]


def offsets(steps: np.ndarray) -> np.ndarray:
    """(corner, coordinate)."""
    single = np.diag(steps)
    rows, columns = np.tril_indices(len(steps))
    return np.vstack([np.zeros(len(steps)), single, single[rows] + single[columns]])


def gradient(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """From `values` (..., corner). Its error is of the second order in the `steps`."""
    size = len(steps)
    twice = 1 + size + np.flatnonzero(np.equal(*np.tril_indices(size)))
    return (4 * values[..., 1 : 1 + size] - values[..., twice] - 3 * values[..., :1]) / (2 * steps)


def hessian(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """From `values` (corner,)."""
    size = len(steps)
    rows, columns = np.tril_indices(size)
    single = values[1 : 1 + size]
    changes = (values[1 + size :] - single[rows]) - (single[columns] - values[0])
    matrix = np.empty((size, size))
    matrix[rows, columns] = matrix[columns, rows] = changes / (steps[rows] * steps[columns])
    return matrix
