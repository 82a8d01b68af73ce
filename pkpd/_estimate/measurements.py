"""The measurements of a study, in the form in which the likelihood reads them."""

from dataclasses import dataclass, replace

import numpy as np

from dosekit.errors import InputError
from pkpd._estimate import likelihood
from pkpd._estimate.likelihood import ByEffect, ErrorModels, Observations, Scores
from pkpd._model.specification import Quantity, Specification
from pkpd._records.doubts import check_measurements
from pkpd._records.records import Records

ERROR_PARTS = ("proportional_sd", "additive_sd", "log_sd", "lloq")


@dataclass(frozen=True)
class Measurements:
    """The records that count in the likelihood, and what the engine must give for them."""

    rows: np.ndarray
    """Where they are among the records, in grouped order."""
    before: np.ndarray
    """How many of them come before each record."""
    counts: np.ndarray
    """How many each patient has."""
    observed: Observations
    quantities: list[Quantity]
    """The measured outputs, and those parts of their errors that are not constants."""
    errors: ErrorModels

    @classmethod
    def of(cls, spec: Specification, records: Records) -> "Measurements":
        check_measurements(records, spec.covariates)
        counted = ~np.isnan(records.dv) | (records.cens != 0)
        rows = np.flatnonzero(counted)
        before = np.concatenate(([0], np.cumsum(counted)))
        observed = _observations(spec, records, rows, before[records.offsets])
        quantities, errors = _error_models(spec, np.flatnonzero(np.bincount(observed.output)).tolist())
        _check_limits(records, rows, observed, errors)
        return cls(rows, before, np.diff(observed.start), observed, quantities, errors)

    @property
    def start(self) -> np.ndarray:
        """Where each patient's measurements start, and where the last patient's end."""
        return self.observed.start

    def excerpt(self, first: int, stop: int) -> "Measurements":
        """Those of the patients from `first` up to `stop`, as if the records held no others."""
        start = self.start[first : stop + 1]
        own = slice(start[0], start[-1])
        observed = Observations(start - start[0], *(column[own] for column in self.observed[1:]))
        nothing = np.empty(0, np.int64)  # an excerpt travels without the records
        return replace(self, rows=nothing, before=nothing, counts=self.counts[first:stop], observed=observed)

    def score(
        self,
        values: np.ndarray,
        patients: np.ndarray,
        points: np.ndarray,
        factor: np.ndarray,
        rough: bool = False,
    ) -> Scores:
        """The objective of each of `patients` at its point. They must all have measurements.

        `values` has the engine's `quantities` at each one's measurements in turn, and then any sensitivities
        of them: (1 + direction, quantity, measurement). `factor` turns a point into random effects.
        `likelihood` explains the `rough` objective.
        """
        count = len(points)
        size = points.shape[1] if len(values) > 1 else 0
        out = Scores(
            score=np.zeros((count, likelihood.SCORES)),
            gradient=np.zeros((count, size)),
            information=np.zeros((count, size, size)),
        )
        by = ByEffect.zeros(len(factor))
        likelihood.score(values, patients, points, factor, self.observed, self.errors, rough, by, out)
        return out

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Four rows: each measurement or its limit, its censored side, the prediction, and any residual.

        `values` has the engine's `quantities` at every measurement: (quantity, measurement).
        """
        out = np.empty((4, len(self.rows)))
        likelihood.standardise(np.ascontiguousarray(values), self.observed, self.errors, out)
        return out

    def predictions(self, values: np.ndarray) -> np.ndarray:
        """The output that each measurement measures, from `values` as in `residuals`."""
        own = self.errors.slots[self.observed.output, likelihood.PREDICTION]
        return values[own, np.arange(len(own))]


def _observations(spec: Specification, records: Records, rows: np.ndarray, start: np.ndarray) -> Observations:
    output = records.measured_outputs(spec)[rows]
    value = records.dv[rows]
    side = records.cens[rows].astype(np.int64)
    lloq = records.lloq[rows]
    below = (value < lloq) & (side == 0)
    value[below] = lloq[below]
    side[below] = 1
    return Observations(start, output, value, side, records.other_limit[rows])


def _error_models(spec: Specification, measured: list[int]) -> tuple[list[Quantity], ErrorModels]:
    """What the engine must sample for the `measured` outputs, and where each part of their errors is."""
    quantities: list[Quantity] = []
    slots = np.full((len(spec.outputs), 1 + len(ERROR_PARTS)), likelihood.ABSENT)
    constants = np.zeros(slots.shape)
    constants[:, likelihood.LLOQ] = -np.inf
    for output in measured:
        name = spec.outputs[output]
        parts = spec.error_parts(name)
        if all(part[1] == "lloq" or spec.constant(part) == 0 for part in parts):
            raise InputError(
                f"The records measure {name!r}, but {spec.name} gives it no residual error. If they do, add "
                f'error={{"{name}": pkpd.Error(proportional_sd=...)}} to its Equations. If those rows are of '
                "another endpoint, write its output's name in DVID, or leave them out."
            )
        slots[output, likelihood.PREDICTION] = len(quantities)
        quantities.append(name)
        for part in parts:
            column = 1 + ERROR_PARTS.index(part[1])
            constant = spec.constant(part)
            if constant is None:
                slots[output, column] = len(quantities)
                quantities.append(part)
            else:
                slots[output, column] = likelihood.CONSTANT
                constants[output, column] = constant
    return quantities, ErrorModels(slots, constants)


def _check_limits(records: Records, rows: np.ndarray, observed: Observations, errors: ErrorModels) -> None:
    """A censored row without a limit takes the model's lloq. Refuse one that cannot."""
    unknown = np.isnan(observed.value)
    if not unknown.any():
        return
    unknown &= (observed.side < 0) | (errors.slots[observed.output, likelihood.LLOQ] == likelihood.ABSENT)
    if unknown.any():
        raise records.fault(
            rows[unknown.argmax()],
            "DV",
            "DV is censored, but its limit is unknown. Put the limit in DV (<0.5), in an LLOQ column, or "
            "in the model's Error(lloq=...).",
        )
