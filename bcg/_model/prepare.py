"""Prepared calls: a course of BCG as a fast function of some parameters and doses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from bcg._model import roots
from bcg._model.model import MAX_TUMOUR, OPTIONAL, PARAMETERS, STATES, TUMOUR, VARIED, Quantity
from bcg._model.population import Parameters, Population, is_too_large
from bcg._model.protocol import FULL_DOSE, Protocol, ProtocolLike, as_protocol
from bcg._model.simulate import OPTIONS, SimulationOptions, readout_of
from bcg._model.solve import IN_LOGARITHMS, Readout, job_of, needs_logarithms, system_for, tolerances
from dosekit import _compiler as compiler
from dosekit import _engine as engine
from dosekit._prepared.choice import Choice, ChoiceProblem
from dosekit._prepared.jobs import JobInput, JobProblem
from dosekit._prepared.names import Catalogue
from dosekit._prepared.prepared import Prepared
from dosekit._runtime import checks
from dosekit.errors import InputError

DOSES = "doses"

_UNUSABLE = -1
"""In place of a tier, for inputs that `simulate` would refuse."""
_UNSET = {"capacity": MAX_TUMOUR}
"""An optional parameter's default when it is only named as an input: next to no effect. The others are 0."""


def prepare(
    protocol: ProtocolLike,
    times: ArrayLike,
    tumour: float = TUMOUR,
    *,
    inputs: str | Sequence[str] = VARIED,
    output: str | Sequence[str] = STATES,
    parameters: Parameters | None = None,
    at_dose: str = "before",
    **options: Unpack[SimulationOptions],
) -> Prepared:
    """One patient's course, as a fast and differentiable function of `inputs`. Its values are `simulate`'s.

    Args:
        inputs: The names along the last axis of `x`: parameters, "tumour", and "doses[0]" for the bacteria in
            the first instillation. "doses" stands for all of those. By default, the 13 rates.
        output: A state or "burden", for values of shape (time,), or a list, for (output, time).
        protocol, times, tumour, parameters, at_dose: As in `simulate`, for one patient.
        **options: As in `simulate`, but for `executor`.
    """
    checks.keywords(options, OPTIONS, prepare)
    course = as_protocol(protocol)
    readout = readout_of(times, output, at_dose)
    catalogue = Catalogue[int | None]()
    for name in (*PARAMETERS, *OPTIONAL, "tumour"):
        catalogue.add([name], None)
    catalogue.add_array([DOSES], (len(course),), int)
    chosen = catalogue.choose(inputs)

    population = Population.of(tumour, parameters)
    if unset := {name: _UNSET.get(name, 0.0) for name in OPTIONAL if name in chosen}:
        population = Population.of(tumour, {**unset, **(parameters or {})})
    if population.count > 1:
        raise InputError(
            f"prepare takes one patient, but tumour or parameters has {population.count}. Name what differs "
            "between patients in inputs, and call the result with a batch."
        )
    population.check_schedules(readout.end)
    return Prepared(_PreparedCourse(population, course, readout, engine.Options(**options), chosen, output))


class _PreparedCourse(ChoiceProblem):
    """Each member's own inputs choose their tier, as in `solve`. All are watched for their peak.

    Args:
        chosen: The inputs by name, each with its instillation if it is a dose.
    """

    def __init__(
        self,
        population: Population,
        course: Protocol,
        readout: Readout,
        options: engine.Options,
        chosen: Mapping[str, int | None],
        output: str | Sequence[str],
    ) -> None:
        self._population = replace(
            population, schedules={}
        )  # functions of time may not pickle, or may change
        self._course = course
        self._readout = readout
        self._chosen = chosen
        self.options = options
        self.inputs = tuple(chosen)
        given = [population.values[name] if k is None else course.doses[k] for name, k in chosen.items()]
        self.defaults = np.array(given, float)
        self.shape = (*([] if isinstance(output, str) else [len(readout.outputs)]), readout.samples)

        self._always_in_logarithms = needs_logarithms(population)
        self._in_logarithms = system_for(population, IN_LOGARITHMS) if population.schedules else None
        names = [("p", j) for j in range(len(chosen))]
        tier = compiler.trace(self._tier, lambda function, x: [function(x)], names)
        self.choice = Choice(tier, readout.samples, roots.LARGEST_BURDEN, IN_LOGARITHMS)

    def option(self, number: int) -> JobProblem:
        population = self._population
        system = self._in_logarithms or system_for(population, number)
        names = list(population.values)
        instillations = [k for k in self._chosen.values() if k is not None]
        inputs = [
            JobInput(name, names.index(name), 0.0)
            if k is None
            else JobInput(name, len(names) + instillations.index(k), 0.0, FULL_DOSE)
            for name, k in self._chosen.items()
        ]
        doses = self._course.boluses
        rows = doses.dose_rows().row[instillations]
        doses = doses.by_parameters(rows, 1.0, len(names) + np.arange(len(rows)))
        job = job_of(population, doses, self._readout._replace(outputs=("peak", *self._readout.outputs)))
        job = job._replace(
            parameters=job.parameters + (self._course.doses[instillations] / FULL_DOSE).tolist()
        )
        system = replace(system, layout=system.layout._replace(parameters=len(job.parameters)))
        return JobProblem(system, job, inputs, tolerances(self.options, number))

    def explain(self, x: np.ndarray, derivatives: bool, name: str) -> None:
        values, doses = self._at(x.tolist())
        tumour = values.pop("tumour")
        try:
            Protocol(self._course.days, np.array(doses))
            Population.of(tumour, values)
        except InputError as reason:
            raise InputError(f"{name}: {reason}") from None
        self.option(IN_LOGARITHMS).explain(x, derivatives, name)

    def _at(self, x: Sequence[Quantity]) -> tuple[dict[str, Quantity], list[Quantity]]:
        """The patient's values and doses, with these inputs."""
        values = dict(self._population.values)
        doses = self._course.doses.tolist()
        for (name, k), value in zip(self._chosen.items(), x, strict=True):
            if k is None:
                values[name] = value
            else:
                doses[k] = value
        return values, doses

    def _tier(self, x: Sequence[Quantity]) -> Quantity:
        """For the compiler. Negative inputs are left to the options, which refuse them."""
        values, doses = self._at(x)
        tier: Quantity = IN_LOGARITHMS
        if not self._always_in_logarithms:
            tier = roots.traced_severity(values, len(doses), sum(doses), otherwise=IN_LOGARITHMS)
        unusable = (values["Hm"] <= 0) | (values.get("capacity", 1) <= 0)
        return np.where(unusable | is_too_large(values["tumour"], values["Hm"]), _UNUSABLE, tier)
