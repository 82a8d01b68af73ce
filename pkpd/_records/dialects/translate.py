"""The steps from a table as it was saved to clean columns, in order."""

import dataclasses
import os
from collections.abc import Mapping

from dosekit.tables import TableSource
from pkpd._records.columns.clean import CleanColumns
from pkpd._records.columns.doses import refuse_idle_interval
from pkpd._records.columns.patients import refuse_shared_ids, refuse_unread_ids
from pkpd._records.columns.times import check_order
from pkpd._records.dialects import monolix
from pkpd._records.dialects.headers import open_table
from pkpd._records.dialects.pmetrics import from_pmetrics
from pkpd._records.dialects.rxode2 import from_rxode2
from pkpd._records.dialects.stated_units import check_units, refuse_relative_doses
from pkpd._records.table import RecordTable


def read_columns(
    source: TableSource,
    columns: Mapping[str, str | None] | None,
    dayfirst: bool | None,
    decimal: str | None,
    sheet: str | None,
    *,
    private: bool = False,
) -> CleanColumns:
    """The options are those of `read_records`. A `private` result shares no memory with `source`."""
    table = open_table(source, columns, decimal, sheet)
    if private and not isinstance(source, str | os.PathLike):
        table = dataclasses.replace(table, frame=table.frame.copy())
    if table.notes.literal:
        return as_they_are(table)
    clean = CleanColumns.of(from_rxode2(from_pmetrics(table)), dayfirst)
    check_units(clean)
    refuse_relative_doses(clean, confirmed="AMT" in (columns or {}).values())
    refuse_unread_ids(clean.table, clean.values["TIME"])
    refuse_shared_ids(clean.table, clean.patients)
    refuse_idle_interval(clean.table, clean.patients, clean.values)
    for add_rows in (monolix.split_measured_doses, monolix.reset_at_occasions):
        if (longer := add_rows(clean)) is not None:
            clean = CleanColumns.of(longer, dayfirst)
    clean = monolix.merge_lists(clean)
    check_order(clean.table, clean.patients, clean.values)
    return clean


def as_they_are(table: RecordTable) -> CleanColumns:
    """For a table that is in NONMEM's form, and in no other."""
    clean = CleanColumns.of(table, dayfirst=None)
    check_order(clean.table, clean.patients, clean.values)
    return clean
