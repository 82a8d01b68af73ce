"""The statements of a record of abbreviated code."""

import re
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from pkpd._formats.nonmem.code.tokens import Abbreviations
from pkpd._formats.nonmem.stream import ControlRecord
from pkpd._formats.parsing import Operator, Parser, Token
from pkpd._formats.syntax import Assign, Call, Command, Comment, If, Name, Statement, Text, Tree, While

EVERY_RECORD = -1
ALSO_BETWEEN = -2
SOME_RECORDS = 0
"""For $PK those at a new time, and for $ERROR the observations."""
FIRST_RECORD = 1
"""The values of CALLFL."""

_PROTOCOLS = {
    r"OBS\w*ONLY|ONLY\w*OBS\w*|NEW\w*TIME": SOME_RECORDS,
    r"ONCE\w*|IND\w*|IR": FIRST_RECORD,
    r"EVERY\w*": EVERY_RECORD,
    r"NONEVENT\w*|ADDITIONAL\w*|LAGGED\w*": ALSO_BETWEEN,
}
_PSEUDO_STATEMENT = re.compile(r"\(?(CALLFL|COMRES)=([+-]?\d)\)?")

# Verbatim code that only raises the solver's limit on steps, says where it goes, or asks for more output.
_HARMLESS = re.compile(
    r"|FIRST|MAIN|LAST|!.*|(IMAX|MXSTEP|MXSTP01)=\d+|COMMON/PRCOMG/[\w,]+|INTEGER(IDUM\d,|IMAX,)+IDUM5"
    r"|USEPR(DATA|COM_INT|LS01_INT),ONLY:(IMAX|MXSTEP|MXSTP01)(=>\w+)?"
    r"|CALLEXTRASEND\(\)"
)
_ONLY_WRITES = re.compile(r"(WRITE|OPEN|CLOSE|REWIND)\b(?!\s*=)|PRINT\s*[*\d]|INCLUDE\s+[^=\s]")
_AFTER_A_CONDITION = re.compile(r"(IF\s*\(.*?\))\s*(?:(?:WRITE|OPEN|CLOSE|REWIND)\s*\(|PRINT\s*\*).*")

_COMPARISONS = {
    "equal": (".EQ.", ".EQN.", "=="),
    "not_equal": (".NE.", ".NEN.", "/="),
    "less": (".LT.", "<"),
    "less_equal": (".LE.", "<="),
    "greater": (".GT.", ">"),
    "greater_equal": (".GE.", ">="),
}
_TWO_WORDS = {("END", "IF"), ("ELSE", "IF"), ("END", "DO"), ("DO", "WHILE")}
_ENDINGS = ("ENDIF", "ELSEIF", "ELSE", "ENDDO")


class CodeBlock(NamedTuple):
    """The code of all the records of one name."""

    name: str
    statements: tuple[Statement, ...]
    calls: int
    """CALLFL."""
    line: int


def block_of(records: Sequence[ControlRecord], abbreviations: Abbreviations) -> CodeBlock:
    tokens: list[Token] = []
    calls = EVERY_RECORD
    for record in records:
        for line in record.lines:
            text = line.text.strip().upper()
            joined = "".join(text.split())
            continues = bool(tokens) and tokens[-1].kind != "newline"
            if text.startswith('"'):
                if not _HARMLESS.fullmatch(joined[1:]):
                    tokens += [Token("text", text, line.number), Token("newline", "", line.number)]
                continue
            if pseudo := _PSEUDO_STATEMENT.fullmatch(joined):
                calls = int(pseudo[2]) if pseudo[1] == "CALLFL" else calls
                continue
            if text.startswith("(") and not continues:
                calls = _protocol(record, text, line.number)
                continue
            if _ONLY_WRITES.match(text) or _AFTER_A_CONDITION.fullmatch(text):
                tokens.append(Token("comment", text, line.number))
                line = line._replace(text="&" * text.endswith("&"), comment=None)
            elif continues and tokens[-1].kind == "comment":  # the rest of such a statement
                line = line._replace(text="&" * text.endswith("&"), comment=None)
            own = abbreviations.replaced(record, line)
            if continues and own and own[0].text == "&":
                del own[0]
            if text.endswith("&"):
                tokens += own[:-1]
            elif own or not continues or tokens[-1].kind == "comment":
                tokens += own
                if line.comment is not None:
                    tokens.append(Token("comment", line.comment.strip("; \t"), line.number))
                tokens.append(Token("newline", "", line.number))
    parser = _StatementParser(records[0].source, _with_keywords_joined(tokens))
    statements = parser.statements()
    if parser.next.kind != "end":
        raise records[0].error(f"This {parser.next.text} closes nothing.", parser.next.line)
    return CodeBlock(records[0].name, statements, calls, records[0].line)


def _protocol(record: ControlRecord, text: str, line: int) -> int:
    """CALLFL from a phrase such as (OBSERVATIONS ONLY)."""
    letters = re.sub(r"[^A-Z]", "", text)
    for phrase, calls in _PROTOCOLS.items():
        if re.fullmatch(phrase, letters):
            return calls
    raise record.error("A statement cannot start with a bracket. To continue a line, end it with &.", line)


def _with_keywords_joined(tokens: list[Token]) -> list[Token]:
    joined: list[Token] = []
    for token in tokens:
        if joined and joined[-1].kind == token.kind == "name" and (joined[-1].text, token.text) in _TWO_WORDS:
            joined[-1] = token._replace(text=joined[-1].text + token.text)
        else:
            joined.append(token)
    return joined


class _StatementParser(Parser):
    BINARY: ClassVar = {
        ".OR.": Operator("logical_or", 1),
        ".AND.": Operator("logical_and", 2),
        **{text: Operator(name, 4) for name, texts in _COMPARISONS.items() for text in texts},
        "+": Operator("add", 5),
        "-": Operator("subtract", 5),
        "*": Operator("multiply", 6),
        "/": Operator("divide", 6),
        "**": Operator("power", 8, from_right=True),
    }
    PREFIX: ClassVar = {
        ".NOT.": Operator("logical_not", 3),
        "-": Operator("negative", 7),
        "+": Operator("positive", 7),
    }

    def statements(self) -> tuple[Statement, ...]:
        """Up to the end of the code, or of the block that they are in."""
        statements: list[Statement] = []
        while self.next.kind != "end" and not self.sees(*_ENDINGS):
            line = self.next.line
            if self.next.kind in ("newline", "comment"):
                statements.append(Comment(self._end_of_line(), line))
            elif self.accept("IF"):
                statements.append(self._choice(line))
            elif self.accept("DOWHILE"):
                statements.append(self._loop(line))
            else:
                statements.append(self._simple())
        return tuple(statements)

    def _end_of_line(self) -> str:
        """The comment that stands there."""
        comment = self.take().text if self.next.kind == "comment" else ""
        if self.next.kind not in ("newline", "end"):
            raise self.unexpected("the end of the line")
        self.take()
        return comment

    def _condition(self) -> Tree:
        self.expect("(")
        condition = self.expression()
        self.expect(")")
        return condition

    def _body(self) -> tuple[Statement, ...]:
        self._end_of_line()
        with self.nested():
            return self.statements()

    def _close(self, ending: str, opening: str, line: int) -> None:
        if not self.accept(ending):
            raise self.source.error(line, f"This {opening} has no {ending}.")
        self._end_of_line()

    def _choice(self, line: int) -> If:
        condition = self._condition()
        if not self.accept("THEN"):
            return If(((condition, (self._simple(),)),), (), line)
        cases = [(condition, self._body())]
        while self.accept("ELSEIF"):
            condition = self._condition()
            self.expect("THEN")
            cases.append((condition, self._body()))
        otherwise = self._body() if self.accept("ELSE") else ()
        self._close("ENDIF", "IF", line)
        return If(tuple(cases), otherwise, line)

    def _loop(self, line: int) -> While:
        loop = While(self._condition(), self._body(), line)
        self._close("ENDDO", "DO WHILE", line)
        return loop

    def _simple(self) -> Statement:
        """A `Command` has the name EXIT or RETURN, what follows CALL, or the text of verbatim code."""
        kind, text, line = self.next
        if self.accept("CALL"):
            called = self.primary()
            self._end_of_line()
            return Command(Call(called.name, (), line) if isinstance(called, Name) else called, line)
        if kind == "text" or self.sees("EXIT", "RETURN"):
            while self.next.kind not in ("newline", "comment", "end"):
                self.take()
            self._end_of_line()
            return Command(Text(text, line) if kind == "text" else Name(text, line), line)
        if kind != "name":
            raise self.unexpected("a statement")
        if self.sees("DO", "GOTO", "GO", "READ") and self.tokens[self.position + 1].text != "=":
            raise self.source.unsupported(line, text, "Abbreviated code has IF and DO WHILE.")
        target = self.primary()
        assert isinstance(target, Name | Call)
        self.expect("=")
        return Assign(target, self.expression(), line, self._end_of_line())
