"""The patients of a population fit, ready to be solved again at their estimates or at none."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from dosekit._runtime.lazy import cached_property
from pkpd._design.covariates import Redraws
from pkpd._design.design import Design, Inputs, Reading
from pkpd._design.individual import known_effects
from pkpd._estimate.measurements import Described, Measurements
from pkpd._estimate.occasions import Occasions
from pkpd._model.unrolling import unrolled
from pkpd._population.question import Estimates


class Linearised(NamedTuple):
    """The measurements of some patients who have the same random effects, to first order in those."""

    rows: np.ndarray
    """Their positions among all the measurements."""
    slopes: np.ndarray
    """(effect, row): the derivatives of the predictions."""
    factor: np.ndarray
    """The Cholesky factor of the effects' covariance."""
    effects: np.ndarray
    """(row, effect): the estimates, less their means."""


class FittedPatients:
    """In a mixture, each patient is in their most probable class."""

    def __init__(self, found: Estimates) -> None:
        question = found.question
        self.found = found
        self.spec = spec = found.spec
        self.records = records = question.records
        self.options = replace(question.options, on_error="nan", executor=None)
        self.omega = spec.omega
        """Given the effects that columns set."""
        self.centre = np.zeros(found.subjects.eta.shape)
        """(patient, effect): the means that go with `omega`."""
        if known := known_effects(spec, records, None, question.individual):
            centre, self.omega = spec.omega.conditional(known, len(records.ids))
            self.centre = centre.T
        self.iov = spec.iov.among([name for name in spec.iov.names if name not in question.individual])
        self.occasions = None
        if self.iov.matrix.any():
            self.occasions = Occasions(spec.name, records, question.occasions or spec.occasions)
        numbers = None if self.occasions is None else self.occasions.of_record
        self.reading = Reading(question.carry, question.individual, numbers)
        self.classes = found.subjects.classes.argmax(axis=1) + 1

    @property
    def settings(self) -> dict[str, Any]:
        """Keywords with which `estimate` and `simulate_records` treat the records as the fit did."""
        question = self.found.question
        reading = {
            "carry": question.carry,
            "individual": question.individual,
            "occasions": question.occasions,
        }
        return reading | {part.name: getattr(self.options, part.name) for part in fields(self.options)}

    @cached_property
    def data(self) -> Measurements:
        return Measurements.of(self.spec, self.records)

    @cached_property
    def owners(self) -> np.ndarray:
        """Whose each measurement is, as a position among the IDs."""
        return self.records.patient[self.data.rows]

    @cached_property
    def outputs(self) -> list[str]:
        """Those that are measured."""
        return [self.spec.outputs[k] for k in np.unique(self.data.observed["output"])]

    @cached_property
    def periods(self) -> Design:
        """A schedule from each reset to the next, for reading between the records."""
        return Design.of_records(self.spec, self.records, self.reading, by_period=True)

    @cached_property
    def kappa(self) -> np.ndarray:
        """(entry of `occasions`, effect of `iov`)"""
        return self.found.subjects.kappa[:, [self.spec.iov.names.index(name) for name in self.iov.names]]

    def inputs(self, design: Design, own: bool) -> Inputs:
        """For each schedule of a design, its patient's `own` effects, or else the typical ones."""
        spec = design.spec
        patients = design.patients
        eta = self.found.subjects.eta if own else self.centre
        varying = {spec.inputs[name]: eta[patients, k] for k, name in enumerate(self.omega.names)}
        if spec.mixture:
            varying[spec.inputs[spec.mixture]] = self.classes[patients].astype(float)
        inputs = Inputs(
            len(patients), spec.values(), varying, lambda k: f"ID {self.records.ids[patients[k]]}"
        )
        if not own or self.occasions is None:
            return inputs
        starts = self.occasions.start[patients]
        return inputs._replace(
            redraws=Redraws(self.iov.names, lambda k, occasion: self.kappa[starts[k] + occasion])
        )

    def described(self, own: bool, shift: np.ndarray | None = None) -> Described:
        """The measurements beside their distributions. A `shift` is added to each patient's effects."""
        inputs = self.inputs(self._design, own)
        if shift is not None:
            positions = [self.spec.inputs[name] for name in self.omega.names]
            moved = {j: inputs.varying[j] + step for j, step in zip(positions, shift, strict=True)}
            inputs = inputs._replace(varying={**inputs.varying, **moved})
        return self.data.residuals(self._design.sample(inputs, self.data.quantities, self.options).values)

    def linearised(self, own: bool) -> Iterator[Linearised]:
        """Around the patients' `own` effects, or the typical ones."""
        for patients, design, effects in self._strata():
            omega = design.spec.omega
            varies = omega.matrix.diagonal() > 0
            names = [name for name, used in zip(omega.names, varies, strict=True) if used]
            inputs = self.inputs(design, own)._replace(redraws=None)
            if own:
                size = len(self.omega.names)
                by_occasion = zip(omega.names[size:], effects.T[size:], strict=True)
                more = {design.spec.inputs[name]: np.ascontiguousarray(x) for name, x in by_occasion}
                inputs = inputs._replace(varying={**inputs.varying, **more})
            rows = np.flatnonzero(np.isin(self.owners, patients))
            by_row = effects[:, varies].repeat(self.data.counts[patients], axis=0) * own
            yield Linearised(
                rows, self._slopes(design, inputs, names, rows), omega.among(names).square_factor(), by_row
            )

    @cached_property
    def _design(self) -> Design:
        return Design.of_records(self.spec, self.records, self.reading).only_at(
            self.data.rows, self.data.before
        )

    def _strata(self) -> Iterator[tuple[np.ndarray, Design, np.ndarray]]:
        """Patients with the same effects, once each occasion has its own; and those, less their means."""
        eta = self.found.subjects.eta - self.centre
        measured = self.data.counts > 0
        if (occasions := self.occasions) is None:
            design = self._design.take(np.flatnonzero(measured))
            yield design.patients, design.under(replace(self.spec, omega=self.omega)), eta[measured]
            return
        for room in np.unique(occasions.room[measured]).tolist():
            patients = np.flatnonzero(measured & (occasions.room == room))
            entries = occasions.start[patients, None] + np.arange(room)
            used = entries < occasions.start[patients + 1, None]
            kappa = self.kappa[entries * used] * used[..., None]
            design = self._design.take(patients).under(unrolled(self.spec, self.omega, self.iov, room))
            yield patients, design, np.hstack([eta[patients], kappa.reshape(len(patients), -1)])

    def _slopes(self, design: Design, inputs: Inputs, effects: Sequence[str], rows: np.ndarray) -> np.ndarray:
        if not effects:
            return np.empty((0, len(rows)))
        values = design.sample(inputs, self.outputs, self.options, directions=effects).values
        output = np.searchsorted(np.unique(self.data.observed["output"]), self.data.observed["output"][rows])
        return values.reshape(1 + len(effects), len(self.outputs), -1)[1:, output, np.arange(len(rows))]
