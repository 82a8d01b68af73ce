"""What a cohort keeps track of besides its patients' state. Most cohorts need none of it."""

from dataclasses import dataclass

import numpy as np

from pkpd._control.doses import DoseList
from pkpd._control.history import History
from pkpd._control.orders import Trains
from pkpd._control.plans import Due, Prescription, just_before
from pkpd._control.selection import Selection
from pkpd._design.subjects import Subjects


@dataclass
class Books:
    """Each entry is made once the engine has carried out what it tells of."""

    plans: tuple[Prescription, ...] = ()
    trains: Trains | None = None
    history: History | None = None

    def __bool__(self) -> bool:
        return bool(self.plans) or self.trains is not None or self.history is not None

    def take(self, index: np.ndarray) -> "Books":
        """Independent ones for some patients."""
        return Books(
            tuple(plan.take(index) for plan in self.plans),
            self.trains and Trains(self.trains.given[index], self.trains.due[index]),
            self.history and self.history.take(index),
        )

    def dosed(self, owners: np.ndarray, doses: DoseList, subjects: Subjects) -> None:
        """Some patients have had one dose each."""
        if self.trains is not None or doses.open_ended.any():
            self.trains = (self.trains or Trains.none(subjects.count)).after_doses(owners, doses)
        if self.history is not None:
            self.history.dose(owners, doses, subjects)

    def ran(
        self, plans: tuple[Prescription, ...], due: Due | None, clocks: np.ndarray, subjects: Subjects
    ) -> None:
        """The patients have come to their `clocks` by way of the `due` doses, which leaves the `plans`."""
        self.plans = plans
        if due is not None and (self.trains is not None or self.history or due.doses.open_ended.any()):
            for owners, doses in due.doses.in_turn(due.owners):
                self.dosed(owners, doses, subjects)
        if self.history is not None:
            self.history.repeat(just_before(clocks), clocks, subjects)

    def cancelled(self, chosen: Selection, state: int | None, count: int) -> None:
        """The `chosen` among `count` patients get no more doses into a compartment, or into any."""
        self.plans = tuple(plan.without(chosen, state) for plan in self.plans)
        if self.trains is not None and state is None:
            self.trains = self.trains.without(chosen)
        if self.history is not None:
            self.history.cancel(chosen.positions(count), state)

    def restarted(self, chosen: Selection, subjects: Subjects) -> None:
        self.cancelled(chosen, None, subjects.count)
        if self.history is not None:
            self.history.restart(chosen.positions(subjects.count), subjects)
