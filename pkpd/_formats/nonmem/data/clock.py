"""TIME and II as NM-TRAN translates them: from clock times and dates, and into other units."""

import datetime
import math
import re

import numpy as np

from pkpd._formats.nonmem.data.cells import NULL, DataCells
from pkpd._formats.nonmem.data.layout import DATES, Rescaling
from pkpd._formats.nonmem.stream import number

_DATE_ORDERS = dict(zip(DATES, ("mdy", "dmy", "ymd", "ydm"), strict=True))
_CLOCK = re.compile(r"(-?)(\d{1,9}):(\d\d?)(?::(\d\d?(?:\.\d*)?))?", re.ASCII)
_HOURS_IN_DAY = 24
_NO_LEAP_YEAR = 2001
"""Stands for the year of a date that has none."""

_TRANSLATED = Rescaling(1.0, 2)
"""NM-TRAN writes the hours that it has worked out with two decimals."""


def hours(cells: DataCells, column: int, starts: np.ndarray) -> np.ndarray:
    """The column TIME or II. `starts` has, for each row, the one at which its clock starts."""
    layout = cells.layout
    name = layout.items[column].name
    dates = [k for k, item in enumerate(layout.items) if item.name in DATES and name == "TIME"]
    texts = cells.columns[column]
    has_clock = any(":" in text for text in texts.texts) and any(":" in text for text in texts.used())
    if has_clock:
        values = np.array([_clock_hours(text) for text in texts.texts])[texts.codes]
        if np.isnan(values).any():
            raise cells.fault(int(np.isnan(values).argmax()), column, "which is not a time like 8:30 or 8.5.")
    else:
        values = cells.numbers(column)
    if dates:
        day = days(cells, dates[0])
        values = values + _HOURS_IN_DAY * (day - day[starts])
    translated = has_clock or bool(dates)
    if translated and name == "TIME":
        values = values - values[starts]
    divisor, digits = layout.rescalings.get(name, _TRANSLATED if translated else Rescaling())
    return values if digits is None else np.round(values / divisor, digits)


def _clock_hours(text: str) -> float:
    if found := _CLOCK.fullmatch(text):
        size = int(found[2]) + int(found[3]) / 60 + float(found[4] or 0) / 3600
        return -size if found[1] else size
    try:
        return 0.0 if text == NULL else number(text)
    except ValueError:
        return math.nan


def days(cells: DataCells, column: int) -> np.ndarray:
    """A column of dates, as numbers that rise by 1 a day."""
    name = cells.layout.items[column].name
    codes, texts = cells.columns[column]
    found = np.array([_day(text, _DATE_ORDERS[name], cells.layout.century_turn) for text in texts])[codes]
    if np.isnan(found).any():
        orders = (
            "DATE is month, day, year; DAT1 day, month, year; DAT2 year, month, day; DAT3 year, day, month."
        )
        raise cells.fault(int(np.isnan(found).argmax()), column, f"which is not a date. {orders}")
    return found


def _day(text: str, order: str, century_turn: int) -> float:
    """NaN if it is no date. One number is a day, and two have no year."""
    if text == NULL or re.fullmatch(r"-?\d{1,9}(\.0*)?", text):
        return 0.0 if text == NULL else float(text)
    fields = re.split(r"\D", text)
    try:
        parts = dict(zip(order if len(fields) > 2 else order.replace("y", ""), map(int, fields), strict=True))
        year = parts.get("y", _NO_LEAP_YEAR)
        if year < 100:
            year += 2000 if year <= century_turn else 1900
        return datetime.date(year, parts["m"], parts["d"]).toordinal()
    except (ValueError, OverflowError):
        return math.nan
