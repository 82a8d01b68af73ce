"""The expressions and statements of a model file. Each knows its line, which is 0 if a reader made it up."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Number:
    value: float
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class Text:
    """What stands between quotes."""

    value: str
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class Name:
    name: str
    line: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class Call:
    """A name with brackets, as written: a function, or an element such as THETA(1)."""

    name: str
    arguments: tuple["Tree", ...]
    line: int = field(default=0, compare=False)
    keywords: tuple[tuple[str, "Tree"], ...] = ()


@dataclass(frozen=True, slots=True)
class Apply:
    """An operator, or a function whose meaning is settled."""

    function: str
    """"where", or the name of a ufunc that compiles, such as "add", "less", "logical_and" or "gammaln"."""
    operands: tuple["Tree", ...]
    line: int = field(default=0, compare=False)


Tree = Number | Text | Name | Call | Apply


def apply(function: str, *operands: Tree | float) -> Apply:
    """For a reader that writes out a formula."""
    return Apply(function, tuple(Number(x) if isinstance(x, int | float) else x for x in operands))


def branches(tree: Tree) -> tuple[Tree, ...]:
    if isinstance(tree, Call):
        return (*tree.arguments, *(value for _, value in tree.keywords))
    return tree.operands if isinstance(tree, Apply) else ()


def subtrees(tree: Tree) -> list[Tree]:
    """The tree and all that is in it, each before its branches."""
    found = [tree]
    for each in found:
        found.extend(branches(each))
    return found


@dataclass(frozen=True, slots=True)
class Assign:
    target: Name | Call
    value: Tree
    line: int = 0
    comment: str = ""
    """What follows it on its line."""


@dataclass(frozen=True, slots=True)
class If:
    """The first case whose condition holds is run, or else `otherwise`."""

    cases: tuple[tuple[Tree, tuple["Statement", ...]], ...]
    otherwise: tuple["Statement", ...] = ()
    line: int = 0


@dataclass(frozen=True, slots=True)
class While:
    """A loop, whose number of turns must follow from constants."""

    condition: Tree
    body: tuple["Statement", ...]
    line: int = 0


@dataclass(frozen=True, slots=True)
class Comment:
    """One on a line of its own. Without text, it is an empty line."""

    text: str
    line: int = 0


@dataclass(frozen=True, slots=True)
class Command:
    """Any other statement, which is for its language to interpret: EXIT, or cmt(depot)."""

    tree: Tree
    line: int = 0
    comment: str = ""


Statement = Assign | If | While | Comment | Command


def all_statements(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Each of them, and then those inside it."""
    for statement in statements:
        yield statement
        if isinstance(statement, If):
            for _, body in statement.cases:
                yield from all_statements(body)
            yield from all_statements(statement.otherwise)
        elif isinstance(statement, While):
            yield from all_statements(statement.body)


def trees_of(statement: Statement) -> list[Tree]:
    """The expressions of a statement, without those of the statements inside it."""
    match statement:
        case Assign():
            return [statement.target, statement.value]
        case If():
            return [condition for condition, _ in statement.cases]
        case While():
            return [statement.condition]
        case Command():
            return [statement.tree]
    return []
