"""The Hessian of the sampled objective, from its values at points nearby that all share one set of draws."""

import math
from typing import NamedTuple

import numpy as np

from pkpd._population.sampling import stencil, tasks
from pkpd._population.sampling.draws import GRAIN
from pkpd._population.sampling.sampler import Sampler, Seat
from pkpd._population.space.priors import penalty_at
from pkpd._population.space.space import Position
from pkpd._population.verdicts import standing_of

STENCIL_STEP = 0.02
"""In standard errors. Shorter steps would show an ODE solver's error, and longer ones third derivatives."""

ROUGH = 0.05
"""More draws are taken if the Monte Carlo error of a standard error is over this share of it,"""
GROWTH = 4
"""by this factor,"""
MOST_DRAWS = 8192
LEAST_DRAWS = 128
PATIENCE_NANOSECONDS = 1.5e9
"""while that would take no longer than about this."""
WEIGHING_NANOSECONDS = 3
"""For each effect of a draw, at each point."""


class SampledHessian(NamedTuple):
    """Derivatives of half the objective. They are not finite if the model is undefined at a point nearby."""

    matrix: np.ndarray
    noise: np.ndarray
    """Half the difference between those of two halves of the draws: a sample of its error."""
    gradient: np.ndarray
    gradients: np.ndarray
    """(subject, coordinate)."""

    def roughness(self, sampler: Sampler, position: Position, information: np.ndarray) -> np.ndarray:
        """The Monte Carlo error of each coordinate's standard error, as a share of it.

        It is infinite where the noise may be what keeps the matrix from being positive definite.
        """
        shares = np.zeros(len(self.gradient))
        if not np.isfinite(self.matrix).all():
            return shares
        kept = standing_of(sampler.space, position.coordinates, information, self.matrix).kept
        block = np.ix_(kept, kept)
        sizes = abs(self.matrix.diagonal()[kept]) ** -0.5
        scale = np.outer(sizes, sizes)
        curvatures, axes = np.linalg.eigh(self.matrix[block] * scale)
        noise = self.noise[block] * scale
        if kept.any() and curvatures[0] <= 0:
            is_doubtful = curvatures[0] > -GROWTH * np.linalg.norm(noise @ axes[:, 0])
            shares[np.flatnonzero(kept)[abs(axes[:, 0]).argmax()]] = np.inf if is_doubtful else 0
            return shares
        inverse = (axes / curvatures) @ axes.T
        shares[kept] = abs((inverse @ noise @ inverse).diagonal()) / inverse.diagonal() / 2
        return shares


def affordable_draws(sampler: Sampler, beliefs: list[tasks.PanelBelief]) -> int:
    """How many each subject may have within `PATIENCE_NANOSECONDS`, by the work and not by a clock."""
    nanoseconds = sum(
        seat.panel.nanoseconds * len(stencil.corners(len(belief.coupling.direct)))
        + WEIGHING_NANOSECONDS * belief.chain.size * len(stencil.corners(len(sampler.space)))
        for seat, belief in zip(sampler.seats, beliefs, strict=True)
    )
    return min(max(GRAIN * math.floor(PATIENCE_NANOSECONDS / nanoseconds / GRAIN), LEAST_DRAWS), MOST_DRAWS)


def hessian_at(
    sampler: Sampler, position: Position, beliefs: list[tasks.PanelBelief], reaches: np.ndarray, count: int
) -> SampledHessian:
    space = sampler.space
    steps = STENCIL_STEP * reaches
    corners = position.coordinates + stencil.offsets(steps)
    positions = [space.at(corner) for corner in corners]
    values = np.array([each.values for each in positions])
    around = [
        tasks.Neighbours(corners, values, np.array([stratum.factor_at(each)[0] for each in positions]))
        for stratum in sampler.population.strata
    ]
    seeds = sampler.seeds("newton")

    def arguments(k: int, seat: Seat) -> tuple[object, ...]:
        return beliefs[k], around[seat.stratum], seeds[seat.subjects, seat.class_index], count

    by_class = sampler.gathered(sampler.each(tasks.surveyed, arguments))
    halves = by_class[:, 0]
    if sampler.population.classes > 1:
        halves = np.stack([sampler.mixed(x, by_class[..., k])[0] for k, x in enumerate(positions)], axis=-1)
    priors = space.spec.estimation.priors
    penalties = [penalty_at(space.spec, each).value for each in positions] if priors else 0.0
    with np.errstate(invalid="ignore"):
        subjects = -np.logaddexp(-halves[:, 0], -halves[:, 1])
        subjects -= subjects[:, :1].copy()  # or the sum's rounding would hide the differences
        totals = sampler.weights @ subjects + penalties
        apart = sampler.weights @ np.nan_to_num(halves[:, 0] - halves[:, 1], posinf=0, neginf=0) / 2
        return SampledHessian(
            stencil.hessian(totals, steps),
            stencil.hessian(apart, steps),
            stencil.gradient(totals, steps),
            stencil.gradient(subjects, steps),
        )
