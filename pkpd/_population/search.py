"""The search for the population's parameters: steps down a quadratic model, within a trust region."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pkpd._population.conditional.objective import TIGHT, Evaluation, Objective
from pkpd._population.quadratic import Curvature, Quadratic
from pkpd._population.space.units import Units

SETTLED = 1e-6
"""The search ends when its model promises less than this fall in half the objective. The estimates are then
within about a thousandth of a standard error."""

LONGEST_STEP = 1.5
"""In `Units`: a factor of 4.5 in a rate or a volume."""
SHORTEST_STEP = 1e-8
CRAWL_STEPS = 12
CRAWL_FALL = 0.01
"""A search that falls less in so many steps is given up. It is creeping along a jump in the objective."""
LOOSE = 0.05
"""The most that a mode may be off, in posterior SDs, while the objective is still falling fast."""
MODE_SHARE = 0.01
"""The share of a step's promised fall that the modes' errors may hide."""
MODE_ERROR = 0.1
"""A member's value is off by about this times the square of its mode's error."""

# Falls in half the objective, for each subject. They were chosen on scattered starts of the reference fits.
MEANS_FAR_OFF = 1.0
LONG_STEP = 1.0

SINGULAR_WIDTH = 20
"""Laplace's objective falls without limit as a subject's Hessian becomes singular. A search is drawn into
that once a posterior variance stays at this many times the prior's."""


class Descent(NamedTuple):
    """Where a search ended."""

    evaluation: Evaluation
    information: np.ndarray
    iterations: int
    is_settled: bool
    """Whether its model of the objective sees no way down."""


def descend(
    objective: Objective,
    start: Evaluation,
    limit: int,
    report: Callable[[Evaluation], None] = lambda _: None,
    hessian: np.ndarray | None = None,
    held: int | None = None,
) -> Descent:
    """At most `limit` steps from `start`. `hessian`, if given, replaces the information while it is near.

    The coordinate `held` does not move.
    """
    here = start
    curvature = Curvature(objective.size, start, hessian)
    radius = LONGEST_STEP
    iterations = 0
    is_trapped = False
    values = [here.value]
    information = objective.information(here)
    while True:
        units = Units(objective.space, here.position.coordinates, information)
        model = curvature.at(here, units, information)
        if held is not None:
            model = model.holding(np.arange(len(objective.space)) == held)
        step = model.step(LONGEST_STEP)
        is_settled = model.fall(step) < SETTLED
        is_crawling = len(values) > CRAWL_STEPS and values[-1 - CRAWL_STEPS] - values[-1] < CRAWL_FALL
        if is_settled or is_trapped or is_crawling or iterations >= limit or radius < SHORTEST_STEP:
            if here.tolerance == TIGHT:
                return Descent(here, information, iterations, is_settled)
            tighter = objective.at(here.position.coordinates, here)
            if tighter.value == np.inf:
                return Descent(here, information, iterations, False)
            here = tighter
            continue

        if abs(step).max() > radius:
            step = model.step(radius)
        step = _means_first(objective, model, step, radius)
        promised = model.fall(step)
        trial = _trial(objective, here, units.moved(step), promised, _is_long(objective, model, step))
        achieved = _achieved(objective, here, trial)
        if trial.impossible == here.impossible:
            curvature.learn(here, trial)
        radius = _next_radius(radius, abs(step).max(), achieved, promised)
        if achieved > 0:
            is_trapped = objective.is_laplace and min(here.widths.max(), trial.widths.max()) > SINGULAR_WIDTH
            values = [*values, trial.value] if trial.impossible == here.impossible else [trial.value]
            here = trial
            information = objective.information(here)
            iterations += 1
            report(here)


def _means_first(objective: Objective, model: Quadratic, step: np.ndarray, radius: float) -> np.ndarray:
    """`step`, or one that holds the variances if the other coordinates have far to go.

    The variances would grow to cover that distance, and then let in modes that the true ones rule out.
    """
    enough = MEANS_FAR_OFF * objective.size
    if model.fall(step) < enough:
        return step
    without = model.holding(objective.space.pivots > 0).step(radius)
    return without if model.fall(without) > enough else step


def _is_long(objective: Objective, model: Quadratic, step: np.ndarray) -> bool:
    """Whether it moves the parameters far. The variances do not count."""
    own = step * (objective.space.pivots == 0)
    return bool(own @ model.hessian @ own / 2 > LONG_STEP * objective.size)


def _trial(
    objective: Objective, here: Evaluation, coordinates: np.ndarray, promised: float, is_long: bool
) -> Evaluation:
    """After a long step the modes are sought from 0, so that none keeps to a basin of the start's."""
    tolerance = min(max(math.sqrt(MODE_SHARE * max(promised, 0) / objective.size), TIGHT), LOOSE)
    return objective.at(coordinates, None if is_long else here, tolerance)


def _achieved(objective: Objective, here: Evaluation, trial: Evaluation) -> float:
    """How far the objective fell. Where its errors could hide that, the gradients tell."""
    if trial.impossible != here.impossible:
        return math.inf if trial.impossible < here.impossible else -math.inf
    fall = here.value - trial.value
    if abs(fall) > objective.noise + objective.size * MODE_ERROR * max(here.tolerance, trial.tolerance) ** 2:
        return fall
    step = trial.position.coordinates - here.position.coordinates
    return float(-(here.gradient + trial.gradient) @ step / 2)


def _next_radius(radius: float, length: float, achieved: float, promised: float) -> float:
    """The usual rule (Nocedal and Wright, algorithm 4.1), after a step of some `length`."""
    if achieved <= max(promised / 4, 0):
        return length / 4 if achieved <= 0 else length / 2
    if achieved > promised / 2:
        return min(max(radius, 3 * length), LONGEST_STEP)
    return radius
