"""Residuals without their correlation: C^(-1/2) r, for one patient's C = diag(variance) + factor factor'.

The root is the symmetric one, as NONMEM's is. Cholesky's would give other residuals.
"""

from collections.abc import Iterator

import numpy as np

DENSE = 64
"""The most measurements for which C itself is decomposed, at a cost that grows with their cube."""
_WIDEST = 1e9
"""The largest condition number at which the eigenvalues are used. The least then still has seven digits."""
_LEAST_OWN = 1e-12
"""The least share of a measurement's variance that is its own. Less would be lost in rounding."""
_STEP = 0.6
"""Of the quadrature, in ln t. Its error is about 4 exp(-π²/step): 3e-7."""
_MARGIN = 5.0
"""How far its nodes reach past the roots of the extreme eigenvalues, in ln t. That leaves exp(-3 margin)."""


def alike(counts: np.ndarray, room: int) -> Iterator[np.ndarray]:
    """Batches (patient, measurement) of the positions of patients who have equally many, about `room` each.

    The patients' measurements follow one another, and `counts` says how many each has.
    """
    starts = counts.cumsum() - counts
    order = np.argsort(counts, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(counts[order])) + 1):
        if count := counts[members].max(initial=0):
            size = max(room // count, 1)
            for first in range(0, len(members), size):
                yield starts[members[first : first + size], None] + np.arange(count)


def whitened(variance: np.ndarray, factor: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """C^(-1/2) times `vectors`. All have the axes (patient, measurement) first, and `variance` is above 0."""
    shared = np.einsum("pik,pik->pi", factor, factor)
    variance = np.maximum(variance, _LEAST_OWN * shared)
    lowest = variance.min(axis=1)
    highest = variance.max(axis=1) + shared.sum(axis=1)
    dense = (highest < _WIDEST * lowest) & (variance.shape[1] <= DENSE)
    if dense.all():
        return _by_eigenvectors(variance, factor, vectors)
    result = np.empty(vectors.shape)
    if dense.any():
        result[dense] = _by_eigenvectors(variance[dense], factor[dense], vectors[dense])
    rest = ~dense
    result[rest] = _by_quadrature(variance[rest], factor[rest], vectors[rest], lowest[rest], highest[rest])
    return result


def _by_eigenvectors(variance: np.ndarray, factor: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    covariance = factor @ factor.swapaxes(1, 2)
    np.einsum("pii->pi", covariance)[:] += variance
    values, axes = np.linalg.eigh(covariance)
    return (axes / np.sqrt(values)[:, None, :]) @ axes.swapaxes(1, 2) @ vectors


def _by_quadrature(
    variance: np.ndarray, factor: np.ndarray, vectors: np.ndarray, lowest: np.ndarray, highest: np.ndarray
) -> np.ndarray:
    """In time that is linear in the measurements. `lowest` and `highest` bound each patient's eigenvalues.

    C^(-1/2) is 2/π times the integral of (C + t²)^-1 over t from 0, and the Woodbury identity gives each
    inverse. In ln t, the trapezoid rule converges geometrically.
    """
    if factor.shape[2] > factor.shape[1]:
        factor = np.linalg.qr(factor.swapaxes(1, 2))[1].swapaxes(1, 2)
    span = (np.log(highest) - np.log(lowest)).max() / 2 + 2 * _MARGIN
    logs = np.arange(-_MARGIN, span - _MARGIN + _STEP, _STEP)
    weights = np.full(len(logs), 2 / np.pi * _STEP)
    weights[[0, -1]] /= -np.expm1(-_STEP)  # the terms beyond either end make a geometric series
    identity = np.eye(factor.shape[2])
    direct = np.zeros(variance.shape)
    correction = np.zeros(vectors.shape)
    for log, weight in zip(logs, weights, strict=True):
        t = np.sqrt(lowest)[:, None] * np.exp(log)
        inverse = 1 / (variance + t * t)
        scaled = factor * inverse[..., None]
        direct += weight * t * inverse
        solved = np.linalg.solve(identity + factor.swapaxes(1, 2) @ scaled, scaled.swapaxes(1, 2) @ vectors)
        correction += scaled @ (weight * t[..., None] * solved)
    return direct[..., None] * vectors - correction
