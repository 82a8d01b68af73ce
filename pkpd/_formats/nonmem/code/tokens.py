"""The tokens of abbreviated code, and what $ABBREVIATED does to them."""

import re
from dataclasses import dataclass, field

from pkpd._formats.nonmem.stream import ControlRecord, ControlStream, StreamLine, in_full, unquoted
from pkpd._formats.parsing import Token

MAX_TOKENS = 10_000
"""In one statement, after its replacements."""
MAX_REPLACEMENTS = 2000
_MOST_CHOICES = 2000

_DOTTED = r"\.(?:EQN?|NEN?|LT|LE|GT|GE|AND|OR|NOT)\."
_TOKEN = re.compile(
    rf"(?P<number>(?:\d+(?:(?!{_DOTTED})\.\d*)?|\.\d+)(?:[DE][+-]?\d+)?)"
    r"|(?P<name>[A-Z]\w*)"
    rf"|(?P<symbol>{_DOTTED}|\*\*|[=/<>]=|\S)",
    re.ASCII,
)

_SIDE = r"""("[^"]*"|'[^']*'|[^\s=(]++(?:[ \t]*\([^()]*\))?[^\s=]*+|\([^=\n]*\))"""
_REPLACEMENT = re.compile(rf"\s*{_SIDE}\s*=\s*{_SIDE}")
_LISTS = re.compile(r"(\w+)\s*\((.*)\)")
_RANGE = re.compile(r"(\d{1,6})(?:(?::|TO)(\d{1,6})(?:BY(-?\d{1,6}))?)?")
_WORD = re.compile(r"[\s,]*(\w+|\S)")
_SETTING = re.compile(r"\s*=?\s*-?\w+")
_DECLARED = re.compile(r"[\s,]*(?:(INTEGER|DOWHILE)\s+)?(\w+)\s*(\([^()]*\))?")

_WITH_A_SETTING = ("COMRES", "COMSAV", "DERIV1", "DERIV2", "DES")
_FLAGS = ("PROTECT", "FASTDER", "NOFASTDER", "CHECKMU", "NOCHECKMU")
_OPTIONS = ("REPLACE", "DECLARE", "VECTOR", "FUNCTION", *_WITH_A_SETTING, *_FLAGS)


def tokens_of(text: str, line: int) -> list[Token]:
    """Code ignores letter case, so all are in upper case."""
    tokens = []
    for found in _TOKEN.finditer(text.replace("\xa0", " ").upper()):
        if found["number"]:
            tokens.append(Token("number", found[0].replace("D", "E"), line))
        else:
            tokens.append(Token("name" if found["name"] else "symbol", found[0], line))
    return tokens


@dataclass
class Abbreviations:
    """What the $ABBREVIATED records say."""

    protects: bool = False
    arrays: set[str] = field(default_factory=set)
    integers: set[str] = field(default_factory=set)
    choices: dict[tuple[str, str], list[int]] = field(default_factory=dict)
    """For ETA(OCC)=ETA(3,4) and the like, by array and subscript: the element for each value from 1."""
    subscripts: dict[tuple[str, str], int] = field(default_factory=dict)
    """For THETA(CL)=THETA(1) and the like, by the same key."""
    _replacements: list[tuple[list[str], str]] = field(default_factory=list)

    @classmethod
    def of(cls, stream: ControlStream) -> "Abbreviations":
        abbreviations = cls()
        for record in stream.named("ABBREVIATED"):
            abbreviations._read(record)
        return abbreviations

    def replaced(self, record: ControlRecord, line: StreamLine) -> list[Token]:
        """A line's tokens, after each replacement in turn."""
        tokens = tokens_of(line.text, line.number)
        texts = [token.text for token in tokens]
        for old, new in self._replacements:
            start = 0
            while old[0] in texts[start:] and len(tokens) <= MAX_TOKENS:
                start = texts.index(old[0], start)
                if texts[start : start + len(old)] == old:
                    added = tokens_of(new, line.number)
                    tokens[start : start + len(old)] = added
                    texts[start : start + len(old)] = [token.text for token in added]
                    start += len(added)
                else:
                    start += 1
        if len(tokens) > MAX_TOKENS:
            raise record.error(f"This line has more than {MAX_TOKENS:,} names and symbols.", line.number)
        return tokens

    def _read(self, record: ControlRecord) -> None:
        text = record.text.upper()
        position = 0
        option = ""
        line = record.line
        counted = 0
        while word := _WORD.match(text, position):
            line += text.count("\n", counted, word.start(1))
            counted = word.start(1)
            if (named := in_full(word[1], _OPTIONS)) in _OPTIONS and (
                named == word[1] or option != "DECLARE"
            ):
                option = named
                position = word.end()
            if option in _FLAGS and named == option:
                self.protects |= option == "PROTECT"
            elif option in _WITH_A_SETTING and named == option and (found := _SETTING.match(text, position)):
                position = found.end()
            elif option == "REPLACE" and (found := _REPLACEMENT.match(text, position)):
                self._add_replacement(record, unquoted(found[1]), unquoted(found[2]), line)
                position = found.end()
            elif option in ("DECLARE", "VECTOR") and (found := _DECLARED.match(text, position)):
                if found[3]:
                    self.arrays.add(found[2])
                if found[1]:
                    self.integers.add(found[2])
                position = found.end()
            elif option == "FUNCTION":
                raise record.source.unsupported(line, "A function in Fortran ($ABBR FUNCTION)")
            else:
                raise record.error(f"{word[1]!r:.40} cannot stand here in $ABBREVIATED.", line)

    def _add_replacement(self, record: ControlRecord, old: str, new: str, line: int) -> None:
        left = _LISTS.fullmatch(old)
        right = _LISTS.fullmatch(new)
        if left and right and left[1] == right[1] and (elements := _elements(right[2])):
            labels = left[2].replace(" ", "").split(",")
            if len(labels) == 1 and "," in right[2]:
                self.choices[left[1], labels[0]] = elements
                return
            if len(labels) != len(elements):
                raise record.error("The two sides of this REPLACE have lists of different lengths.", line)
            if all(label[:1].isalpha() for label in labels):
                self.subscripts.update({(left[1], x): k for x, k in zip(labels, elements, strict=True)})
                return
        texts = [token.text for token in tokens_of(old, line)]
        if not texts or not texts[0][0].isalpha():
            raise record.error("What REPLACE replaces must start with a name.", line)
        self._replacements.append((texts, new))
        if len(self._replacements) > MAX_REPLACEMENTS:
            raise record.error(f"There are more than {MAX_REPLACEMENTS:,} replacements.", line)
        if right and len(texts) == 1 and right[2].strip().isdecimal():  # ETA_CL=ETA(1) is a label too
            self.subscripts.setdefault((right[1], texts[0]), int(right[2][:_MOST_CHOICES]))


def _elements(text: str) -> list[int]:
    """The numbers of a list like `1,3 TO 9 BY 2`. It is empty if that is no such list."""
    elements: list[int] = []
    for part in filter(None, "".join(text.split()).split(",")):
        if (found := _RANGE.fullmatch(part)) is None:
            return []
        first = int(found[1])
        step = int(found[3] or 1) or 1
        elements += range(first, int(found[2] or first) + (1 if step > 0 else -1), step)[:_MOST_CHOICES]
    return elements[:_MOST_CHOICES]
