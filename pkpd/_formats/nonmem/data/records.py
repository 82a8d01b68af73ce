"""The record table of a run, by NM-TRAN's rules."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pkpd._formats.nonmem.data import clock
from pkpd._formats.nonmem.data.cells import NULL, DataCells
from pkpd._formats.nonmem.data.layout import DATES
from pkpd._formats.nonmem.model.kinetics import OUTPUT_NUMBERS
from pkpd._records.columns.clean import CleanColumns
from pkpd._records.dialects.translate import as_they_are
from pkpd._records.memory import Notes
from pkpd._records.names import WRITTEN
from pkpd._records.table import RecordError, RecordTable

_OF_A_DOSE = ("AMT", "RATE", "II", "ADDL", "SS")
_ONLY_IN_TABLES = 100
"""Added to MDV, it leaves a record out of the estimation."""
_RESET = 3
_OTHER = 2
"""Values of EVID."""
_EXACT_WHOLE = 2**53


@dataclass
class _Columns:
    """A column that the table needs in another form stays, as it was written, for the code to read."""

    values: dict[str, np.ndarray]

    def rewrite(self, name: str, column: np.ndarray) -> None:
        if name in self.values and not np.array_equal(self.values[name], column):
            self.values[WRITTEN + name] = self.values[name]
        self.values[name] = column

    def get(self, name: str) -> np.ndarray:
        return self.values.get(name, np.zeros(len(next(iter(self.values.values())))))


def record_columns(cells: DataCells, compartments: int, is_single_subject: bool) -> CleanColumns:
    """`compartments` is 0 for a model in $PRED, whose records are no events."""
    items = {item.name: k for k, item in enumerate(cells.layout.items) if not item.dropped}
    columns = _Columns({name: np.empty(0) for name in items if name not in DATES})
    for name in columns.values:
        if name not in ("TIME", "II"):
            columns.values[name] = cells.numbers(items[name])
    ids = columns.values["ID"] if "ID" in items and not is_single_subject else np.ones(len(cells))
    if "ID" in items and not is_single_subject and (blank := cells.columns[items["ID"]].equals(NULL)).any():
        raise cells.fault(int(blank.argmax()), items["ID"], "but every record needs one.")
    if "DV" in items and cells.columns[items["DV"]].equals(NULL).all():  # a design, with nothing to fit
        columns.rewrite("DV", np.full(len(cells), np.nan))
    is_first = np.concatenate(([True], ids[1:] != ids[:-1]))
    restarts = is_first | (columns.values["EVID"] >= _RESET) if compartments and "EVID" in items else is_first
    origins = np.flatnonzero(restarts)[restarts.cumsum() - 1]
    for name in ("TIME", "II"):
        if name in items:
            columns.values[name] = clock.hours(cells, items[name], origins)
    columns.values |= {name: clock.days(cells, items[name]) for name in DATES if name in items}
    columns.rewrite("ID", _distinct_ids(ids, is_first))
    if compartments:
        _as_events(columns, compartments, cells)
    else:
        _as_observations(columns, is_first)
    frame = pd.DataFrame(columns.values, copy=False)
    notes = Notes(cleaned=True, literal=True)
    return as_they_are(RecordTable(frame, cells.name, cells.lines, RecordError, ".", True, notes))


def _distinct_ids(ids: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """An ID that comes back after another is a new individual. Its second coming is called 7#2, say."""
    runs = ids[is_first]
    is_whole = (runs == runs.round()).all() and abs(runs).max() < _EXACT_WHOLE
    comings = pd.Series(runs).groupby(runs).cumcount().to_numpy() + 1
    if is_whole and comings.max() == 1:
        return ids.astype(np.int64)
    labels = [
        f"{x:.15g}" if coming == 1 else f"{x:.15g}#{coming}" for x, coming in zip(runs, comings, strict=True)
    ]
    return np.array(labels, object)[is_first.cumsum() - 1]


def _missing(columns: _Columns) -> np.ndarray:
    """Where DV does not count."""
    mdv = columns.get("MDV")
    if (mdv >= _ONLY_IN_TABLES).any():
        columns.values[WRITTEN + "MDV"] = mdv % _ONLY_IN_TABLES
    return mdv != 0


def _as_events(columns: _Columns, compartments: int, cells: DataCells) -> None:
    values = columns.values
    if "TIME" not in values:
        raise RecordError(f"{cells.name} needs a column TIME, which $INPUT does not name.")
    only_in_tables = columns.get("MDV") >= _ONLY_IN_TABLES
    is_missing = _missing(columns)
    if "EVID" not in values:
        is_dose = np.any([columns.get(name) != 0 for name in ("AMT", "RATE", "SS")], axis=0)
        values["EVID"] = np.where(is_dose, 1, _OTHER * is_missing)
    values["MDV"] = (is_missing | (values["EVID"] != 0)).astype(np.int64)
    is_dose = np.isin(values["EVID"], (1, 4))
    if (passed_over := only_in_tables & (is_dose | (values["EVID"] == _RESET))).any():
        place = f"{cells.name}, row {cells.lines[passed_over.argmax()]}"
        raise RecordError(
            f"{place}: A dose or a reset that counts only in tables (MDV 101) is not supported."
        )
    for name in _OF_A_DOSE[1:]:  # the table blanks these on other rows, and refuses a stray amount
        if name in values and values[name][~is_dose].any():
            columns.rewrite(name, values[name] * is_dose)
    if "CMT" in values:
        cmt = values["CMT"]
        is_output = np.isin(abs(cmt), [x for x in OUTPUT_NUMBERS if x > compartments])
        numbered = np.where(is_output, np.sign(cmt) * (compartments + 1), cmt)
        columns.rewrite("CMT", numbered * (values["EVID"] != _RESET))


def _as_observations(columns: _Columns, is_first: np.ndarray) -> None:
    """Nothing is dosed, and TIME is a covariate that need not rise or be there at all."""
    values = columns.values
    values["MDV"] = _missing(columns).astype(np.int64)
    time = columns.get("TIME")
    if "TIME" not in values or ((np.diff(time) < 0) & ~is_first[1:]).any():
        rows = np.arange(len(time))
        columns.rewrite("TIME", (rows - np.flatnonzero(is_first)[is_first.cumsum() - 1]).astype(float))
    for name in (*_OF_A_DOSE, "CMT", "EVID"):
        if name in values:
            values[WRITTEN + name] = values.pop(name)
