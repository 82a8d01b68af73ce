"""Other starts, for the two cases in which a search often ends at a minimum that is not the lowest.

A lag can have a minimum between each two sampling times. And where absorption and elimination have swapped,
or a compartment has vanished, the minimum mostly has a parameter at a bound or a variance of 0.

Each start moves one parameter. It is held there at first, so that the others follow it.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from pkpd._population.conditional.objective import Evaluation, Objective
from pkpd._population.search import LONGEST_STEP, LOOSE, Descent, descend
from pkpd._population.space.units import Units
from pkpd._population.verdicts import at_bound

DISTINCT = 0.1
"""Two minima are taken as one if half their objectives differ by less."""
RETIMINGS = (0.6, 1.6)
"""Factors on a lag. Each early sample is about twice as late as the one before."""
MOST_MOVES = 3
"""Of parameters at a bound, from one minimum."""
HELD_STEPS = 3
FREE_STEPS = 12
"""How many steps a start is given to get below the minimum."""
COLLAPSE = 0.1
"""No better timing lowers a residual SD to this share."""
LEAST_JOURNEY = 0.5
"""A search that moved no parameter by so many `Units`, as in a bootstrap, is taken to have started well."""

Move = tuple[int, float]
"""A coordinate, and its new value."""


class Restarts:
    """Those of one fit."""

    def __init__(self, objective: Objective, start: Evaluation) -> None:
        self._objective = objective
        self._start = start.position.coordinates
        self._tried: list[float] = []
        """The values of the minima about which they have been tried."""

    def lower_than(self, descent: Descent) -> Evaluation | None:
        here = descent.evaluation
        if any(abs(here.value - value) < DISTINCT for value in self._tried):
            return None
        self._tried.append(here.value)
        space = self._objective.space
        coordinates = here.position.coordinates
        retimings = [(k, x * coordinates[k]) for k in self._objective.population.timings() for x in RETIMINGS]
        for k, value in (*retimings, *itertools.islice(self._off_bounds(descent), MOST_MOVES)):
            # The variances start again too, since those of a wrong minimum would hold the search in it.
            moved = np.where(space.pivots > 0, self._start, coordinates)
            moved[k] = np.clip(value, space.lower[k], space.upper[k])
            end = self._objective.at(moved, None, LOOSE)
            if end.impossible > here.impossible:
                continue
            end = descend(self._objective, end, HELD_STEPS, held=k).evaluation
            end = descend(self._objective, end, FREE_STEPS).evaluation
            is_lower = (end.impossible, end.value) < (here.impossible, here.value - DISTINCT)
            if is_lower and not self._loses_an_error(descent, end):
                return end
        return None

    def _loses_an_error(self, descent: Descent, end: Evaluation) -> bool:
        """Whether a residual SD is on its way to 0, where measured zeros make the objective fall for ever."""
        space = self._objective.space
        before = descent.evaluation.position.coordinates
        is_error = space.even & np.array([name in space.spec.parameters for name in space.names])
        is_error &= ~at_bound(space, before, descent.information)
        return bool((abs(end.position.coordinates) < COLLAPSE * abs(before))[is_error].any())

    def _off_bounds(self, descent: Descent) -> Iterator[Move]:
        """Parameters at a bound go well inside. Where a variance is 0, its effect's mu goes both ways."""
        space = self._objective.space
        coordinates = descent.evaluation.position.coordinates
        bounded = at_bound(space, coordinates, descent.information)
        if not bounded.any():
            return
        units = Units(space, coordinates, descent.information)
        journey = units.offsets(self._start) * ~space.even * (space.pivots == 0)
        if abs(journey).max() < LEAST_JOURNEY:
            return
        ways = [units.moved(np.full(len(space), way)) for way in (-LONGEST_STEP, LONGEST_STEP)]
        for k in np.flatnonzero(bounded & ~space.even).tolist():
            if abs(journey[k]) > LONGEST_STEP:
                yield k, self._start[k]
            else:
                yield k, max((way[k] for way in ways), key=lambda value: abs(value - coordinates[k]))
        for k in self._typical_values(descent.evaluation, bounded & space.even, units):
            yield from ((k, way[k]) for way in ways)

    def _typical_values(self, here: Evaluation, variances: np.ndarray, units: Units) -> Iterator[int]:
        """For each effect that has one of these `variances`, the coordinate that moves every subject's mu."""
        _, factor_slopes = self._objective.members[0].stratum.factor_at(here.position)
        shifts = abs(here.scores[0].centre_slopes).min(axis=0) * units.sizes
        for by_coordinate, own in zip(shifts, factor_slopes, strict=True):
            if own[:, variances].any() and by_coordinate.any():
                yield int(by_coordinate.argmax())
