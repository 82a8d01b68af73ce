"""$THETA, $OMEGA and $SIGMA, and the records of priors that are written like them."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pkpd._formats.nonmem.stream import ControlRecord, in_full, number

MAX_THETAS = 2000
MAX_EFFECTS = 500
"""In all the records of one name. The manual states both."""

_NO_BOUND = 1_000_000
"""NONMEM's own number for infinity."""

_TOKEN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[DE][+-]?\d+)?|[+-]?INF(?:INITY|IN|TY)?\b|[A-Z]\w*|\S", re.I)
_FIXED = ("FIXED", "UNINT")  # an uninteresting value is fixed in all but a search for the best design
_OF_THETAS = (*_FIXED, "NAMES", "NUMBERPOINTS", "NUMBERPTS", "NUMPOINTS", "NUMPTS", "ABORT", "NOABORTFIRST")
_SCALES = ("VARIANCE", "STANDARD", "SD", "COVARIANCE", "CORRELATION", "CORRELATON", "CHOLESKY")
_OF_MATRICES = (*_FIXED, *_SCALES, "NAMES", "BLOCK", "DIAGONAL", "SAME", "VALUES")
_SIZED = ("BLOCK", "DIAGONAL", "SAME")


class Theta(NamedTuple):
    value: float
    lower: float
    upper: float
    fixed: bool
    name: str
    """From NAME=value. Code may use it as the subscript."""
    comment: str
    line: int


class VarianceBlock(NamedTuple):
    """Random effects that may be correlated with each other, and with no others."""

    matrix: np.ndarray
    fixed: bool
    same: bool
    """Whether it always equals the block before it."""
    names: tuple[str, ...]
    comments: tuple[str, ...]
    """Both are by effect, as in a `Theta`."""
    line: int

    @property
    def size(self) -> int:
        return len(self.matrix)


@dataclass
class _Item:
    """One number, or those in one pair of brackets, with the words that go with them."""

    numbers: list[float]
    """NaN stands for nothing between two commas."""
    line: int
    name: str = ""
    comment: str = ""
    words: set[str] = field(default_factory=set)


class _ValueRecord:
    """Reads a record into its `items`, and the words that belong to none of them."""

    def __init__(self, record: ControlRecord, known: tuple[str, ...]) -> None:
        self.record = record
        self.items: list[_Item] = []
        self.words: dict[str, list[float]] = {}
        """With the numbers in their brackets."""
        self.names: list[str] = []
        self._known = known
        self._tokens = [
            (text, line.number) for line in record.lines for text in _TOKEN.findall(line.text) if text != "&"
        ][::-1]
        while self._tokens:
            self._read_next()
        self._attach_comments()

    def _ahead(self, count: int = 1) -> str:
        return self._tokens[-count][0].upper() if len(self._tokens) >= count else ""

    def _read_next(self) -> None:
        name = ""
        if self._ahead(2) == "=" and not self._ahead().startswith("NUM"):
            name = self._tokens.pop()[0]
            self._tokens.pop()
        text = self._ahead()
        if text == "," and not name:
            self._tokens.pop()
        elif text[:1].isalpha() and not text.startswith("INF") and not name:
            self._read_word()
        elif text == "(":
            self._read_brackets(name)
        else:
            line = self._line()
            self._add([_Item([self._number()], line, name)])

    def _line(self) -> int:
        return self._tokens[-1][1] if self._tokens else self.record.lines[-1].number

    def _add(self, items: list[_Item]) -> None:
        self.items += items
        if len(self.items) > MAX_EFFECTS * (MAX_EFFECTS + 1) // 2:
            raise self.record.error(f"${self.record.name} has too many values.")

    def _number(self) -> float:
        text = self._ahead()
        line = self._line()
        try:
            value = float(text[: text.index("INF") + 3]) if re.match("[+-]?INF", text) else number(text)
        except ValueError:
            found = f"{text!r:.40}" if text else "its end"
            raise self.record.error(
                f"Expected a number in ${self.record.name}, but found {found}.", line
            ) from None
        self._tokens.pop()
        return value

    def _word(self) -> str:
        text, line = self._tokens.pop()
        word = in_full(text.upper(), self._known)
        if word not in self._known:
            message = f"{text!r:.40} is no option of ${self.record.name}. A comment starts with a semicolon."
            raise self.record.error(message, line)
        return word

    def _read_word(self) -> None:
        word = self._word()
        if word.startswith("NUM"):  # how many points NONMEM tries for a missing initial value
            del self._tokens[-2:]
        elif word == "NAMES":
            self.names += [text for text in self._bracketed() if text != ","]
        elif word in (*_SIZED, "VALUES"):
            self.words[word] = self._group().numbers if self._ahead() == "(" else []
        elif self.items:
            self.items[-1].words.add(word)
        else:
            self.words[word] = []

    def _bracketed(self) -> list[str]:
        line = self._line()
        texts = []
        while self._ahead() not in (")", ""):
            texts.append(self._tokens.pop()[0])
        if not self._tokens or texts[:1] != ["("]:
            raise self.record.error("NAMES takes a list in brackets.", line)
        self._tokens.pop()
        return texts[1:]

    def _group(self) -> _Item:
        item = _Item([], self._tokens.pop()[1])
        while (text := self._ahead()) != ")":
            if not text:
                raise self.record.error("This bracket is never closed.", item.line)
            if text == ",":
                self._tokens.pop()
                if self._ahead() == ",":
                    item.numbers.append(math.nan)
            elif text[0].isalpha() and not text.startswith("INF"):
                item.words.add(self._word())
            else:
                item.numbers.append(self._number())
        self._tokens.pop()
        return item

    def _read_brackets(self, name: str) -> None:
        item = replace(self._group(), name=name)
        if not item.numbers:
            raise self.record.error("These brackets hold no number.", item.line)
        count = 1.0
        if re.fullmatch(r"X\d*", self._ahead()):
            digits = self._tokens.pop()[0][1:]
            count = float(digits) if digits else self._number()
        if not (1 <= count <= MAX_THETAS and count.is_integer()):
            raise self.record.error(f"A value may be repeated from 1 to {MAX_THETAS:,} times.", item.line)
        self._add([replace(item, words=set(item.words)) for _ in range(int(count))])

    def _attach_comments(self) -> None:
        """A comment is that of the last value on its line. In a list of several it tells of no one value."""
        comments = {line.number: line.comment or "" for line in self.record.lines}
        on_line: dict[int, list[_Item]] = {}
        for item in self.items:
            on_line.setdefault(item.line, []).append(item)
        for line, items in on_line.items():
            if len(items) == 1 or "BLOCK" in self.words:
                items[-1].comment = comments[line]


def thetas_of(records: Iterable[ControlRecord]) -> list[Theta]:
    thetas: list[Theta] = []
    for record in records:
        read = _ValueRecord(record, _OF_THETAS)
        if not read.words.keys().isdisjoint(_FIXED):
            raise record.error("FIX must follow the value that it fixes.")
        for item, name in zip(read.items, read.names, strict=False):
            item.name = name
        thetas += [_theta(record, item) for item in read.items]
        if len(thetas) > MAX_THETAS:
            raise record.error(f"The control stream has more than {MAX_THETAS:,} thetas.")
    return thetas


def _theta(record: ControlRecord, item: _Item) -> Theta:
    numbers = item.numbers
    if len(numbers) > 3:
        raise record.error("A theta is a value, (lower, value) or (lower, value, upper).", item.line)
    lower, value, upper = [-math.inf, *numbers, math.inf] if len(numbers) == 1 else [*numbers, math.inf][:3]
    if not math.isfinite(value):
        raise record.source.unsupported(item.line, "A theta without an initial value", "Give it one.")
    if lower == -_NO_BOUND or math.isnan(lower):
        lower = -math.inf
    if upper == _NO_BOUND or math.isnan(upper):
        upper = math.inf
    fixed = lower == upper or not item.words.isdisjoint(_FIXED)
    if not fixed and not lower <= value <= upper:
        raise record.error(f"The initial value {value:g} is not between {lower:g} and {upper:g}.", item.line)
    return Theta(value, lower, upper, fixed, item.name, item.comment, item.line)


def blocks_of(records: Iterable[ControlRecord]) -> list[VarianceBlock]:
    """A variance outside BLOCK is a block of one."""
    blocks: list[VarianceBlock] = []
    for record in records:
        read = _ValueRecord(record, _OF_MATRICES)
        if "SAME" in read.words:
            blocks += _repeats(read, blocks)
        elif "BLOCK" in read.words:
            blocks.append(_full_block(read))
        else:
            blocks += _variances(read)
        if sum(block.size for block in blocks) > MAX_EFFECTS:
            raise record.error(f"${record.name} has more than {MAX_EFFECTS} random effects.")
    return blocks


def _size(read: _ValueRecord, word: str, default: int | None = None) -> int:
    numbers = read.words.get(word) or ([] if default is None else [float(default)])
    if len(numbers) != 1 or not (1 <= numbers[0] <= MAX_EFFECTS and numbers[0].is_integer()):
        raise read.record.error(f"{word} takes a whole number from 1 to {MAX_EFFECTS}, as in {word}(2).")
    return int(numbers[0])


def _repeats(read: _ValueRecord, earlier: list[VarianceBlock]) -> list[VarianceBlock]:
    record = read.record
    if not earlier or read.items:
        raise record.error("SAME repeats the block before it, and takes no values.")
    last = earlier[-1]
    if _size(read, "BLOCK", last.size) != last.size:
        raise record.error(f"SAME repeats the block before it, which has the size {last.size}.")
    blank = ("",) * last.size
    count = _size(read, "SAME", 1)
    comments = (record.lines[0].comment or "",) if last.size == count == 1 else blank
    return [VarianceBlock(last.matrix, last.fixed, True, blank, comments, record.line)] * count


def _one_by_one(read: _ValueRecord) -> list[_Item]:
    items = [replace(item, numbers=[value]) for item in read.items for value in item.numbers]
    for item in items:
        if not math.isfinite(item.numbers[0]):
            raise read.record.error(f"${read.record.name} takes finite numbers.", item.line)
    return items


def _variances(read: _ValueRecord) -> list[VarianceBlock]:
    record = read.record
    items = _one_by_one(read)
    if not items:
        raise record.source.unsupported(record.line, f"${record.name} without initial values", "Give them.")
    if _size(read, "DIAGONAL", min(len(items), MAX_EFFECTS)) != len(items) <= MAX_EFFECTS:
        raise record.error(f"DIAGONAL({_size(read, 'DIAGONAL')}) has {len(items)} values.")
    for item, name in zip(items, read.names, strict=False):
        item.name = name
    leading = read.words.keys() - {"DIAGONAL"}
    if leading and len(items) > 1:
        word = min(leading)
        raise record.error(f"Outside BLOCK, {word} is of one value. Write it with each, as in (0.1 {word}).")
    items[0].words = items[0].words | leading
    return [_block(record, np.array([item.numbers]), item.words, [item]) for item in items]


def _full_block(read: _ValueRecord) -> VarianceBlock:
    record = read.record
    size = _size(read, "BLOCK")
    rows, columns = np.tril_indices(size)
    items = _one_by_one(read)
    if "VALUES" in read.words:
        pair = read.words["VALUES"]
        if len(pair) != 2 or items or not np.isfinite(pair).all():
            raise record.error("VALUES takes a diagonal and an off-diagonal value, and no others follow it.")
        items = [_Item([pair[int(i != j)]], record.line) for i, j in zip(rows, columns, strict=True)]
    if len(items) != len(rows):
        raise record.error(f"BLOCK({size}) takes {len(rows)} values, but has {len(items)}.")
    lower = np.zeros((size, size))
    lower[rows, columns] = [item.numbers[0] for item in items]
    diagonal = [items[k] for k in np.flatnonzero(rows == columns)]
    for row, item in enumerate(diagonal):
        named = [each.name for each in items[row * (row + 1) // 2 :][: row + 1] if each.name]
        item.name = "".join((read.names[row:] or named)[:1])
    return _block(record, lower, {*read.words, *(word for item in items for word in item.words)}, diagonal)


def _block(record: ControlRecord, lower: np.ndarray, words: set[str], diagonal: list[_Item]) -> VarianceBlock:
    """From the lower triangle, on the scale that the `words` give."""
    line = diagonal[0].line
    stated = lower.diagonal()
    if (stated < 0).any() and "CHOLESKY" not in words:
        raise record.error("A variance or a standard deviation cannot be negative.", line)
    with np.errstate(all="ignore"):
        if "CHOLESKY" in words:
            matrix = lower @ lower.T
        else:
            variances = stated**2 if words & {"SD", "STANDARD"} else stated
            below = np.tril(lower, -1)
            if words & {"CORRELATION", "CORRELATON"}:
                below = below * np.sqrt(np.outer(variances, variances))
            matrix = below + below.T + np.diag(variances)
    if not np.isfinite(matrix).all():
        raise record.error("These variances are too large.", line)
    names = tuple(item.name for item in diagonal)
    comments = tuple(item.comment for item in diagonal)
    return VarianceBlock(matrix, not words.isdisjoint(_FIXED), False, names, comments, line)


def whole_matrix(blocks: Iterable[VarianceBlock]) -> np.ndarray:
    matrices = [block.matrix for block in blocks]
    whole = np.zeros((sum(map(len, matrices)),) * 2)
    start = 0
    for matrix in matrices:
        stop = start + len(matrix)
        whole[start:stop, start:stop] = matrix
        start = stop
    return whole
