"""The estimates under a mixture: one for each class, and how probable each class is."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pkpd._estimate.modes import Modes, with_true_curvature
from pkpd._estimate.problem import Problem


def solve_classes(solve: Callable[[Problem], Modes], problem: Problem, shares: np.ndarray) -> Modes:
    """Each patient's modes in their most probable class, with the objective of the whole mixture.

    `shares` is (patient, class), for all of the problem's patients.
    """
    spec = problem.design.spec
    by_class = []
    for number in range(1, shares.shape[1] + 1):
        values = list(problem.values)
        values[spec.inputs[str(spec.mixture)]] = float(number)
        # A class may be impossible for a patient, so a failure in one is no error.
        by_class.append(solve(replace(problem, values=values, options=problem.forgiving)))
    curved = (
        [with_true_curvature(modes) for modes in by_class]
        if problem.measurements.needs_laplace()
        else by_class
    )
    patients = by_class[0].patients

    def stacked(name: str) -> np.ndarray:
        return np.stack([getattr(modes, name) for modes in curved], axis=1)

    with np.errstate(divide="ignore"):
        terms = np.log(shares[patients]) - np.nan_to_num(stacked("objective"), nan=np.inf) / 2
    # A class that has to leave out more measurements than another cannot have given them.
    left_out = np.where(terms > -np.inf, stacked("left_out"), np.inf)
    terms[left_out > left_out.min(1, keepdims=True)] = -np.inf
    best = (np.arange(len(patients)), terms.argmax(1))
    with np.errstate(invalid="ignore"):
        weights = np.exp(terms - terms[best][:, None])
    total = weights.sum(1)
    modes = Modes(
        problem,
        patients,
        point=np.column_stack([stacked("point")[best], best[1] + 1]),
        covariance=stacked("covariance")[best],
        objective=-2 * (terms[best] + np.log(total)),
        misfit=stacked("misfit")[best],
        left_out=stacked("left_out")[best],
        status=stacked("status")[best],
        distance=stacked("distance")[best],
        evaluations=stacked("evaluations").sum(1),
        by_class=tuple(by_class),
        probabilities=weights / total[:, None],
    )
    modes.check_solved()
    return modes
