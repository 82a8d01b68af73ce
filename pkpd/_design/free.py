"""The inputs of a prepared call: what a design leaves free, each made a parameter of its job.

A dose's amount, and a `per` that the model does not know, become parameters after the model's own.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dosekit import _engine as engine
from dosekit._engine import events
from dosekit._prepared.jobs import JobInput
from dosekit._prepared.names import Catalogue
from dosekit._runtime import checks
from dosekit.errors import InputError
from pkpd._design.design import Design, Inputs
from pkpd._model.unrolling import on_occasion, unrolled

AMOUNT = "amt"


class _Free(NamedTuple):
    """What one input is."""

    name: str
    """One of the model's inputs, a dose's `per`, or `AMOUNT`."""
    dose: int | None = None
    occasion: int | None = None


class FreeInputs:
    """A design with a user's `inputs`. `occasions` is how many it has, or 0 if they are not told apart."""

    def __init__(self, design: Design, inputs: str | Sequence[str] | None, occasions: int) -> None:
        spec = design.spec
        self._design = design
        self._occasions = occasions
        self._doses = design.events.dose_rows()
        self._by_number = self._doses.number.argsort(kind="stable")
        self._number_starts = events.starts_of(np.bincount(self._doses.number))
        self._values: dict[str, float | np.ndarray] = {}
        if inputs is None:
            inputs = [name for name in spec.parameters if name not in spec.estimation.mirrors]
        self._free = self._catalogue().choose(inputs)
        self.names = {free.name for free in self._free.values() if free.dose is None}
        """Those that the model or the doses know."""
        for name in self.names.intersection(spec.categories):
            raise InputError(f"{name} is a category, and so cannot be an input. Prepare a call for each.")
        for name in self.names.intersection(spec.derivation.columns if spec.derivation else ()):
            raise InputError(f"{spec.name} carries {name} from record to record, so it cannot be an input.")

    def set_values(self, shared: Sequence[float], columns: Mapping[str, np.ndarray]) -> None:
        """Of the model's inputs; and by name, of what has a value for each patient."""
        self._values = {**dict(zip(self._design.spec.inputs, shared, strict=True)), **columns}

    def job(self, outputs: Sequence[str]) -> tuple[engine.System, engine.Job, list[JobInput]]:
        """Its patients are the design's schedules, with each input at its value as it was given."""
        design = self._unrolled()
        spec = design.spec
        patients = design.events.schedules
        values = {**dict(zip(spec.inputs, spec.values(), strict=True)), **self._values}
        positions = dict(spec.inputs)
        chosen = []
        for label, free in self._free.items():
            name = self._parameter_of(free)
            position = positions.setdefault(name, len(positions))
            is_amount = free.dose is not None or name in design.scales
            chosen.append(JobInput(label, position, 0.0 if is_amount else -np.inf))
            values[name] = self._value_of(free)

        scales = self._constant_scales(values)
        design = self._with_free_doses(self._without_columns(design), positions, scales)
        own = {j: values[name] for name, j in positions.items()}
        shared = [0.0 if np.ndim(value) else float(value) for value in own.values()]
        varying = {j: np.array(value, float) for j, value in own.items() if np.ndim(value)}
        request = design.request(outputs)
        job = design.job(Inputs(patients, shared, varying, str, scales=scales), request)
        system = replace(spec.system, layout=spec.system.layout._replace(parameters=len(positions)))
        return system, job, chosen

    def _catalogue(self) -> Catalogue[_Free]:
        spec = self._design.spec
        catalogue = Catalogue[_Free]()
        own = (*spec.parameters, *spec.covariates, *spec.effects, *filter(None, [spec.mixture]))
        for name in dict.fromkeys((*own, *self._design.scales)):
            names = [name, *(alias for alias, meant in spec.aliases.items() if meant == name)]
            if self._occasions and name in spec.iov.names:
                catalogue.add_array(names, (self._occasions,), functools.partial(_Free, name, None))
            else:
                catalogue.add(names, _Free(name))
        doses = len(self._number_starts) - 1
        catalogue.add_array([AMOUNT], (doses,), functools.partial(_Free, AMOUNT))
        return catalogue

    def _numbered(self, dose: int) -> np.ndarray:
        """Among all the doses, those that have this number within their patient's."""
        return self._by_number[self._number_starts[dose] : self._number_starts[dose + 1]]

    def _unrolled(self) -> Design:
        """With an effect for each occasion, where the inputs tell those apart."""
        spec = self._design.spec
        names = {free.name for free in self._free.values() if free.occasion is not None}
        if not names:
            return self._design
        iov = spec.iov.among([name for name in spec.iov.names if name in names])
        return self._design.under(unrolled(spec, spec.omega, iov, self._occasions))

    @staticmethod
    def _parameter_of(free: _Free) -> str:
        if free.dose is not None:
            return f"({AMOUNT} {free.dose})"  # no model's input is so named
        return free.name if free.occasion is None else on_occasion(free.name, free.occasion)

    def _value_of(self, free: _Free) -> float | np.ndarray:
        """As it was given: on a patient's first record, if it has a column."""
        design = self._design
        if free.dose is not None:
            own = self._numbered(free.dose)
            amounts = np.zeros(design.events.schedules)
            amounts[self._doses.schedule[own]] = self._doses.amount[own]
            return amounts
        rows = design.covariates
        if rows is not None and free.name in rows.names:
            return rows.values[rows.starts[:-1], rows.names.index(free.name)]
        return self._values[free.name]

    def _without_columns(self, design: Design) -> Design:
        """No event may overwrite an input."""
        rows = design.covariates
        if rows is None:
            return design
        kept = [k for k, name in enumerate(rows.names) if name not in self.names]
        fewer = rows._replace(names=tuple(rows.names[k] for k in kept), values=rows.values.take(kept, axis=1))
        return replace(design, covariates=fewer)

    def _constant_scales(self, values: Mapping[str, float | np.ndarray]) -> np.ndarray | None:
        """A job's `scales`, with 1 for those that are inputs."""
        scales = np.ones((len(self._design.scales), 1))
        for k, name in enumerate(self._design.scales):
            if name not in values:
                raise InputError(f"A dose is per {name!r}. Give that in subjects, or name it in inputs.")
            if name not in self.names:
                scales[k] = checks.floats(
                    self._design.spec.shown(name, np.asarray(values[name])), f"per={name}", minimum=0
                )
        return scales if len(scales) else None

    def _with_free_doses(
        self, design: Design, positions: Mapping[str, int], scales: np.ndarray | None
    ) -> Design:
        """With each dose that an input sizes as a multiple of that parameter."""
        doses = self._doses
        factor = doses.amount.copy()
        parameter = np.full(len(factor), -1)
        for k, name in enumerate(design.scales):
            if name in self.names:
                parameter[doses.scale == k] = positions[name]
        for label, free in self._free.items():
            if free.dose is None:
                continue
            own = self._numbered(free.dose)
            if (parameter[own] >= 0).any():
                per = design.scales[doses.scale[own][0]]
                raise InputError(f"{label} is per {per}, and only one of the two can be an input.")
            parameter[own] = positions[self._parameter_of(free)]
            scale = doses.scale[own][0]
            factor[own] = 1.0 if scales is None or scale == events.UNSCALED else scales[scale, 0]
        sized = parameter >= 0
        given = design.events.by_parameters(doses.row[sized], factor[sized], parameter[sized])
        return replace(design, schedules=design.schedules.following(given))
