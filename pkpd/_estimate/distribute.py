"""Estimation on an executor: each task fits some patients, and is sent only their data."""

import functools

import numpy as np

from dosekit._runtime import executors
from pkpd._estimate.modes import Modes, solve
from pkpd._estimate.problem import Problem


def solve_on(
    executor: executors.Scheduler | None,
    problem: Problem,
    patients: np.ndarray,
    starts: int | None,
    limit: int | None,
) -> Modes:
    """`solve`, with the rising `patients` shared among an executor's workers if there is one."""
    if executor is None:
        return solve(problem, patients, starts, limit)

    def cut(start: int, stop: int) -> tuple[Problem, np.ndarray]:
        own = patients[start:stop]
        return problem.for_task(own[0], own[-1] + 1), own - own[0]

    task = functools.partial(_solve_part, starts, limit)
    parts = executors.map_parts(task, cut, len(patients), problem.design.events.size, executor, "Estimating")
    found = [arrays for _, arrays in parts]
    joined = {name: np.concatenate([arrays[name] for arrays in found]) for name in found[0]}
    modes = Modes(problem=problem, patients=patients, by_class=(), **joined)
    modes.check_solved()
    return modes


def _solve_part(
    starts: int | None, limit: int | None, part: tuple[Problem, np.ndarray]
) -> dict[str, np.ndarray]:
    """What was found for each patient. The problem need not travel back."""
    found = solve(*part, starts, limit)._asdict()
    return {
        name: values
        for name, values in found.items()
        if isinstance(values, np.ndarray) and name != "patients"
    }
