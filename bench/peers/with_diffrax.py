"""diffrax under `jax.jit`: a loss and its gradient, with the solve restarted at each dose in a `lax.scan`."""

from collections.abc import Callable
from types import SimpleNamespace

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from bench.workload import Workload

MAX_STEPS = 4096

_MATHS = SimpleNamespace(exp=jnp.exp, log=jnp.log, power=lambda x, a: jnp.maximum(x, 1e-300) ** a)


def outputs(workload: Workload, rtol: float, atol: float, forward: bool) -> Callable:
    """From one patient's parameters to their output. `forward` is the mode to differentiate it in."""
    segments = workload.segments
    longest = max(len(segment.grid) for segment in segments)
    grids = np.array([np.pad(s.grid[1:], (0, longest - len(s.grid)), mode="edge") for s in segments])
    plan = (np.array([[s.grid[0], s.bolus, s.rate] for s in segments]), grids)
    wanted = np.array([k * (longest - 1) + i for k, s in enumerate(segments) for i in range(s.count)])
    dosed = np.eye(len(workload.states))[workload.states.index(workload.dosing.state)]

    def system(y, x):
        return workload.system(_MATHS, dict(zip((*workload.states, *workload.varied), (*y, *x), strict=True)))

    def slope(t, y, args):
        x, rate = args
        ddt = system(y, x).ddt
        return jnp.stack([ddt[name] for name in workload.states]) + rate * dosed

    def solve(x):
        def cross(y, segment):
            (start, bolus, rate), grid = segment
            path = diffrax.diffeqsolve(
                diffrax.ODETerm(slope),
                diffrax.Tsit5(),
                start,
                grid[-1],
                None,
                y + bolus * dosed,
                (x, rate),
                saveat=diffrax.SaveAt(ts=grid),
                stepsize_controller=diffrax.PIDController(rtol=rtol, atol=atol),
                adjoint=diffrax.ForwardMode() if forward else diffrax.RecursiveCheckpointAdjoint(),
                max_steps=MAX_STEPS,
                throw=False,
            ).ys
            return path[-1], path

        initial = system(np.ones(len(dosed)), x).initial
        _, paths = jax.lax.scan(cross, jnp.array([initial.get(name, 0.0) for name in workload.states]), plan)
        return system(paths.reshape(-1, len(dosed))[wanted].T, x).output

    return solve
