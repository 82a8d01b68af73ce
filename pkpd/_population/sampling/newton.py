"""Newton's method on the likelihood that importance sampling gives.

EM crawls where the data say little, and cannot tell that it has. This measures how far the minimum still is,
goes there, and leaves the Hessian for the standard errors. Every point uses the same random numbers, so that
the objective is smooth and the search can end.
"""

from typing import NamedTuple

import numpy as np

from pkpd._population.sampling import stencil, tasks
from pkpd._population.sampling.em import EmEnd, Report, reaches_at
from pkpd._population.sampling.sampler import Sampler, Seat
from pkpd._population.quadratic import Quadratic
from pkpd._population.space.priors import penalty_at
from pkpd._population.space.space import ParameterSpace, Position
from pkpd._population.space.units import Units
from pkpd._population.verdicts import standing_of

STENCIL_STEP = 0.02
"""In standard errors. Shorter steps would show an ODE solver's error, and longer ones the third derivatives."""

SETTLED = 0.025
"""The search ends when it promises less than this fall in half the objective. The estimates are then within a
fifth of a standard error of the minimum, all together."""
NEAR = 0.25
"""A search whose steps fail, as they do in noise, counts as ended if it promises less than this."""
MOST_STEPS = 30
LONGEST_STEP = 1.0
"""In `Units`."""
COLLAPSING = 0.7
"""An SD is tried at 0 if a step would take this share off it."""
COLLAPSED = 1e-3
"""It is left this many standard errors from 0, so that no measurement becomes impossible."""

ROUGH_ERRORS = 0.05
"""More draws are taken if the Monte Carlo error of a standard error is over this share of it,"""
GROWTH = 4
"""by this factor."""


class Survey(NamedTuple):
    """Half the objective at a point, and its derivatives."""

    position: Position
    beliefs: list[tasks.Belief]
    value: float
    gradient: np.ndarray
    gradients: np.ndarray
    """(subject, coordinate)."""
    hessian: np.ndarray
    noise: np.ndarray
    """Half the difference between the Hessians of two halves of the draws: a sample of its error."""
    information: np.ndarray
    """A Hessian with the sizes of its curvatures, and nowhere less than the gradients' scatter."""

    @property
    def is_sound(self) -> bool:
        return bool(np.isfinite(self.hessian).all())


class NewtonEnd(NamedTuple):
    survey: Survey
    steps: int
    promised: float
    """The fall that is still expected."""
    is_settled: bool
    count: int
    """The draws of each subject."""


def newton(sampler: Sampler, start: EmEnd, limit: int, counts: tuple[int, int], report: Report) -> NewtonEnd:
    """At most `limit` steps. `counts` are the first and the most draws of each subject."""
    space = sampler.space
    count, most = counts
    here = _survey(sampler, start.coordinates, start.reaches, count)
    radius = LONGEST_STEP
    may_collapse = True
    steps = 0
    while here.is_sound:
        coordinates = here.position.coordinates
        reaches = reaches_at(space, coordinates, here.information)
        units = Units(space, coordinates, here.information)
        _, promised = _planned(here, units, LONGEST_STEP)
        step, fall = _planned(here, units, radius)
        target = units.moved(step)
        if may_collapse and promised < 2 * NEAR:
            target = _collapsed(space, here, units, step, target)
        is_landing = may_collapse and _lands(space, units, coordinates, target)
        is_over = (fall < SETTLED and not is_landing) or steps >= min(limit, MOST_STEPS)
        if is_over and count < most and _is_rough(space, here):
            count *= GROWTH
            radius = LONGEST_STEP
            here = _survey(sampler, coordinates, reaches, count)
            continue
        if is_over:
            return NewtonEnd(here, steps, promised, promised < (NEAR if fall < SETTLED else SETTLED), count)
        steps += 1
        there = _survey(sampler, target, reaches_at(space, target, here.information), count)
        if there.is_sound and _achieved(here, there) > (-SETTLED if is_landing else 0):
            radius = (
                min(2 * radius, LONGEST_STEP) if _achieved(here, there) > fall / 4 else abs(step).max() / 2
            )
            here = there
        elif is_landing:
            may_collapse = False
        else:
            radius = abs(step).max() / 4
        report(here.value)
    return NewtonEnd(here, steps, np.inf, False, count)


def adapt(sampler: Sampler, position: Position, reaches: np.ndarray) -> list[tasks.Belief]:
    seeds = sampler.seeds("pilot")
    return sampler.each(
        tasks.adapted, lambda _, seat: (position, reaches, seeds[seat.subjects, seat.class_index])
    )


def _survey(sampler: Sampler, coordinates: np.ndarray, reaches: np.ndarray, count: int) -> Survey:
    space = sampler.space
    steps = STENCIL_STEP * reaches
    corners = coordinates + stencil.offsets(steps)
    positions = [space.at(corner) for corner in corners]
    if not all(np.isfinite(position.factor).all() for position in positions):
        nothing = np.full((len(steps), len(steps)), np.nan)
        return Survey(positions[0], [], np.inf, nothing[0], nothing, nothing, nothing, nothing)
    beliefs = adapt(sampler, positions[0], reaches)
    values = np.array([position.values for position in positions])
    around = [
        tasks.Neighbours(
            corners, values, np.array([stratum.factor_at(position)[0] for position in positions])
        )
        for stratum in sampler.population.strata
    ]
    seeds = sampler.seeds("survey")

    def arguments(k: int, seat: Seat) -> tuple[object, ...]:
        return beliefs[k], around[seat.stratum], seeds[seat.subjects, seat.class_index], count

    by_class = sampler.gathered(sampler.each(tasks.surveyed, arguments))
    halves = by_class[:, 0]
    if sampler.population.classes > 1:
        halves = np.stack(
            [sampler.mixed(each, by_class[..., k])[0] for k, each in enumerate(positions)], axis=-1
        )
    penalties = (
        [penalty_at(space.spec, each).value for each in positions] if space.spec.estimation.priors else 0.0
    )
    with np.errstate(invalid="ignore"):
        subjects = np.log(2) - np.logaddexp(-halves[:, 0], -halves[:, 1])
        # The first corner is taken off before the sum, whose rounding would hide the differences.
        totals = sampler.weights @ (subjects - subjects[:, :1]) + penalties
        apart = sampler.weights @ np.nan_to_num(halves[:, 0] - halves[:, 1], posinf=0, neginf=0) / 2
        gradients = stencil.gradient(subjects, steps)
        hessian = stencil.hessian(totals, steps)
        return Survey(
            position=positions[0],
            beliefs=beliefs,
            value=sampler.weights @ subjects[:, 0] + totals[0],
            gradient=stencil.gradient(totals, steps),
            gradients=gradients,
            hessian=hessian,
            noise=stencil.hessian(apart, steps),
            information=np.diag(np.maximum(abs(hessian.diagonal()), sampler.weights @ gradients**2)),
        )


def _planned(here: Survey, units: Units, radius: float) -> tuple[np.ndarray, float]:
    """A step in `units`, and the fall that it promises."""
    model = Quadratic(units.scaled(here.hessian), here.gradient * units.sizes, *units.room())
    steps = [model.step(radius)]
    # A saddle, such as an SD of 0 that should be more, has no slope to follow.
    curvatures, axes = np.linalg.eigh(model.hessian)
    if len(curvatures) and curvatures[0] < 0:
        steps += [np.clip(sign * radius * axes[:, 0], model.lower, model.upper) for sign in (1, -1)]
    return max(((step, model.fall(step)) for step in steps), key=lambda plan: plan[1])


def _collapsed(
    space: ParameterSpace, here: Survey, units: Units, step: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """`target`, with the SDs that are heading for 0 all but there."""
    coordinates = here.position.coordinates
    is_heading = space.even & (step * units.sizes * coordinates < -COLLAPSING * coordinates**2)
    least = COLLAPSED * np.minimum(units.errors, abs(space.start))
    landing = np.clip(np.copysign(least, coordinates), space.lower, space.upper)
    return np.where(is_heading, np.where(abs(coordinates) > least, landing, coordinates), target)


def _lands(space: ParameterSpace, units: Units, coordinates: np.ndarray, target: np.ndarray) -> bool:
    """Whether a move reaches a bound. It is made however little it gains, so that the verdict names the bound."""
    is_bounded = (target == space.lower) | (target == space.upper)
    is_zero = (
        space.even & (abs(target) <= COLLAPSED * units.errors) & (abs(target) < abs(coordinates) / GROWTH)
    )
    return bool(((is_bounded & (target != coordinates)) | is_zero).any())


def _achieved(here: Survey, there: Survey) -> float:
    """How far the objective fell. Over a short step the gradients tell, whose noise is less than the values'."""
    step = there.position.coordinates - here.position.coordinates
    by_gradients = -(here.gradient + there.gradient) @ step / 2
    by_values = here.value - there.value
    return float(by_gradients if abs(by_values - by_gradients) < 2 * NEAR else by_values)


def _is_rough(space: ParameterSpace, here: Survey) -> bool:
    """Whether the standard errors need more draws."""
    kept = standing_of(space, here.position.coordinates, here.information, here.hessian).kept
    if not kept.any():
        return False
    block = np.ix_(kept, kept)
    scale = np.outer(*[here.information.diagonal()[kept] ** -0.5] * 2)
    curvatures, axes = np.linalg.eigh(here.hessian[block] * scale)
    if curvatures[0] <= 0:
        return True
    inverse = (axes / curvatures) @ axes.T
    changes = (inverse @ (here.noise[block] * scale) @ inverse).diagonal() / inverse.diagonal()
    return bool(abs(changes).max() / 2 > ROUGH_ERRORS)
