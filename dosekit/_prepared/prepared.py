"""The public object that every `prepare` returns."""

import numpy as np
from numpy.typing import ArrayLike

from dosekit._prepared.contract import PreparedProblem
from dosekit._prepared.native import NativeCallable
from dosekit._runtime.lazy import cached_property


class Prepared:
    """A model that is traced, checked and compiled, as a function of some inputs."""

    def __init__(self, problem: PreparedProblem) -> None:
        self._problem = problem
        self._values = NativeCallable(problem, derivatives=False)

    @cached_property
    def _derivatives(self) -> NativeCallable:
        return NativeCallable(self._problem, derivatives=True)

    def __call__(self, x: ArrayLike) -> np.ndarray:
        return self._solve(x, False)[0]

    def with_jacobian(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        return self._solve(x, True)

    def _solve(self, x: ArrayLike, derivatives: bool) -> tuple[np.ndarray, np.ndarray]:
        problem = self._problem
        x = np.ascontiguousarray(x, float)
        rows = x.reshape(-1, len(problem.inputs))
        y = np.empty(x.shape[:-1] + problem.shape)
        dy = np.empty((*y.shape, len(problem.inputs) * derivatives))
        native = self._derivatives if derivatives else self._values
        status = native.solve(len(rows), rows, y, dy if derivatives else None)
        if status.any() and problem.options.on_error == "raise":
            member = int(status.any(axis=1).argmax())
            problem.explain(rows[member], derivatives, f"Member {member} of the batch")
        return y, dy
