"""Which variables NM-TRAN sets to 0 where no branch assigns them. All others keep their previous value."""

from collections.abc import Iterable, Sequence

from pkpd._formats.nonmem.code.statements import CodeBlock
from pkpd._formats.syntax import (
    Assign,
    Call,
    If,
    Name,
    Number,
    Statement,
    Tree,
    While,
    all_statements,
    subtrees,
)

_RANDOM = ("ETA", "EPS", "ERR", "A")
"""These arrays depend on the random effects, and so does F."""


def element(array: str, *subscripts: float) -> str:
    """The name of the variable that holds one element."""
    return f"{array}({','.join(f'{subscript:g}' for subscript in subscripts)})"


def assigned_names(blocks: Iterable[CodeBlock]) -> set[str]:
    """An array counts by its own name."""
    statements = (statement for block in blocks for statement in all_statements(block.statements))
    return {statement.target.name for statement in statements if isinstance(statement, Assign)}


def zeroed_names(blocks: Sequence[CodeBlock]) -> set[str]:
    """Those that get a random value before anything reads what an earlier record may have left in them."""
    random = {"F"}
    certain: set[str] = set()
    recalled: set[str] = set()
    zeroed: set[str] = set()
    for statement in (statement for block in blocks for statement in block.statements):
        _follow([statement], certain, recalled)
        for each in all_statements([statement]):
            if isinstance(each, Assign) and each.target.name != "COM" and _is_random(each.value, random):
                name = variable_of(each.target)
                random.add(name)
                if name not in recalled:
                    zeroed.add(name)
    return zeroed


def variable_of(tree: Name | Call) -> str:
    """An element counts by itself if its subscripts are numbers, and else by its array."""
    if isinstance(tree, Call) and all(isinstance(argument, Number) for argument in tree.arguments):
        return element(tree.name, *(x.value for x in tree.arguments if isinstance(x, Number)))
    return tree.name


def _read_by(tree: Tree) -> set[str]:
    return {variable_of(part) for part in subtrees(tree) if isinstance(part, Name | Call)}


def _is_random(tree: Tree, random: set[str]) -> bool:
    is_direct = any(isinstance(part, Call) and part.name in _RANDOM for part in subtrees(tree))
    return is_direct or not random.isdisjoint(_read_by(tree))


def _follow(statements: Iterable[Statement], certain: set[str], recalled: set[str]) -> set[str]:
    """Add to `certain` what is surely assigned, and to `recalled` what is read while it is not.

    Returns what was added to `certain`.
    """
    added: set[str] = set()
    for statement in statements:
        fresh: set[str] = set()
        if isinstance(statement, Assign):
            recalled |= _read_by(statement.value) - certain
            fresh = {variable_of(statement.target)} - certain
        elif isinstance(statement, While):
            recalled |= _read_by(statement.condition) - certain
            certain -= _follow(statement.body, certain, recalled)
        elif isinstance(statement, If):
            sides = []
            for condition, body in (*statement.cases, (Number(1), statement.otherwise)):
                recalled |= _read_by(condition) - certain
                sides.append(_follow(body, certain, recalled))
                certain -= sides[-1]
            fresh = set.intersection(*sides)
        certain |= fresh
        added |= fresh
    return added
