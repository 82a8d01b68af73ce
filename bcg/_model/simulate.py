"""Simulation of a population."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bcg._model.model import STATES, TUMOUR
from bcg._model.population import Courses, Parameters, Population, ProtocolsLike
from bcg._model.solve import Readout, solve
from dosekit import _engine as engine
from dosekit._runtime import checks
from dosekit._runtime.executors import Scheduler
from dosekit.errors import InputError, check_names

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure


class SimulationOptions(TypedDict, total=False):
    """The engine's, but for `atol`, which depends on the form of the equations."""

    rtol: float
    max_step: float | None
    max_steps: int
    method: str
    on_error: str
    workers: int | None
    executor: Scheduler | None


OPTIONS = tuple(SimulationOptions.__annotations__)
_OUTPUTS = (*STATES, "burden")
_BANDS = (5, 25, 75, 95)


@dataclass(frozen=True, repr=False, eq=False)
class Course:
    """A population's time courses. `course["Tu"]` is a state, of shape (patient, time)."""

    times: np.ndarray
    values: Mapping[str, np.ndarray]
    status: np.ndarray
    """For each patient, 0 or the `dosekit.ode.Status` of its failure."""

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.values:
            check_names([name], _OUTPUTS, "state")
            if name == "burden" and self._has_tumour:
                return self["Ti"] + self["Tu"]
            raise InputError(f"{name} was not computed. Add it to outputs.")
        return self.values[name]

    def __len__(self) -> int:
        return len(self.status)

    def __repr__(self) -> str:
        return f"<Course of {len(self):,} patients at {len(self.times):,} times>"

    @property
    def _has_tumour(self) -> bool:
        return "Ti" in self.values and "Tu" in self.values

    @property
    def burden(self) -> np.ndarray:
        """All tumour cells, Ti + Tu."""
        return self["burden"]

    def to_frame(self) -> "pd.DataFrame":
        """One row for each patient and time: patient (from 0), day, and a column for each output."""
        import pandas as pd

        names = [*self.values, "burden"] if self._has_tumour else list(self.values)
        patient = np.repeat(np.arange(len(self)), len(self.times))
        day = np.tile(self.times, len(self))
        return pd.DataFrame({"patient": patient, "day": day, **{name: self[name].ravel() for name in names}})

    def plot(self, *names: str) -> "Figure":
        """The median and the spread of each of `names`, by default of every output, as a plotly figure."""
        from dosekit._app.report import add_band, plot

        figure = plot(x="Day", y="Cells", log_y=True)
        bands = _BANDS if len(self) > 1 else ()
        for series, name in enumerate(names or self.values):
            add_band(figure, self.times, self[name], name=name, series=series, percentiles=bands)
        return figure


def simulate(
    protocol: ProtocolsLike,
    times: ArrayLike,
    tumour: ArrayLike = TUMOUR,
    *,
    parameters: Parameters | None = None,
    outputs: str | Sequence[str] = STATES,
    at_dose: str = "before",
    **options: Unpack[SimulationOptions],
) -> Course:
    """Simulate patients from day 0.

    Args:
        protocol: A `Protocol`, one of the names in `PROTOCOLS`, or None; or one of these for each patient.
        times: The sorted days on which to report.
        tumour: Tumour cells at day 0, up to 1e12: a number, or one for each patient.
        parameters: Values in place of `PARAMETERS`, each a number or one for each patient. A rate may also
            be a function of time, or a pair (values, function), which stands for their product. Four more
            add terms: "p3u", a separate kill rate for Tu; "source", of immune cells a day; "capacity", for
            logistic tumour growth; and "extinction", the count below which the tumour is gone for good.
        outputs: Which of the states and "burden" to keep. Fewer need less memory.
        at_dose: Whether B at an instillation's time is the value "before" it or "after" it.
        **options: `rtol` (1e-6), `max_step`, `max_steps`, `method` ("auto", "explicit" or "stiff"),
            `on_error` ("raise" or "nan"), `workers` and `executor`.
    """
    checks.keywords(options, OPTIONS, simulate)
    settings = engine.Options(**options)
    courses = Courses.of(protocol)
    readout = readout_of(times, outputs, at_dose)
    population = Population.of(tumour, parameters, courses)
    population.check_schedules(readout.end)
    solved = solve(population, courses, readout, settings, tighten=True)
    return Course(readout.times, dict(zip(readout.outputs, solved.values, strict=True)), solved.status)


def readout_of(times: ArrayLike, outputs: str | Sequence[str], at_dose: str) -> Readout:
    """From the users' arguments."""
    times = checks.times(times, "times").copy()
    if times[0] < 0:
        raise InputError(f"times must be at least 0, the start of treatment, but the first is {times[0]:g}.")
    names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    check_names(names, _OUTPUTS, "output")
    if not names:
        raise InputError("outputs is empty.")
    return Readout(times, names, order=engine.Order.of(at_dose))
