"""The engine's jobs as prepared problems."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dosekit import _engine as engine
from dosekit._native import ffi, lib
from dosekit._prepared.contract import NativeEntry, PreparedProblem
from dosekit._prepared.native import address_of
from dosekit._runtime import checks
from dosekit.errors import InputError

MAX_DIRECTIONS = 500
"""Each is another copy of the equations to compile and to solve, and more of the engine's stack."""

_ORDINARY_SIZE = 1e3
_SIZE_STEP = 16.0


@dataclass(frozen=True)
class JobInput:
    """One of a prepared call's inputs, as a parameter of the job."""

    name: str
    position: int
    lowest: float = -np.inf
    unit: float = 1.0
    """How much of it is 1 to the job."""


class JobProblem(PreparedProblem):
    """A member is the job's one patient or, if it has `ids`, all of them.

    Args:
        one_output: Whether the values have no axis for the outputs.
        place: For each of the job's samples, its position among the values. By default they are in order.
        own_inputs: Whether each of the patients has inputs of their own.
    """

    def __init__(
        self,
        system: engine.System,
        job: engine.Job,
        inputs: Sequence[JobInput],
        options: engine.Options,
        *,
        one_output: bool = False,
        ids: np.ndarray | None = None,
        place: np.ndarray | None = None,
        own_inputs: bool = False,
    ) -> None:
        self._system = system
        self._job = job._replace(samples=job.samples.copy(), name_of=str)  # nothing that is the user's
        self._chosen = tuple(inputs)
        self._ids = ids
        self._place = place
        self.options = options
        self.inputs = tuple(each.name for each in inputs)
        self.parts = job.patients
        self.in_parts = ids is not None

        self._outputs = system.layout.states if job.request.outputs is None else len(job.request.outputs)
        self.shape = (len(job.samples),) if one_output else (self._outputs, len(job.samples))
        checks.result_size(self._outputs * len(job.samples), "Ask for fewer times.")
        each_patient = np.empty((job.patients, len(inputs)))
        for k, each in enumerate(inputs):
            each_patient[:, k] = job.varying.get(each.position, job.parameters[each.position]) * each.unit
        if own_inputs:
            assert job.sample_start is not None
            self.defaults = each_patient
            self.part_of = np.arange(job.patients).repeat(np.diff(job.sample_start))
            if place is not None:
                self.part_of[place] = self.part_of.copy()
        else:
            self.defaults = np.where((each_patient == each_patient[0]).all(axis=0), each_patient[0], np.nan)

    def entry(self, derivatives: bool) -> NativeEntry:
        positions = [each.position for each in self._chosen]
        job = self._job_for(derivatives)
        frozen = engine.Frozen(self._system, job, self.options, positions)
        native = frozen.native
        member = ffi.new("dk_frozen_member *")
        member.frozen = frozen.c
        member.outputs = self._outputs
        member.samples = self.shape[-1]
        member.place = native.integers(self._place)
        member.own_inputs = self.part_of is not None
        member.lowest = native.doubles(np.array([each.lowest for each in self._chosen]))
        units = np.array([each.unit for each in self._chosen])
        per = units * (job.request.direction_sizes or 1)
        member.unit = native.doubles(units) if (units != 1).any() else ffi.NULL
        member.per = native.doubles(per) if (per != 1).any() else ffi.NULL
        function = address_of(ffi.addressof(lib, "dk_frozen_entry"))
        return NativeEntry(function, address_of(member), (member, frozen), frozen.cost)

    def explain(self, x: np.ndarray, derivatives: bool, name: str) -> None:
        job = self._job_for(derivatives)
        varying = dict(job.varying)
        for each, values in zip(self._chosen, x.T, strict=True):
            if values.min() < each.lowest:
                raise InputError(
                    f"{name}: {each.name} must be at least {each.lowest:g}, but it is {values.min():g}."
                )
            varying[each.position] = np.broadcast_to(values / each.unit, job.patients)
        ids = self._ids
        job = job._replace(
            varying=varying, name_of=lambda k: name if ids is None else f"{name}, for ID {ids[k]},"
        )
        engine.run(self._system, job, replace(self.options, on_error="raise"))

    def _job_for(self, derivatives: bool) -> engine.Job:
        if not derivatives:
            return self._job
        if len(self._chosen) > MAX_DIRECTIONS:
            raise InputError(
                f"inputs has {len(self._chosen):,} names, and derivatives take at most {MAX_DIRECTIONS}."
            )
        directions = tuple(each.position for each in self._chosen)
        amounts = self._job.events.parameters
        typical = abs(self.defaults).reshape(-1, len(directions)).max(axis=0).tolist()
        sizes = tuple(1.0 if j in amounts else _size_of(x) for j, x in zip(directions, typical, strict=True))
        request = self._job.request._replace(
            directions=directions, direction_sizes=sizes, by_amounts=bool(amounts)
        )
        return self._job._replace(request=request)


def _size_of(typical: float) -> float:
    """The change in an input by which its derivatives are best solved.

    Their error is controlled beside the states'. By a rate of 1e-8 they would be huge, and would take several
    times the steps for no gain. It is a round power of 2, so that similar problems share their compiled code.
    """
    if not typical > 0 or 1 / _ORDINARY_SIZE <= typical <= _ORDINARY_SIZE:
        return 1.0
    return _SIZE_STEP ** round(math.log(typical, _SIZE_STEP))
