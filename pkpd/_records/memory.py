"""What a frame from `read_records` remembers: how its file was written, its rows there, and its parse.

The notes in `DataFrame.attrs` are strings: pandas copies attrs at every step and writes them to Parquet.
"""

import dataclasses
import json
import weakref
import zlib
from collections.abc import Callable
from typing import Generic, Self, TypeVar

import numpy as np
import pandas as pd

from dosekit.tables import Table

_NOTES = "dosekit.notes"
_ORIGIN = "dosekit.origin"

Parse = TypeVar("Parse")


@dataclasses.dataclass(frozen=True)
class Notes:
    """What the cleaned columns no longer show."""

    headers: dict[str, str] = dataclasses.field(default_factory=dict)
    """For each column that was renamed, its header in the file."""
    decimal: str | None = None
    """The file's decimal mark: a cell like 1.250 that was left as text must still be refused later."""
    cleaned: bool = False
    """Whether the table has been read before. A numeric TIME is then elapsed time, whatever DATE says."""
    literal: bool = False
    """Whether a control stream has said what its columns are, so that no other name means anything."""

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        return cls(**json.loads(frame.attrs[_NOTES])) if _NOTES in frame.attrs else cls()

    def attach(self, frame: pd.DataFrame) -> None:
        frame.attrs[_NOTES] = json.dumps(vars(self))


def remember_origin(frame: pd.DataFrame, table: Table) -> None:
    """Note in `frame`, which has the rows of `table`, the file's name and its row numbers."""
    if table.lines is None:
        return
    shifts = np.diff(table.lines - np.arange(len(frame)), prepend=0)
    at = np.flatnonzero(shifts)
    frame.attrs[_ORIGIN] = json.dumps([table.name, _checksum(frame), at.tolist(), shifts[at].tolist()])


def recall_origin(table: Table) -> None:
    """Give `table` the file name and row numbers that its frame remembers, if it still has those rows."""
    frame = table.frame
    if table.lines is not None or _ORIGIN not in frame.attrs or "TIME" not in frame or "ID" not in frame:
        return
    name, checksum, at, shifts = json.loads(frame.attrs[_ORIGIN])
    if checksum == _checksum(frame):
        steps = np.zeros(len(frame), np.int64)
        steps[at] = shifts
        table.name = name
        table.lines = steps.cumsum() + np.arange(len(frame))


def _checksum(frame: pd.DataFrame) -> int:
    checksum = 0
    for name in ("ID", "TIME", "EVID"):
        if name in frame:
            values = frame[name].to_numpy()
            if values.dtype == object:
                values = pd.util.hash_array(values)
            checksum = zlib.crc32(values.tobytes(), checksum)
    return checksum


class ParsedFrames(Generic[Parse]):
    """The parse of each frame that was handed out, kept for as long as that frame lives.

    pandas tells nobody of an edit, and an edit through a NumPy view bypasses pandas. So each parse is of a
    private copy, and counts only while every cell of the user's frame equals that copy's.
    """

    def __init__(self) -> None:
        self._kept: dict[int, tuple[pd.DataFrame, Parse]] = {}

    def __contains__(self, source: object) -> bool:
        return id(source) in self._kept

    def hand_out(self, private: pd.DataFrame, parse: Parse) -> pd.DataFrame:
        """A copy of `private` for the user, whose parse is known."""
        frame = _copy(private)
        self._kept[id(frame)] = (private, parse)
        weakref.finalize(frame, self._kept.pop, id(frame))
        return frame

    def parse_of(self, frame: pd.DataFrame, parser: Callable[[pd.DataFrame], Parse]) -> Parse:
        """For a frame that was handed out. `parser` runs only if the frame has changed since it last ran."""
        private, parse = self._kept[id(frame)]
        if not _same(frame, private):
            private = _copy(frame)
            parse = parser(private)
            self._kept[id(frame)] = (private, parse)
        return parse


def _copy(frame: pd.DataFrame) -> pd.DataFrame:
    copy = frame.copy()
    copy.columns = frame.columns.copy(deep=True)  # these too can be edited in place
    return copy


def _same(frame: pd.DataFrame, other: pd.DataFrame) -> bool:
    same_notes = all(frame.attrs.get(key) == other.attrs.get(key) for key in (_NOTES, _ORIGIN))
    return same_notes and frame.index.identical(other.index) and frame.equals(other)
