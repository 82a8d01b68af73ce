"""Expectation and maximisation with drawn effects: SAEM, and the first iterations of importance sampling.

The M step is one of Newton's on the expected likelihood of the measurements and the effects together (Lange's
EM gradient algorithm). For a mu that is linear in its parameters, that is the exact M step. It serves bounds,
priors, fixed entries and parameters without random effects just as well.

The burn-in takes whole steps until they only wander. SAEM then takes ever shorter ones, and averages them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dosekit._stats import draws as keyed
from dosekit.errors import InputError, SolverError
from pkpd._population.sampling import tasks
from pkpd._population.sampling.draws import GRAIN
from pkpd._population.sampling.sampler import Sampler, Seat
from pkpd._population.quadratic import Quadratic
from pkpd._population.space.priors import penalty_at
from pkpd._population.space.space import ParameterSpace, Position
from pkpd._population.space.units import Units

CHAIN_DRAWS = 12
"""For each subject at each iteration of SAEM."""

WINDOW = 8
"""The burn-in ends when the means of two runs of this many iterations agree."""
WANDER = 0.25
"""They do if their squared distance is below this for each coordinate, in EM's own standard errors. The draws'
noise alone gives about 0.1."""
LONGEST_BURN_IN = 200
SMOOTHING = 40
"""The iterations that are averaged."""
DECAY = 0.5
"""The k-th of them has the gain k^-DECAY. Averaging makes the result insensitive to it (Polyak 1990)."""

LONGEST_STEP = 1.0
"""In `Units`."""
SHORTEST_STEP = 1e-3
SETBACK = 0.25
"""A step is taken back if half the objective rises by this much a subject, beyond its noise."""
STALE = 0.1
"""The modes are found again beyond this squared distance, in one subject's information,"""
OLDEST = 25
"""and after this many iterations,"""
FIRST_ITERATIONS = 2
"""and in the first ones, until the steps of the differences have found their size."""
FIRST_REACH = 0.01
WIDEST_REACH = 0.3
"""In `Units`."""

Report = Callable[[float], None]
"""Is told half the objective after each iteration."""


class EmPoint(NamedTuple):
    """An E step's results. Values and derivatives are those of half the objective."""

    position: Position
    beliefs: list[tasks.Belief]
    classes: np.ndarray
    """(subject, class): the posterior probabilities."""
    values: np.ndarray
    """By subject."""
    value: float
    gradient: np.ndarray
    information: np.ndarray
    """What there would be if the effects and the classes were known."""


class EmEnd(NamedTuple):
    coordinates: np.ndarray
    reaches: np.ndarray
    iterations: int


def em(sampler: Sampler, start: np.ndarray, limit: int, is_markov: bool, report: Report) -> EmEnd:
    """At most `limit` iterations. Unless it `is_markov`, there is only the burn-in, with more and even draws."""
    walk = _Walk(sampler, start, is_markov)
    path: list[np.ndarray] = []
    smoothing = min(SMOOTHING, limit // 2) if is_markov else 0
    burn_in = min(LONGEST_BURN_IN, limit - smoothing) if len(start) else 0
    while len(path) < burn_in and not _is_wandering(path, walk.here.information):
        path.append(walk.step(1.0))
        report(walk.here.value)
    smoothed = []
    for k in range(1, 1 + (smoothing if path else 0)):
        smoothed.append(walk.step(k**-DECAY))
        report(walk.here.value)
    end = _average(smoothed, sampler.space) if smoothed else walk.here.position.coordinates
    return EmEnd(end, reaches_at(sampler.space, end, walk.here.information), len(path) + len(smoothed))


def reaches_at(space: ParameterSpace, coordinates: np.ndarray, information: np.ndarray) -> np.ndarray:
    """The scale of each coordinate's differences: its standard error, signed to lead away from its bounds."""
    units = Units(space, coordinates, information)
    return _within_bounds(space, coordinates, np.minimum(units.errors, WIDEST_REACH * units.sizes))


def _within_bounds(space: ParameterSpace, coordinates: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    above = space.upper - coordinates
    below = coordinates - space.lower
    outward = np.where(coordinates < 0, -1.0, 1.0)
    is_free = np.where(outward > 0, above, below) > lengths
    return np.where(is_free, outward, np.where(above > below, 1, -1)) * np.minimum(
        lengths, np.maximum(above, below)
    )


def _is_wandering(path: list[np.ndarray], information: np.ndarray) -> bool:
    if len(path) < 2 * WINDOW:
        return False
    gap = np.mean(path[-WINDOW:], axis=0) - np.mean(path[-2 * WINDOW : -WINDOW], axis=0)
    return bool(gap @ information @ gap < WANDER * len(gap))


def _average(path: list[np.ndarray], space: ParameterSpace) -> np.ndarray:
    return np.clip(np.mean(path, axis=0), space.lower, space.upper)


class _Walk:
    """The iterations' state."""

    def __init__(self, sampler: Sampler, start: np.ndarray, is_markov: bool) -> None:
        self._sampler = sampler
        self._space = sampler.space
        self._is_markov = is_markov
        self._count = 0
        self._radius = LONGEST_STEP
        self._reaches = _within_bounds(
            self._space, start, FIRST_REACH * np.where(start == 0, 0.1, abs(start))
        )
        self._located = (start, 0)
        """Where the modes were last found, and at which count."""
        self._curvature = np.zeros((len(start), len(start)))
        """That of the likelihood there."""
        self.here = self._expected(self._space.at(start), None)
        if not np.isfinite(self.here.value):
            _explain_failure(sampler, self.here)

    def step(self, gain: float) -> np.ndarray:
        """One M step and the next E step. Returns the coordinates."""
        here = self.here
        coordinates = here.position.coordinates
        units = Units(self._space, coordinates, here.information)
        self._reaches = _within_bounds(
            self._space, coordinates, np.minimum(units.errors, WIDEST_REACH * units.sizes)
        )
        slopes, curvature = units.local_derivatives(here.gradient, here.information)
        step = gain * Quadratic(curvature, slopes, *units.room()).step(self._radius)
        position = self._space.at(units.moved(step))
        size = self._sampler.size
        allowed = SETBACK * size + 2 * np.sqrt(size) if self._radius > SHORTEST_STEP else np.inf
        there = self._expected(position, here) if np.isfinite(position.factor).all() else None
        if there is not None and there.value < here.value + allowed:
            self.here = there
            self._radius = min(2 * self._radius, LONGEST_STEP)
        else:
            self._radius = abs(step).max() / 4
            self._located = (coordinates, -OLDEST)
        return self.here.position.coordinates

    def _expected(self, position: Position, last: EmPoint | None) -> EmPoint:
        sampler = self._sampler
        self._count += 1
        classes = last.classes if last else np.full((len(sampler.weights), sampler.population.classes), 1.0)
        weights = sampler.weights[:, None] * classes
        beliefs = (
            last.beliefs
            if last and not self._is_stale(position, last)
            else self._locate(position, last, weights)
        )
        seeds = sampler.seeds("em", self._count)
        retained = self._retained(last)

        def arguments(k: int, seat: Seat) -> tuple[object, ...]:
            own = (seat.subjects, seat.class_index)
            sampling = (GRAIN, None) if retained is None else (CHAIN_DRAWS, retained[own])
            return position, self._reaches, beliefs[k], weights[own], seeds[own], *sampling

        found = sampler.each(tasks.expected, arguments)
        values, classes = sampler.mixed(position, sampler.gathered([each.values for each in found]))
        gradients = sampler.gathered([each.gradients for each in found])
        penalty = penalty_at(self._space.spec, position)
        information = sum(each.information for each in found) + self._curvature + penalty.information
        if sampler.population.classes > 1:
            log_shares, slopes = sampler.population.log_shares(position)
            gradients -= slopes
            information += np.einsum(
                "sc,scj,sck->jk", sampler.weights[:, None] * np.exp(log_shares), slopes, slopes
            )
        gradients = np.einsum("sc,scj->sj", classes, gradients)
        gradient = sampler.weights @ gradients
        # A curvature from single draws may be near 0 by chance. The gradients' scatter keeps the steps in scale.
        scatter = sampler.weights @ gradients**2 - gradient**2 / sampler.size
        np.fill_diagonal(information, np.maximum(information.diagonal(), scatter))
        value = sampler.weights @ values + penalty.value
        if not np.isfinite(information).all():
            value = np.inf
        beliefs = [each.belief for each in found]
        return EmPoint(position, beliefs, classes, values, value, gradient + penalty.gradient, information)

    def _is_stale(self, position: Position, last: EmPoint) -> bool:
        where, when = self._located
        gap = position.coordinates - where
        is_far = gap @ last.information @ gap > STALE * self._sampler.size
        return is_far or self._count >= when + OLDEST or self._count <= 1 + FIRST_ITERATIONS

    def _locate(self, position: Position, last: EmPoint | None, weights: np.ndarray) -> list[tasks.Belief]:
        def arguments(k: int, seat: Seat) -> tuple[object, ...]:
            return position, self._reaches, last and last.beliefs[k], weights[seat.subjects, seat.class_index]

        found = self._sampler.each(tasks.located, arguments)
        # Far from the minimum the likelihood may curve downwards. The size of that curvature still sets the scale.
        scale = np.outer(self._reaches, self._reaches)
        curvatures, axes = np.linalg.eigh(sum(hessian for _, hessian in found) * scale)
        self._curvature = (axes * abs(curvatures)) @ axes.T / scale
        self._located = (position.coordinates, self._count)
        return [belief for belief, _ in found]

    def _retained(self, last: EmPoint | None) -> np.ndarray | None:
        """(subject, class): whose last draw is the state of a chain. A subject is in one class at a time."""
        sampler = self._sampler
        count = sampler.population.classes
        if not self._is_markov:
            return None
        if last is None or count == 1:
            return np.ones((len(sampler.weights), count), bool)
        picks = keyed.uniforms(sampler.seeds("class", self._count)[:, 0], 0, 1)
        return np.arange(count) == (last.classes[:, :-1].cumsum(axis=1) < picks).sum(axis=1)[:, None]


def _explain_failure(sampler: Sampler, start: EmPoint) -> None:
    """Raise the reason why the objective is not finite."""
    opening = "The fit cannot start from the model's values"
    for seat, belief in zip(sampler.seats, start.beliefs, strict=True):
        for failed in np.flatnonzero(start.values[seat.subjects] == np.inf)[:1]:
            raise SolverError(f"{opening}. {seat.panel.failure(belief.here, failed)}")
    raise InputError(
        f"{opening}: a mixture's shares must be probabilities, and a block of variances that has a prior must "
        "be positive definite."
    )
