"""A covariance matrix as a function of some entries of its Cholesky factor.

Any values of those entries give a valid matrix, a singular one included, and nothing is ever inverted.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pkpd._model.effects import Omega

Place = tuple[int, int]
"""A row and a column, on or below the diagonal."""


class CovarianceFactor:
    """Each estimated entry of the matrix has a coordinate: the factor's entry in the same place."""

    def __init__(self, start: Omega, free: list[Place], copies: Sequence[Mapping[int, int]] = ()) -> None:
        """The entries that are not `free` keep their `start`.

        Each of `copies` maps the rows of a tied block to those of its original.
        """
        self.free = sorted(free)
        self._matrix = start.matrix
        self._factor = start.square_factor()
        self._slopes = np.zeros((*self._factor.shape, len(free)))
        coordinate_of = {place: k for k, place in enumerate(self.free)}
        for (i, j), k in coordinate_of.items():
            self._slopes[i, j, k] = 1
        self.rows, self.columns = np.array(self.free, int).reshape(-1, 2).T
        self._solved = self._dependent_places({row for block in copies for row in block})
        self._tied = [
            ((i, j), (block[i], block[j])) for block in copies for i in block for j in block if j <= i
        ]

    def coordinates(self, matrix: Omega) -> np.ndarray:
        return matrix.square_factor()[self.rows, self.columns]

    def at(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The factor and its derivatives (row, column, coordinate). NaN if the fixed entries cannot hold."""
        factor = self._factor.copy()
        factor[self.rows, self.columns] = coordinates
        slopes = self._slopes.copy()
        for place in self._solved:
            self._keep_entry(place, factor, slopes)
        for copy, original in self._tied:
            factor[copy] = factor[original]
            slopes[copy] = slopes[original]
        return factor, slopes

    def matrix(self, factor: np.ndarray) -> np.ndarray:
        """The product of `factor`, in which fixed entries keep all their digits and tied ones are equal."""
        matrix = np.tril(self._matrix)
        matrix[self.rows, self.columns] = (factor @ factor.T)[self.rows, self.columns]
        for copy, original in self._tied:
            matrix[copy] = matrix[original]
        return matrix + np.tril(matrix, -1).T

    def _dependent_places(self, copies: set[int]) -> list[Place]:
        """Where the factor has to move so that a fixed entry of the matrix does not."""
        moves = np.count_nonzero(self._slopes, axis=2) > 0
        present = moves | (self._factor != 0)
        places = []
        for i in range(len(moves)):
            for j in range(i + 1):
                if moves[i, j] or i in copies or not present[i].any():
                    continue
                terms = present[i, : j + 1] & present[j, : j + 1]
                if (terms & (moves[i, : j + 1] | moves[j, : j + 1])).any():
                    moves[i, j] = True
                    present[i, j] = True
                    places.append((i, j))
        return places

    def _keep_entry(self, place: Place, factor: np.ndarray, slopes: np.ndarray) -> None:
        """One step of Cholesky's method, and its derivative."""
        i, j = place
        rest = self._matrix[i, j] - factor[i, :j] @ factor[j, :j]
        rest_slopes = -factor[i, :j] @ slopes[j, :j] - factor[j, :j] @ slopes[i, :j]
        if i == j:
            factor[i, i] = math.sqrt(rest) if rest > 0 else math.nan
            slopes[i, i] = rest_slopes / (2 * factor[i, i])
        else:
            pivot = factor[j, j] or math.nan
            factor[i, j] = rest / pivot
            slopes[i, j] = (rest_slopes - factor[i, j] * slopes[j, j]) / pivot


def product_slopes(factor: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The derivatives of the matrix (row, column, coordinate), from those of its factor."""
    half = factor @ slopes
    return half + half.transpose(1, 0, 2)
