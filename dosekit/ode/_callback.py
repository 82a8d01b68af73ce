"""Kernels that call a right-hand side in Python, in the calling convention of `csrc/kernel.h`."""

import functools
import math
from collections.abc import Callable

import numpy as np

from dosekit._native import ffi
from dosekit._runtime import parallel
from dosekit.ode._problem import BatchProblem
from dosekit.ode._watching.function import Callback
from dosekit.ode._watching.guard import Guard

DIFFERENCE = math.sqrt(np.finfo(float).eps)
"""The relative step that balances rounding against curvature in a forward difference."""

SMALLEST_STATE = 1e-8
"""Of the largest. A smaller state is moved as if it had this size, or rounding would hide the move."""

SHORTEST_TIME = 1e-6
"""The same for the time, as a fraction of the span."""

INSIDE = 4
"""How many ulps inside a segment `f` is called: more than its comparisons on `t` may round."""

GUARDS = 1024
"""How many members' last evaluations are remembered. A solve has far fewer under way at once."""

Evaluator = Callable[[float, np.ndarray, int], np.ndarray]
"""Takes the time, the state and the member."""


def kernels(
    problem: BatchProblem,
    width: int,
    time_slot: int,
    member_slot: int,
    *,
    adaptive: bool,
    origin_slot: int | None = None,
    gap: int = 1,
    first: int = 0,
) -> tuple[ffi.CData, ffi.CData]:
    """Python kernels for an `f` that cannot be traced: the derivatives, and the Jacobian by differences.

    They skip lanes whose member is negative, and count the others from `first`. States and derivatives
    lie `gap` slots apart. The Jacobian is dense, by rows. With `origin_slot`, time counts from the value
    there, and the derivative in time follows the Jacobian. The derivatives are NaN where the `Guard`
    of an `adaptive` or a uniform stepper refuses them. Run the kernels inside `parallel.run_threads`, which
    raises what `f` raises.
    """
    callback = problem.callback()
    span = problem.end - problem.start
    in_time = origin_slot is not None

    @functools.lru_cache(maxsize=GUARDS)
    def guard_of(member: int) -> Guard:
        return Guard(callback, member, problem.start, problem.end, adaptive)

    def rhs(t: float, y: np.ndarray, member: int) -> np.ndarray:
        if not guard_of(member).allows(t, y):
            return np.full(len(y), np.nan)
        return callback.derivative(t, y, member)

    def slots(pointer: ffi.CData, count: int, apart: int) -> np.ndarray:
        """Shape (count, lane)."""
        memory = ffi.buffer(pointer, 8 * width * ((count - 1) * apart + 1))
        return np.frombuffer(memory).reshape(-1, width)[::apart]

    def time_of(frame: ffi.CData, lane: int) -> float:
        time = frame[time_slot * width + lane]
        return time if origin_slot is None else _inside(frame[origin_slot * width + lane], time)

    def run_pack(evaluate: Evaluator, frame: ffi.CData, states: np.ndarray, out: np.ndarray) -> None:
        out[:] = np.nan if parallel.stopping() else 0
        for lane in range(width):
            member = int(frame[member_slot * width + lane])
            if member >= 0 and not parallel.stopping():
                y = states[:, lane].copy()
                out[:, lane] = np.nan  # which stays if `f` raises
                if np.isfinite(y).all():
                    out[:, lane] = evaluate(time_of(frame, lane), y, first + member)

    def kernel(evaluate: Evaluator, size: int, apart: int) -> ffi.CData:
        def run(frame: ffi.CData, source: ffi.CData, target: ffi.CData, packs: int, stride: int) -> None:
            for pack in range(packs):
                offset = pack * stride
                states = slots(source + offset, problem.states, gap).copy()
                run_pack(evaluate, frame + offset, states, slots(target + offset, size, apart))

        return parallel.python_kernel(run)

    jacobian = functools.partial(_jacobian, callback, SHORTEST_TIME * span if in_time else None)
    entries = problem.states * (problem.states + in_time)
    return kernel(rhs, problem.states, gap), kernel(jacobian, entries, 1)


def _jacobian(callback: Callback, shortest: float | None, t: float, y: np.ndarray, member: int) -> np.ndarray:
    """By rows. With `shortest`, the least size that the time counts as, the derivative in time follows."""
    base = callback.derivative(t, y, member)
    smallest = SMALLEST_STATE * (np.abs(y).max() or 1)
    steps = DIFFERENCE * np.maximum(np.abs(y), smallest)
    moved = [callback.derivative(t, y + step, member) for step in np.diag(steps)]
    entries = ((moved - base).T / steps).ravel()
    if shortest is None:
        return entries
    tick = DIFFERENCE * max(abs(t), shortest)
    return np.concatenate([entries, (callback.derivative(t + tick, y, member) - base) / tick])


def _inside(origin: float, elapsed: float) -> float:
    """A stepper that counts from the last stop calls at both ends of a segment. Keep `f` just inside it."""
    margin = INSIDE * math.ulp(abs(origin) + elapsed)
    return origin + max(elapsed - margin, margin)
