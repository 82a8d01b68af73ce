"""A design and its measurements, ready to be scored at any random effects."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from dosekit import _engine as engine
from dosekit._engine.native import raise_if_given_up
from dosekit._native import lib
from dosekit._runtime import parallel
from dosekit._runtime.lazy import cached_property
from dosekit.errors import SolverError
from pkpd._design.design import Design, Inputs
from pkpd._estimate._search.state import Positions
from pkpd._estimate.measurements import Measurements
from pkpd._estimate.native import NativePosterior, doubles, integers
from pkpd._model.effects import Omega
from pkpd._model.unrolling import unrolled

CHUNK = 400_000
"""About how many numbers a chunk of patients works on at a time: 3 MB, which stays in a processor's cache."""


@dataclass(frozen=True, eq=False)
class Problem:
    """The posterior of each patient, over standard normal points z: eta = centre + factor z.

    Where a patient's class is not known, an estimate or a draw has it as one more coordinate, after z.
    """

    design: Design
    """Sampled at the measurements."""
    measurements: Measurements
    ids: np.ndarray
    values: list[float]
    """Of the model's inputs, where nothing else sets them."""
    omega: Omega
    """The covariance of the prior."""
    centre: np.ndarray | None
    """(effect, patient): the prior's mean, unless it is 0."""
    options: engine.Options
    held_sds: np.ndarray | None = None
    """(measurement,): SDs in place of the model's, as FOCE without interaction has. A 0 keeps the model's."""

    def __getstate__(self) -> dict[str, object]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @cached_property
    def varies(self) -> np.ndarray:
        """For each effect, whether its variance is above 0."""
        return self.omega.matrix.diagonal() > 0

    @cached_property
    def effects(self) -> tuple[str, ...]:
        """Those that vary."""
        return tuple(name for name, varies in zip(self.omega.names, self.varies, strict=True) if varies)

    @cached_property
    def factor(self) -> np.ndarray:
        """(effect that varies, dimension). Effects with a correlation of 1 share a dimension."""
        square = self.omega.square_factor()
        return np.ascontiguousarray(square[self.varies][:, square.diagonal() > 0])

    @property
    def size(self) -> int:
        """The dimensions of a point."""
        return self.factor.shape[1]

    @cached_property
    def has_corners(self) -> bool:
        """Whether the objective may have corners or jumps. A minimum can lie between any two of them."""
        spec = self.design.spec
        negative = {name for name, value in zip(spec.parameters, self.values, strict=False) if value < 0}
        if (rows := self.design.covariates) is not None:
            negative.update(name for name, x in zip(rows.names, rows.values.T, strict=True) if (x < 0).any())
        return spec.has_corners(self.effects, self.measurements.quantities, negative)

    @cached_property
    def forgiving(self) -> engine.Options:
        """Options under which a patient who fails gets NaN."""
        return replace(self.options, on_error="nan")

    def effects_at(self, patients: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Every random effect (point, effect), for each of `patients` at its point."""
        effects = np.zeros((len(points), len(self.varies)))
        effects[:, self.varies] = self._deviations(points).T
        return effects if self.centre is None else effects + self.centre[:, patients].T

    def classes_at(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The class at each point, under its name, if the points have one."""
        return {str(self.design.spec.mixture): points[:, -1]} if points.shape[1] > self.size else {}

    def typical(self, points: np.ndarray) -> np.ndarray:
        """The points at which the effects have the prior's mean, in the same classes."""
        return np.where(np.arange(points.shape[1]) < self.size, 0.0, points)

    def inputs(
        self, patients: np.ndarray, points: np.ndarray, schedule_of: np.ndarray | None = None
    ) -> Inputs:
        """Each of `patients` at its point. By default, a design must have a schedule for every patient."""
        if self.centre is None:
            effects = zip(self.effects, self._deviations(points), strict=True)
        else:
            effects = zip(self.omega.names, self.effects_at(patients, points).T, strict=True)
        positions = self.design.spec.inputs
        varying = dict(effects) | self.classes_at(points)
        return Inputs(
            len(patients),
            self.values,
            {positions[name]: column for name, column in varying.items()},
            lambda k: f"ID {self.ids[patients[k]]}",
            patients if schedule_of is None else schedule_of,
        )

    def score(self, patients: np.ndarray, points: np.ndarray, *, slopes: bool = True) -> Positions:
        """Half the objective for each of `patients` at its point. They must all have measurements."""
        native = self.native if slopes else self._native_without_slopes
        found = Positions.at(points, slopes)

        def call(first: int, end: int) -> int:
            whose = integers(patients[first:end])
            return lib.dk_modes_score(native.c, whose, end - first, doubles(found.rows[first:end]))

        native.share(call, len(patients), 1, self.options.workers)
        return found

    def inverted(self, curvature: np.ndarray, least: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The covariance of the effects, and ln det, for each `curvature` by the point.

        The latter is NaN if a pivot is below `least`. An information has none.
        """
        count = len(curvature)
        covariance = np.empty((count, len(self.effects), len(self.effects)))
        log_determinant = np.empty(count)
        results = (doubles(covariance), doubles(log_determinant))
        raise_if_given_up(lib.dk_modes_invert(self.native.c, doubles(curvature), count, least, *results))
        return covariance, log_determinant

    def explain_failure(self, patient: int) -> None:
        """Raise the error of a patient who cannot be scored."""
        inputs = self.inputs(np.array([patient]), np.zeros((1, self.size)))
        self.design.sample(inputs, self.measurements.quantities, self.options, directions=self.effects)
        if self.measurements.has_likelihoods:
            raise SolverError(
                f"ID {self.ids[patient]} cannot be fitted: a likelihood or its derivative is not defined. "
                "Look for a probability outside 0 to 1, categories whose probabilities do not sum to 1 or "
                "whose logits rise, a negative likelihood, or a division by zero."
            )
        raise SolverError(
            f"ID {self.ids[patient]} cannot be fitted: a prediction, a residual error or a "
            "derivative of one is infinite. Look for a division by zero."
        )

    def unrolled(self, iov: Omega, count: int) -> "Problem":
        """With the effects of `iov` for each of `count` occasions, after those that it has."""
        narrow = self.design.spec
        spec = unrolled(narrow, self.omega, iov, count)
        values = spec.values(dict(zip(narrow.parameters, self.values, strict=False)))
        centre = self.centre
        if centre is not None:
            centre = np.pad(centre, ((0, count * len(iov.names)), (0, 0)))
        return replace(self, design=self.design.under(spec), values=values, omega=spec.omega, centre=centre)

    def for_task(self, first: int, stop: int) -> "Problem":
        """That of the patients from `first` up to `stop`, with only their data, for an executor's worker."""
        return replace(
            self,
            design=self.design.take(np.arange(first, stop)),
            measurements=self.measurements.excerpt(first, stop),
            ids=self.ids[first:stop],
            centre=None if self.centre is None else self.centre[:, first:stop],
            options=self.forgiving.for_task(),
            held_sds=None
            if self.held_sds is None
            else self.held_sds[slice(*self.measurements.start[[first, stop]])],
        )

    def in_chunks(
        self,
        task: Callable[["Problem", np.ndarray], None],
        items: np.ndarray,
        load: np.ndarray,
        description: str,
    ) -> None:
        """Call `task` on runs of `items`, each with about `CHUNK` of `load`.

        Threads share the chunks. If there is only one, its searches have the threads.
        """
        if not len(items):
            return
        if load.sum() <= CHUNK:
            task(self, items)
            return
        chunks = np.split(items, np.flatnonzero(np.diff(load.cumsum() // CHUNK)) + 1)
        part = replace(self, options=replace(self.options, workers=1)) if len(chunks) > 1 else self
        parallel.map_threads(lambda chunk: task(part, chunk), chunks, self.options.workers, description)

    @cached_property
    def native(self) -> NativePosterior:
        return self._native(self.effects)

    @cached_property
    def _native_without_slopes(self) -> NativePosterior:
        return self._native(())

    def _native(self, directions: tuple[str, ...]) -> NativePosterior:
        design = self.design
        positions = design.spec.inputs
        known = {}
        centre = None
        if self.centre is not None:
            known = {positions[name]: x for name, x in zip(self.omega.names, self.centre, strict=True)}
            centre = self.centre[self.varies].T
        request = design.request(self.measurements.quantities, directions)
        job = design.job(Inputs(len(self.ids), self.values, known, str), request)
        frozen = engine.Frozen(design.spec.system, job, self.options, [positions[x] for x in self.effects])
        return NativePosterior(frozen, self.measurements, self.factor, centre, self.held_sds)

    def _deviations(self, points: np.ndarray) -> np.ndarray:
        """(effect that varies, point): factor z, summed in an order that the batch cannot change."""
        deviations = np.zeros((len(self.effects), len(points)))
        for column, along in zip(self.factor.T, points.T, strict=False):
            deviations += column[:, None] * along
        return deviations
