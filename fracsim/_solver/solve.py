"""Initial-value problems for Caputo systems."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Never

import numpy as np
from numpy.typing import ArrayLike

from dosekit._compiler import Trace
from dosekit._engine import TIE
from dosekit._engine.options import MAX_STEPS, RTOL
from dosekit._runtime import checks, executors
from dosekit.errors import InputError
from dosekit.ode._problem import BatchProblem, Solution
from fracsim._native import lib
from fracsim._pointers import Floats
from fracsim._solver.inputs import MAX_AXES, MAX_EVENTS, EventRows, FractionalProblem, Piecewise
from fracsim._solver.job import FractionalJob
from fracsim._solver.settings import FractionalOptions, StepSettings, checked_settings

# How many of a member's own times there is room for at first.
_OWN_TIMES = 4096
_OWN_TIMES_PER_EVENT = 256

# A batch's default times: so many even ones, and these fractions of the way from each jump to the next.
_EVEN_TIMES = 201
_AFTER_JUMP = np.geomspace(1e-6, 0.1, 11)


def solve(
    f: Callable[..., ArrayLike],
    span: Sequence[float],
    y0: ArrayLike,
    t_eval: ArrayLike | None = None,
    *,
    order: ArrayLike | Piecewise | Callable[[float], ArrayLike],
    step: float | None = None,
    method: str | None = None,
    args: Sequence[object] = (),
    impulses: Iterable[tuple[ArrayLike, int, ArrayLike]] | None = None,
    slope: ArrayLike | None = None,
    rtol: float = RTOL,
    atol: ArrayLike | None = None,
    max_step: float | None = None,
    max_steps: int = MAX_STEPS,
    at_dose: str = "before",
    on_error: str = "raise",
    workers: int | None = None,
    executor: executors.Scheduler | None = None,
    **unknown: Never,
) -> Solution:
    """Solve the Caputo system D^order y = f(t, y, *args), for one member or a batch.

    That is, y(t) = y0 + slope (t - t0) + ∫ (t - s)^(order(s) - 1) / Γ(order(s)) f(s, y(s)) ds from t0.

    Args:
        f: The right-hand side, as for SciPy. It is compiled, and its switches and pulses are found.
        span: The start t0, where the memory begins, and the end.
        y0: Shape (state,) or (batch, state).
        order: In (0, 2). A number, (state,), (batch,) or (batch, state). To change it in time, give a
            `Piecewise` or, with `step`, a function of time.
        step: The spacing of a uniform grid. Without it, the error is controlled to `rtol` and `atol`.
        method: With `step`, "trapezoid" (the default), "pece", "gl", "gl-explicit" or "l1".
        t_eval: The times of the result. By default, the grid, or times that resolve the start and each jump.
        args: Each a number, (batch,) or a `Piecewise`. Anything else reaches `f` as it is, and so does an
            array that `f` indexes, unpacks or uses as a matrix.
        impulses: (time, state_index, amount), each a lasting shift. Times and amounts may be (batch,).
        slope: dy/dt at the start for the states of order above 1, shaped like `order`. Zero by default.
        atol: A number, or one for each state. By default 1e-9, and less for states in small units
            and for those that can multiply themselves.
        max_step: A bound on the controlled steps.
        max_steps: The most controlled steps from one output or jump to the next.
        at_dose: Whether a value at an impulse's time is the one "before" or "after" it.
        on_error: "raise" names the member that failed; "nan" gives it NaN and a status.
        workers: The most threads to use. By default, a large batch uses every core.
        executor: A `concurrent.futures` executor or a Dask client, whose workers then share a batch.

    Returns:
        `t`, and `y` as (state, time) or (batch, state, time).
    """
    checks.keywords(unknown, (), solve)
    if callable(order):
        order = _sample(order, BatchProblem(f, span, y0), step)
    problem = FractionalProblem(f, span, y0, order, slope, args, impulses)
    options = FractionalOptions(
        rtol, atol, max_step, max_steps, on_error=on_error, workers=workers, executor=executor
    )
    settings = checked_settings(problem, method, step, options)
    after = checks.choice(at_dose, "at_dose", ("before", "after")) == "after"

    trace = problem.trace()
    if trace is None:
        problem.land_on_switches(resolved=settings.bounds_steps)
    events = problem.events()
    job = _prepared(problem, events, trace, settings, after)
    if t_eval is not None:
        times = problem.times(t_eval).copy()
    elif settings.step:
        times = _uniform_grid(problem, settings.step)
    elif problem.batched:
        times = problem.times(_graded_grid(problem, events))
    else:
        return _with_own_times(job)
    y = _run_on_executor(job, times) if executor is not None and problem.batched else _run(job, times)
    return problem.solution(times, y, job.status)


def _prepared(
    problem: FractionalProblem,
    events: EventRows | None,
    trace: Trace | None,
    settings: StepSettings,
    after: bool,
) -> FractionalJob:
    """A job that lacks only its output times."""
    job = FractionalJob(problem, trace, settings)
    job.struct.after = after
    job.struct.halt = settings.options.on_error == "raise"
    job.bind_rows(
        y=problem.y0.reshape(-1, problem.states),
        slope=problem.slope,
        order=problem.orders[0].repeat(problem.states // problem.orders.shape[2], axis=1),
        args=problem.first_args(),
    )
    if events:
        job.struct.events = events.time.shape[1]
        job.bind_rows(event_time=events.time, event_target=events.target, event_value=events.value)
    return job


def _run(job: FractionalJob, times: Floats) -> Floats:
    problem = job.problem
    y = np.empty((problem.members, problem.states, len(times)))
    job.struct.outputs = len(times)
    job.bind(times=times, out=y)
    job.run(job.grain(job.usual_steps()))
    return y


def _run_on_executor(job: FractionalJob, times: Floats) -> Floats:
    problem = job.problem
    options = job.settings.options
    y = np.empty((problem.members, problem.states, len(times)))
    settings = job.settings._replace(options=options.for_task())
    task = functools.partial(_solve_part, job.trace, settings, bool(job.struct.after), times)
    parts = executors.map_parts(task, problem.part, problem.members, y.size, options.executor, "Simulating")
    for chosen, (values, status) in parts:
        y[chosen] = values
        job.status[chosen] = status
    return y


def _solve_part(
    trace: Trace | None, settings: StepSettings, after: bool, times: Floats, problem: FractionalProblem
) -> tuple[Floats, np.ndarray]:
    job = _prepared(problem, problem.events(), trace, settings, after)
    return _run(job, times), job.status


def _with_own_times(job: FractionalJob) -> Solution:
    """One member at the solver's own times, run again if there are more than expected."""
    room = _OWN_TIMES + _OWN_TIMES_PER_EVENT * job.struct.events
    while True:
        checks.result_size(room * job.problem.states, "Give t_eval.")
        times = np.empty(room)
        job.struct.own_times = 1
        y = _run(job, times)
        count = job.struct.own_times
        if count <= room:
            return job.problem.solution(times[:count].copy(), y[..., :count].copy(), job.status)
        room = count


def _grid_steps(problem: BatchProblem, step: float) -> int:
    """The last step is a shorter one if `step` does not divide the span."""
    slack = TIE * abs(problem.end) + lib.FS_SNAP * step
    return max(math.ceil((problem.end - problem.start - slack) / step), 0)


def _uniform_grid(problem: FractionalProblem, step: float) -> Floats:
    points = _grid_steps(problem, step) + 1
    checks.result_size(points * problem.members * problem.states, "Give t_eval, or a longer step.")
    times = np.arange(points, dtype=float)
    times *= step
    times += problem.start
    times[-1] = problem.end
    return times


def _graded_grid(problem: FractionalProblem, events: EventRows | None) -> Floats:
    """Times for a whole batch: even ones, and closer ones after the start and each jump that all share."""
    jumps = events.time[0] if events and len(events.time) == 1 else ()
    edges = np.unique(np.clip([problem.start, *jumps, problem.end], problem.start, problem.end))
    graded = edges[:-1, None] + np.outer(np.diff(edges), _AFTER_JUMP)
    even = np.linspace(problem.start, problem.end, _EVEN_TIMES)
    return np.unique(np.concatenate([even, edges, graded.ravel()]))


def _sample(order: Callable[[float], ArrayLike], problem: BatchProblem, step: float | None) -> Piecewise:
    """The order at the middle of each step, which keeps the methods' accuracy."""
    if step is None:
        raise InputError(
            "An order that is a function of time needs step=. Without it, give a fracsim.Piecewise."
        )
    step = checks.positive(step, "step")
    steps = _grid_steps(problem, step)
    if steps * problem.states > MAX_EVENTS:
        raise InputError(f"An order that is a function of time allows {MAX_EVENTS:,} steps over all states.")
    starts = problem.start + step * np.arange(max(steps, 1))
    middles = (starts + np.append(starts[1:], problem.end)) / 2
    return Piecewise(starts, checks.floats([order(t) for t in middles.tolist()], "order", ndim=MAX_AXES))
