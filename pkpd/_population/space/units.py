"""Local units for the coordinates, in which a change of 1 is large for each, whatever its size.

A coordinate that acts as a factor moves on the scale of asinh(x / softness). That is its logarithm while it
is well away from 0, and is linear through 0, so it can still change sign or reach a bound.
"""

import numpy as np

from pkpd._population.space.space import ParameterSpace

SOFTNESS = 0.1
"""Of a factor's starting value. Its standard error takes that place if it is less."""
BESIDE = 0.01
"""A coordinate within this many standard errors of a value cannot be told from it."""
OFF_PEAK = 0.5
"""In units."""
FEW_ERRORS = 3
MANY_ERRORS = 30
"""A large exponent is a logarithm, unless its standard error shows that it has a small multiplier."""
_TINY = np.finfo(float).tiny
VANISHED = 1e-9
"""Of an SD's start."""


def vanished(space: ParameterSpace, coordinates: np.ndarray) -> np.ndarray:
    """Whether each is an SD that counts as 0.

    Where a 0 is both measured and predicted, the objective falls without limit as the additive error does.
    """
    return space.even & (abs(coordinates) < VANISHED * abs(space.start))


class Units:
    """Those about one point."""

    sizes: np.ndarray
    """How far each coordinate moves for a unit."""
    errors: np.ndarray
    """Each one's standard error by the information, were the others known."""

    def __init__(self, space: ParameterSpace, coordinates: np.ndarray, information: np.ndarray) -> None:
        self._space = space
        self._here = coordinates
        self.errors = np.maximum(information.diagonal(), _TINY) ** -0.5
        is_entry = space.pivots > 0
        softness = SOFTNESS * np.where(is_entry, space.pivots, abs(space.start))
        softness = np.where(space.even, softness, np.minimum(softness, self.errors))
        # An offset changes much by 1, unless it is both smaller and better known, or is far larger.
        size = abs(coordinates)
        large = np.where(space.is_exponent, np.minimum(size / 2, MANY_ERRORS * self.errors), size / 2)
        offset = np.maximum(large, np.minimum(np.maximum(FEW_ERRORS * self.errors, size), 1))
        linear = np.where(is_entry, np.maximum(space.pivots, abs(coordinates)), offset)
        self._scale = np.where(space.multiplies, softness, linear)
        self._origin, lower, upper = self._stretched(np.array([coordinates, space.lower, space.upper]))
        self._to_bounds = lower - self._origin, upper - self._origin
        is_spent = vanished(space, coordinates)
        lower = np.where(is_spent & (coordinates > 0), self._origin, lower)
        upper = np.where(is_spent & (coordinates < 0), self._origin, upper)
        self._room = lower - self._origin, upper - self._origin
        self.sizes = self.sizes_at(coordinates)

    def sizes_at(self, coordinates: np.ndarray) -> np.ndarray:
        return np.hypot(self._scale, coordinates * self._space.multiplies)

    def offsets(self, coordinates: np.ndarray) -> np.ndarray:
        """How many units other `coordinates` lie from here."""
        return self._stretched(coordinates) - self._origin

    def room(self) -> tuple[np.ndarray, np.ndarray]:
        """The `offsets` of the bounds. An SD that has `vanished` may fall no further."""
        return self._room

    def moved(self, step: np.ndarray) -> np.ndarray:
        """The coordinates after a step. One that ends on a bound has it exactly."""
        space = self._space
        target = self._origin + step
        coordinates = self._scale * np.sinh(target, out=target.copy(), where=space.multiplies)
        lower, upper = self._to_bounds
        coordinates = np.where(
            step == 0, self._here, np.minimum(np.maximum(coordinates, space.lower), space.upper)
        )
        coordinates = np.where(step <= lower, space.lower, np.where(step >= upper, space.upper, coordinates))
        return np.where(space.unsigned, np.copysign(coordinates, space.start), coordinates)

    def scaled(self, hessian: np.ndarray) -> np.ndarray:
        """Second derivatives by the coordinates, in these units."""
        return hessian * self.sizes * self.sizes[:, None]

    def local_derivatives(
        self, gradient: np.ndarray, information: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The two in these units, as a search should take them.

        About an SD of 0 the objective is a parabola, which neither shows. The slope over the SD is its
        curvature. Where that is negative, 0 is a peak, and the slope is taken a little way down it.
        """
        slopes = gradient * self.sizes
        curvature = self.scaled(information)
        is_sd = self._space.even & (self._here != 0)
        about_zero = np.divide(slopes * self.sizes, self._here, out=np.zeros(len(slopes)), where=is_sd)
        on_peak = (about_zero < 0) & (abs(self._here) < BESIDE * np.minimum(self.errors, self.sizes))
        if np.count_nonzero(on_peak):
            slopes[on_peak] = (about_zero * np.sign(self._here) * OFF_PEAK)[on_peak]
            about_zero[on_peak] *= -1
        curvature.flat[:: len(slopes) + 1] = np.maximum(curvature.diagonal(), about_zero)
        return slopes, curvature

    def _stretched(self, coordinates: np.ndarray) -> np.ndarray:
        scaled = coordinates / self._scale
        return np.where(self._space.multiplies, np.arcsinh(scaled), scaled)
