"""rxode2 divides by the machine's epsilon in place of 0, and takes the logarithm of that too.

Models lean on it before their first dose, as in a / (a + b). A test at every division would hide the
equations' structure from the engine, so only what is 0 as a run starts gets one.
"""

from collections.abc import Iterable

from dosekit import _compiler as compiler
from dosekit._compiler import Expr
from pkpd._formats.rxode2.survey import number_in
from pkpd._formats.syntax import Apply


def never_zero(function: str) -> str:
    """A formula for the operand x. A solver may leave what has died out just below 0, which log() minds."""
    return f"ifelse(x {'<=' if function == 'log' else '=='} 0, .Machine$double.eps, x)"


def singular_operand(operation: Apply) -> int | None:
    """The place of the operand that rxode2 keeps from 0, if there is one."""
    if operation.function == "divide":
        return 1
    is_inverse = operation.function == "power" and (number_in(operation.operands[1]) or 0) < 0
    return 0 if is_inverse or operation.function == "log" else None


class Zeros:
    """Tells what is 0 whenever some leaves are."""

    def __init__(self, leaves: Iterable[Expr]) -> None:
        self._known = dict.fromkeys(leaves, True)

    def starts_at_zero(self, value: Expr) -> bool:
        for node in compiler.walk([value], stop=self._known.__contains__):
            if node not in self._known:
                self._known[node] = _keeps_zero(node.op, [self._known[operand] for operand in node.args])
        return self._known[value]


def _keeps_zero(operation: str, zeros: list[bool]) -> bool:
    match operation:
        case "mul" | "min":
            return any(zeros)
        case "add" | "sub" | "max":
            return all(zeros)
        case "div" | "pow" | "neg" | "abs" | "expm1" | "log1p" | "sin" | "tanh":
            return zeros[0]
        case "where":
            return all(zeros[1:])
    return False
