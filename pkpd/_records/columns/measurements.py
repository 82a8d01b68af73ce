"""DV, and the cells and columns that say that a value is only known to lie beyond a limit."""

import math
import re

import numpy as np

from pkpd._records import names
from pkpd._records.columns.doses import read_codes
from pkpd._records.table import RecordTable, renaming

BELOW = 1
ABOVE = -1
"""The codes of CENS."""

FLAGS = {BELOW: names.BELOW_FLAGS, ABOVE: names.ABOVE_FLAGS}
_LIMITS = {BELOW: names.LOWER_LIMITS, ABOVE: names.UPPER_LIMITS}

NO_VALUE = (-99.0, -999.0, -9999.0)
"""What people write for a value that they do not have."""

_WORDS = {
    BELOW: re.compile(r"<?\s*(blq|bql|bloq|blloq|lloq|loq|lod)", re.IGNORECASE),
    ABOVE: re.compile(r">?\s*(alq|aql|aloq|uloq)", re.IGNORECASE),
}
_BOUND = re.compile(r"(?:b[lq]{2}|bloq)?\s*\(?([<≤>≥])=?\s*([^()]+)\)?", re.IGNORECASE)
_CENS_WORDS = {"none": 0, "bloq": BELOW, "aloq": ABOVE}  # as Pmetrics writes them


def read_measurements(table: RecordTable, evid: np.ndarray) -> dict[str, np.ndarray]:
    """Those of DV, MDV and CENS that the table has or implies. A censored row has its limit in DV, or NaN."""
    values = {}
    if table.find("MDV") is not None:
        values["MDV"] = read_codes(table, "MDV", range(2))
    if table.find("CENS") is not None and not table.notes.literal:
        values["CENS"] = _read_cens(table)
    if table.find("DV") is None:
        return values
    dv, cens = _read_cells(table)
    if "CENS" in values:
        cens = values["CENS"] if cens is None else np.where(cens != 0, cens, values["CENS"])
    elif (flags := _read_flags(table, evid)) is not None:
        # Beside a flag, DV holds a stand-in such as 0 or half the limit.
        in_cell = np.zeros(len(dv), np.int64) if cens is None else cens
        dv = np.where((flags != 0) & (in_cell == 0), np.nan, dv)
        cens = np.where(in_cell != 0, in_cell, flags)
    if cens is not None:
        for side in _LIMITS:
            if (unknown := (cens == side) & np.isnan(dv) & (evid == 0)).any():
                dv = np.where(unknown, assay_limits(table, side), dv)
        values["CENS"] = cens
    values["DV"] = dv
    return values


def assay_limits(table: RecordTable, side: int) -> np.ndarray:
    """The lower or the upper limit of quantification on each row, or NaN."""
    headers = table.named(_LIMITS[side])
    if not headers:
        return np.full(len(table), np.nan)
    limits = table.numbers(headers[0], np.nan)
    if names.header_parts(headers[0]).key == "LOQ" and set(np.unique(limits[~np.isnan(limits)])) == {0, 1}:
        written = table.written(headers[0])
        table.check(
            limits == 1,
            headers[0],
            f"could be a flag or a limit. For a flag use {renaming({written: 'BLQ'})}, and for a limit "
            f"{renaming({written: 'LLOQ'})}.",
        )
    return limits


def far_limits(table: RecordTable, dv: np.ndarray, cens: np.ndarray) -> np.ndarray:
    """Monolix's LIMIT: the other end of the interval in which a censored value lies, or NaN."""
    headers = table.named(["LIMIT"])
    if not headers or not cens.any():
        return np.full(len(table), np.nan)
    header = headers[0]
    number = table.number_parser(table.distinct(header)[1])
    limits = table.parse(
        header, lambda cell: math.nan if "inf" in cell.lower() else number(cell), float, np.nan
    )
    limits = np.where(cens != 0, limits, np.nan)
    table.check(
        cens * (dv - limits) <= 0,
        header,
        "is the far end of a censored interval, so it must be below DV with CENS 1 and above it with CENS "
        f"-1. If it is the limit of quantification, use {renaming({table.written(header): 'LLOQ'})}.",
    )
    return limits


def states_a_limit(cell: str) -> bool:
    """Whether a cell is like `BLQ` or `<0.5`."""
    return any(pattern.fullmatch(cell) for pattern in (*_WORDS.values(), _BOUND))


def _read_cens(table: RecordTable) -> np.ndarray:
    if table.column("CENS").dtype.kind not in "fiub":
        number = table.number_parser()

        def code(cell: str) -> float:
            return _CENS_WORDS[cell.lower()] if cell.lower() in _CENS_WORDS else number(cell)

        table = table.with_columns({"CENS": table.parse("CENS", code, float, 0.0)})
    return read_codes(table, "CENS", range(-1, 2))


def _read_flags(table: RecordTable, evid: np.ndarray) -> np.ndarray | None:
    """CENS from columns such as BLQ, or None if they flag no observation."""
    cens = None
    for side, keys in FLAGS.items():
        for header in table.named(keys):
            flagged = table.flagged(header) == 1
            # A 1 on every row, doses too, may be a limit of 1. `doubts` refuses to fit such a table.
            if flagged.all() and evid.any():
                continue
            if (flagged := flagged & (evid == 0)).any():
                cens = np.where(flagged, side, 0 if cens is None else cens)
    return cens


def _read_cells(table: RecordTable) -> tuple[np.ndarray, np.ndarray | None]:
    """DV, and if any cell is like `BLQ`, `<0.5` or `>100`, the CENS that each cell implies."""
    if table.column("DV").dtype.kind in "fiub":
        return table.numbers("DV", math.nan), None
    number = table.number_parser(table.distinct("DV")[1])

    def measurement(cell: str) -> tuple[float, int]:
        for side, words in _WORDS.items():
            if words.fullmatch(cell):
                return math.nan, side
        bound = _BOUND.fullmatch(cell)
        try:
            value = number(bound[2] if bound else cell)
        except ValueError as reason:
            raise ValueError(f"{reason} Write BLQ or <0.5 below the limit, and . for no value.") from None
        if math.isinf(value):
            raise ValueError("is not a finite number.")
        if not bound:
            return value, 0
        return value, BELOW if bound[1] in "<≤" else ABOVE

    parsed = table.parse("DV", measurement, [("dv", float), ("cens", np.int64)], (math.nan, 0))
    return parsed["dv"].copy(), parsed["cens"].copy() if parsed["cens"].any() else None
