"""The mode of each patient's posterior, and the curvature there."""

from typing import NamedTuple

import numpy as np

from pkpd._estimate._search.descent import NEAR_STARTS
from pkpd._estimate._search.lowest import lowest
from pkpd._estimate._search.state import BLANKS, LEFT_OUT, MISFIT, RUNNING, VALUE, Searches
from pkpd._estimate.convergence import Convergence
from pkpd._estimate.problem import CHUNK, Problem

_MATRICES_A_RUN = 3
_SCALARS_A_RUN = 20
"""About what a search and its trial hold, beside the engine's values."""


class Modes(NamedTuple):
    """The estimates of some patients, who share a `Problem`."""

    problem: Problem
    patients: np.ndarray
    point: np.ndarray
    covariance: np.ndarray
    """Of the effects that vary."""
    objective: np.ndarray
    misfit: np.ndarray
    """The sum of the squared residuals and standardised effects, which is about chi-squared."""
    status: np.ndarray
    distance: np.ndarray
    evaluations: np.ndarray

    def effects(self) -> np.ndarray:
        """Every random effect (patient, effect)."""
        return self.problem.effects_at(self.patients, self.point)


def solve(
    problem: Problem,
    patients: np.ndarray,
    starts: int | None,
    limit: int | None,
    warm: np.ndarray | None = None,
) -> Modes:
    """Fit `patients`, in chunks that fit the processor's cache and are shared among threads.

    `starts` and `warm` (patient, dimension) are as in `lowest`.
    """
    modes = _priors(problem, patients)
    if not problem.size:
        starts = 1
    counts = problem.measurements.counts[patients]
    values = counts * (1 + len(problem.effects)) * len(problem.measurements.quantities)
    load = values + _MATRICES_A_RUN * problem.size**2 + _SCALARS_A_RUN

    def fit(part: Problem, chunk: np.ndarray) -> None:
        room = CHUNK * len(chunk) // int(load[chunk].sum())
        _record(
            modes,
            part,
            chunk,
            lowest(part, patients[chunk], starts, limit, room, None if warm is None else warm[chunk]),
        )
        failed = modes.status[chunk] == Convergence.FAILED.value
        if problem.options.on_error == "raise" and np.count_nonzero(failed):
            part.explain_failure(patients[chunk[failed.argmax()]])

    # Where every patient is known to need many searches, smaller chunks share the work out more evenly.
    searches = min(starts or (NEAR_STARTS if problem.has_corners else 1), NEAR_STARTS)
    sampled = counts.nonzero()[0]
    problem.in_chunks(fit, sampled, searches * load[sampled], "Estimating")
    return modes


def _priors(problem: Problem, patients: np.ndarray) -> Modes:
    """The result for patients who have no measurements."""
    count = len(patients)
    prior = problem.omega.matrix[problem.varies][:, problem.varies]
    return Modes(
        problem,
        patients,
        point=np.zeros((count, problem.size)),
        covariance=prior[None].repeat(count, axis=0),
        objective=np.zeros(count),
        misfit=np.zeros(count),
        status=np.full(count, Convergence.NO_SAMPLES.value, np.int8),
        distance=np.zeros(count),
        evaluations=np.zeros(count, np.int64),
    )


def _record(modes: Modes, problem: Problem, chunk: np.ndarray, best: Searches) -> None:
    """Enter the `best` searches at the places `chunk` of `modes`."""
    covariance, log_determinant = problem.inverted(best.information)
    failed = best.score[:, VALUE] == np.inf
    if np.count_nonzero(failed):
        best.point[failed] = np.nan
        best.score[failed] = np.nan
        covariance[failed] = np.nan
    best.status[best.status == RUNNING] = Convergence.ITERATION_LIMIT.value
    best.status[best.score[:, LEFT_OUT] > 0] = Convergence.IMPOSSIBLE.value
    best.status[failed] = Convergence.FAILED.value

    modes.point[chunk] = best.point
    modes.covariance[chunk] = covariance
    modes.objective[chunk] = 2 * (best.score[:, VALUE] - best.score[:, BLANKS]) + log_determinant
    modes.misfit[chunk] = best.score[:, MISFIT]
    modes.status[chunk] = best.status
    modes.distance[chunk] = best.distance
    modes.evaluations[chunk] = best.evaluations
