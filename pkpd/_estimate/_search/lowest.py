"""The lowest of each patient's minima. A patient pays for a wider search only as far as there is doubt.

1. A descent from the prior's mean finds a minimum.
2. The screen: scouts start on both sides of each axis, as far out as a lower minimum could lie. If they all
   land beside the first minimum within two steps, or close on it at a third, the objective is nearly one
   parabola and the search ends.
3. The survey: more scouts start all over the population. Those that lead elsewhere are followed by descents.
4. Where there is a rival minimum, an unusual misfit or a corner, descents start all over the population and
   around the best minimum. They find the small basins that scouts step across.
5. Where the misfit is still unusual, descents start far outside the population.

The constants were chosen on simulated studies like those of bench/studies/test_minima.py, so that no patient
ends above the best of 73 descents.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from pkpd._estimate._search.cloud import finish
from pkpd._estimate._search.descent import NEAR_REACH, NEAR_STARTS, descend, starting_points
from pkpd._estimate._search.scouts import SURVEY, Scouts, rough_modes, scout
from pkpd._estimate._search.state import (
    CONVERGED,
    IMPOSSIBLE,
    MISFIT,
    NOISE,
    RUNNING,
    STALLED,
    VALUE,
    Searches,
    is_lower,
)
from pkpd._estimate.matrices import around, roots
from pkpd._estimate.problem import Problem

PATIENCE = 200
"""Unless the user sets a limit, a descent is handed to the cloud after this many trial points."""

SCREEN = (2.0, 1.0)
"""How near a scout of the screen must land at its first step, or else at its second, in posterior SDs."""
LAST_CHANCE = 0.25
"""Or else at its third, to the rough objective's own minimum: a narrow posterior takes that long to hit.
Each of 7,500 patients with a lower minimum elsewhere had a scout that was still twice as far off."""
LEAST_RADIUS = 1.5
MOST_RADIUS = 3.0
"""The screen's radius is the root of the misfit, since further out the prior alone costs more. It is kept
within these, in prior SDs. Many samples raise the misfit, but no other minimum would fit their noise."""

SURVEY_STARTS = 12
FAR_STARTS = 48
LOCAL_STARTS = 16
LOCAL_REACHES = (0.7, 4.0)
"""The least and the most SD of the starts around the best minimum, in posterior SDs."""
LOCAL_ROUNDS = 5
"""They start again around each lower minimum that they find, up to this many times."""

RIVAL = 5.0
"""Another minimum is a rival if its value is at most this much higher: a hundredth of the density, or so."""
PROMISING = 1.0
"""A descent that stalls elsewhere is finished if its value is at most this much above the best."""

# Misfits, as normal quantiles of their chi-squared distribution.
POOR_FIT = 4.0
"""Beyond this, as 1 in 30,000 of the model's own patients are, a lower minimum may lie anywhere."""
UNUSUAL_FIT = 1.3
"""The worst tenth get every stage if a scout strays: they leave the most room below."""


def lowest(
    problem: Problem,
    patients: np.ndarray,
    starts: int | None,
    limit: int | None,
    room: int,
    warm: np.ndarray | None = None,
    thorough: bool = True,
) -> Searches:
    """The best search for each patient. No more than about `room` runs are in memory at a time.

    `starts` is 1 for the first descent alone. A larger number adds descents to the stages above.
    `warm` has points from which the first descents start, in place of the prior's mean.
    Unless it is `thorough`, only a rival minimum or a corner calls for more than the screen.
    """
    hunt = _Hunt(problem, patients, limit, room, warm)
    if starts == 1:
        return hunt.best
    doubtful = hunt.poor(POOR_FIT) | problem.has_corners
    doubtful |= hunt.screen()
    if not thorough:
        doubtful = hunt.rivalled | problem.has_corners
    if doubtful.any():
        hunt.survey(np.flatnonzero(doubtful))
        rugged = hunt.poor(POOR_FIT) | problem.has_corners
        rugged |= hunt.strayed & hunt.poor(UNUSUAL_FIT)
        rugged |= hunt.rivalled
        rugged &= thorough | doubtful
        hunt.restart(np.flatnonzero(rugged), 1, NEAR_STARTS)
        hunt.restart(np.flatnonzero(rugged & hunt.poor(UNUSUAL_FIT)), 1 + NEAR_STARTS, FAR_STARTS)
        hunt.look_around(np.flatnonzero(rugged))
    if starts is not None:
        for first in range(1, starts, FAR_STARTS):
            hunt.restart(np.arange(len(patients)), first, min(FAR_STARTS, starts - first))
    return hunt.best


class _Hunt:
    """The best search so far for each of some patients. Its methods take positions among them."""

    def __init__(
        self, problem: Problem, patients: np.ndarray, limit: int | None, room: int, warm: np.ndarray | None
    ) -> None:
        self._problem = problem
        self._patients = patients
        self._limit = limit
        self._room = room
        first = starting_points(0, 1, problem.size).repeat(len(patients), axis=0) if warm is None else warm
        self.best = descend(problem, patients, first, limit or PATIENCE)
        self._finish(patients, self.best, self._unfinished(self.best))
        self.rivalled = np.zeros(len(patients), bool)
        """Whether a second minimum has been seen, about as low as the first or lower."""
        self.strayed = np.zeros(len(patients), bool)
        """Whether a scout has taken all its steps without coming home."""
        self._homes = self.best.point.copy()
        """Where each one's scouts are expected: the best minimum, or the rough one beside it if known."""

    def poor(self, quantile: float) -> np.ndarray:
        """Whether each best search has not converged, or has a misfit beyond this normal quantile."""
        best = self.best
        # If the model is right, the misfit is about chi-squared. This is Wilson and Hilferty's approximation.
        degrees = self._problem.measurements.counts[self._patients]
        variance = 2 / (9 * degrees)
        bound = degrees * (1 - variance + quantile * np.sqrt(variance)) ** 3
        return (best.status != CONVERGED) | (best.score[:, IMPOSSIBLE] > 0) | (best.score[:, MISFIT] > bound)

    def screen(self) -> np.ndarray:
        """Whether each patient may have another minimum."""
        doubtful = np.zeros(len(self._patients), bool)
        for batch in self._batches(np.arange(len(doubtful)), 2 * self._problem.size):
            out = self._scout(batch, Scouts.at(self._axes(batch)), SCREEN)
            if not len(out.owner):
                continue
            self._move_homes(batch[np.unique(out.owner)])
            out = self._scout(batch, out, (LAST_CHANCE,))
            doubtful[batch[out.owner]] = True
            self._follow(batch, out, SURVEY[len(SCREEN) + 1 :])
        return doubtful | self.rivalled

    def survey(self, chosen: np.ndarray) -> None:
        """Send scouts from all over the population."""
        spread = starting_points(1, SURVEY_STARTS, self._problem.size)
        for batch in self._batches(chosen, SURVEY_STARTS):
            self._follow(batch, Scouts.at(np.tile(spread, (len(batch), 1, 1))), SURVEY)

    def restart(self, chosen: np.ndarray, first: int, count: int) -> None:
        """Descend from some of the fixed starting points."""
        starts = starting_points(first, count, self._problem.size)
        for batch in self._batches(chosen, count):
            self._descend(batch.repeat(count), np.tile(starts, (len(batch), 1)))

    def look_around(self, chosen: np.ndarray) -> None:
        """Descend from points around the best minimum, where a corner may hide a neighbour."""
        best = self.best
        reaches = np.geomspace(*LOCAL_REACHES, LOCAL_STARTS // 2).repeat(2)  # the starts come in pairs
        offsets = reaches[:, None] * starting_points(1, LOCAL_STARTS, self._problem.size) / NEAR_REACH
        for batch in self._batches(chosen[best.score[chosen, VALUE] < np.inf], LOCAL_STARTS):
            for _ in range(LOCAL_ROUNDS):
                before = best.score[batch]
                starts = around(best.point[batch], roots(best.information[batch]), offsets)
                self._descend(batch.repeat(LOCAL_STARTS), starts.reshape(-1, self._problem.size))
                batch = batch[is_lower(best.score[batch], before, NOISE)]
                if not len(batch):
                    break

    def _batches(self, chosen: np.ndarray, runs_each: int) -> Iterator[np.ndarray]:
        size = max(self._room // runs_each, 1)
        return (chosen[first : first + size] for first in range(0, len(chosen), size))

    def _axes(self, chosen: np.ndarray) -> np.ndarray:
        """The screen's starts (patient, start, dimension)."""
        radius = np.sqrt(self.best.score[chosen, MISFIT])
        radius = np.fmax(np.fmin(radius, MOST_RADIUS), LEAST_RADIUS)  # these pass over a NaN
        return radius[:, None, None] * _directions(self._problem.size)

    def _scout(self, chosen: np.ndarray, out: Scouts, home: Sequence[float]) -> Scouts:
        """Move the scouts of the `chosen`, and return those that do not come home."""
        information = self.best.information[chosen]
        out = scout(self._problem, self._patients[chosen], out, self._homes[chosen], information, home)
        self.best.evaluations[chosen] += out.steps
        out.steps[:] = 0
        return out

    def _follow(self, chosen: np.ndarray, out: Scouts, home: Sequence[float]) -> None:
        """Move the scouts of the `chosen`, and descend from those that do not come home."""
        out = self._scout(chosen, out, home)
        self.strayed[chosen[out.owner]] = True
        self._descend(chosen[out.owner], out.point)

    def _move_homes(self, chosen: np.ndarray) -> None:
        """Expect the scouts at the rough minimum. If it lies apart, one descent shows where they all lead."""
        best = self.best
        patients = self._patients[chosen]
        homes = rough_modes(self._problem, patients, best.point[chosen], best.information[chosen])
        self._homes[chosen] = homes
        best.evaluations[chosen] += 1
        apart = self._elsewhere(chosen, homes)
        self._descend(chosen[apart], homes[apart])

    def _descend(self, owners: np.ndarray, starts: np.ndarray) -> None:
        """Descend for each of `owners` from its start, and keep whatever is lower."""
        if not len(owners):
            return
        best = self.best
        known = np.where(best.status[owners, None] == CONVERGED, best.point[owners], np.nan)
        found = descend(self._problem, self._patients[owners], starts, self._limit or PATIENCE, known)
        np.add.at(best.evaluations, owners, found.evaluations)
        found.evaluations[:] = 0
        near_level = found.score[:, VALUE] < best.score[owners, VALUE] + RIVAL
        self.rivalled[owners[near_level & self._elsewhere(owners, found.point)]] = True

        converged = found.status == CONVERGED
        self._keep(*_lowest_of_each(owners[converged], found.take(converged)))
        chosen, stopped = _lowest_of_each(owners[~converged], found.take(~converged))
        # A stalled search has further to fall, so it may win from a higher value.
        allowance = PROMISING * self._elsewhere(chosen, stopped.point)
        promising = self._unfinished(stopped) & is_lower(stopped.score, best.score[chosen], -allowance)
        self._finish(self._patients[chosen], stopped, promising)
        self._keep(chosen, stopped)

    def _elsewhere(self, owners: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Whether each of `points` is more than a posterior SD from its owner's best."""
        gap = points - self.best.point[owners]
        return ((self.best.information[owners] * gap[:, None]).sum(2) * gap).sum(1) > 1

    def _unfinished(self, searches: Searches) -> np.ndarray:
        out_of_patience = (searches.status == RUNNING) & (self._limit is None)
        return (searches.status == STALLED) | out_of_patience

    def _finish(self, patients: np.ndarray, searches: Searches, which: np.ndarray) -> None:
        if which.any():
            part = searches.take(which)
            finish(self._problem, patients[which], part)
            searches.put(which, part)

    def _keep(self, chosen: np.ndarray, found: Searches) -> None:
        """Keep each search that is lower than its patient's best.

        Of two that end at one level, that is one that converged, and then the earlier.
        """
        best = self.best
        best.evaluations[chosen] += found.evaluations
        found.evaluations[:] = best.evaluations[chosen]
        only_one_converged = (found.status == CONVERGED) & (best.status[chosen] != CONVERGED)
        wins = is_lower(found.score, best.score[chosen], np.where(only_one_converged, -NOISE, NOISE))
        best.put(chosen[wins], found.take(wins))
        self._homes[chosen[wins]] = found.point[wins]


@functools.lru_cache(maxsize=16)
def _directions(size: int) -> np.ndarray:
    """Both ways along each axis."""
    return np.concatenate([np.eye(size), -np.eye(size)])


def _lowest_of_each(owners: np.ndarray, searches: Searches) -> tuple[np.ndarray, Searches]:
    """The distinct `owners`, and the lowest search of each."""
    order = np.lexsort((searches.score[:, VALUE], searches.score[:, IMPOSSIBLE], owners))
    distinct, first = np.unique(owners[order], return_index=True)
    return distinct, searches.take(order[first])
