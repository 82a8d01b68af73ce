"""The mode of each patient's posterior, and the curvature there."""

from typing import NamedTuple

import numpy as np

from pkpd._estimate._search.descent import NEAR_STARTS
from pkpd._estimate._search.lowest import lowest
from pkpd._estimate._search.state import BLANKS, LEFT_OUT, MISFIT, RUNNING, VALUE, Searches
from pkpd._estimate.convergence import Convergence
from pkpd._estimate.matrices import around, roots, transformed
from pkpd._estimate.problem import CHUNK, Problem

_MATRICES_A_RUN = 3
_SCALARS_A_RUN = 20
"""About what a search and its trial hold, beside the engine's values."""

_HESSIAN_STEP = 2e-3
"""Of the central differences of the gradient, in posterior SDs. Their own error is then about 1e-6, and they
magnify the solver's no more than 250 times."""
_LEAST_CURVATURE = 1e-8
"""Against the prior's 1. A Hessian with a smaller pivot is singular, as far as differences can tell."""
_LOPSIDED = 0.25
"""A smooth gradient's two changes differ by about the step, relatively."""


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
    left_out: np.ndarray
    """How many measurements the model rules out."""
    status: np.ndarray
    distance: np.ndarray
    evaluations: np.ndarray
    by_class: "tuple[Modes, ...]" = ()
    """For a mixture, the estimates in each class. The fields above are of each patient's most probable."""
    probabilities: np.ndarray | None = None
    """(patient, class), given the measurements."""

    def effects(self) -> np.ndarray:
        """Every random effect (patient, effect)."""
        return self.problem.effects_at(self.patients, self.point)

    def check_solved(self) -> None:
        """Raise the error of the first patient who failed, unless the options allow that."""
        failed = self.status == Convergence.FAILED
        if self.problem.options.on_error == "raise" and failed.any():
            self.problem.explain_failure(self.patients[failed.argmax()])


def solve(
    problem: Problem,
    patients: np.ndarray,
    starts: int | None,
    limit: int | None,
    warm: np.ndarray | None = None,
    thorough: bool = True,
) -> Modes:
    """Fit `patients`, in chunks that fit the processor's cache and are shared among threads.

    `starts`, `warm` (patient, dimension) and `thorough` are as in `lowest`.
    """
    modes = _priors(problem, patients)
    if not problem.size:
        starts = 1
    counts = problem.measurements.counts[patients]
    values = counts * (1 + len(problem.effects)) * len(problem.measurements.quantities)
    load = values + _MATRICES_A_RUN * problem.size**2 + _SCALARS_A_RUN

    def fit(part: Problem, chunk: np.ndarray) -> None:
        room = CHUNK * len(chunk) // int(load[chunk].sum())
        own = None if warm is None else warm[chunk]
        _record(modes, part, chunk, lowest(part, patients[chunk], starts, limit, room, own, thorough))
        failed = modes.status[chunk] == Convergence.FAILED.value
        if problem.options.on_error == "raise" and np.count_nonzero(failed):
            part.explain_failure(patients[chunk[failed.argmax()]])

    # Where every patient is known to need many searches, smaller chunks share the work out more evenly.
    searches = min(starts or (NEAR_STARTS if problem.has_corners else 1), NEAR_STARTS)
    sampled = counts.nonzero()[0]
    problem.in_chunks(fit, sampled, searches * load[sampled], "Estimating")
    return modes


def with_true_curvature(modes: Modes) -> Modes:
    """With Laplace's objective, from the true Hessian in place of the information.

    The covariance follows for patients who have likelihoods, since their information is only a guide.
    A patient keeps the information where there is no such Hessian: at a corner, or short of the minimum.
    """
    problem = modes.problem
    size = problem.size
    objective = modes.objective.copy()
    covariance = modes.covariance.copy()
    has_likelihood = problem.measurements.likelihood_counts() > 0
    offsets = _HESSIAN_STEP * np.concatenate([np.eye(size), -np.eye(size)])

    def correct(part: Problem, chunk: np.ndarray) -> None:
        patients = modes.patients[chunk]
        at_mode = part.score(patients, modes.point[chunk])
        root = roots(at_mode.information)
        trials = around(modes.point[chunk], root, offsets)
        gradients = part.score(patients.repeat(2 * size), trials.reshape(-1, size)).gradient
        ahead, behind = gradients.reshape(len(chunk), 2, size, size).swapaxes(0, 1)
        hessian = transformed(root, (ahead - behind).swapaxes(1, 2)) / (2 * _HESSIAN_STEP)
        inverse, log_determinant = part.inverted((hessian + hessian.swapaxes(1, 2)) / 2, _LEAST_CURVATURE)
        # At a corner the gradient jumps, so its changes on the two sides differ.
        lopsided = ahead + behind - 2 * at_mode.gradient[:, None]
        smooth = (lopsided**2).sum(2) <= _LOPSIDED**2 * ((ahead - behind) ** 2).sum(2)
        usable = np.isfinite(log_determinant) & (smooth.all(1) | (not problem.has_corners))
        change = log_determinant - part.inverted(at_mode.information)[1]
        objective[chunk[usable]] += change[usable]
        usable &= has_likelihood[patients]
        covariance[chunk[usable]] = inverse[usable]

    if size:
        solved = np.flatnonzero(np.isin(modes.status, (Convergence.CONVERGED, Convergence.IMPOSSIBLE)))
        problem.in_chunks(correct, solved, np.full(len(solved), 2 * size**3), "Estimating")
    return modes._replace(objective=objective, covariance=covariance)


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
        left_out=np.zeros(count),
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
    modes.left_out[chunk] = best.score[:, LEFT_OUT]
    modes.status[chunk] = best.status
    modes.distance[chunk] = best.distance
    modes.evaluations[chunk] = best.evaluations
