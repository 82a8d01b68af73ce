"""The penalty of a model's priors, as in NONMEM's NWPRI."""

import math
from typing import NamedTuple

import numpy as np

from pkpd._model.estimation import NormalPrior, WishartPrior
from pkpd._model.specification import Specification
from pkpd._population.space.factor import product_slopes
from pkpd._population.space.space import Position


class Penalty(NamedTuple):
    """Half of what the priors add to the objective, with its derivatives by the coordinates."""

    value: float
    gradient: np.ndarray
    information: np.ndarray
    """The Hessian at the priors' own mode."""


def penalty_at(spec: Specification, position: Position) -> Penalty:
    size = len(position.coordinates)
    total = Penalty(0.0, np.zeros(size), np.zeros((size, size)))
    for prior in spec.estimation.priors:
        if isinstance(prior, NormalPrior):
            part = _normal(spec, prior, position)
        else:
            part = _wishart(prior, *_block(spec, prior.covariance.names, position))
        total = Penalty(
            total.value + part.value, total.gradient + part.gradient, total.information + part.information
        )
    return total


def _normal(spec: Specification, prior: NormalPrior, position: Position) -> Penalty:
    chosen = [spec.inputs[name] for name in prior.mean]
    precision = np.linalg.inv(prior.covariance.matrix)
    deviation = position.values[chosen] - [*prior.mean.values()]
    slopes = position.value_slopes[chosen]
    pull = precision @ deviation
    return Penalty(0.5 * pull @ deviation, pull @ slopes, slopes.T @ precision @ slopes)


def _wishart(prior: WishartPrior, matrix: np.ndarray, slopes: np.ndarray) -> Penalty:
    sign, log_determinant = np.linalg.slogdet(matrix)
    size = slopes.shape[-1]
    if not sign > 0:
        return Penalty(math.inf, np.zeros(size), np.zeros((size, size)))
    precision = np.linalg.inv(matrix)
    ratio = precision @ prior.covariance.matrix
    relative = np.einsum("ij,jka->ika", precision, slopes)
    weight = 0.5 * prior.df
    return Penalty(
        weight * (ratio.trace() + log_determinant),
        weight * np.einsum("ij,jia->a", np.eye(len(matrix)) - ratio, relative),
        weight * np.einsum("ija,jib->ab", relative, relative),
    )


def _block(spec: Specification, names: tuple[str, ...], position: Position) -> tuple[np.ndarray, np.ndarray]:
    """The covariance of some random effects or residual errors, and its derivatives."""
    if names[0] in spec.effects:
        rows = [spec.effects.index(name) for name in names]
        factor = position.factor[rows]
        return factor @ factor.T, product_slopes(factor, position.factor_slopes[rows])
    [triangle] = [rows for rows in spec.estimation.sigma if any(row[-1] == names[0] for row in rows)]
    diagonal = [row[-1] for row in triangle]
    matrix = np.zeros((len(names), len(names)))
    slopes = np.zeros((*matrix.shape, len(position.coordinates)))
    for i, j in np.ndindex(matrix.shape):
        column, row = sorted([diagonal.index(names[i]), diagonal.index(names[j])])
        if name := triangle[row][column]:
            matrix[i, j] = position.values[spec.inputs[name]]
            slopes[i, j] = position.value_slopes[spec.inputs[name]]
    return matrix, slopes
