"""The values that an expression can take, where choices among constants leave only a few."""

import itertools

from dosekit import _compiler as compiler
from dosekit._compiler import Expr
from dosekit._compiler.tape import CONDITIONS

_MOST_COMBINATIONS = 500
"""Beyond this many for one operation, any value is taken to be possible."""


def possible_values(expression: Expr) -> set[float] | None:
    """All that it can come to, and perhaps more. None if that is any number."""
    graph = expression.graph
    found: dict[Expr, set[float] | None] = {}
    for node in compiler.walk([expression], lambda node: node.op in CONDITIONS):
        if node.op == "literal" or node.op in CONDITIONS:
            found[node] = {node.value} if node.op == "literal" else {0.0, 1.0}
            continue
        operands = [found[operand] for operand in (node.args[1:] if node.op == "where" else node.args)]
        known = [values for values in operands if values is not None]
        if not known or len(known) < len(operands):
            found[node] = None
        elif node.op == "where":
            found[node] = known[0] | known[1]
        else:
            combinations = list(itertools.islice(itertools.product(*known), _MOST_COMBINATIONS + 1))
            values = {graph.apply(node.op, *numbers).value for numbers in combinations}
            found[node] = values if len(combinations) <= _MOST_COMBINATIONS else None
    return found[expression]
