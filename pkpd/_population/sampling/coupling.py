"""How a draw follows the population's parameters when they move.

The likelihood's derivatives are averages over draws. Any smooth way of moving the draws gives the same
averages, but the nearer it keeps them to the moving posterior, the less is their noise and the faster is EM.

- An effect that the data inform is *centred*: its mu + eta stays put. Its variance and its mu-referenced
  parameters then act through the prior alone, and need no run of the model.
- Any other effect keeps its z. Centred, it would stop EM as its variance nears 0.
- The remaining coordinates are *direct*: they change the likelihood of a draw. With each, the draws are
  shifted as far as the posterior's mean moves.

So a draw becomes offsets + matrix z. `eta` names the effects that the model is then given.
"""

from typing import NamedTuple

import numpy as np

CENTRED_BELOW = 0.85
"""An effect is centred if its posterior variance is less than this share of the prior's, on average. EM's
error in its variance then falls by at least 2% an iteration."""


class Standpoint(NamedTuple):
    """A `Position` as some subjects see it. Derivatives are by the coordinates, along the last axis."""

    coordinates: np.ndarray
    values: np.ndarray
    value_slopes: np.ndarray
    factor: np.ndarray
    factor_slopes: np.ndarray
    mu: np.ndarray
    """(subject, effect)."""
    mu_slopes: np.ndarray


class Tangent(NamedTuple):
    """The derivatives of z and of eta, by the coordinates along the first axis."""

    offsets: np.ndarray
    """(coordinate, subject, effect)."""
    matrix: np.ndarray
    eta_offsets: np.ndarray
    eta_matrix: np.ndarray

    def prior_gradients(self, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """(subject, coordinate): of minus the prior's log density, over draws with these moments."""
        size = mean.shape[1]
        excess = covariance + mean[:, :, None] * mean[:, None] - np.eye(size)
        by_matrix = excess.reshape(-1, size * size) @ self.matrix.reshape(-1, size * size).T
        return by_matrix + np.einsum("jsk,sk->sj", self.offsets, mean)

    def prior_information(self, weights: np.ndarray) -> np.ndarray:
        """Fisher's, were the draws known, summed over the subjects with `weights`."""
        count, _, size = self.offsets.shape
        of_means = (self.offsets * np.sqrt(weights)[:, None]).reshape(count, len(weights) * size)
        of_spreads = (self.matrix + self.matrix.transpose(0, 2, 1)).reshape(count, size * size)
        return of_means @ of_means.T + weights.sum() / 2 * of_spreads @ of_spreads.T


class Coupling(NamedTuple):
    centred: np.ndarray
    """A mask over the effects."""
    direct: np.ndarray
    """The coordinates, by position."""
    unshifted: int
    """How many of them, from the first, move only plain residual SDs, and so need no run of the model."""
    shifts: np.ndarray
    """(direct coordinate, subject, effect)."""

    @classmethod
    def of(cls, here: Standpoint, root: np.ndarray, is_loose: np.ndarray, spreads: list[int]) -> "Coupling":
        """With no shifts. `root` is the proposals', and `is_loose` marks the parameters outside any mu."""
        openness = (root**2).sum(axis=2).mean(axis=0)
        has_mu = np.isfinite(here.mu_slopes).all(axis=(0, 2))
        centred = (openness < CENTRED_BELOW) & has_mu & (here.factor.diagonal() != 0)
        # An effect that is not centred moves with the z of each effect before it in its block.
        linked = (here.factor != 0) | here.factor_slopes.any(axis=2)
        moving = ~centred
        for row in reversed(range(len(centred))):
            if moving[row]:
                moving = moving | linked[row]
        is_direct = here.value_slopes[is_loose].any(axis=0)
        is_direct |= here.factor_slopes[moving].any(axis=(0, 1)) | here.mu_slopes[:, moving].any(axis=(0, 1))
        is_spread = here.value_slopes[spreads].any(axis=0)
        direct = np.concatenate([np.flatnonzero(is_spread), np.flatnonzero(is_direct & ~is_spread)])
        return cls(centred, direct, int(is_spread.sum()), np.zeros((len(direct), *here.mu.shape)))

    def tangent(self, here: Standpoint) -> Tangent:
        inverse = np.linalg.inv(self._held(here.factor)) * self.centred
        factor_slopes = here.factor_slopes.transpose(2, 0, 1)
        offsets = -np.where(self.centred, here.mu_slopes.transpose(2, 0, 1), 0) @ inverse.T
        offsets[self.direct] += self.shifts
        matrix = -inverse @ factor_slopes
        return Tangent(offsets, matrix, offsets @ here.factor.T, factor_slopes + here.factor @ matrix)

    def transport(
        self, here: Standpoint, coordinates: np.ndarray, factor: np.ndarray, mu: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The offsets (..., subject, effect) and the matrix that carry z to one other point, or several."""
        inverse = np.linalg.inv(self._held(factor))
        matrix = inverse @ self._held(here.factor)
        shifted = np.einsum(
            "...j,jsk->...sk", (coordinates - here.coordinates)[..., self.direct], self.shifts
        )
        with np.errstate(invalid="ignore"):
            lost = np.where(self.centred, here.mu - mu, 0)
        return shifted @ matrix.swapaxes(-1, -2) + lost @ inverse.swapaxes(-1, -2), matrix

    def can_reach(self, factor: np.ndarray, mu: np.ndarray) -> bool:
        """Whether draws can be carried there."""
        return bool(factor.diagonal()[self.centred].all() and np.isfinite(mu[:, self.centred]).all())

    def _held(self, factor: np.ndarray) -> np.ndarray:
        """From z to what stays put, apart from mu."""
        return np.where(self.centred[:, None], factor, np.eye(len(self.centred)))
