"""The checked choice of method, step and options, which `solve` and `Stepper` share."""

import math
from typing import NamedTuple

import numpy as np

from dosekit._engine import TIE, Options
from dosekit._runtime import checks
from dosekit.errors import InputError
from dosekit.ode._problem import BatchProblem
from fracsim._pointers import Floats
from fracsim._solver import methods
from fracsim._solver.inputs import FractionalProblem

MAX_GRID_STEPS = 10**10
"""Over the span, with `step` or `max_step`."""
_SHORTEST_STEP = 100 * TIE
"""As a fraction of the time. Its ends must be well told apart."""


class FractionalOptions(Options):
    """The solvers' options. Radau's estimate of its error is so cautious that any `rtol` gives digits."""

    __slots__ = ()
    loosest_rtol = math.inf


class StepSettings(NamedTuple):
    """How to step."""

    method: str
    step: float
    """Of a uniform grid, or 0."""
    max_step: float
    """0 if there is no bound."""
    atol: Floats | None
    """By state. None follows the units of each."""
    options: Options

    @property
    def bounds_steps(self) -> bool:
        """Whether the user has said how long a step may be."""
        return bool(self.step or self.max_step)


def checked_settings(
    problem: FractionalProblem, method: str | None, step: float | None, options: Options
) -> StepSettings:
    name = methods.choose(method, step).name
    if problem.changing_order and name == "l1":
        raise InputError("method='l1' needs an order that is constant in time. Use 'trapezoid'.")
    if step is not None and options.max_step is not None:
        raise InputError("max_step applies only without step=.")
    spacing = 0.0
    if step is not None:
        spacing = checks.positive(step, "step")
        _check_length(problem, "step", spacing)
    longest = 0.0
    if options.max_step is not None and options.max_step < math.inf:
        longest = options.max_step
        _check_length(problem, "max_step", longest)
    atol = options.atol
    if atol is not None:
        if atol.ndim and len(atol) != problem.states:
            raise InputError(f"atol has {len(atol)} values, but there are {problem.states} states.")
        atol = np.full(problem.states, atol)
    return StepSettings(name, spacing, longest, atol, options)


def _check_length(problem: BatchProblem, name: str, step: float) -> None:
    steps = (problem.end - problem.start) / step
    if steps > MAX_GRID_STEPS:
        raise InputError(f"{name}={step:g} makes {steps:.3g} steps, and the limit is {MAX_GRID_STEPS:.0e}.")
    far = max(abs(problem.start), abs(problem.end))
    if step < _SHORTEST_STEP * far:
        raise InputError(f"{name}={step:g} is lost in rounding at t = {far:g}. Start the span at 0.")
