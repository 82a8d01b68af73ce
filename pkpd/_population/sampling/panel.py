"""Some subjects of one stratum, in one class of a mixture: all that needs their records and the model."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from dosekit import _engine as engine
from dosekit._native import lib
from dosekit._runtime.lazy import cached_property
from dosekit.errors import SolverError
from pkpd._design.design import Inputs
from pkpd._estimate._search.lowest import lowest
from pkpd._estimate._search.state import VALUE
from pkpd._estimate.measurements import Measurements
from pkpd._estimate.problem import CHUNK, Problem
from pkpd._population.conditional.rivals import prior_of
from pkpd._population.population import Stratum
from pkpd._population.sampling.coupling import Standpoint
from pkpd._population.sampling.draws import Draws, Proposals
from pkpd._population.space.formulas import Formulas
from pkpd._population.space.space import Position

MODE_TRIALS = 30
"""The most trial points of a search from a nearby start. A proposal needs only a rough mode."""
RECORD_NANOSECONDS = 30
"""About what a dose or a measurement adds to a run."""


@dataclass(frozen=True, eq=False)
class SubjectPanel:
    """It holds only its own subjects' data, and pickles, so that an executor's worker can take it."""

    stratum: Stratum
    data: Measurements
    ids: np.ndarray
    """This and `known` have an entry for each schedule of the stratum's design."""
    known: dict[str, np.ndarray]
    """The effects that columns set."""
    class_number: int
    mu: Formulas
    columns: dict[int, np.ndarray]
    """What `mu` reads, for each subject."""
    is_loose: np.ndarray
    """For each parameter, whether the likelihood sees it other than through a mu."""
    spreads: dict[int, list[int]]
    """As `StudyPopulation.plain_spreads`."""
    options: engine.Options

    def __len__(self) -> int:
        return len(self.stratum.subjects)

    def __getstate__(self) -> dict[str, object]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def standpoint(self, position: Position) -> Standpoint:
        factor, factor_slopes = self.stratum.factor_at(position)
        own, own_slopes = self.mu.at(position.values, self._captured, self.columns, len(self))
        mu = np.zeros((len(self), len(factor)))  # the effects of occasions come last, and have none
        mu_slopes = np.zeros((*mu.shape, len(position.coordinates)))
        mu[:, : self.mu.size] = own
        with np.errstate(invalid="ignore"):
            mu_slopes[:, : self.mu.size] = own_slopes @ position.value_slopes
        return Standpoint(*position[:3], factor, factor_slopes, mu, mu_slopes)

    def mu_at(self, values: np.ndarray) -> np.ndarray:
        """(point, subject, effect), from the parameters' `values` at each point."""
        mu = np.zeros((len(values), len(self), len(self.stratum.effects)))
        for row, own in zip(mu, values, strict=True):
            row[:, : self.mu.size] = self.mu.at(own, self._captured, self.columns, len(self))[0]
        return mu

    def spans(self, count: int) -> Iterator[tuple[slice, "Deviances"]]:
        """The subjects in parts whose `count` draws fit a processor's cache, and a way to run each."""
        subjects = self.stratum.subjects
        numbers = count * (self._values_a_run + len(self.stratum.effects))
        size = min(max(CHUNK // numbers, 1), len(self))
        batch = engine.Batch(self.frozen, size * count)
        for first in range(0, len(self), size):
            span = slice(first, min(first + size, len(self)))
            yield span, Deviances(self, batch, subjects[span].repeat(count))

    def approximation(self, here: Standpoint, starts: np.ndarray | None) -> Proposals:
        """The normal one at the mode beside each start, or else at the lowest. Failing that, the prior."""
        problem = self.problem(here)
        identity = np.eye(len(here.factor))
        if not problem.size:
            return Proposals(np.zeros(here.mu.shape), np.tile(identity, (len(self), 1, 1)))
        # The problem's points have their own signs, and leave out any direction that has no variance.
        to_point = np.linalg.lstsq(problem.factor, here.factor[problem.varies[: len(identity)]])[0]
        subjects = self.stratum.subjects
        room = max(CHUNK // (self._values_a_run * (1 + len(identity))), len(self))
        if starts is None:
            found = lowest(problem, subjects, None, None, room)
        else:
            found = lowest(problem, subjects, 1, MODE_TRIALS, room, starts @ to_point.T)
        is_found = np.isfinite(found.score[:, VALUE]) & np.isfinite(found.information).all(axis=(1, 2))
        gained = np.where(is_found[:, None, None], found.information - np.eye(problem.size), 0)
        mean = np.where(is_found[:, None], found.point, 0) @ to_point
        return Proposals(mean, _root_of_inverse(identity + to_point.T @ gained @ to_point))

    def problem(self, here: Standpoint) -> Problem:
        """The posteriors, as `estimate` has them."""
        omega, centre = prior_of(self.stratum, here.factor, self.known, len(self.ids))
        values = [*here.values.tolist(), *self._inputs[len(here.values) :]]
        return Problem(self.stratum.design, self.data, self.ids, values, omega, centre, self._forgiving)

    def failure(self, here: Standpoint, subject: int) -> str:
        """Why no draw of a subject, by its place in the panel, has any likelihood."""
        patient = self.stratum.subjects[subject]
        problem = self.problem(here)
        inputs = problem.inputs(np.array([patient]), np.zeros((1, problem.size)))
        try:
            self.stratum.design.sample(inputs, self.data.quantities, replace(self.options, on_error="raise"))
        except SolverError as error:
            return str(error)
        return (
            f"The model rules out a measurement of ID {self.ids[patient]}, whatever the random effects: "
            "drug where the prediction is 0 with no additive error, say, or a likelihood of 0. Add "
            "additive_sd, start from other values, or set MDV to 1 there."
        )

    @cached_property
    def frozen(self) -> engine.Frozen:
        design = self.stratum.design
        positions = design.spec.inputs
        varying = {positions[name]: column for name, column in self.known.items()}
        job = design.job(
            Inputs(len(self.ids), self._inputs, varying, str), design.request(self.data.quantities)
        )
        effects = [positions[name] for name in self.stratum.effects]
        return engine.Frozen(design.spec.system, job, self.options, effects)

    @cached_property
    def nanoseconds(self) -> float:
        """About how long one run of each subject takes."""
        measurements = self.data.counts[self.stratum.subjects].sum()
        return float(
            len(self) * self.frozen.cost
            + RECORD_NANOSECONDS * (measurements + self.stratum.design.events.size / lib.DK_ROW_COLUMNS)
        )

    @cached_property
    def _inputs(self) -> list[float]:
        spec = self.stratum.design.spec
        values = spec.values()
        if spec.mixture:
            values[spec.inputs[spec.mixture]] = float(self.class_number)
        return values

    @cached_property
    def _forgiving(self) -> engine.Options:
        return replace(self.options, on_error="nan")

    @cached_property
    def _values_a_run(self) -> int:
        return int(self.data.counts[self.stratum.subjects].max()) * len(self.data.quantities)

    @property
    def _captured(self) -> list[float]:
        return self.stratum.design.spec.tape.captured


class Deviances:
    """-2 ln likelihood at some subjects' draws. A change of residual SDs alone does not run the model."""

    def __init__(self, panel: SubjectPanel, batch: engine.Batch, whose: np.ndarray) -> None:
        self._panel = panel
        self._batch = batch
        self._whose = whose
        self._inputs: tuple[object, ...] = ()
        batch.original[: len(whose)] = whose

    def __call__(
        self, draws: Draws, values: np.ndarray, offsets: np.ndarray, matrix: np.ndarray
    ) -> np.ndarray:
        """(subject, draw), at the parameters' `values` and with eta = offsets + matrix z."""
        spreads = self._panel.spreads
        others = [value for j, value in enumerate(values.tolist()) if j not in spreads]
        inputs = (
            draws,
            others,
            (offsets + 0.0).tobytes(),
            (matrix + 0.0).tobytes(),
        )  # the sums make -0 into 0
        if inputs == self._inputs:
            for j, quantities in spreads.items():
                self._sampled[quantities] = values[j]
        else:
            self._batch.parameters[: len(values)] = values
            draws.map_into(offsets, matrix, self._batch.inputs)
            self._sampled: np.ndarray = self._batch.run(len(self._whose))
            self._inputs = inputs
        return self._panel.data.deviances(self._sampled, self._whose).reshape(-1, draws.count)


def _root_of_inverse(information: np.ndarray) -> np.ndarray:
    """A lower triangular one, for matrices that are at least the identity but may be too steep to invert."""
    curvatures, axes = np.linalg.eigh(information)
    root = axes / np.sqrt(np.maximum(curvatures, 1))[:, None]
    return np.asarray(np.linalg.qr(root.swapaxes(1, 2), mode="r")).swapaxes(1, 2)
