"""Runs a population on the engine, each patient in the form and at the tolerance that it needs.

The choice rests on a patient's own values alone, so a patient is the same in any batch.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bcg._model import logarithms, roots
from bcg._model.model import OPTIONAL
from bcg._model.population import Courses, Population
from bcg._model.protocol import WEEK
from bcg._model.system import OUTPUTS, ModelVariant, system_of
from dosekit import _engine as engine
from dosekit._engine import events
from dosekit._engine.options import MIN_RTOL
from dosekit._runtime import checks

IN_LOGARITHMS = 4
"""A patient's tier is this, or its severity in roots, from 0 to 3."""

_ROOTS_ABSOLUTE = np.array(list(roots.ABSOLUTE.values()))
_LOGARITHMS_ABSOLUTE = np.array(list(logarithms.ABSOLUTE.values()))

_PIECE = 10_000_000
"""The most samples that one tier's run holds beside the whole result."""


class Readout(NamedTuple):
    """What is asked of each patient."""

    times: np.ndarray
    """Sorted and shared, or with `own_times`, one for each patient."""
    outputs: tuple[str, ...]
    areas: tuple[str, ...] = ()
    """Outputs that are integrated over time. They follow the others."""
    directions: tuple[str, ...] = ()
    """Parameters by whose logarithms all of that is differentiated."""
    own_times: bool = False
    order: engine.Order = engine.Order.BEFORE

    @property
    def samples(self) -> int:
        """Of one patient."""
        return 1 if self.own_times else len(self.times)

    @property
    def end(self) -> float:
        return self.times.max() if self.own_times else self.times[-1]

    def take(self, index: np.ndarray) -> "Readout":
        return self._replace(times=self.times[index]) if self.own_times else self


class Solved(NamedTuple):
    values: np.ndarray
    """(output, patient, time), or with `own_times`, (output, patient)."""
    status: np.ndarray


def solve(
    population: Population, courses: Courses, readout: Readout, options: engine.Options, tighten: bool = False
) -> Solved:
    """With `tighten`, severe courses in roots get a tighter tolerance. Fits and searches need none."""
    tiers = _tiers(population, courses, tighten)
    if isinstance(tiers, int):
        return _solve_tier(tiers, population, courses, readout, options)
    if tiers.min() == tiers.max():
        return _solve_tier(int(tiers[0]), population, courses, readout, options)
    rows = (len(readout.outputs) + len(readout.areas)) * (1 + len(readout.directions))
    samples = readout.samples
    checks.result_size(rows * population.count * samples, "Ask for fewer patients or times.")
    values = np.empty((rows, population.count) if readout.own_times else (rows, population.count, samples))
    status = np.empty(population.count, np.int8)
    solved = Solved(values, status)
    for tier in np.flatnonzero(np.bincount(tiers)).tolist():
        _fill(solved, tiers == tier, tier, population, courses, readout, options)
    return solved


def needs_logarithms(population: Population) -> bool:
    """Whether it has terms that the roots lack."""
    has_optional = not population.values.keys().isdisjoint(OPTIONAL)
    return bool(population.schedules) or population.continuous or has_optional


def _tiers(population: Population, courses: Courses, tighten: bool) -> int | np.ndarray:
    """One for all, or one for each patient."""
    values = population.values
    if needs_logarithms(population):
        return IN_LOGARITHMS
    suited = roots.suits(values)
    severity = roots.severity(values, *courses.sizes()) if tighten else 0
    if isinstance(suited, bool):
        return severity if suited else IN_LOGARITHMS
    return np.where(suited, severity, IN_LOGARITHMS)


def _fill(
    solved: Solved,
    chosen: np.ndarray,
    tier: int,
    population: Population,
    courses: Courses,
    readout: Readout,
    options: engine.Options,
) -> None:
    """Write the results of the patients in the mask `chosen`."""
    members = np.flatnonzero(chosen)
    piece = max(1, _PIECE // readout.samples)
    for first in range(0, len(members), piece):
        index = members[first : first + piece]
        part = _solve_tier(tier, population.take(index), courses.take(index), readout.take(index), options)
        solved.values[:, index] = part.values
        solved.status[index] = part.status


def _solve_tier(
    tier: int, population: Population, courses: Courses, readout: Readout, options: engine.Options
) -> Solved:
    if tier == IN_LOGARITHMS or not roots.may_outgrow(population.values, readout.end):
        return _run(tier, population, courses, readout, options)
    # Few tumours that could outgrow the roots do. Those are found by their peak, and solved again.
    watched = readout._replace(outputs=("peak", *readout.outputs))
    values, status = _run(tier, population, courses, watched, replace(options, on_error="nan"))
    peak = values[0] if readout.own_times else values[0, :, -1]
    outgrown = ~(peak <= roots.LARGEST_BURDEN)  # a patient who failed is NaN
    by_direction = values.reshape(1 + len(readout.directions), -1, *values.shape[1:])
    solved = Solved(by_direction[:, 1:].reshape(-1, *values.shape[1:]), status)
    _fill(solved, outgrown, IN_LOGARITHMS, population, courses, readout, options)
    return solved


def _run(
    tier: int, population: Population, courses: Courses, readout: Readout, options: engine.Options
) -> Solved:
    each = [x.infusions(WEEK) if population.continuous else x.boluses for x in courses.protocols]
    doses = each[0] if courses.which is None else events.stack(each)
    job = job_of(population, doses, readout, schedule_of=courses.which)
    result = engine.run(system_for(population, tier, readout.directions), job, tolerances(options, tier))
    return Solved(result.values, result.status)


def system_for(population: Population, tier: int, directions: tuple[str, ...] = ()) -> engine.System:
    variant = ModelVariant(tuple(population.values), directions, tier == IN_LOGARITHMS, population.continuous)
    return system_of(variant, population.schedules)


def tolerances(options: engine.Options, tier: int) -> engine.Options:
    """The settings under which the counts, and not the variables, err by a few times the user's `rtol`."""
    if tier == IN_LOGARITHMS:
        return replace(options, atol=options.rtol * _LOGARITHMS_ABSOLUTE)
    factor = roots.TIGHTENING**tier
    return replace(
        options, rtol=max(options.rtol / factor, MIN_RTOL), atol=options.rtol * _ROOTS_ABSOLUTE / factor
    )


def job_of(
    population: Population,
    doses: events.Events,
    readout: Readout,
    *,
    schedule_of: np.ndarray | None = None,
    scales: np.ndarray | None = None,
    keep: bool = False,
    resume: engine.Suspended | None = None,
) -> engine.Job:
    """A job for `system_for(population, ...)`. The keywords are the job's own."""
    named = len(population.values)
    shared = [0.0] * (named + len(readout.directions))
    varying = {}
    for j, value in enumerate(population.values.values()):
        if isinstance(value, float):
            shared[j] = value
        else:
            varying[j] = value
    request = engine.Request(
        outputs=tuple(map(OUTPUTS.index, readout.outputs)),
        directions=tuple(range(named, len(shared))),
        areas=tuple(map(OUTPUTS.index, readout.areas)),
        infused=(0,) if population.continuous else (),
    )
    return engine.Job(
        population.count,
        shared,
        doses,
        readout.times,
        request,
        readout.order,
        varying,
        scales=scales,
        schedule_of=schedule_of,
        sample_start=np.arange(population.count + 1) if readout.own_times else None,
        keep=keep,
        resume=resume,
        name_of=population.name_of,
    )
