"""Draws of subjects' standardised effects z, as csrc/sampling makes and weighs them.

A cost is -2 ln of a density or of a weight.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from dosekit._native import ffi, lib
from pkpd._estimate.native import doubles

REPLICATES = 2
"""The independent parts of an even spread, whose disagreement gives its Monte Carlo error."""
GRAIN = REPLICATES * 2 * lib.DK_DRAWS_PER_WIDE_DRAW
"""The draws of an even spread are a multiple of this."""


class Proposals(NamedTuple):
    """Each subject's approximate posterior."""

    mean: np.ndarray
    """(subject, effect)."""
    root: np.ndarray
    """(subject, effect, effect): a lower triangular root of the covariance."""

    def part(self, span: slice) -> "Proposals":
        return Proposals(self.mean[span], self.root[span])


class Draws:
    """`points` is (subject, effect, draw). Matrices that act on them are lower triangular."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = np.ascontiguousarray(points)
        self.subjects, self.size, self.count = points.shape
        self._c = (*points.shape, doubles(self.points))

    @classmethod
    def scattered(cls, proposal: Proposals, seeds: np.ndarray, count: int) -> "Draws":
        """Independent ones."""
        draws = cls(np.empty((*proposal.mean.shape, count)))
        lib.dk_draws_scatter(draws._c, [*map(doubles, proposal)], ffi.from_buffer("uint64_t[]", seeds))
        return draws

    @classmethod
    def spread(cls, proposal: Proposals, seeds: np.ndarray, count: int) -> "Draws":
        """Ones that cover the proposal evenly, and so give far better averages."""
        draws = cls(np.empty((*proposal.mean.shape, count)))
        c_seeds = ffi.from_buffer("uint64_t[]", seeds)
        strides = doubles(_strides(draws.size))
        lib.dk_draws_spread(draws._c, [*map(doubles, proposal)], c_seeds, REPLICATES, strides)
        return draws

    def cost_under(self, proposal: Proposals) -> np.ndarray:
        """(subject, draw)."""
        costs = np.empty((self.subjects, self.count))
        room = np.empty((self.size, self.count))
        lib.dk_draws_density(self._c, [*map(doubles, proposal)], doubles(room), doubles(costs))
        return costs

    def map_into(self, offsets: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
        """Write offsets + matrix z at the start of `out` (effect, run), one subject after another."""
        lib.dk_draws_map(self._c, doubles(offsets), doubles(matrix), doubles(out), out.shape[1])

    def add_prior(self, offsets: np.ndarray, matrix: np.ndarray, costs: np.ndarray) -> None:
        """Add the prior's cost of offsets + matrix z to `costs`."""
        lib.dk_draws_add_prior(self._c, doubles(offsets), doubles(matrix), doubles(costs))

    def moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's mean and covariance."""
        mean = np.empty((self.subjects, self.size))
        covariance = np.empty((self.subjects, self.size, self.size))
        lib.dk_draws_moments(self._c, doubles(weights), doubles(mean), doubles(covariance))
        return mean, covariance


def pool(costs: np.ndarray) -> np.ndarray:
    """The cost of the mean weight along the last axis. `costs` become weights that sum to 1 along it."""
    pooled = np.empty(costs.shape[:-1])
    lib.dk_costs_pool(doubles(costs), pooled.size, costs.shape[-1], doubles(pooled))
    return pooled


@functools.cache
def _strides(size: int) -> np.ndarray:
    """The fractional parts of the roots of the primes, no whole combination of which is whole."""
    primes = (n for n in itertools.count(2) if all(n % k for k in range(2, math.isqrt(n) + 1)))
    return np.sqrt([*itertools.islice(primes, size)]) % 1
