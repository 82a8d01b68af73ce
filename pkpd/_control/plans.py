"""Regimens that some of a cohort's patients follow. Their doses wait here until their time comes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dosekit._engine import TIE, events
from dosekit._engine.events import Events
from dosekit._runtime import checks
from dosekit.errors import InputError
from pkpd._control.doses import DoseList
from pkpd._control.orders import refuse_switches
from pkpd._control.selection import Selection
from pkpd._design.regimen import Regimen, scales_of
from pkpd._design.schedules import Schedules, regimen_doses
from pkpd._design.subjects import Subjects
from pkpd._model.specification import Specification


class Prescription(NamedTuple):
    """One regimen, and how far each patient has come in it."""

    doses: DoseList
    """Their times count from the `origin`."""
    schedule: Schedules
    """The same doses, for the engine."""
    per: tuple[str, ...]
    factor: np.ndarray
    """(dose,): which of `per` multiplies the amount, or -1."""
    origin: np.ndarray
    """(patient,): when each began."""
    position: np.ndarray
    """(patient,): each one's next dose. It is past the last for those who do not follow the plan."""
    cancelled: np.ndarray
    """(patient, compartment)."""

    @classmethod
    def of(
        cls, spec: Specification, regimen: Regimen, chosen: Selection, clocks: np.ndarray
    ) -> "Prescription":
        """For the `chosen`, from now on."""
        refuse_switches(set(regimen.cmt))
        if regimen.time[0] < 0:
            raise InputError(
                f"A cohort counts a regimen's times from now, so none can be {regimen.time[0]:g}."
            )
        per = scales_of(regimen)
        return cls(
            DoseList.of(spec, regimen),
            regimen_doses(spec, regimen),
            per,
            np.array([per.index(name) if name else -1 for name in regimen.per]),
            clocks.copy(),
            chosen.written(np.full(len(clocks), len(regimen)), 0),
            np.zeros((len(clocks), len(spec.compartments)), bool),
        )

    @property
    def is_over(self) -> bool:
        return bool((self.position == len(self.factor)).all())

    def take(self, index: np.ndarray) -> "Prescription":
        """For some of the patients."""
        return self._replace(
            origin=self.origin[index], position=self.position[index], cancelled=self.cancelled[index]
        )

    def without(self, chosen: Selection, state: int | None = None) -> "Prescription":
        """The `chosen` get no more of its doses into a compartment, or into any."""
        if state is None:
            return self._replace(position=chosen.written(self.position, len(self.factor)))
        cancelled = self.cancelled.copy()
        cancelled[chosen.which, state] = True
        return self._replace(cancelled=cancelled)

    def before(self, limits: np.ndarray, subjects: Subjects) -> tuple["Prescription", "Due"]:
        """What is left of the plan, and its doses that are due before each patient's limit."""
        stop = np.maximum(self.doses.time.searchsorted(limits - self.origin), self.position)
        counts = stop - self.position
        numbers_each = self.schedule.events.size // len(self.factor)
        checks.result_size(int(counts.sum()) * numbers_each, "Advance in shorter steps.")
        which, _ = events.spans(self.position, counts)
        owners = np.arange(len(counts)).repeat(counts)
        kept = ~self.cancelled[owners, self.doses.state[which]]
        which = which[kept]
        owners = owners[kept]

        doses = self.doses.take(which)
        amounts = doses.amt
        for k, name in enumerate(self.per):
            amounts = np.where(self.factor[which] == k, amounts * subjects.scale(name)[owners], amounts)
        times = doses.time + self.origin[owners]
        due = Due(
            owners, doses._replace(time=times, amt=amounts), self.schedule.events.pick(which).sized(amounts)
        )
        return self._replace(position=stop), due


class Due(NamedTuple):
    """Planned doses whose time has come, patient after patient and in order of time."""

    owners: np.ndarray
    doses: DoseList
    events: Events
    """Without their times."""

    def within(self, starts: np.ndarray, ends: np.ndarray) -> "Due":
        """With rounding taken out, so that each lies in its patient's step."""
        times = np.clip(self.doses.time, starts[self.owners], ends[self.owners])
        return self._replace(doses=self.doses._replace(time=times))

    def schedules(self, times: np.ndarray | float, count: int) -> Events:
        """One for each of `count` patients."""
        return self.events.at(times).divided(self.owners.searchsorted(np.arange(count + 1)))


def due_before(
    plans: Sequence[Prescription], limits: np.ndarray, subjects: Subjects
) -> tuple[tuple[Prescription, ...], Due | None]:
    """The plans that go on, and the doses of all of them that are due before each patient's limit."""
    rests, dues = zip(*(plan.before(limits, subjects) for plan in plans), strict=True)
    going_on = tuple(plan for plan in rests if not plan.is_over)
    owners = np.concatenate([due.owners for due in dues])
    if not len(owners):
        return going_on, None
    if len(dues) == 1:
        return going_on, dues[0]
    doses = DoseList.joined([due.doses for due in dues])
    order = np.lexsort((doses.time, owners))
    merged = events.chain(*(due.events for due in dues))
    return going_on, Due(owners[order], doses.take(order), merged.pick(order))


def just_before(times: np.ndarray) -> np.ndarray:
    """A limit that leaves out the doses due at these times, however they are rounded."""
    return times * (1 - TIE)


def just_after(times: np.ndarray) -> np.ndarray:
    """One that takes them in."""
    return np.nextafter(times * (1 + TIE), np.inf)
