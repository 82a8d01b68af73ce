"""NumPy's and SciPy's elementwise functions, each composed of the tape's primitive operations."""

import math
from collections.abc import Callable

import numpy as np

from dosekit._compiler.tracing.operands import Operand, Value, primitive, select, truth

ALL_WHOLE_FROM = 2.0**52
"""A double of this size has no fraction."""

LARGEST_EXPONENT = 700
"""`exp` overflows just beyond, at 709.8."""

HALLEY_STEPS = 3
"""Each cubes the error. Two suffice for the value of a normal quantile, and the third is for its slopes."""

# Each primitive operation, by the name of its ufunc.
_SAME_NAME = "add exp expm1 log log1p log2 log10 floor sin cos tanh cbrt erf erfc gamma"
_PRIMITIVES = {name: name for name in _SAME_NAME.split()} | {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "negative": "neg",
    "absolute": "abs",
    "fabs": "abs",
    "minimum": "min",
    "fmin": "min",
    "maximum": "max",
    "fmax": "max",
    "less": "lt",
    "less_equal": "le",
    "equal": "eq",
    "not_equal": "ne",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arctan2": "atan2",
    "gammaln": "lgamma",
}

UFUNC_OF = {op: name for name, op in reversed(_PRIMITIVES.items())} | {
    "pow": "power",
    "sqrt": "sqrt",
    "and": "logical_and",
    "or": "logical_or",
    "where": "where",
}
"""The NumPy function that each operation of a tape stands for."""

_both = primitive("and")
_either = primitive("or")
_less = primitive("lt")
_less_equal = primitive("le")
_erfc = primitive("erfc")


def _bit(x: Value) -> Value:
    """An operand of &, |, ^ or ~, which Python refuses for a float."""
    condition = truth(x)
    if condition is not x and (isinstance(x, Operand) or x not in (0, 1)):
        raise TypeError("^, &, | and ~ take conditions, each in brackets; a power is written **")
    return condition


def _power(base: Value, exponent: Value) -> Value:
    # A NumPy number on the left would hand the operator back to the ufunc.
    return base**exponent if isinstance(base, Operand) else exponent.__rpow__(base)


def _rint(x: Value) -> Value:
    half = x.literal(0.5)
    nearest = np.floor(x + half)
    is_tie = nearest - x == half
    is_odd = nearest % x.literal(2) != x.literal(0)
    return select(abs(x) < x.literal(ALL_WHOLE_FROM), nearest - (is_tie & is_odd), x)


def _expit(x: Value) -> Value:
    one = x.literal(1)
    return one / (one + np.exp(np.minimum(-x, x.literal(LARGEST_EXPONENT))))


def _arcsinh(x: Value) -> Value:
    """For x from 0 up, where nothing cancels."""
    one = x.literal(1)
    return np.log1p(x + x * x / (one + np.sqrt(one + x * x)))


def _ndtr(x: Value) -> Value:
    return _erfc(x * x.literal(-math.sqrt(0.5))) * x.literal(0.5)


def _ndtri(p: Value) -> Value:
    """A rational guess within 3e-3 (Abramowitz and Stegun, 26.2.22), and Halley's steps from there."""
    number = p.literal
    is_upper = p > number(0.5)
    tail = select(is_upper, number(1) - p, p)
    root = np.sqrt(number(-2) * np.log(tail))
    above = number(2.30753) + number(0.27061) * root
    x = above / (number(1) + root * (number(0.99229) + number(0.04481) * root)) - root
    for _ in range(HALLEY_STEPS):
        newton = (_ndtr(x) - tail) * np.exp(x * x * number(0.5)) * number(math.sqrt(2 * math.pi))
        x = x - newton / (number(1) + x * newton * number(0.5))
    x = select(tail == number(0), number(-math.inf), x)
    return select(is_upper, -x, x)


_COMPOSED: dict[str, Callable[..., Value]] = {
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    # Conditions
    "greater": lambda a, b: _less(b, a),
    "greater_equal": lambda a, b: _less_equal(b, a),
    "logical_and": lambda a, b: _both(truth(a), truth(b)),
    "logical_or": lambda a, b: _either(truth(a), truth(b)),
    "logical_xor": lambda a, b: truth(a) != truth(b),
    "logical_not": lambda x: x == x.literal(0),
    "bitwise_and": lambda a, b: _both(_bit(a), _bit(b)),
    "bitwise_or": lambda a, b: _either(_bit(a), _bit(b)),
    "bitwise_xor": lambda a, b: _bit(a) != _bit(b),
    "invert": lambda x: _bit(x) == x.literal(0),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == x.literal(math.inf),
    "isfinite": lambda x: abs(x) < x.literal(math.inf),
    # Powers
    "power": _power,
    "float_power": _power,
    "sqrt": lambda x: x ** x.literal(0.5),
    "square": lambda x: x * x,
    "reciprocal": lambda x: x.literal(1) / x,
    "exp2": lambda x: x.literal(2) ** x,
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    # Other smooth functions
    "tan": lambda x: np.sin(x) / np.cos(x),
    "radians": lambda x: x * x.literal(math.pi / 180),
    "deg2rad": np.radians,
    "degrees": lambda x: x * x.literal(180 / math.pi),
    "rad2deg": np.degrees,
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) * x.literal(0.5),
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) * x.literal(0.5),
    "arcsinh": lambda x: select(x < x.literal(0), -_arcsinh(-x), _arcsinh(x)),
    "arccosh": lambda x: np.log(x + np.sqrt(x * x - x.literal(1))),
    "arctanh": lambda x: (np.log1p(x) - np.log1p(-x)) * x.literal(0.5),
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))),
    "expit": _expit,
    "logit": lambda x: np.log(x / (x.literal(1) - x)),
    "ndtr": _ndtr,
    "ndtri": _ndtri,
    # Steps and corners
    "ceil": lambda x: -np.floor(-x),
    "trunc": lambda x: np.floor(abs(x)) * np.sign(x),
    "rint": _rint,
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - np.floor(a / b) * b,
    "fmod": lambda a, b: a - np.trunc(a / b) * b,
    "sign": lambda x: (x > x.literal(0)) - (x < x.literal(0)),
    "copysign": lambda size, sign: select(sign < 0, -abs(size), abs(size)),
    "heaviside": lambda x, at_zero: select(x == 0, at_zero, x > 0),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
}

UFUNCS = {name: primitive(op) for name, op in _PRIMITIVES.items()} | _COMPOSED
"""By the ufunc's name. Each takes single values, of which at least one is on a tape."""
