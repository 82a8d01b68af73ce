"""Many fits of one model, shared among threads or an executor's workers."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from dosekit._runtime import executors, parallel
from dosekit.errors import InputError
from pkpd._model.specification import Specification
from pkpd._population.fitting import refit
from pkpd._population.population import StudyPopulation
from pkpd._population.question import Estimates, Trouble
from pkpd._population.result.estimates import FitNumbers

Result = TypeVar("Result")

MAX_REPLICATES = 100_000

_PARTS = 64
"""At least this many, so that the bar moves and the workers end together."""
_LARGEST_PART = 25
"""Each part prepares the model again, which costs less than one fit."""
_NO_MINIMUM = (Trouble.NOT_FITTED, Trouble.STOPPED_SHORT)
_NAMES_SHOWN = 5


class Refit(NamedTuple):
    """What is kept of one replicate's fit."""

    values: np.ndarray
    objective: float
    usable: bool
    """Whether it reached a minimum, if only on a bound."""
    problems: tuple[str, ...]

    @classmethod
    def of(
        cls, population: StudyPopulation, start: Specification, weights: np.ndarray | None = None
    ) -> "Refit":
        """Fit from the values of `start`. `weights` says how often each patient counts."""
        found = refit(population, start, weights)
        if found is None:
            return cls(np.full(len(population.space), np.nan), np.nan, False, (str(Trouble.NOT_FITTED),))
        problems = []
        for kind, names, _ in found.findings:
            listed = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
            problems.append(f"{kind}: {listed}" if names else str(kind))
        usable = np.isfinite(found.objective) and all(
            finding.kind not in _NO_MINIMUM for finding in found.findings
        )
        return cls(found.values, found.objective, bool(usable), tuple(problems))


def found_by(fit: FitNumbers, argument: str) -> Estimates:
    """An argument that must be a population fit."""
    if not isinstance(fit, FitNumbers):
        raise InputError(f"{argument} must be the result of pkpd.fit_population, not {type(fit).__name__}.")
    if not np.isfinite(fit.objective):
        raise InputError(
            f"{argument} has no objective. {' '.join(problem.message for problem in fit.problems)}"
        )
    return fit._found


def on_one_thread(found: Estimates) -> Estimates:
    """To be fitted again by a worker. A model that was only evaluated gets the usual iterations."""
    question = found.question
    options = replace(question.options, workers=1, executor=None)
    limit = question.max_iterations or type(question).max_iterations
    return replace(found, question=replace(question, options=options, covariance=None, max_iterations=limit))


def in_parts(
    task: Callable[[range], list[Result]],
    replicates: int,
    workers: int | None,
    executor: executors.Scheduler | None,
    description: str,
) -> list[Result]:
    """The results for the replicates from 1, in order. `task` gives those of some of them."""
    size = min(max(replicates // _PARTS, 1), _LARGEST_PART)
    numbers = range(1, replicates + 1)
    parts = [numbers[first : first + size] for first in range(0, replicates, size)]
    if executors.checked(executor) is None:
        results = parallel.map_threads(task, parts, workers, description)
    else:
        results = list(executors.imap(task, parts, executor, description, len(parts)))
    return [result for part in results for result in part]
