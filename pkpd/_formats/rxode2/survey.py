"""What must be known of a model's code as a whole before its first statement runs."""

from collections import defaultdict
from collections.abc import Sequence

from pkpd._formats.rxode2.linear import LinearModel, linear_model
from pkpd._formats.rxode2.statements import DERIVATIVE
from pkpd._formats.source import ModelText
from pkpd._formats.syntax import (
    Apply,
    Assign,
    Call,
    Command,
    Name,
    Number,
    Statement,
    Text,
    Tree,
    While,
    all_statements,
    subtrees,
    trees_of,
)

MAX_COMPARTMENTS = 500
"""The manual states this limit."""


class Survey:
    """`declared` are the names of the `ini` block."""

    def __init__(self, source: ModelText, statements: Sequence[Statement], declared: Sequence[str]) -> None:
        self.source = source
        flat = list(all_statements(statements))
        trees = [tree for statement in flat for root in trees_of(statement) for tree in subtrees(root)]
        self.assigned: dict[str, list[Tree]] = defaultdict(list)
        """What each variable is set to with <- or =, in order."""
        self.levels: dict[str, list[str]] = defaultdict(list)
        """The texts of each variable that holds one. It is the number of its text, from 1."""
        loops = [statement.condition for statement in flat if isinstance(statement, While)]
        self.counting = {tree.name for loop in loops for tree in subtrees(loop) if isinstance(tree, Name)}
        """The names that decide how often a loop turns."""
        self.with_initial: set[str] = set()
        """The compartments that do not start empty."""
        self._equations: dict[str, int] = {}
        self._numbered: dict[str, int] = {}
        """Both have compartments, with their lines."""
        for statement in flat:
            self._note(statement)
        self.linear: LinearModel | None = None
        if calls := [tree for tree in trees if isinstance(tree, Call) and tree.name == "linCmt"]:
            names = [tree.name for tree in (*subtrees(calls[0]), *trees) if isinstance(tree, Name)]
            others = [name for name in (*names, *declared) if name not in self._equations]
            self.linear = linear_model(source, others, calls[0].line)
        self.compartments = self._compartments()

    def _note(self, statement: Statement) -> None:
        match statement:
            case Assign(target=Name(name=name), value=value):
                self.assigned[name].append(value)
                if isinstance(value, Text) and value.value not in self.levels[name]:
                    self.levels[name].append(value.value)
            case Assign(target=Call(name="levels" | "labels", arguments=(Name(name=name),)), value=listed):
                self.levels[name] = [tree.value for tree in subtrees(listed) if isinstance(tree, Text)]
            case Assign(target=Call(name=name, arguments=(Number(value=0),)), value=value):
                if number_in(value) != 0:
                    self.with_initial.add(name)
            case Command(tree=Call(name="cmt", arguments=(Name(name=name),))):
                self._numbered.setdefault(name, statement.line)
        match statement:
            case Assign(target=target) | Command(tree=Call(name="~", arguments=(target, _))):
                if isinstance(target, Call) and target.name == DERIVATIVE:
                    name = named_in(self.source, target)
                    self._equations.setdefault(name, statement.line)
                    self._numbered.setdefault(name, statement.line)

    def _compartments(self) -> tuple[str, ...]:
        """In rxode2's order. A cmt() after all of them names an endpoint, and is not one."""
        solved = (*self.linear.dosed, *self.linear.peripherals) if self.linear else ()
        for name in solved:
            if name in self._equations:
                raise self.source.error(
                    self._equations[name], f"{name} is a compartment of linCmt() already."
                )
        names = [name for name in self._numbered if name not in solved]
        for name in names[: len(self._equations)]:
            if name not in self._equations:
                raise self.source.error(self._numbered[name], f"The compartment {name} has no d/dt({name}).")
        own = tuple(names[: len(self._equations)])
        if len(own) > MAX_COMPARTMENTS:
            raise self.source.error(0, f"There are more than {MAX_COMPARTMENTS} compartments.")
        return (*self.linear.dosed, *own, *self.linear.peripherals) if self.linear else own

    def default(self, name: str) -> float | None:
        """rxode2 takes a plain number as a variable's default, even inside an `if`, if it is the first thing
        that the variable is set to and the only such number."""
        numbers = [number_in(value) for value in self.assigned.get(name, ())]
        return numbers[0] if numbers and all(number is None for number in numbers[1:]) else None


def named_in(source: ModelText, call: Call) -> str:
    """The one argument of d/dt(name) and the like."""
    match call:
        case Call(arguments=(Name(name=name),), keywords=()):
            return name
    raise source.error(call.line, f"{call.name}() takes one name here.")


def number_in(tree: Tree) -> float | None:
    """Its value, if it is a number with or without a sign."""
    match tree:
        case Number(value=value) | Apply(function="positive", operands=(Number(value=value),)):
            return value
        case Apply(function="negative", operands=(Number(value=value),)):
            return -value
    return None
