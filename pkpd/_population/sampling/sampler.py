"""A population divided into panels, and the ways from their results to the subjects'."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from dosekit._runtime import executors, parallel
from dosekit._stats import draws as keyed
from pkpd._population.population import Stratum, StudyPopulation
from pkpd._population.sampling.panel import SubjectPanel
from pkpd._population.space.space import Position

Result = TypeVar("Result")

PANEL_NANOSECONDS = 50_000
"""About how long one run of each of a panel's subjects takes. A task's dozens outweigh its Python."""
LEAST_SUBJECTS = 16


class Seat(NamedTuple):
    """A panel, and where it belongs."""

    panel: SubjectPanel
    stratum: int
    subjects: np.ndarray
    """Their positions among the records' patients."""
    class_index: int


class Sampler:
    """The division depends on the model and the records alone, so no result depends on the workers.

    `weights` says how often each subject counts, as in a bootstrap.
    """

    def __init__(self, population: StudyPopulation, key: int, weights: np.ndarray | None = None) -> None:
        self.population = population
        self.space = population.space
        self.weights = np.ones(len(population.records.ids)) if weights is None else np.asarray(weights, float)
        self.size = float(self.weights[population.data.counts > 0].sum())
        """How many subjects count."""
        self._options = population.question.options
        self._centres = population.centres()
        self.seats = [*self._seats()]
        if len(self.seats) > 1:  # then the panels have the threads, and not the engine
            alone = replace(self._options, executor=None, workers=1)
            self.seats = [seat._replace(panel=replace(seat.panel, options=alone)) for seat in self.seats]
        self._streams = np.array([keyed.label(key, str(each)) for each in population.records.ids], np.uint64)

    def seeds(self, *purpose: str | int) -> np.ndarray:
        """(subject, class). Each depends on the run's key, the subject's ID and the `purpose`."""
        classes = range(self.population.classes)
        return np.column_stack([keyed.bits(self._streams, keyed.label(*purpose, k)) for k in classes])

    def each(
        self, task: Callable[..., Result], arguments: Callable[[int, Seat], tuple[object, ...]]
    ) -> list[Result]:
        """`task` for each panel, on threads or on the executor. `arguments` gives the rest of its own."""
        calls = [(seat.panel, *arguments(k, seat)) for k, seat in enumerate(self.seats)]
        if (executor := self._options.executor) is not None:
            return list(executors.imap(functools.partial(_call, task), calls, executor, "Sampling"))
        if len(calls) == 1:
            return [task(*calls[0])]
        return parallel.map_threads(functools.partial(_call, task), calls, self._options.workers, "Sampling")

    def gathered(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """(subject, class, ...), from an array for each panel. Subjects who are in none have 0."""
        whole = np.zeros((len(self.weights), self.population.classes, *parts[0].shape[1:]))
        for seat, part in zip(self.seats, parts, strict=True):
            whole[seat.subjects, seat.class_index] = part
        return whole

    def mixed(self, position: Position, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From `values` (subject, class, ...): each subject's, and the classes' posterior probabilities."""
        if self.population.classes == 1:
            return values[:, 0], np.ones(values.shape)
        log_shares, _ = self.population.log_shares(position)
        terms = log_shares.reshape(*log_shares.shape, *[1] * (values.ndim - 2)) - values
        with np.errstate(invalid="ignore"):
            total = np.logaddexp.reduce(terms, axis=1)
            return -total, np.exp(terms - total[:, None])

    def _seats(self) -> Iterator[Seat]:
        for number, stratum in enumerate(self.population.strata):
            subjects = stratum.subjects[self.weights[stratum.subjects] > 0]
            if not len(subjects):
                continue
            first = self._panel(stratum, subjects, 0)
            size = max(PANEL_NANOSECONDS / first.frozen.cost, LEAST_SUBJECTS)
            parts = np.array_split(subjects, math.ceil(len(subjects) / size))
            for k in range(self.population.classes):
                for part in parts:
                    is_first = k == 0 and len(parts) == 1
                    yield Seat(first if is_first else self._panel(stratum, part, k), number, part, k)

    def _panel(self, stratum: Stratum, subjects: np.ndarray, class_index: int) -> SubjectPanel:
        population = self.population
        spec = population.spec
        span = slice(subjects[0], subjects[-1] + 1)
        design = stratum.design.take(np.arange(span.start, span.stop))
        columns = {
            j: population.columns[j][subjects] for j in self._centres.mu.reads if j in population.columns
        }
        if spec.mixture:
            columns[spec.inputs[spec.mixture]] = np.full(len(subjects), class_index + 1.0)
        is_loose = np.zeros(len(spec.parameters), bool)
        is_loose[[j for j in population.influential if j not in self._centres.shifting]] = True
        return SubjectPanel(
            stratum=replace(stratum, subjects=subjects - span.start, design=design),
            data=population.data.excerpt(span.start, span.stop),
            ids=population.records.ids[span],
            known={name: column[span] for name, column in population.known.items()},
            class_number=class_index + 1,
            mu=self._centres.mu,
            columns=columns,
            is_loose=is_loose,
            spreads=population.plain_spreads,
            options=self._options if self._options.executor is None else self._options.for_task(),
        )


def _call(task: Callable[..., Result], arguments: tuple[object, ...]) -> Result:
    return task(*arguments)
