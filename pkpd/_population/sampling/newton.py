"""Newton's method on the likelihood that importance sampling gives.

EM crawls where the data say little, and cannot tell that it has. This measures how far the minimum still is,
and goes there. Every point uses the same random numbers, so that the objective is smooth and the search ends.

Steps go by the information of the model linearised at the modes, which costs next to nothing, and by secants.
The sampled Hessian takes over where that is slow, and has the last word if standard errors are wanted.
"""

import numpy as np

from pkpd._population.conditional.objective import Evaluation, Objective
from pkpd._population.quadratic import Curvature, Quadratic
from pkpd._population.sampling import tasks
from pkpd._population.sampling.em import EmEnd, Report
from pkpd._population.sampling.expectation import Drawing, EStep, e_step, reaches_at
from pkpd._population.sampling.hessian import GROWTH, ROUGH, SampledHessian, affordable_draws, hessian_at
from pkpd._population.sampling.sampler import Sampler, Seat
from pkpd._population.space.space import Position
from pkpd._population.space.units import Units

# Falls in half the objective.
SETTLED = 0.02
"""The search ends when it promises less. The estimates are then within a fifth of a standard error of the
minimum, all together."""
SETTLED_EACH = 0.004
"""Or less than this for each coordinate, if that is more. The draws' noise moves the minimum about as far."""
NEAR = 0.25
"""A search whose steps fail, as they do in noise, counts as ended if it promises at most this much more."""
SAME_HESSIAN = 0.1
"""A Hessian serves for the standard errors of a point that is no further from its own."""

MOST_STEPS = 40
SCORING_STEPS = 8
"""The sampled Hessian is called for after these, or after one that falls short of its promise."""
MOST_HESSIANS = 5
LONGEST_STEP = 1.0
"""In `Units`."""
NEAR_PROPOSALS = 0.2
"""Proposals serve within this squared distance, in one subject's information,"""
SAME_PROPOSALS = 0.6
"""while no factor or SD has moved by more of its `Units`."""
COLLAPSING = 0.6
"""An SD is tried at 0 if a step would take this share off it."""
COLLAPSED = 1e-3
"""It is left this many standard errors from 0, so that no measurement becomes impossible."""


class NewtonSearch:
    """Its attributes describe where it has got to."""

    here: EStep
    information: np.ndarray
    """The linearised model's, which is exactly singular where the model is."""
    at_modes: Evaluation
    """Of that model."""
    hessian: SampledHessian | None = None
    steps: int = 0
    promised: float = np.inf
    """The fall that is still expected."""
    is_settled: bool = False

    def __init__(self, sampler: Sampler, start: EmEnd, count: int, may_grow: bool) -> None:
        """Each subject has `count` draws. If that `may_grow`, it suits the Hessian's noise and cost."""
        self._sampler = sampler
        self._space = sampler.space
        self.count = count
        self._may_grow = may_grow
        self.linearised = Objective(sampler.population, "focei", sampler.weights)
        self._reaches = start.reaches
        self._radius = LONGEST_STEP
        self._may_land = True
        self._hessians = 0
        self._negligible = max(SETTLED, SETTLED_EACH * len(self._space))
        self._adapted_at = self._hessian_at = start.coordinates
        position = self._space.at(start.coordinates)
        self._accept(self._e_step(position, self._adapted(position, None)))
        self._secants = Curvature(sampler.size, self.here, None)

    def run(self, limit: int, wants_hessian: bool, report: Report) -> None:
        """Take at most `limit` steps."""
        while np.isfinite(self.here.value):
            units = Units(self._space, self.here.position.coordinates, self.information)
            _, self.promised = self._planned(units, LONGEST_STEP)
            step, fall = self._planned(units, self._radius)
            landing = self._landing(units, step)
            is_over = (fall < self._negligible and landing is None) or self.steps >= min(limit, MOST_STEPS)
            self.is_settled = self.promised < self._negligible + NEAR * (fall < self._negligible)
            is_misled = self.steps >= SCORING_STEPS or self._radius < LONGEST_STEP
            is_slow = self.steps < limit and (not self.is_settled if is_over else is_misled)
            if (is_slow or (is_over and wants_hessian)) and self._needs_hessian(is_over):
                self._take_hessian()
            elif is_over:
                return
            else:
                self._try(units, step, fall, landing)
                report(self.here.value)

    def _planned(self, units: Units, radius: float) -> tuple[np.ndarray, float]:
        """A step in `units`, and the fall that it promises."""
        if self.hessian is None or not np.isfinite(self.hessian.matrix).all():
            model = self._secants.at(self.here, units, self.information)
        else:
            model = Quadratic(
                units.scaled(self.hessian.matrix), self.here.gradient * units.sizes, *units.room()
            )
        step = model.step(radius)
        return step, model.fall(step)

    def _landing(self, units: Units, step: np.ndarray) -> np.ndarray | None:
        """The end of a last step that reaches a bound, or an SD of 0, if this is one.

        It is tried however little it gains, so that the verdict can name the bound.
        """
        if not self._may_land or self.promised > 2 * NEAR:
            return None
        space = self._space
        coordinates = self.here.position.coordinates
        target = units.moved(step)
        least = COLLAPSED * np.minimum(units.errors, np.maximum(abs(space.start), space.pivots))
        is_falling = space.even & (step * units.sizes * coordinates < -COLLAPSING * coordinates**2)
        collapses = is_falling & (abs(coordinates) > GROWTH * least)
        target = np.where(is_falling, coordinates, target)
        target = np.clip(
            np.where(collapses, np.copysign(least, coordinates), target), space.lower, space.upper
        )
        is_bounded = ((target == space.lower) | (target == space.upper)) & (target != coordinates)
        return target if (collapses | is_bounded).any() else None

    def _try(self, units: Units, step: np.ndarray, fall: float, landing: np.ndarray | None) -> None:
        self.steps += 1
        position = self._space.at(units.moved(step) if landing is None else landing)
        achieved = -np.inf
        if np.isfinite(position.factor).all():
            is_far = self._outruns_proposals(units, position.coordinates)
            there = self._e_step(
                position, self._adapted(position, self.here.beliefs) if is_far else self.here.beliefs
            )
            achieved = _achieved(self.here, there)
            if achieved > -np.inf and not is_far:  # other proposals have other noise
                self._secants.learn(self.here, there)
        if achieved > (0 if landing is None else -SETTLED):
            self._accept(there)
            self._adapted_at = position.coordinates if is_far else self._adapted_at
            is_as_promised = achieved > fall / 4 or landing is not None
            self._radius = min(2 * self._radius, LONGEST_STEP) if is_as_promised else abs(step).max() / 2
        elif landing is None:
            self._radius = abs(step).max() / 4
        else:
            self._may_land = False

    def _outruns_proposals(self, units: Units, coordinates: np.ndarray) -> bool:
        """They are carried if they can be, since new ones change the noise and set the search back."""
        gap = coordinates - self._adapted_at
        of_factors = (units.offsets(coordinates) - units.offsets(self._adapted_at))[self._space.multiplies]
        is_distant = gap @ self.information @ gap > NEAR_PROPOSALS * self._sampler.size
        return bool(is_distant or (abs(of_factors) > SAME_PROPOSALS).any())

    def _accept(self, there: EStep) -> None:
        self.here = there
        coordinates = there.position.coordinates
        self.at_modes = self.linearised.at(coordinates)
        if self.at_modes.value < np.inf:
            self.information = self.linearised.information(self.at_modes)
        else:
            self.information = np.nan_to_num(there.gradients.T * self._sampler.weights @ there.gradients)
        # The scatter of the gradients shows what the linearised model misses, as in a variance of counts.
        scatter = np.diag(self._sampler.weights @ np.nan_to_num(there.gradients) ** 2)
        units = Units(self._space, coordinates, np.maximum(self.information, scatter))
        self._reaches = reaches_at(self._space, coordinates, units)

    def _needs_hessian(self, is_over: bool) -> bool:
        if self.hessian is None:
            return len(self._space) > 0
        gap = self.here.position.coordinates - self._hessian_at
        has_moved = abs(gap @ self.hessian.matrix @ gap) / 2 > SAME_HESSIAN + self._negligible
        return is_over and has_moved and self._hessians < MOST_HESSIANS

    def _take_hessian(self) -> None:
        sampler = self._sampler
        position = self.here.position
        beliefs = self.here.beliefs
        most = affordable_draws(sampler, beliefs) if self._may_grow else self.count
        count = min(self.count, most)
        while True:
            self.hessian = hessian_at(sampler, position, beliefs, self._reaches, count)
            if (
                2 * count > most
                or not self.hessian.roughness(sampler, position, self.information).max() > ROUGH
            ):
                break
            count = min(GROWTH * count, most)
        self._hessians += 1
        self._hessian_at = position.coordinates
        self._radius = LONGEST_STEP
        if count > self.count:  # the gradient has the same noise
            self.count = count
            self._accept(self._e_step(position, beliefs))

    def _adapted(
        self, position: Position, earlier: list[tasks.PanelBelief] | None
    ) -> list[tasks.PanelBelief]:
        seeds = self._sampler.seeds("pilot")

        def arguments(k: int, seat: Seat) -> tuple[object, ...]:
            return position, self._reaches, earlier and earlier[k], seeds[seat.subjects, seat.class_index]

        return self._sampler.each(tasks.adapted, arguments)

    def _e_step(self, position: Position, beliefs: list[tasks.PanelBelief]) -> EStep:
        sampler = self._sampler
        classes = np.ones((len(sampler.weights), sampler.population.classes))
        drawing = Drawing(sampler.seeds("newton"), self.count)
        return e_step(sampler, position, self._reaches, beliefs, classes, drawing)


def _achieved(here: EStep, there: EStep) -> float:
    """How far the objective fell. Over a short step the gradients tell, with less noise than the values."""
    if not np.isfinite(there.value):
        return -np.inf
    step = there.position.coordinates - here.position.coordinates
    by_gradients = -(here.gradient + there.gradient) @ step / 2
    by_values = here.value - there.value
    return float(by_gradients if abs(by_values - by_gradients) < 2 * NEAR else by_values)
