"""What a cohort's patients were given and what was measured, kept as the rows of a record table."""

import copy
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dosekit._engine import events
from dosekit._runtime import checks
from dosekit.errors import InputError
from pkpd._control.doses import DoseList
from pkpd._control.plans import just_after
from pkpd._design.subjects import Subjects
from pkpd._model.specification import Specification
from pkpd._records.records import read_records

_MEASUREMENT = 0
_DOSE = 1
_OTHER = 2
"""Values of EVID."""
_SETS_AN_AMOUNT = 5
"""rxode2's EVID for it. No record table of ours has such a row."""

_REPLACING = (1, 3)
"""The values of SS that drop the doses that are waiting."""

_COLUMNS = ("ID", "TIME", "EVID", "AMT", "CMT", "RATE", "TINF", "II", "SS", "DV", "DVID", "CENS")
"""The covariates follow. ID is the patient's position, and CMT and DVID count from 1."""
_AT = {name: k for k, name in enumerate(_COLUMNS)}
_LEFT_OUT_IF_ZERO = ("RATE", "TINF", "II", "SS", "DVID", "CENS")


class _Repeats(NamedTuple):
    """Doses that have additional ones to come."""

    owners: np.ndarray
    doses: DoseList
    given: np.ndarray
    """How many of those each has had,"""
    until: np.ndarray
    """and by when."""

    def take(self, index: np.ndarray) -> "_Repeats":
        return _Repeats(self.owners[index], self.doses.take(index), self.given[index], self.until[index])


class History:
    """Rows are kept in the order in which they happened, which settles it for those that share a time.

    Each additional dose gets a row of its own when it is given. In a table, one that fell on the time of a
    measurement would otherwise come before it, where in a cohort it comes after.
    """

    def __init__(self, spec: Specification, subjects: Subjects) -> None:
        self._spec = spec
        self._blocks: list[np.ndarray] = []
        self._first_block = np.zeros(subjects.count, np.int64)
        """(patient,): that of the last reset."""
        self._rows = 0
        self._rows_when_tidied = subjects.count
        self._repeats: _Repeats | None = None
        self._add(np.arange(subjects.count), subjects, EVID=_OTHER)

    def change(self, owners: np.ndarray, time: np.ndarray, before: Subjects, after: Subjects) -> None:
        """A row with the old covariates and one with the new read the same whichever way they are carried."""
        changed = np.zeros(len(owners), bool)
        for name in self._spec.covariates:
            changed |= before[name][owners] != after[name][owners]
        for subjects in (before, after):
            self._add(owners[changed], subjects, TIME=time[changed], EVID=_OTHER)

    def measure(
        self, owners: np.ndarray, time: np.ndarray, subjects: Subjects, output: str, **result: np.ndarray
    ) -> None:
        """The `result` is DV and CENS."""
        number = self._spec.outputs.index(output) + 1
        self._add(owners, subjects, TIME=time, EVID=_MEASUREMENT, DVID=number, **result)

    def dose(self, owners: np.ndarray, doses: DoseList, subjects: Subjects) -> None:
        """One dose for each of some patients. Their additional doses that are due come first."""
        self._repeat_up_to(owners, doses.time, subjects)
        self.cancel(owners[np.isin(doses.ss, _REPLACING)], None)
        self._add_doses(owners, doses, subjects)
        repeated = np.flatnonzero(doses.addl)
        if not len(repeated):
            return
        new = _Repeats(owners, doses, np.zeros(len(owners), np.int64), doses.time).take(repeated)
        old = self._repeats or new.take(repeated[:0])
        self._repeats = _Repeats(
            np.append(old.owners, new.owners),
            DoseList.joined([old.doses, new.doses]),
            np.append(old.given, new.given),
            np.append(old.until, new.until),
        )

    def set_amount(
        self, owners: np.ndarray, time: np.ndarray, subjects: Subjects, state: int, emptied: ArrayLike
    ) -> None:
        """Where it was simply `emptied`, the compartment is switched off and on again."""
        self._repeat_up_to(owners, time, subjects)
        self._add(
            owners, subjects, TIME=time, EVID=np.where(emptied, _OTHER, _SETS_AN_AMOUNT), CMT=-state - 1
        )
        self._add(owners, subjects, TIME=time, EVID=_OTHER, CMT=state + 1)

    def repeat(self, limits: np.ndarray, latest: np.ndarray, subjects: Subjects) -> None:
        """Give the additional doses due before each patient's limit, which is `latest` but for rounding."""
        if self._repeats is None:
            return
        owners, doses, given, until = self._repeats
        due = np.ceil((limits[owners] - doses.time) / doses.ii) - 1
        reached = np.clip(due, given, doses.addl).astype(np.int64)
        numbers, _ = events.spans(given + 1, reached - given)
        each = self._repeats.take(np.arange(len(owners)).repeat(reached - given))
        # Rounding must not put a dose on the other side of a row that has its time.
        times = np.clip(each.doses.time + numbers * each.doses.ii, each.until, latest[each.owners])
        self._add_doses(each.owners, each.doses._replace(time=times, ss=np.zeros_like(numbers)), subjects)
        self._keep_repeats(
            _Repeats(owners, doses, reached, np.maximum(until, latest[owners])), reached < doses.addl
        )

    def cancel(self, owners: np.ndarray, state: int | None) -> None:
        """Drop some patients' additional doses into a compartment, or into any."""
        if self._repeats is not None:
            dropped = np.isin(self._repeats.owners, owners)
            if state is not None:
                dropped &= self._repeats.doses.state == state
            self._keep_repeats(self._repeats, ~dropped)

    def restart(self, owners: np.ndarray, subjects: Subjects) -> None:
        """Forget some patients' rows."""
        self._first_block[owners] = len(self._blocks)
        self._add(owners, subjects, EVID=_OTHER)
        if self._rows > 2 * self._rows_when_tidied:  # so that a loop of episodes holds no more and more
            self._hold(self._table())

    def take(self, index: np.ndarray) -> "History":
        """An independent one of some patients, who may repeat."""
        other = copy.copy(self)
        table = self._table()
        rows, owners = _owned_by(index, table[:, _AT["ID"]], len(self._first_block))
        table = table[rows]
        table[:, _AT["ID"]] = owners
        other._first_block = np.empty(len(index), np.int64)
        other._hold(table)
        if self._repeats is not None:
            rows, owners = _owned_by(index, self._repeats.owners, len(self._first_block))
            other._repeats = self._repeats.take(rows)._replace(owners=owners)
        return other

    def records(self, clocks: np.ndarray, subjects: Subjects) -> pd.DataFrame:
        """Up to the present, as `read_records` gives them."""
        present = self._block(np.arange(len(clocks)), subjects, TIME=clocks, EVID=_OTHER)
        table = np.concatenate([self._table(), present])
        table = table[np.lexsort((table[:, _AT["TIME"]], table[:, _AT["ID"]]))]
        frame = pd.DataFrame(table[~_says_nothing(table)], columns=[*_COLUMNS, *self._spec.covariates])
        if (frame["EVID"] == _SETS_AN_AMOUNT).any():
            row = frame[frame["EVID"] == _SETS_AN_AMOUNT].iloc[0]
            compartment = self._spec.compartments[-int(row["CMT"]) - 1]
            raise InputError(
                f"{subjects.name_of(int(row['ID']))} had {compartment} set at {row['TIME']:g}. A record can "
                "only empty a compartment, and only one that takes no infusions."
            )
        # Copies of one patient share an ID, and each needs its own.
        ids = subjects.ids
        if ids is None or not pd.Index(ids).is_unique:
            ids = np.arange(1, subjects.count + 1)
        frame["ID"] = ids[frame["ID"].to_numpy(int)]
        frame["DV"] = frame["DV"].where(frame["EVID"] == _MEASUREMENT)
        for name in self._spec.covariates:
            frame[name] = self._spec.shown(name, frame[name].to_numpy())
        if frame["SS"].any():
            frame["ADDL"] = 0  # which says that no dose follows but those listed
        return read_records(frame.drop(columns=[name for name in _LEFT_OUT_IF_ZERO if not frame[name].any()]))

    def _repeat_up_to(self, owners: np.ndarray, time: np.ndarray, subjects: Subjects) -> None:
        latest = np.full(len(self._first_block), -1.0)  # before any clock
        latest[owners] = time
        self.repeat(just_after(latest), latest, subjects)

    def _keep_repeats(self, repeats: _Repeats, kept: np.ndarray) -> None:
        self._repeats = repeats.take(kept) if kept.any() else None

    def _add_doses(self, owners: np.ndarray, doses: DoseList, subjects: Subjects) -> None:
        self._add(
            owners,
            subjects,
            TIME=doses.time,
            EVID=_DOSE,
            AMT=doses.amt,
            CMT=doses.state + 1,
            RATE=doses.rate,
            TINF=doses.duration,
            II=doses.ii * (doses.ss != 0),
            SS=doses.ss,
        )

    def _add(self, owners: np.ndarray, subjects: Subjects, **columns: ArrayLike) -> None:
        if len(owners):
            self._blocks.append(self._block(owners, subjects, **columns))
            self._rows += len(owners)

    def _block(self, owners: np.ndarray, subjects: Subjects, **columns: ArrayLike) -> np.ndarray:
        width = len(_COLUMNS) + len(self._spec.covariates)
        checks.result_size((self._rows + len(owners)) * width, "Make the cohort without history=True.")
        block = np.zeros((len(owners), width))
        block[:, _AT["ID"]] = owners
        for name, values in columns.items():
            block[:, _AT[name]] = values
        for k, name in enumerate(self._spec.covariates, len(_COLUMNS)):
            block[:, k] = subjects[name][owners]
        return block

    def _table(self) -> np.ndarray:
        """All the rows since each patient's last reset."""
        table = np.concatenate(self._blocks)
        block_of = np.arange(len(self._blocks)).repeat([len(block) for block in self._blocks])
        return table[block_of >= self._first_block[table[:, _AT["ID"]].astype(np.int64)]]

    def _hold(self, table: np.ndarray) -> None:
        self._blocks = [table]
        self._first_block[:] = 0
        self._rows = self._rows_when_tidied = len(table)


def _owned_by(index: np.ndarray, owners: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each patient of `index` in turn, and for each row that patient's place in `index`."""
    sizes = np.bincount(owners.astype(np.int64), minlength=count)
    rows, _ = events.ranges(events.starts_of(sizes), index)
    return owners.argsort(kind="stable")[rows], np.arange(len(index)).repeat(sizes[index])


def _says_nothing(table: np.ndarray) -> np.ndarray:
    """Which rows only repeat the time and the covariates of a neighbour that stays."""
    is_note = (table[:, _AT["EVID"]] == _OTHER) & (table[:, _AT["CMT"]] == 0)
    moment = table[:, [_AT["ID"], _AT["TIME"], *range(len(_COLUMNS), table.shape[1])]]
    is_new = np.append(True, (moment[1:] != moment[:-1]).any(axis=1))
    group = is_new.cumsum() - 1
    has_event = np.bincount(group, ~is_note) > 0
    return is_note & (has_event[group] | ~is_new)
