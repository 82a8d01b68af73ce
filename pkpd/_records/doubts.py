"""Refuses columns that are valid, but that a model or a fit would pass over or mistake."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from pkpd._model.specification import Specification
from pkpd._records import names
from pkpd._records.columns import unread
from pkpd._records.columns.doses import is_dose, is_infused
from pkpd._records.columns.measurements import NO_VALUE
from pkpd._records.dialects import monolix
from pkpd._records.labels import numbered
from pkpd._records.records import Records
from pkpd._records.table import RecordError, RecordTable, renaming

_WELL_BELOW_ZERO = -9
"""Where other values lie below this, as changes from baseline do, -99 may be a value too."""

_INTRAVENOUS = re.compile(r"i\.?v\b|intraven|inf\b|infus", re.IGNORECASE)


def check_columns(
    spec: Specification, records: Records, covariates: np.ndarray, individual: Collection[str] = ()
) -> None:
    """Check the columns whose meaning depends on the model. `covariates` is (record, covariate)."""
    table = records.clean.table
    if table.notes.literal and spec.rules == "nonmem":
        return
    _check_namesakes(table, spec, "parameter", spec.parameters, individual)
    _check_namesakes(table, spec, "random effect", spec.effects, individual)
    if covariates.size and covariates.min() <= max(NO_VALUE):
        for name, column in zip(spec.covariates, covariates.T, strict=False):
            if (row := _placeholder(column)) is not None and not spec.mentions(column[row]):
                advice = f"Fill in a value, or let the model test for {column[row]:g}."
                raise records.fault(row, name, f"{name} is {column[row]:g}, far below every other. {advice}")
    check_doses(spec, records, (*spec.columns, *individual))


def check_doses(spec: Specification, records: Records, read: Collection[str] = ()) -> None:
    """Refuse what the table says of its doses and nothing reads. The model takes the columns in `read`."""
    unread.check_dose_columns(records.clean, read)
    if "CMT" not in records.clean.labels:
        _check_routes(records, spec, read)


def _check_namesakes(
    table: RecordTable, spec: Specification, kind: str, inputs: Collection[str], individual: Collection[str]
) -> None:
    """Such a column is each patient's value in mrgsolve and rxode2, and in a NONMEM table an old result."""
    reserved = (*names.STANDARD, *names.LOWER_LIMITS)  # these have a meaning of their own
    found = {
        name: header
        for name in inputs
        if name not in individual and name.upper() not in reserved and (header := table.find(name))
    }
    # Where two inputs differ only in letter case, a column with the exact name of one is not the other's.
    found = {name: header for name, header in found.items() if header == name or header not in spec.inputs}
    if not found:
        return
    listed = ", ".join(f'"{name}"' for name in (*individual, *found))
    options = " ".join(f"--individual {name}" for name in found)
    raise RecordError(
        f"{table.name} has a column named like a {kind} of the model: {', '.join(found.values())}. To use "
        f"its values, pass individual=[{listed}] or {options}. To leave it out, use "
        f"{renaming(dict.fromkeys(found.values()))}."
    )


def _check_routes(records: Records, spec: Specification, read: Collection[str]) -> None:
    """Without CMT every dose enters the first compartment. Refuse a route that says otherwise."""
    table = records.clean.table
    headers = table.named(names.ROUTES)
    if not headers or table.named(names.ROUTES, besides=read) != headers:
        return  # a model that reads the route deals with it
    dose = is_dose(records.clean.values["EVID"])
    first = spec.compartments[spec.default_state]
    add_cmt = f"Add a CMT column with each dose's compartment: {numbered(spec.compartments)}."
    for header in headers:
        codes, cells = table.labels(header)
        routes = [code for code in dict.fromkeys(codes[dose].tolist()) if cells[code]]
        is_numbered = names.header_parts(header).key in names.NUMBERED_ROUTES
        intravenous = np.array([bool(_INTRAVENOUS.match(cell)) for cell in cells])[codes]
        # A bolus and an infusion into a vein enter one compartment.
        others = [] if intravenous[dose].all() else routes[1:]
        if is_numbered and len(spec.compartments) > 1:
            others = [code for code in routes if cells[code] != "1"]
        table.check(
            dose & np.isin(codes, others),
            header,
            f"is a route of its own, but without CMT every dose enters {first}. {add_cmt} If {header} names "
            f"or numbers the compartments in that way, use {renaming({header: 'CMT'})}.",
        )
        if names.header_parts(header).key == "INPUT":  # Pmetrics infuses past the depot of the same input
            intravenous = is_infused(table, records.clean.values, read)
        if (dose & intravenous).any() and _has_depot(spec):
            message = f"This dose is intravenous, but without CMT it enters {first}, which no output uses."
            raise table.fault(int((dose & intravenous).argmax()), header, f"{message} {add_cmt}")


def _has_depot(spec: Specification) -> bool:
    return not any(spec.compartments[spec.default_state] in used for used in spec.reads())


def check_measurements(records: Records, covariates: Sequence[str]) -> None:
    """Check the columns that matter only where DV is compared with a model, which takes `covariates`."""
    table = records.clean.table
    _check_dv_exists(table, covariates)
    if table.notes.literal:
        return
    if (row := _placeholder(records.dv)) is not None:
        message = f"DV is {records.dv[row]:g}, far below every other. For no value write . or set MDV to 1."
        raise records.fault(row, "DV", message)
    if (on_dose := monolix.measured_doses(records.clean)).any() and monolix.on_purpose(records.clean):
        table.check(
            on_dose,
            "DV",
            "is on a dose row, where NONMEM passes over DV and Monolix takes it as a measurement. If it is "
            "one, give it a row of its own, above the dose for a trough. If not, set MDV to 1 on the dose "
            "rows.",
        )
    ungrouped = records.clean.patients.ungrouped
    unread.check_measurement_columns(
        records.clean, ungrouped(records.measured), ungrouped(records.cens), covariates
    )


def _check_dv_exists(table: RecordTable, covariates: Sequence[str]) -> None:
    advice = "Name the column of measurements with columns= or --columns."
    if table.find("DV") is None:
        if rivals := table.named(names.SYNONYMS["DV"]):
            advice = f"It could be {' or '.join(rivals)}. For the first, use {renaming({rivals[0]: 'DV'})}."
        raise RecordError(f"The records need a DV column, which holds the measurements. {advice}")
    for name in covariates:
        if table.find(name) is None and table.read_as(name) == "DV":
            raise RecordError(
                f"The records need a DV column: {name} is a covariate of the model, so it cannot be what is "
                f"fitted. {advice}"
            )


def _placeholder(values: np.ndarray) -> int | None:
    """The first row with -99 or the like, unless other values are well below 0 too."""
    low = np.flatnonzero(values < _WELL_BELOW_ZERO)
    return int(low[0]) if len(low) and np.isin(values[low], NO_VALUE).all() else None
