"""The cells of a data set as text, by position, and the rows that pass the filters of $DATA."""

import io
import math
import os
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dosekit.errors import InputError
from dosekit.tables import read_text
from pkpd._formats.nonmem.data.layout import OF_TEXT, DataLayout, RowFilter
from pkpd._formats.nonmem.stream import number
from pkpd._records.table import RecordError

NULL = "."

_COMPARISONS = {
    "EQN": np.equal,
    "NEN": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
_NEVER_SWAPPED = ("ID", "TIME", "AMT", "EVID")
_SEPARATOR = re.compile(r" *+[,\t] *+| ++")
_TEXT_FIRST = re.compile(r"""[ \t]*"?[A-Za-z@#]""")


class CellColumn(NamedTuple):
    codes: np.ndarray
    """Each row's position in `texts`."""
    texts: list[str]

    def numbers(self, null: float) -> np.ndarray:
        """NaN where a cell is no finite number."""
        texts = [repr(null) if text == NULL else text for text in self.texts]
        try:
            values = np.array(texts, float)
        except ValueError:
            values = np.array([_number_or_nan(text) for text in texts])
        return np.where(np.isfinite(values), values, math.nan)[self.codes]

    def equals(self, text: str) -> np.ndarray:
        return np.array([each == text for each in self.texts], bool)[self.codes]

    def used(self) -> list[str]:
        return [self.texts[code] for code in np.unique(self.codes)]


def _number_or_nan(text: str) -> float:
    try:
        return 0.0 if text in ("+", "-") else number(text)  # Fortran reads a bare sign as 0
    except ValueError:
        return math.nan


@dataclass(frozen=True)
class DataCells:
    name: str
    """The file's, for messages."""
    layout: DataLayout
    columns: list[CellColumn]
    """One for each item of the layout."""
    lines: np.ndarray
    """Each row's number in the file, from 1."""

    @classmethod
    def of_file(cls, path: str | os.PathLike[str], layout: DataLayout, is_other: bool) -> "DataCells":
        """`is_other` if it is not the file of $DATA."""
        name = os.fspath(path)
        lines = read_text(path, RecordError).replace("\x1a", "").split("\n")
        kept = [k for k, line in enumerate(lines) if _is_data(line, layout.comment_mark)]
        if not kept:
            raise RecordError(f"{name} has no records.")
        if is_other and kept[0]:
            _check_header(name, _SEPARATOR.split(lines[kept[0] - 1].replace('"', "").strip(" #@")), layout)
        body = "\n".join([lines[k].strip(" ") for k in kept])
        body = _SEPARATOR.sub(",", body) if " " in body else body.replace("\t", ",")
        width = len(layout.items)
        numbers = np.array(kept) + 1
        try:
            # The first line sets the width: pandas then fills shorter rows and cuts longer ones.
            frame = pd.read_csv(
                io.StringIO(f"{',' * width}\n{body}"),
                usecols=range(width),
                index_col=False,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
            )
        except pd.errors.ParserError:
            frame = pd.DataFrame()
        if len(frame) != len(kept):
            unclosed = next((k + 1 for k in kept if lines[k].count('"') % 2), kept[0] + 1)
            raise RecordError(f"{name}, row {unclosed}: a quotation mark is never closed.")
        return cls(name, layout, [_column(frame.iloc[:, k]) for k in range(width)], numbers)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, layout: DataLayout) -> "DataCells":
        """Its columns count by position, as a file's do."""
        items = layout.items
        if frame.shape[1] < len(items):
            raise RecordError(
                f"data has {frame.shape[1]} columns, but $INPUT names {len(items)}, by position."
            )
        _check_header("data", [str(header) for header in frame.columns], layout)
        if not len(frame):
            raise RecordError("data has no records.")
        columns = [_column(frame.iloc[:, k]) for k in range(len(items))]
        cells = cls("data", layout, columns, np.arange(1, len(frame) + 1))
        first = columns[0]
        return cells.rows(
            np.array([_is_data(text, layout.comment_mark) for text in first.texts])[first.codes]
        )

    def __len__(self) -> int:
        return len(self.lines)

    def rows(self, chosen: np.ndarray | slice) -> "DataCells":
        columns = [CellColumn(column.codes[chosen], column.texts) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[chosen])

    def fault(self, row: int, column: int, problem: str) -> InputError:
        """The error for a cell, to be raised."""
        codes, texts = self.columns[column]
        name = self.layout.items[column].name
        return RecordError(
            f"{self.name}, row {self.lines[row]}: {name} is {texts[codes[row]]!r:.40}, {problem}"
        )

    def numbers(self, column: int) -> np.ndarray:
        values = self.columns[column].numbers(float(self.layout.null))
        self._refuse_text(np.isnan(values), column)
        return np.where(np.isin(values, self.layout.missing), 0.0, values) if self.layout.missing else values

    def _refuse_text(self, is_text: np.ndarray, column: int) -> None:
        if not is_text.any():
            return
        row = int(is_text.argmax())
        if any(";" in texts[codes[row]] or "|" in texts[codes[row]] for codes, texts in self.columns):
            advice = (
                "NONMEM's columns are separated by commas, spaces or tabs, and its decimal mark is a point."
            )
        elif row == 0 and self.layout.comment_mark != "@":
            advice = "To pass over a header, add IGNORE=@ to $DATA."
        else:
            advice = "Write . for no value, or leave out the column with =DROP or the row with IGNORE."
        raise self.fault(row, column, f"which is not a number. {advice}")

    def filtered(self) -> "DataCells":
        layout = self.layout
        cells = self.rows(slice(layout.count))
        if layout.while_same is not None:
            codes = cells.columns[layout.while_same].codes
            cells = cells.rows(np.logical_and.accumulate(codes == codes[:1]))
        meets = np.zeros(len(cells), bool)
        undecided = []
        for condition in layout.filters:
            met, is_text = cells._meeting(condition)
            meets |= met
            undecided.append((is_text, condition.column))
        for is_text, column in undecided:  # text does no harm in a row that another condition settles
            cells._refuse_text(is_text & ~meets, column)
        cells = cells.rows(meets if layout.accepts else ~meets)
        if not len(cells):
            advice = " .EQ. and .NE. compare text, so that 1.0 is not 1; .EQN. and .NEN. compare numbers."
            raise RecordError(f"No row of {self.name} passes the filters of $DATA.{advice}")
        return cells

    def _meeting(self, condition: RowFilter) -> tuple[np.ndarray, np.ndarray]:
        """The rows that meet a condition, and those for which it cannot be tested."""
        column = self.columns[condition.column]
        if condition.operator in OF_TEXT:
            return column.equals(condition.value) == (condition.operator == "EQ"), np.zeros(len(self), bool)
        values = column.numbers(float(self.layout.null))
        is_text = np.isnan(values)
        return _COMPARISONS[condition.operator](values, number(condition.value)) & ~is_text, is_text


def _check_header(name: str, header: list[str], layout: DataLayout) -> None:
    """A header counts for nothing, and authors do swap two labels. But not these, except by mistake."""
    names = [text.upper() for text in header]
    for position, item in enumerate(layout.items):
        if item.name in _NEVER_SWAPPED and not item.dropped and item.name in names:
            stated = "".join(names[position : position + 1])
            if layout.names.get(stated, item.name) != item.name:
                raise RecordError(
                    f"{name} has {stated} where $INPUT has {item.name}. $INPUT names the columns by "
                    "position: put them in its order."
                )


def _is_data(line: str, mark: str) -> bool:
    if mark == "@":
        return not _TEXT_FIRST.match(line) and bool(line.strip(" \t,"))
    return not line.removeprefix('"').startswith(mark) and bool(line.strip(" \t,"))


def _column(cells: pd.Series) -> CellColumn:
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return CellColumn(codes, [_as_text(cell) for cell in distinct.tolist()])


def _as_text(cell: object) -> str:
    """A frame's whole numbers are written without a point, as they would be in a file."""
    if isinstance(cell, str):
        return cell.strip() or NULL
    if pd.isna(cell):
        return NULL
    is_whole = isinstance(cell, bool) or (isinstance(cell, float) and cell.is_integer())
    return str(int(cell) if is_whole else cell)  # type: ignore[call-overload]
