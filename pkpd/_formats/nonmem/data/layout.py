"""$INPUT and $DATA: what the columns of the data file are, and which of its lines count."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from pkpd._formats.nonmem.stream import ControlRecord, ControlStream, Option, number, unquoted

DATES = ("DATE", "DAT1", "DAT2", "DAT3")
RESERVED = (
    *("ID", "L1", "L2", "DV", "MDV", "TIME", *DATES, "EVID", "AMT", "RATE", "SS", "II", "ADDL"),
    *("CMT", "PCMT", "CALL", "CONT", "RAW_", "MRG_", "RPT_"),
)
_DROPPED = ("DROP", "SKIP")

MAX_COLUMNS = 5000
"""The manual states it."""

_LARGEST_COUNT = 10**9
_DEFAULT_DIGITS = 2
_MOST_DIGITS = 12

_FILE_NAME = re.compile(r"""\s*('[^'\n]*'|"[^"\n]*"|[^\s,(]+)""")
_VALUED = ("IGNORE", "ACCEPT", "NULL", "RECORDS", "NRECORDS", "RECS", "NRECS", "LAST20", "MISDAT", "LRECL")
_WITHOUT_EFFECT = (
    *("WIDE", "NOWIDE", "REWIND", "NOREWIND", "CHECKOUT", "CHECKDATA", "LRECL", "NOFDATACSV", "NOOPEN"),
    "BLANKOK",
)
_CONDITION = re.compile(
    r"""[\s,]*+([A-Z]\w*+)\s*+(\.[A-Z]{2,3}\.|[=/<>]=|[=<>])?\s*+('[^']*'|"[^"]*"|[^\s,]++)[\s,]*+""", re.I
)
_SPELLINGS = {None: "EQ", "=": "EQ", "==": "EQ", "/=": "NE", "<": "LT", "<=": "LE", ">": "GT", ">=": "GE"}
OF_TEXT = ("EQ", "NE")
_OF_NUMBERS = ("EQN", "NEN", "LT", "LE", "GT", "GE")


class DataItem(NamedTuple):
    """A column of the data file."""

    name: str
    """The reserved one, if it has two. It is empty for a bare DROP."""
    labels: tuple[str, ...]
    """All that it is called, in upper case."""
    dropped: bool
    line: int


class RowFilter(NamedTuple):
    column: int
    operator: str
    """Without its dots, such as GT."""
    value: str


class Rescaling(NamedTuple):
    """What TRANSLATE does to TIME or II."""

    divisor: float = 1.0
    digits: int | None = None


@dataclass
class DataLayout:
    items: list[DataItem]
    file: str = ""
    line: int = 0
    """That of $DATA."""
    comment_mark: str = "#"
    filters: list[RowFilter] = field(default_factory=list)
    accepts: bool = False
    """Whether a row that meets any of the filters is kept, and not left out."""
    null: str = "0"
    missing: list[float] = field(default_factory=list)
    """Numbers that stand for 0."""
    count: int | None = None
    """How many rows are read, before the filters."""
    while_same: int | None = None
    """The column whose first change ends the data."""
    century_turn: int = 50
    """A year of two digits is in the 2000s up to this one."""
    rescalings: dict[str, Rescaling] = field(default_factory=dict)

    @classmethod
    def of(cls, stream: ControlStream) -> "DataLayout":
        stream.needed("INPUT")
        layout = cls(_items(stream.named("INPUT")))
        for record in stream.named("DATA"):
            start = 0
            if not layout.line:
                if (name := _FILE_NAME.match(record.text)) is None:
                    raise record.error("$DATA must start with the name of the data file.")
                layout.file = unquoted(name[1])
                layout.line = record.line
                start = name.end()
            for option in record.options((*_WITHOUT_EFFECT, "TRANSLATE"), _VALUED, start):
                layout._take(record, option)
        return layout

    @property
    def names(self) -> dict[str, str]:
        """For each label that code may use, the name of its column."""
        return {label: item.name for item in self.items if not item.dropped for label in item.labels}

    def _column(self, record: ControlRecord, label: str, line: int) -> int:
        """A column that is kept goes before a dropped one of the same label."""
        found = [k for k, item in enumerate(self.items) if label.upper() in item.labels]
        if not found:
            raise record.error(f"$INPUT has no column {label:.40}.", line)
        return min(found, key=lambda k: self.items[k].dropped)

    def _take(self, record: ControlRecord, option: Option) -> None:
        is_list = (option.value or "").startswith("(")
        match option.key:
            case "IGNORE" | "ACCEPT" if is_list:
                self._add_filters(record, option)
            case "IGNORE" if len(option.bare) == 1:
                self.comment_mark = option.bare
            case "IGNORE" | "ACCEPT":
                raise record.error(
                    f"{option.key} takes conditions in brackets, as in (DV.EQ.0).", option.line
                )
            case "NULL":
                self.null = option.bare if option.bare.isdecimal() else "0"
            case "RECORDS" | "NRECORDS" | "RECS" | "NRECS" if option.bare[:1].isalpha():
                label = "ID" if option.bare.upper() in ("IR", "INDREC", "INDIVIDUALRECORD") else option.bare
                self.while_same = self._column(record, label, option.line)
            case "RECORDS" | "NRECORDS" | "RECS" | "NRECS":
                self.count = record.whole(option, 0, _LARGEST_COUNT)
            case "LAST20":
                self.century_turn = record.whole(option, -1, 99)
            case "MISDAT":
                self.missing.append(_number(record, option.bare, option.line))
            case "TRANSLATE":
                self._add_rescalings(record, option)
            case "":
                raise record.source.unsupported(option.line, "A Fortran format in $DATA")
            case key if key not in _WITHOUT_EFFECT:
                raise record.source.unsupported(option.line, f"The option {key:.40} of $DATA")

    def _add_filters(self, record: ControlRecord, option: Option) -> None:
        accepts = option.key == "ACCEPT"
        if self.filters and accepts != self.accepts:
            raise record.error("$DATA cannot have both a list to IGNORE and a list to ACCEPT.", option.line)
        self.accepts = accepts
        text = option.bare
        position = 0
        while position < len(text):
            found = _CONDITION.match(text, position)
            operator = found and (_SPELLINGS.get(found[2]) or found[2].strip(".").upper())
            if not found or operator not in (*OF_TEXT, *_OF_NUMBERS):
                raise record.error(f"{text[position:]!r:.40} is not a condition like DV.EQ.0.", option.line)
            if re.search(r"\.(AND|OR)\.", found[3].upper()):
                message = "Conditions in $DATA are joined by commas, which mean OR, and by nothing else."
                raise record.error(message, option.line)
            value = unquoted(found[3])
            if operator in _OF_NUMBERS:
                _number(record, value, option.line)
            self.filters.append(RowFilter(self._column(record, found[1], option.line), operator, value))
            position = found.end()

    def _add_rescalings(self, record: ControlRecord, option: Option) -> None:
        for text in re.sub(r"\s*/\s*", "/", option.bare.upper()).replace(",", " ").split():
            found = re.fullmatch(r"(TIME|II)/(\d*\.?(\d*))(?:/(\d\d?)\.?\d*)?", text)
            if not found or not _number(record, found[2], option.line):
                raise record.error("TRANSLATE takes TIME or II with a divisor, as in (TIME/24).", option.line)
            digits = int(found[4] or 0) if found[4] or "." not in found[2] else len(found[3])
            self.rescalings[found[1]] = Rescaling(
                number(found[2]), min(digits or _DEFAULT_DIGITS, _MOST_DIGITS)
            )


def _number(record: ControlRecord, text: str, line: int) -> float:
    try:
        return number(text)
    except ValueError:
        raise record.error(f"{text!r:.40} is not a number.", line) from None


def _items(records: list[ControlRecord]) -> list[DataItem]:
    items: list[DataItem] = []
    taken: set[str] = set()
    for record in records:
        for option in record.options():
            sides = [option.key] if option.value is None else [option.key, option.value.upper()]
            labels = tuple(dict.fromkeys(side for side in sides if side not in _DROPPED))
            dropped = not set(sides).isdisjoint(_DROPPED)
            if not dropped and not all(re.fullmatch(r"[A-Z]\w*", side, re.ASCII) for side in sides):
                raise record.error(f"{'='.join(sides)!r:.40} is not a name for a column.", option.line)
            name = "".join(sorted(labels, key=lambda label: label not in RESERVED)[:1])
            if name == "L1":  # the first level, which is the individual
                name = "ID"
                labels = (*labels, name)
            if not dropped:
                if repeated := taken.intersection(labels):
                    raise record.error(f"$INPUT names {min(repeated)} twice.", option.line)
                taken.update(labels)
            items.append(DataItem(name, labels, dropped, option.line))
            if len(items) > MAX_COLUMNS:
                raise record.error(f"$INPUT has more than {MAX_COLUMNS:,} columns.")
    if not taken:
        raise records[0].error("$INPUT names no column.")
    return items
