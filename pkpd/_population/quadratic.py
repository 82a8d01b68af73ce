"""A quadratic model of the objective, in local `Units`: Fisher scoring, corrected by secants.

Far from the minimum, the information is a better Hessian than any that secants could learn. Near it they
make up the difference between the two, and the search converges faster than linearly.
"""

from typing import NamedTuple, Protocol

import numpy as np

from pkpd._population.space.space import Position
from pkpd._population.space.units import Units

SECANT_REACH = 0.1
"""A secant is used if it lies within this squared distance of the point, in one subject's information.
Over longer ones the Hessian itself changes."""
MOST_SECANTS = 40
LEAST_CURVATURE = 0.2
"""Powell's damping: one secant may lower the curvature along it to this share, and no further."""
FLAT = 1e-12
"""The least curvature in any direction, against the largest. Below it is rounding."""
LEAST_PULL = 1e-2
"""A lesser slope along a flat direction may be the gradient's own error, and would lead on for ever."""
OVERDAMPING = 1.1
"""The search for a step's damping aims this far inside the radius, so that it ends."""


class SlopedPoint(Protocol):
    """Any method's evaluation."""

    @property
    def position(self) -> Position: ...

    @property
    def gradient(self) -> np.ndarray: ...


class Quadratic(NamedTuple):
    """The change in the objective for a step, which must keep between `lower` and `upper`."""

    hessian: np.ndarray
    gradient: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def fall(self, step: np.ndarray) -> float:
        return float(-(self.gradient + self.hessian @ step / 2) @ step)

    def holding(self, held: np.ndarray) -> "Quadratic":
        return self._replace(lower=np.where(held, 0, self.lower), upper=np.where(held, 0, self.upper))

    def among(self, chosen: np.ndarray) -> "Quadratic":
        """Without the other coordinates."""
        hessian = self.hessian[chosen][:, chosen]
        return Quadratic(hessian, self.gradient[chosen], self.lower[chosen], self.upper[chosen])

    def step(self, radius: float) -> np.ndarray:
        """A step down, of at most `radius` in each coordinate."""
        free = np.where(self.gradient > 0, self.lower, self.upper) != 0
        if np.count_nonzero(free) == len(free) > 0:  # the usual case, which needs no masks
            step = _damped_step(self.hessian, self.gradient, radius)
            if not np.count_nonzero((step < self.lower) | (step > self.upper)):
                return step
        step = np.zeros(len(self.gradient))
        while free.any():
            pull = self.gradient + self.hessian @ np.where(free, 0, step)
            target = step.copy()
            target[free] = _damped_step(self.hessian[free][:, free], pull[free], radius)
            ends = np.minimum(np.maximum(target, self.lower), self.upper)
            blocked = np.flatnonzero(ends != target)
            if not len(blocked):
                return target
            # Go as far as the first bound, hold that coordinate there, and solve again for the others.
            shares = (ends - step)[blocked] / (target - step)[blocked]
            first = blocked[shares.argmin()]
            step = np.clip(step + shares.min() * (target - step), self.lower, self.upper)
            step[first] = ends[first]
            free[first] = False
        return step


def _damped_step(hessian: np.ndarray, gradient: np.ndarray, radius: float) -> np.ndarray:
    """Levenberg's step, with about the least damping that keeps it within `radius`."""
    curvatures, axes = np.linalg.eigh(hessian)
    pull = -gradient @ axes
    least = FLAT * max(curvatures[-1], 1)
    if curvatures[0] < least:
        pull[(abs(curvatures) < least) & (abs(pull) < LEAST_PULL)] = 0
        curvatures = np.maximum(abs(curvatures), least)
    damping = 0.0
    while True:
        along = pull / (curvatures + damping)
        step = axes @ along
        length = abs(step).max()
        if not length > radius:
            return step
        # Newton's method on 1 / length, which is nearly linear in the damping.
        shares = (along / length) ** 2
        damping += (
            (OVERDAMPING * length / radius - 1) * shares.sum() / (shares / (curvatures + damping)).sum()
        )


class Curvature:
    """What a search has learnt of the Hessian."""

    def __init__(self, subjects: float, start: SlopedPoint, hessian: np.ndarray | None) -> None:
        """`hessian` is the true one at the `start`, if it is known."""
        self._reach = SECANT_REACH * subjects
        self._start = start.position.coordinates
        self._hessian = hessian
        self._secants = np.empty((0, 2, 2, len(self._start)))
        """(step, coordinates or gradient, end, coordinate)."""

    def learn(self, one: SlopedPoint, other: SlopedPoint) -> None:
        secant = [[one.position.coordinates, other.position.coordinates], [one.gradient, other.gradient]]
        self._secants = np.concatenate([self._secants[1 - MOST_SECANTS :], [secant]])

    def at(self, here: SlopedPoint, units: Units, information: np.ndarray) -> Quadratic:
        """From the information or the true Hessian, after a BFGS update for each secant that is near."""
        gradient, expected = units.local_derivatives(here.gradient, information)
        return Quadratic(self._corrected(expected, units), gradient, *units.room())

    def _corrected(self, expected: np.ndarray, units: Units) -> np.ndarray:
        def is_near(offsets: np.ndarray) -> np.ndarray:
            return ((offsets @ expected) * offsets).sum(axis=-1) < self._reach

        hessian = expected
        if self._hessian is not None and is_near(units.offsets(self._start)):
            hessian = units.scaled(self._hessian)
        if not len(self._secants):
            return hessian
        offsets = units.offsets(self._secants[:, 0])
        gradients = self._secants[:, 1] * units.sizes_at(self._secants[:, 0])
        steps = offsets[:, 1] - offsets[:, 0]
        changes = gradients[:, 1] - gradients[:, 0]
        for k in np.nonzero(is_near(offsets).all(axis=1))[0]:
            hessian = _updated(hessian, steps[k], changes[k])
        return hessian


def _updated(hessian: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    foreseen = hessian @ step
    expected = foreseen @ step
    found = change @ step
    if not expected > 0:
        return hessian
    if found < LEAST_CURVATURE * expected:
        share = (1 - LEAST_CURVATURE) * expected / (expected - found)
        change = share * change + (1 - share) * foreseen
        found = LEAST_CURVATURE * expected
    return hessian + change[:, None] * (change / found) - foreseen[:, None] * (foreseen / expected)
