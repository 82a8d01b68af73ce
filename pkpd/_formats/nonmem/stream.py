"""A control stream as records, and a record as options."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pkpd._formats.source import ModelFileError, ModelText

MAX_RECORDS = 5000
"""The manual states it."""

CODE_RECORDS = ("PRED", "PK", "DES", "ERROR", "MIX", "INFN")

_OF_THE_MODEL = (*CODE_RECORDS, "SUBROUTINES", "MODEL", "ABBREVIATED")
"""Only the first problem has these, and they hold for the others too."""

# Where a short name fits several, it means the earliest.
_READ = (
    *(
        "PROBLEM",
        "INPUT",
        "DATA",
        "THETA",
        "OMEGA",
        "SIGMA",
        "ESTIMATION",
        "COVARIANCE",
        "SIMULATION",
        "TABLE",
    ),
    *_OF_THE_MODEL,
    *("PRIOR", "THETAP", "THETAPV", "OMEGAP", "OMEGAPD", "SIGMAP", "SIGMAPD", "LEVEL", "MSFI"),
)
_WITHOUT_EFFECT = (
    *("SIZES", "SCATTERPLOT", "WARNINGS", "DEFAULT", "FORMAT", "TOL", "CONTR", "DESIGN", "ANNEAL"),
    *("ETAS", "PHIS", "RCOV", "RCOVI", "SUPER"),
)
"""They size arrays, tune a search or ask for more output, and change neither the model nor its minimum."""
OF_THE_FIT = ("NONPARAMETRIC", "CHAIN", "OLKJDF", "SLKJDF", "OVARF", "SVARF", "TTDF")
"""They change what is estimated, or from where, in a way that is not supported."""
_REFUSED = ("AES", "AESINITIAL", "BIND", "INDEX", "OMIT", "THETAI", "THETAR")
_KNOWN = (*_READ, *_WITHOUT_EFFECT, *OF_THE_FIT, *_REFUSED)
_SYNONYMS = {
    "INFILE": "DATA",
    "INPT": "INPUT",
    "SUBS": "SUBROUTINES",
    "THTA": "THETA",
    "THETAS": "THETA",
    "OMEGAS": "OMEGA",
    "SIGMAS": "SIGMA",
    "ESTM": "ESTIMATION",
    "ESTIMATE": "ESTIMATION",
    "COVR": "COVARIANCE",
    "SIML": "SIMULATION",
    "SIMULATE": "SIMULATION",
    "TABLES": "TABLE",
    "SCATTERS": "SCATTERPLOT",
    "SCATTERGRAMS": "SCATTERPLOT",
    "INDXS": "INDEX",
    "THI": "THETAI",
    "THR": "THETAR",
}
_SHORTEST_NAME = 3

_RECORD_START = re.compile(r"\s*\$([A-Za-z]*)(.*)")
_BEFORE_COMMENT = re.compile(r"""(?:[^;'"]++|'[^']*+'|"[^"]*+"|['"])*+""")
_LISTING_START = re.compile(r"\s*(NM-TRAN MESSAGES|1NONLINEAR MIXED EFFECTS MODEL PROGRAM)")
"""A listing repeats its control stream, and then goes on with one of these."""

_QUOTED = r"""'[^'\n]*+'|"[^"\n]*+\""""
_BRACKETED = rf"\((?:{_QUOTED}|[^()]|\([^()]*+\))*+\)"
_KEY = re.compile(rf"[\s,]*+(?:({_BRACKETED})|([\w.+-]++|{_QUOTED}|[^\s,]))")
_VALUE = re.compile(rf"\s*+(=)?\s*+({_BRACKETED}|{_QUOTED}|[^\s,()]++)?")


class StreamLine(NamedTuple):
    number: int
    text: str
    comment: str | None
    """What follows its semicolon, if it has one."""


class Option(NamedTuple):
    """KEY, KEY=VALUE, KEY(VALUE), or brackets alone, which have no key."""

    key: str
    """In upper case, and in full if it was short for a known one."""
    value: str | None
    """As written, with any brackets or quotes."""
    line: int

    @property
    def bare(self) -> str:
        """The value without its brackets or quotes."""
        value = self.value or ""
        return value[1:-1].strip() if value.startswith("(") else unquoted(value)


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def in_full(word: str, known: Collection[str], shortest: int = _SHORTEST_NAME) -> str:
    """The first of `known` for which `word` is short, or else `word`."""
    if word in known or len(word) < shortest:
        return word
    return next((name for name in known if name.startswith(word)), word)


def number(text: str) -> float:
    """A number as Fortran writes it, where 1D-3 and 1-3 are both 0.001. Anything else is a ValueError."""
    found = re.fullmatch(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[DEde]([+-]?\d+)|([+-]\d+))?", text, re.ASCII)
    if found is None:
        raise ValueError(text)
    return float(f"{found[1]}e{found[2] or found[3] or 0}")


@dataclass(frozen=True)
class ControlRecord:
    source: ModelText
    name: str
    """In full, without its dollar sign."""
    lines: Sequence[StreamLine]

    @property
    def line(self) -> int:
        return self.lines[0].number

    @property
    def text(self) -> str:
        """Without its name and its comments."""
        return "\n".join(line.text.rstrip().removesuffix("&") for line in self.lines)

    def error(self, message: str, line: int = 0) -> ModelFileError:
        return self.source.error(line or self.line, message)

    def options(
        self, known: Collection[str] = (), valued: Collection[str] = (), start: int = 0
    ) -> Iterator[Option]:
        """Those from `start` on in `text`. The `valued` ones need no equals sign before their value."""
        text = self.text
        line = self.line
        counted = 0
        names = (*known, *valued)
        while found := _KEY.match(text, start):
            line += text.count("\n", counted, found.start(found.lastindex or 0))
            counted = found.start(found.lastindex or 0)
            start = found.end()
            if found[1]:
                yield Option("", found[1], line)
                continue
            key = in_full(found[2].upper(), names)
            following = _VALUE.match(text, start)
            assert following  # both of its parts are optional
            equals, value = following.groups()
            if equals or key in valued or (value or "").startswith("("):
                start = following.end()
                yield Option(key, value or "", line)
            else:
                yield Option(key, None, line)

    def whole(self, option: Option, low: int, high: int) -> int:
        """An option's value, which must be a whole number in this range."""
        if not re.fullmatch(r"[+-]?[0-9]{1,12}", option.bare) or not low <= int(option.bare) <= high:
            raise self.error(f"{option.key} takes a whole number from {low:,} to {high:,}.", option.line)
        return int(option.bare)


@dataclass(frozen=True)
class ControlStream:
    """The records of one problem: the first that has values of its own, with the code of the very first."""

    source: ModelText
    records: Sequence[ControlRecord]
    problem: int
    """Which of the file's it is, from 1."""

    @classmethod
    def of(cls, source: ModelText) -> "ControlStream":
        problems: list[list[ControlRecord]] = [[]]
        for count, record in enumerate(_records(source)):
            if count == MAX_RECORDS:
                raise record.error(f"The control stream has more than {MAX_RECORDS:,} records.")
            if record.name == "PROBLEM" and any(each.name == "PROBLEM" for each in problems[-1]):
                problems.append([])
            problems[-1].append(record)
        if not problems[0]:
            raise source.error(0, "This is no control stream: no line starts with a record such as $PROBLEM.")
        with_values = [k for k, own in enumerate(problems) if any(x.name in ("THETA", "OMEGA") for x in own)]
        chosen = with_values[0] if with_values else 0
        records = problems[chosen]
        if chosen:
            own = {record.name for record in records}
            inherited = {*_OF_THE_MODEL, "INPUT", "DATA", "PRIOR"} - own
            records = [record for record in problems[0] if record.name in inherited] + records
        for record in (*problems[0], *records):
            if record.name in _REFUSED:
                raise source.unsupported(record.line, f"${record.name}")
        return cls(source, records, chosen + 1)

    def named(self, *names: str) -> list[ControlRecord]:
        return [record for record in self.records if record.name in names]

    def first(self, name: str) -> ControlRecord | None:
        return next(iter(self.named(name)), None)

    def needed(self, name: str) -> ControlRecord:
        if (record := self.first(name)) is None:
            raise self.source.error(0, f"The control stream has no ${name} record.")
        return record

    @property
    def title(self) -> str:
        record = self.first("PROBLEM")
        return record.lines[0].text.strip() if record else ""


def _records(source: ModelText) -> Iterator[ControlRecord]:
    """What stands above the first record is passed over."""
    name = ""
    lines: list[StreamLine] = []
    for count, text in enumerate(source.text.replace("\x1a", "").split("\n"), 1):
        if name and _LISTING_START.match(text):
            break
        if start := _RECORD_START.match(text):
            if name:
                yield ControlRecord(source, name, lines)
            name = _record_name(source, start[1].upper(), count)
            lines = []
            text = start[2]
        elif name != "PROBLEM" and re.match(r"\s*INCLUDE\s+(?!\S*NONMEM_RESERVED)[^=\s]", text.upper()):
            raise source.unsupported(count, "INCLUDE", "Put the file's lines in its place.")
        lines.append(_line(count, text, quotes=name not in CODE_RECORDS))
    if name:
        yield ControlRecord(source, name, lines)


def _line(count: int, text: str, quotes: bool) -> StreamLine:
    """With `quotes`, a semicolon between them starts no comment."""
    found = _BEFORE_COMMENT.match(text) if quotes else None
    end = found.end() if found else len(text.partition(";")[0])
    return StreamLine(count, text[:end], text[end + 1 :] if end < len(text) else None)


def _record_name(source: ModelText, word: str, line: int) -> str:
    name = _SYNONYMS.get(word) or in_full(word, _KNOWN)
    if name not in _KNOWN:
        raise source.error(line, f"${word:.40} is not a record that NONMEM has.")
    return name
