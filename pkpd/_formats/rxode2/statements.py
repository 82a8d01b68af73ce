"""The statements of an `ini` block, a `model` block or a plain model."""

import bisect
import functools
import sys

from pkpd._formats.parsing import Operator, Parser
from pkpd._formats.rxode2.tokens import Scanned, scan
from pkpd._formats.source import ModelText
from pkpd._formats.syntax import (
    Apply,
    Assign,
    Call,
    Command,
    Comment,
    If,
    Name,
    Number,
    Statement,
    Tree,
    While,
)
from pkpd._model.listing import COMPARISON_SYMBOLS

TILDE = "~"
"""`left ~ right` is a `Command` that calls this on the two sides. What it means depends on the block."""
DERIVATIVE = "d/dt"

_MACHINE = {
    "double.eps": sys.float_info.epsilon,
    "double.xmin": sys.float_info.min,
    "double.xmax": sys.float_info.max,
}
_POWER = Operator("power", 9, from_right=True)


class RParser(Parser):
    """With R's precedence."""

    BINARY = {
        **dict.fromkeys(("|", "||"), Operator("logical_or", 1)),
        **dict.fromkeys(("&", "&&"), Operator("logical_and", 2)),
        **{symbol: Operator(function, 4) for function, symbol in COMPARISON_SYMBOLS.items()},
        "+": Operator("add", 5),
        "-": Operator("subtract", 5),
        "*": Operator("multiply", 6),
        "/": Operator("divide", 6),
        "%%": Operator("fmod", 7),
        "^": _POWER,
        "**": _POWER,
    }
    PREFIX = {
        "!": Operator("logical_not", 3),
        "-": Operator("negative", 8),
        "+": Operator("positive", 8),
    }

    def __init__(self, source: ModelText, scanned: Scanned) -> None:
        super().__init__(source, scanned.tokens)
        self._comments = scanned.comments
        self._commented = sorted(scanned.comments)
        self._line = min(self._commented[:1] + [self.next.line]) - 1
        """Comments up to this line have been given out."""

    def statements(self) -> tuple[Statement, ...]:
        """All of them."""
        found = self._sequence()
        if self.next.kind != "end":
            raise self.unexpected("a statement")
        return found

    def _sequence(self) -> tuple[Statement, ...]:
        found: list[Statement] = []
        while self.next.kind != "end" and not self.sees("}"):
            if not self.accept(";"):
                found += self._heading()
                found += self._statement()
        return tuple(found)

    def _heading(self) -> list[Comment]:
        """The comments and the empty lines above the next statement."""
        before = self.tokens[self.position - 1].line if self.position else self._line
        heading = []
        for line in (*self._comments_until(self.next.line - 1), self.next.line):
            if line > before + 1:
                heading.append(Comment("", line - 1))
            if line < self.next.line:
                heading.append(Comment(self._comments[line], line))
            before = max(before, line)
        return heading

    def _statement(self) -> tuple[Statement, ...]:
        line = self.next.line
        with self.nested():
            if self.accept("{"):
                block = self._sequence()
                self.expect("}")
                return block
            if self.accept("if"):
                return (self._if(line),)
            if self.accept("while"):
                return (While(self._condition(), self._statement(), line),)
        if self.sees("for", "repeat", "function"):
            raise self.source.unsupported(line, f"{self.next.text!r} inside a model")
        left = self.expression()
        sign = self.accept("<-", "=", TILDE)
        if sign is None:
            if not isinstance(left, Call) and left != Name("break"):
                raise self.unexpected("'<-', '=' or '~'")
            return (Command(left, line),)
        right = self.expression()
        if sign.text == TILDE:
            return (Command(Call(TILDE, (left, right), line), line, self._remark()),)
        if isinstance(left, Apply) and [getattr(x, "name", "") for x in left.operands] == ["df", "dy"]:
            return ()  # an entry of the Jacobian, which the engine works out for itself
        if not isinstance(left, Name | Call):
            raise self.source.error(line, "The left side must be a name, or of the form d/dt(name).")
        return (Assign(left, right, line, self._remark()),)

    def _remark(self) -> str:
        """The comment that ends the statement's line."""
        line = self.tokens[self.position - 1].line
        while self.accept(";"):
            pass
        if self.next.line == line and self.next.kind != "end":
            return ""
        return "; ".join(filter(None, (self._comments[each] for each in self._comments_until(line))))

    def _comments_until(self, last: int) -> list[int]:
        """The lines of those that have not been given out yet."""
        start, end = (bisect.bisect(self._commented, line) for line in (self._line, last))
        self._line = max(self._line, last)
        return self._commented[start:end]

    def _if(self, line: int) -> If:
        cases = [(self._condition(), self._statement())]
        while self.accept("else"):
            if not self.accept("if"):
                return If(tuple(cases), self._statement(), line)
            cases.append((self._condition(), self._statement()))
        return If(tuple(cases), (), line)

    def _condition(self) -> Tree:
        self.expect("(")
        condition = self.expression()
        self.expect(")")
        return condition

    def operation(self, binding: int) -> Tree:
        is_exponent = binding == _POWER.binding - 1 and self.tokens[self.position - 1].text in ("^", "**")
        if not is_exponent:
            return super().operation(binding)
        exponent = super().operation(_POWER.binding)
        if self.sees("^", "**"):
            raise self.source.error(self.next.line, "A power of a power needs brackets, as in a^(b^c).")
        return exponent

    def primary(self) -> Tree:
        ahead = [token.text for token in self.tokens[self.position : self.position + 4]]
        line = self.next.line
        if ahead == ["d", "/", "dt", "("]:
            self.position += len(ahead)
            with self.nested():
                return self.call(DERIVATIVE, line)
        if ahead[1:2] == ["::"]:  # the package of a function
            self.position += 2
        if ahead[0].upper() in ("THETA", "ETA") and ahead[1::2] == ["[", "]"] and ahead[2].isdecimal():
            self.position += len(ahead)
            return Name(ahead[0].upper() + ahead[2], line)
        if ahead[:2] == [".Machine", "$"] and ahead[2:3] and ahead[2] in _MACHINE:
            self.position += 3
            return Number(_MACHINE[ahead[2]], line)
        return super().primary()

    def call(self, name: str, line: int) -> Tree:
        arguments: list[Tree] = []
        keywords: list[tuple[str, Tree]] = []
        while not self.accept(")"):
            if (arguments or keywords) and not self.accept(","):
                raise self.unexpected("',' or ')'")
            if self.next.kind == "name" and self.tokens[self.position + 1][:2] == ("symbol", "="):
                keyword = self.take().text
                self.take()
                keywords.append((keyword, self.operation(0)))
            else:
                arguments.append(self.operation(0))
        return Call(name, tuple(arguments), line, tuple(keywords))


@functools.cache
def parsed(formula: str) -> Tree:
    """One of the reader's own formulas, which it writes in rxode2's language."""
    source = ModelText("formula", formula)
    return RParser(source, scan(source, formula, 0)).expression()


def terms_of(tree: Tree) -> list[Tree]:
    """Those of a sum, from the left."""
    terms = []
    while isinstance(tree, Apply) and tree.function == "add":
        tree, last = tree.operands
        terms.append(last)
    return [tree, *reversed(terms)]


def split_at_bar(tree: Tree) -> tuple[Tree, str | None]:
    """The two sides of `expression | name`, or else the tree and None."""
    if isinstance(tree, Apply) and tree.function == "logical_or" and isinstance(tree.operands[1], Name):
        return tree.operands[0], tree.operands[1].name
    return tree, None
