"""A covariance of random effects that differs between replicates, because it is uncertain."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dosekit._stats import draws
from pkpd._model.effects import EffectKey, Omega

_ROUNDING = 1e-8
"""A correlation matrix may have an eigenvalue this far below 0, when a fit has a correlation of 1."""
_NEGLIGIBLE = 1e-12
"""A smaller share of a variance, left after conditioning, is rounding."""


@dataclass(frozen=True, eq=False)
class DrawnOmega:
    """It stands in for an `Omega`, and gives the same draws where it has the same values."""

    names: tuple[str, ...]
    matrices: np.ndarray
    """(replicate, effect, effect)"""
    subjects: int
    """In a replicate."""
    chosen: np.ndarray | None = None
    """The positions of the patients at hand among those of all the replicates. By default, everyone."""

    @classmethod
    def of(
        cls, omega: Omega, entries: Mapping[tuple[str, str], np.ndarray], subjects: int
    ) -> "Omega | DrawnOmega":
        """`omega` with a value for each replicate of some `entries`. An effect that is off stays off."""
        varying = {name: k for k, name in enumerate(omega.names) if omega.matrix[k, k]}
        matrices = None
        for (first, second), values in entries.items():
            if first in varying and second in varying:
                if matrices is None:
                    matrices = omega.matrix[None].repeat(len(values), axis=0)
                matrices[:, varying[first], varying[second]] = values
                matrices[:, varying[second], varying[first]] = values
        return omega if matrices is None else cls(omega.names, matrices, subjects)

    def take(self, index: np.ndarray) -> "DrawnOmega":
        """For some of the patients, with repeats if you like."""
        return replace(self, chosen=index if self.chosen is None else self.chosen[index])

    def entries(self) -> dict[EffectKey, np.ndarray]:
        """Those that differ between replicates, with a value for each patient."""
        entries: dict[EffectKey, np.ndarray] = {}
        for i, j in zip(*np.triu_indices(len(self.names)), strict=True):
            values = self.matrices[:, i, j]
            if values.min() < values.max():
                entries[self.names[i] if i == j else (self.names[i], self.names[j])] = self._each(values)
        return entries

    def draw(self, key: int, streams: np.ndarray, given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """As `Omega.draw`, with one of `streams` for each patient at hand."""
        order = sorted(range(len(self.names)), key=lambda k: self.names[k] not in given)
        names = [self.names[k] for k in order]
        factor = _factors(self.matrices[:, order][:, :, order])
        standard = draws.normals(key, streams, [draws.label(name) for name in names]).T
        effects = {}
        for row, name in enumerate(names):
            used = np.flatnonzero(factor[:, row, :row].any(axis=0))
            earlier = sum(self._each(factor[:, row, k]) * standard[k] for k in used)
            own = self._each(factor[:, row, row])
            if name in given:
                standard[row] = (given[name] - earlier) / np.where(own > 0, own, np.inf)
            else:
                effects[name] = own * standard[row] + earlier
        return effects

    def _each(self, by_replicate: np.ndarray) -> np.ndarray:
        """A value for each patient at hand."""
        if self.chosen is None:
            return by_replicate.repeat(self.subjects)
        return by_replicate[self.chosen // self.subjects]


def are_covariances(matrices: np.ndarray) -> np.ndarray:
    """Whether each of some symmetric matrices is positive semidefinite."""
    sds = np.sqrt(abs(np.diagonal(matrices, axis1=1, axis2=2)))
    sds[sds == 0] = 1
    correlations = matrices / sds[:, :, None] / sds[:, None, :]
    return np.linalg.eigvalsh(correlations)[:, 0] >= -_ROUNDING


def _factors(matrices: np.ndarray) -> np.ndarray:
    """The lower Cholesky factors of matrices that may be singular, which NumPy's would refuse."""
    factors = np.zeros(matrices.shape)
    for j in range(matrices.shape[1]):
        rest = matrices[:, j:, j] - (factors[:, j:, :j] * factors[:, j, None, :j]).sum(axis=2)
        has_variance = rest[:, 0] > _NEGLIGIBLE * matrices[:, j, j]
        factors[:, j:, j] = rest / np.sqrt(np.where(has_variance, rest[:, 0], np.inf))[:, None]
    return factors
