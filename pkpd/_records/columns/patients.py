"""Whose each row is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from dosekit._engine.events import starts_of
from pkpd._records import names
from pkpd._records.table import RecordTable, renaming


@dataclass(frozen=True)
class PatientRows:
    """Patients in order of first appearance. Grouped, each one's rows are together, as they run."""

    column: np.ndarray
    """Each row's ID, in the table's order."""
    ids: np.ndarray
    offsets: np.ndarray
    order: np.ndarray | None

    @classmethod
    def of(cls, table: RecordTable) -> Self:
        column = np.ones(len(table), np.int64) if table.find("ID") is None else table.identifiers("ID")
        starts = np.flatnonzero(np.concatenate(([True], column[1:] != column[:-1], [True])))
        runs = column[starts[:-1]]
        if column.dtype == object:
            _refuse_commented_ids(table, runs, starts)
        elif (runs[1:] > runs[:-1]).all():
            return cls(column, runs, starts, None)
        codes, ids = pd.factorize(runs)
        if len(ids) == len(runs):
            return cls(column, ids, starts, None)
        patient = np.repeat(codes, np.diff(starts))
        small = patient.astype(np.min_scalar_type(len(ids)))  # 16 bits sort by radix
        offsets = starts_of(np.bincount(patient))
        return cls(column, ids, offsets, small.argsort(kind="stable"))

    def grouped(self, values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(values) if self.order is None else values[self.order]

    def ungrouped(self, values: np.ndarray) -> np.ndarray:
        if self.order is None:
            return values
        result = np.empty_like(values)
        result[..., self.order] = values
        return result

    def owners(self) -> np.ndarray:
        """For each row of the table, its patient's position in `ids`."""
        return self.ungrouped(np.repeat(np.arange(len(self.ids)), np.diff(self.offsets)))

    def previous(self) -> np.ndarray:
        """For each row of the table, the position of the patient's row before it. A first row has its own."""
        rows = self.grouped(np.arange(len(self.column)))
        before = np.roll(rows, 1)
        before[self.offsets[:-1]] = rows[self.offsets[:-1]]
        return self.ungrouped(before)

    def period_starts(self, restarts: np.ndarray | bool = False) -> np.ndarray:
        """For each row of the table, the position of the patient's first, or of the last of `restarts`."""
        rows = self.grouped(np.arange(len(self.column)))
        starts = np.broadcast_to(restarts, len(rows))[rows]
        starts[self.offsets[:-1]] = True
        return self.ungrouped(rows[starts][starts.cumsum() - 1])


def refuse_shared_ids(table: RecordTable, patients: PatientRows) -> None:
    """Pooled studies may each number their patients from 1. Only USUBJID is unique across them."""
    for header in table.named(["USUBJID"]):
        codes, cells = table.distinct(header)
        stated = np.array([bool(cell) for cell in cells])[codes]
        before = patients.previous()
        table.check(
            (codes != codes[before]) & stated & stated[before],
            header,
            f"is a second subject under one ID. To tell patients apart by {header}, use "
            f"{renaming({table.written(table.find('ID')): None})}.",
        )


def refuse_unread_ids(table: RecordTable, time: np.ndarray) -> None:
    """Without ID, several patients who are sorted by time would pass as one."""
    if table.find("ID") is not None:
        return
    at_start = time == time[0]
    for header in table.matching(names.VAGUE_IDS):
        codes = table.distinct(header)[0]
        stated = at_start & table.filled(header)
        table.check(
            stated & (codes != codes[stated.argmax()]),
            header,
            f"may be a second patient. If so, use {renaming({header: 'ID'})}. If there is only one, add a "
            "column ID that is 1.",
        )


def _refuse_commented_ids(table: RecordTable, runs: np.ndarray, starts: np.ndarray) -> None:
    """`C7` among the rows of patient 7 could be another patient. `runs` has one ID for each run of rows."""
    initials = runs.astype("U1")
    among_numbers = np.char.isalpha(initials) & np.char.isdigit(initials).any()
    for k in np.flatnonzero(among_numbers | (initials == "C")).tolist():
        unmarked = runs[k][1:]
        neighbours = [runs[j] for j in (k - 1, k + 1) if 0 <= j < len(runs)].count(unmarked)
        one_row = starts[k + 1] - starts[k] == 1
        if neighbours == 2 or (neighbours and one_row):
            message = f"ID {runs[k]} could be a patient, or a row of {unmarked} that is commented out."
            raise table.fault(starts[k], "ID", f"{message} Start a comment with #.")
