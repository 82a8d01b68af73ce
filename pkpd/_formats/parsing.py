"""Expressions from tokens, by precedence. Each language adds its tokens, operators and statements."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar, Literal, NamedTuple

from pkpd._formats.source import MAX_DEPTH, MAX_NESTING, ModelFileError, ModelText
from pkpd._formats.syntax import Apply, Call, Name, Number, Text, Tree, branches


class Token(NamedTuple):
    kind: Literal["number", "name", "text", "symbol", "comment", "newline", "end"]
    text: str
    """For a number, in a form that `float` reads."""
    line: int


class Operator(NamedTuple):
    function: str
    """As in `Apply`."""
    binding: int
    """A higher one binds first. The lowest is 1."""
    from_right: bool = False


class Parser:
    """Steps through tokens."""

    BINARY: ClassVar[Mapping[str, Operator]] = {}
    PREFIX: ClassVar[Mapping[str, Operator]] = {}
    """Both are by the symbol's text."""

    def __init__(self, source: ModelText, tokens: Sequence[Token]) -> None:
        self.source = source
        self.tokens = [*tokens, Token("end", "", tokens[-1].line if tokens else 0)]
        self.position = 0
        self._nesting = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    def take(self) -> Token:
        token = self.next
        if token.kind != "end":
            self.position += 1
        return token

    def sees(self, *texts: str) -> bool:
        """Whether one of these symbols or words is next."""
        return self.next.kind in ("symbol", "name") and self.next.text in texts

    def accept(self, *texts: str) -> Token | None:
        return self.take() if self.sees(*texts) else None

    def expect(self, text: str) -> Token:
        if not self.sees(text):
            raise self.unexpected(repr(text))
        return self.take()

    def unexpected(self, wanted: str) -> ModelFileError:
        token = self.next
        endings = {"end": "the end", "newline": "the end of the line", "comment": "a comment"}
        found = endings.get(token.kind, f"{token.text!r:.40}")
        return self.source.error(token.line, f"Expected {wanted}, but found {found}.")

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Goes around each step of a recursion."""
        self._nesting += 1
        try:
            if self._nesting > MAX_NESTING:
                raise self.source.error(self.next.line, f"This is nested more than {MAX_NESTING} deep.")
            yield
        finally:
            self._nesting -= 1

    def expression(self) -> Tree:
        tree = self.operation(0)
        level = [tree]
        for _ in range(MAX_DEPTH):
            level = [branch for each in level for branch in branches(each)]
            if not level:
                return tree
        raise self.source.error(tree.line, f"This chains more than {MAX_DEPTH} operations. Split it in two.")

    def operation(self, binding: int) -> Tree:
        """Operands joined by the operators that bind more tightly than `binding`."""
        left = self._operand(binding)
        while (operator := self._operator(self.BINARY)) and operator.binding > binding:
            line = self.take().line
            with self.nested():
                right = self.operation(operator.binding - operator.from_right)
            left = Apply(operator.function, (left, right), line)
        return left

    def _operator(self, table: Mapping[str, Operator]) -> Operator | None:
        return table.get(self.next.text) if self.next.kind == "symbol" else None

    def _operand(self, binding: int) -> Tree:
        operator = self._operator(self.PREFIX)
        if operator is None:
            return self.primary()
        line = self.take().line
        # A sign after an operator takes no more than that operator would: a ** -b * c is (a ** -b) * c.
        with self.nested():
            operand = self.operation(max(operator.binding, binding))
        return Apply(operator.function, (operand,), line)

    def primary(self) -> Tree:
        """A number, a text, a name, a call, or an expression in brackets."""
        if self.accept("("):
            with self.nested():
                inside = self.operation(0)
            self.expect(")")
            return inside
        if self.next.kind not in ("number", "text", "name"):
            raise self.unexpected("a number, a name or a bracket")
        kind, text, line = self.take()
        if kind == "number":
            return Number(float(text), line)
        if kind == "text":
            return Text(text, line)
        if not self.accept("("):
            return Name(text, line)
        with self.nested():
            return self.call(text, line)

    def call(self, name: str, line: int) -> Tree:
        """What follows a name and its opening bracket."""
        arguments: list[Tree] = []
        while not self.accept(")"):
            if arguments and not self.accept(","):
                raise self.unexpected("',' or ')'")
            arguments.append(self.operation(0))
        return Call(name, tuple(arguments), line)
