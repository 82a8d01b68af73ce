"""Pieces of source, and where their lines break."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

WIDTH = 100
INDENT = "    "

_WHOLE_BELOW = 1e15
"""Up to here a whole number is written without a point or an exponent."""


class Piece:
    """One that never breaks."""

    def __init__(self, flat: str) -> None:
        self.flat = flat
        """All of it on one line."""
        self.has_comments = False

    def lines(self, indent: str = "", head: str = "", tail: str = "") -> list[str]:
        """`head` starts its first line, and `tail` ends its last."""
        whole = indent + head + self.flat + tail
        return self.broken(indent, head, tail) if len(whole) > WIDTH or self.has_comments else [whole]

    def broken(self, indent: str, head: str, tail: str) -> list[str]:
        return [indent + head + self.flat + tail]


class Prefixed(Piece):
    """Such as -x, or key=value."""

    def __init__(self, prefix: str, rest: Piece) -> None:
        super().__init__(prefix + rest.flat)
        self.prefix = prefix
        self.rest = rest
        self.has_comments = rest.has_comments

    def broken(self, indent: str, head: str, tail: str) -> list[str]:
        return self.rest.lines(indent, head + self.prefix, tail)


class Operation(Piece):
    """Operands with operators between them. It breaks before each operator."""

    def __init__(self, first: Piece, rest: Sequence[tuple[str, Piece]]) -> None:
        self.parts = [first, *(Prefixed(f"{operator} ", operand) for operator, operand in rest)]
        super().__init__(" ".join(part.flat for part in self.parts))

    def broken(self, indent: str, head: str, tail: str) -> list[str]:
        if head:
            return [f"{indent}{head}(", *self.lines(indent + INDENT), f"{indent}){tail}"]
        *others, last = self.parts
        return [*(line for part in others for line in part.lines(indent)), *last.lines(indent, tail=tail)]


class Grouped(Piece):
    """An expression in brackets."""

    def __init__(self, inside: Piece) -> None:
        super().__init__(f"({inside.flat})")
        self.inside = inside

    def broken(self, indent: str, head: str, tail: str) -> list[str]:
        return [f"{indent}{head}(", *self.inside.lines(indent + INDENT), f"{indent}){tail}"]


@dataclass(frozen=True)
class Commented:
    """A statement, or an item of a list."""

    piece: Piece
    comment: str = ""
    heading: Sequence[str] = ()
    """The comments above it. An empty one is an empty line."""

    def lines(self, indent: str, tail: str = "") -> list[str]:
        above = [line for text in self.heading for line in comment_lines(text, indent) or [""]]
        own = self.piece.lines(indent, tail=tail)
        remark = comment_lines(self.comment, "")
        if len(remark) == 1 and len(own) == 1 and len(line := f"{own[0]}  {remark[0]}") <= WIDTH:
            return [*above, line]
        return [*above, *comment_lines(self.comment, indent), *own]


class Listed(Piece):
    """Items between brackets. It breaks after each item or, if `packed`, only where a line is full."""

    def __init__(
        self, opening: str, items: Iterable[Piece | Commented], closing: str, *, packed: bool = False
    ) -> None:
        self.items = [item if isinstance(item, Commented) else Commented(item) for item in items]
        super().__init__(opening + ", ".join(item.piece.flat for item in self.items) + closing)
        self.has_comments = any(x.comment or any(x.heading) or x.piece.has_comments for x in self.items)
        self.opening = opening
        self.closing = closing
        self.packed = packed and not self.has_comments

    def broken(self, indent: str, head: str, tail: str) -> list[str]:
        lines: list[str] = []
        has_room = False
        for item in self.items:
            own = item.lines(indent + INDENT, ",")
            if has_room and len(own) == 1 and len(joined := f"{lines[-1]} {own[0].lstrip()}") <= WIDTH:
                lines[-1] = joined
            else:
                lines += own
                has_room = self.packed and len(own) == 1
        return [indent + head + self.opening, *tidied(lines), indent + self.closing.lstrip(",") + tail]


def tidied(lines: Iterable[str]) -> list[str]:
    """Without empty lines at the start, or one after another."""
    kept: list[str] = []
    for line in lines:
        if line or (kept and kept[-1]):
            kept.append(line)
    return kept


def comment_lines(text: str, indent: str) -> list[str]:
    """Whatever the text holds, it stays a comment: no character that could end a line gets through."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    width = max(WIDTH - len(indent + "# "), WIDTH // 2)
    wrapped = textwrap.wrap(printable, width, break_long_words=False, break_on_hyphens=False)
    return [f"{indent}# {line}" for line in wrapped]


def quoted(text: str) -> str:
    written = repr(str(text))
    return written if "'" in text or '"' in text else f'"{written[1:-1]}"'


def number(value: float) -> str:
    """With all its digits."""
    if math.isnan(value):
        return "np.nan"
    sign = "-" if value < 0 else ""
    size = abs(float(value))
    if size in (math.inf, math.pi):
        return sign + ("np.pi" if size == math.pi else "np.inf")
    return sign + (str(int(size)) if size.is_integer() and size < _WHOLE_BELOW else repr(size))


def call(function: str, *arguments: Piece, **keywords: Piece) -> Piece:
    named = (Prefixed(f"{keyword}=", value) for keyword, value in keywords.items())
    return Listed(f"{function}(", [*arguments, *named], ")")


def literal(value: object) -> Piece:
    """Numbers and texts, or lists, tuples and dicts of them."""
    if isinstance(value, Piece):
        return value
    if isinstance(value, Mapping):
        items = [Prefixed(f"{literal(key).flat}: ", literal(item)) for key, item in value.items()]
        return Listed("{", items, "}", packed=True)
    if isinstance(value, list):
        return Listed("[", map(literal, value), "]", packed=True)
    if isinstance(value, tuple):
        return Listed("(", map(literal, value), ",)" if len(value) == 1 else ")", packed=True)
    if isinstance(value, str):
        return Piece(quoted(value))
    if isinstance(value, float):
        return Piece(number(value))
    return Piece("..." if value is ... else repr(value))
