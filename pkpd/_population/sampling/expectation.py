"""The E step: the objective and its gradient as averages over each subject's draws (Fisher's identity)."""

from typing import NamedTuple

import numpy as np

from pkpd._population.sampling import tasks
from pkpd._population.sampling.sampler import Sampler, Seat
from pkpd._population.space.priors import penalty_at
from pkpd._population.space.space import ParameterSpace, Position
from pkpd._population.space.units import Units

FIRST_REACH = 0.01
"""Of a coordinate's value, before anything is known of its standard error."""
SIZE_OF_ZERO = 0.1
"""The value that is taken for one that starts at 0."""
WIDEST_REACH = 0.3
"""In `Units`."""


class EStep(NamedTuple):
    """Values and derivatives are those of half the objective."""

    position: Position
    beliefs: list[tasks.PanelBelief]
    classes: np.ndarray
    """(subject, class): the posterior probabilities."""
    values: np.ndarray
    """By subject."""
    gradients: np.ndarray
    value: float
    """With the priors' penalty. It is not finite if anything else is not."""
    gradient: np.ndarray
    information: np.ndarray
    """What the effects, the classes and the priors would give if all were known: all but the likelihood's."""


class Drawing(NamedTuple):
    """How an E step draws, as in `tasks.expected`. Arrays are (subject, class)."""

    seeds: np.ndarray
    draws: int
    retained: np.ndarray | None = None


def e_step(
    sampler: Sampler,
    position: Position,
    reaches: np.ndarray,
    beliefs: list[tasks.PanelBelief],
    classes: np.ndarray,
    drawing: Drawing,
) -> EStep:
    """The `beliefs` and the `classes` may be those of a point nearby."""
    weights = sampler.weights[:, None] * classes

    def arguments(k: int, seat: Seat) -> tuple[object, ...]:
        own = (seat.subjects, seat.class_index)
        retained = None if drawing.retained is None else drawing.retained[own]
        return position, reaches, beliefs[k], weights[own], drawing.seeds[own], drawing.draws, retained

    found = sampler.each(tasks.expected, arguments)
    values, classes = sampler.mixed(position, sampler.gathered([each.values for each in found]))
    by_class = sampler.gathered([each.gradients for each in found])
    penalty = penalty_at(sampler.space.spec, position)
    information = penalty.information + sum(each.information for each in found)
    if sampler.population.classes > 1:
        log_shares, slopes = sampler.population.log_shares(position)
        by_class -= slopes
        expected = sampler.weights[:, None] * np.exp(log_shares)
        information += np.einsum("sc,scj,sck->jk", expected, slopes, slopes)
    gradients = np.einsum("sc,scj->sj", classes, by_class)
    gradient = sampler.weights @ gradients + penalty.gradient
    is_sound = np.isfinite(information.sum() + gradient.sum())
    value = sampler.weights @ values + penalty.value if is_sound else np.inf
    beliefs = [each.belief for each in found]
    return EStep(position, beliefs, classes, values, gradients, value, gradient, information)


def first_reaches(space: ParameterSpace, coordinates: np.ndarray) -> np.ndarray:
    sizes = np.where(coordinates == 0, SIZE_OF_ZERO, abs(coordinates))
    return _within_bounds(space, coordinates, FIRST_REACH * sizes)


def reaches_at(space: ParameterSpace, coordinates: np.ndarray, units: Units) -> np.ndarray:
    """The scale of each coordinate's differences: its standard error, signed to lead away from its bounds."""
    return _within_bounds(space, coordinates, np.minimum(units.errors, WIDEST_REACH * units.sizes))


def _within_bounds(space: ParameterSpace, coordinates: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Away from 0 if there is room, and else towards the further bound."""
    above = space.upper - coordinates
    below = coordinates - space.lower
    is_negative = coordinates < 0
    goes_up = np.where(np.where(is_negative, below, above) > lengths, ~is_negative, above > below)
    return np.where(goes_up, np.minimum(lengths, above), -np.minimum(lengths, below))
