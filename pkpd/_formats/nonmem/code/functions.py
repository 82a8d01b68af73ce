"""The functions of abbreviated code, in terms of those that compile."""

from collections.abc import Callable

from pkpd._formats.syntax import Apply, Call, Number, Tree, apply

# From NONMEM's help page on its protected functions.
_SMALLEST = 2.8e-103
_LARGEST_EXPONENT = 100.0

_PLAIN = {
    **{name: name.lower() for name in ("EXP", "LOG", "LOG10", "SQRT", "SIN", "COS", "TAN", "TANH")},
    **{"SINH": "sinh", "COSH": "cosh", "ASIN": "arcsin", "ACOS": "arccos", "ATAN": "arctan"},
    **{"ABS": "absolute", "INT": "trunc", "PHI": "ndtr", "GAMLN": "gammaln"},
}


def _not_zero(x: Tree) -> Tree:
    # Only 0 itself is replaced: a test on the size would be a threshold for the solver to watch.
    return apply("where", apply("equal", x, 0), _SMALLEST, x)


def _positive(x: Tree) -> Tree:
    return apply("maximum", x, _SMALLEST)


def _not_too_high(x: Tree) -> Tree:
    return apply("minimum", x, _LARGEST_EXPONENT)


def _within_one(x: Tree) -> Tree:
    return apply("clip", x, -1, 1)


_PROTECTED: dict[str, Callable[[Tree], Tree]] = {
    "PZR": _not_zero,
    "PNP": _positive,
    "PHE": _not_too_high,
    "PNG": lambda x: apply("maximum", x, 0),
    "PDZ": lambda x: apply("divide", 1, _not_zero(x)),
    "PEXP": lambda x: apply("exp", _not_too_high(x)),
    "PLOG": lambda x: apply("log", _positive(x)),
    "PLOG10": lambda x: apply("log10", _positive(x)),
    "PSQRT": lambda x: apply("sqrt", apply("maximum", x, 0)),
    "PTAN": lambda x: apply("tan", x),
    "PATAN": lambda x: apply("arctan", x),
    "PASIN": lambda x: apply("arcsin", _within_one(x)),
    "PACOS": lambda x: apply("arccos", _within_one(x)),
}
_UNDER_PROTECT = {"log": "PLOG", "log10": "PLOG10", "sqrt": "PSQRT"}
_OF_SEVERAL = {"MIN": "minimum", "MAX": "maximum", "DMIN1": "minimum", "DMAX1": "maximum"}


def meaning(call: Call) -> Tree | None:
    """None if there is no such function with so many arguments."""
    name = call.name
    arguments = call.arguments
    if name in _OF_SEVERAL and len(arguments) > 1:
        return _in_halves(_OF_SEVERAL[name], arguments)
    if name in ("MOD", "DMOD") and len(arguments) == 2:
        return apply("fmod", *arguments)
    if len(arguments) != 1:
        return None
    if name in _PROTECTED:
        return _PROTECTED[name](arguments[0])
    plain = _PLAIN.get(name) or _PLAIN.get(name.removeprefix("D"))  # DEXP is EXP in double precision
    return None if plain is None else apply(plain, *arguments)


def _in_halves(function: str, arguments: tuple[Tree, ...]) -> Tree:
    """A long list then makes no deep tree."""
    middle = len(arguments) // 2
    if not middle:
        return arguments[0]
    return apply(function, _in_halves(function, arguments[:middle]), _in_halves(function, arguments[middle:]))


def protected(operation: Apply) -> Tree:
    """What $ABBR PROTECT makes of one operation."""
    first = operation.operands[0]
    last = operation.operands[-1]
    if operation.function in _UNDER_PROTECT:
        return _PROTECTED[_UNDER_PROTECT[operation.function]](first)
    if operation.function == "divide" and not isinstance(last, Number):
        return apply("divide", first, _not_zero(last))
    if operation.function == "power" and not (isinstance(last, Number) and last.value.is_integer()):
        return apply("power", _positive(first), last)
    return operation
