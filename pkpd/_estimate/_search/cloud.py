"""The end of a search that gradients cannot finish: at a jump, where corners meet, or on a sharp ridge.

A cloud of trial points moves to its best quarter, and takes on their shape. So it flattens against a jump and
slides along it. This is an evolution strategy with the rank-mu update of its covariance (as in CMA-ES).
"""

import numpy as np

from dosekit._runtime import parallel
from dosekit._stats import draws
from pkpd._estimate._search.state import (
    ACCEPTABLE,
    CONVERGED,
    IMPOSSIBLE,
    RUNNING,
    STALLED,
    VALUE,
    Searches,
    is_lower,
)
from pkpd._estimate.matrices import around, roots, transformed
from pkpd._estimate.problem import Problem

FIRST_WIDTH = 0.3
"""In posterior SDs."""
LAST_WIDTH = 0.1 * ACCEPTABLE
"""A cloud has converged when it is narrower than this in every direction."""
POINTS = 8
GENERATIONS = 100
"""The size of a cloud, and the most times that it is drawn. Both are for each dimension, and two more."""
ELITE = 0.25
FASTEST_LEARNING = 0.5
"""The largest share of the shape that one generation replaces. In many dimensions it must be less."""


def finish(problem: Problem, patients: np.ndarray, searches: Searches) -> None:
    """Take each of `searches` on to a minimum. One that ends where the model fails has stalled."""
    count, size = searches.point.shape
    points = POINTS * (size + 2)
    elite = int(ELITE * points)
    learning = min(elite / (size + 2) ** 2, FASTEST_LEARNING)

    # A cloud is `centre` plus `shape` times standard normals, in posterior SDs from where the search stopped.
    origin = searches.point.copy()
    root = roots(searches.information)
    centre = np.zeros((count, size))
    shape = np.tile(FIRST_WIDTH * np.eye(size), (count, 1, 1))
    active = np.arange(count)
    searches.status[:] = RUNNING
    for generation in range(GENERATIONS * (size + 2)):
        if not len(active) or parallel.stopping():
            break
        noise = draws.normals(draws.label("cloud", generation), np.arange(points), np.arange(size))
        offsets = centre[active, None] + transformed(shape[active], noise)
        trials = around(origin[active], root[active], offsets)
        scores = problem.score(patients[active].repeat(points), trials.reshape(-1, size), slopes=False).score
        scores = scores.reshape(len(active), points, -1)
        order = np.lexsort((scores[..., VALUE], scores[..., IMPOSSIBLE]))
        _keep_best(searches, active, trials, scores, order[:, 0])

        best = noise[order[:, :elite]]
        centre[active] += transformed(shape[active], best).mean(1)
        spread = (best[..., :, None] * best[..., None, :]).mean(1)
        change = np.linalg.cholesky((1 - learning) * np.eye(size) + learning * spread)
        shape[active] = (shape[active, :, :, None] * change[:, None]).sum(2)

        width = np.sqrt((shape[active] ** 2).sum(2).sum(1))
        ended = width < LAST_WIDTH
        fails_beyond = np.isinf(scores[..., VALUE]).any(1)
        searches.evaluations[active] += points
        searches.distance[active] = width
        searches.status[active[ended]] = np.where(fails_beyond[ended], STALLED, CONVERGED)
        active = active[~ended]

    there = problem.score(patients, searches.point)
    solved = np.isfinite(there.score[:, VALUE])
    searches.information[solved] = there.information[solved]


def _keep_best(
    searches: Searches, active: np.ndarray, trials: np.ndarray, scores: np.ndarray, first: np.ndarray
) -> None:
    """Move each `active` search to its `first` trial, if that is better."""
    each = np.arange(len(active))
    score = scores[each, first]
    better = is_lower(score, searches.score[active])
    searches.point[active[better]] = trials[each, first][better]
    searches.score[active[better]] = score[better]
