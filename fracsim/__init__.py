"""Solvers for Caputo fractional systems, at a cost that is linear in the number of steps."""

import importlib
from types import ModuleType

from dosekit._engine import Status
from dosekit.errors import InputError, SolverError
from dosekit.ode._problem import Solution, UntraceableWarning
from dosekit.rl import register
from fracsim._linear.stepper import LinearStepper
from fracsim._memory.operators import derivative, integral
from fracsim._solver.inputs import Piecewise
from fracsim._solver.methods import METHODS
from fracsim._solver.prepare import prepare
from fracsim._solver.solve import solve
from fracsim._solver.stepper import Stepper

__all__ = [
    "METHODS",
    "InputError",
    "LinearStepper",
    "Piecewise",
    "Solution",
    "SolverError",
    "Status",
    "Stepper",
    "UntraceableWarning",
    "derivative",
    "dosing",
    "integral",
    "jit",
    "prepare",
    "solve",
]

register("MemoryDosing-v0", "fracsim.dosing._env:MemoryDosing")


def __getattr__(name: str) -> ModuleType:
    if name in ("dosing", "jit"):  # the second loads Numba
        return importlib.import_module(f"fracsim.{name}")
    raise AttributeError(f"module 'fracsim' has no attribute {name!r}")
