"""The `ini` block: parameters with their bounds, and the variances of random effects."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dosekit.errors import InputError
from pkpd._formats.rxode2.functions import Calculator
from pkpd._formats.rxode2.statements import TILDE, split_at_bar, terms_of
from pkpd._formats.source import ModelText
from pkpd._formats.syntax import (
    Apply,
    Assign,
    Call,
    Command,
    Comment,
    Name,
    Number,
    Statement,
    Text,
    Tree,
    branches,
    subtrees,
)
from pkpd._model.effects import EffectKey, Omega

MAX_EFFECTS = 200
"""The manual states this limit. Checking a covariance matrix takes the cube of its size."""

_FIXING = ("fix", "fixed", "FIX", "FIXED")
_UNFIXING = ("unfix", "unfixed")
_SCALES = ("sd", "var", "cor", "cov", "chol")
"""These say how the numbers of a block are to be read."""
_LISTS = ("c", *_FIXING, *_UNFIXING, *_SCALES)


class _Estimate(NamedTuple):
    value: float
    fixed: bool = False


class InitialEstimates:
    """What the block declares."""

    def __init__(self, source: ModelText, statements: Sequence[Statement]) -> None:
        self.source = source
        self.parameters: dict[str, float] = {}
        self.bounds: dict[str, tuple[float, float]] = {}
        self.fixed: list[EffectKey] = []
        self.omega: dict[EffectKey, float] = {}
        self.iov: dict[EffectKey, float] = {}
        self.occasions: str | None = None
        self.labels: dict[str, str] = {}
        self.lines: dict[str, int] = {}
        """Where each name is declared."""
        self._calculator = Calculator(source)
        self._latest: list[str] = []
        """The names that a label would describe."""
        for statement in statements:
            self.take(statement)

    def take(self, statement: Statement) -> None:
        match statement:
            case Assign(target=Name(name=name)):
                self._declare([name], statement.line, statement.comment)
                self._parameter(name, statement.value, statement.line)
            case Command(tree=Call(name=name, arguments=(left, right))) if name == TILDE:
                self._effects(left, right, statement)
            case Command(tree=Call(name="label", arguments=(Text(value=label),))):
                self.labels |= dict.fromkeys(self._latest[-1:], label)
            case Comment() | Command(tree=Call(name="backTransform")):  # that one is for reports only
                pass
            case Command(tree=Call(name=name)):
                raise self.source.unsupported(statement.line, f"{name}() in ini")
            case _:
                raise self.source.error(statement.line, "ini takes `name <- value` and `effect ~ variance`.")

    def _declare(self, names: list[str], line: int, comment: str) -> None:
        for name in names:
            if name in self.lines:
                raise self.source.error(line, f"{name} is already declared, on line {self.lines[name]}.")
            self.lines[name] = line
        if comment:
            self.labels[names[0]] = comment
        self._latest = names

    def _parameter(self, name: str, tree: Tree, line: int) -> None:
        estimates = self._estimates(tree)
        values = [estimate.value for estimate in estimates]
        if not 1 <= len(values) <= 3:
            raise self.source.error(line, f"{name} needs a value, c(lower, value) or c(lower, value, upper).")
        low, value, high = {1: [-math.inf, *values, math.inf], 2: [*values, math.inf], 3: values}[len(values)]
        if not math.isfinite(value):
            raise self.source.error(line, f"{name} comes to {value}.")
        if not (low <= value <= high and low < high):
            raise self.source.error(line, f"{name} is {value:g}, outside its bounds ({low:g}, {high:g}).")
        self.parameters[name] = value
        self._calculator.assign(name, Number(value))
        if (low, high) != (-math.inf, math.inf):
            self.bounds[name] = (low, high)
        if any(estimate.fixed for estimate in estimates):
            self.fixed.append(name)

    def _effects(self, left: Tree, right: Tree, statement: Command) -> None:
        line = statement.line
        terms = terms_of(left)
        names = [term.name for term in terms if isinstance(term, Name)]
        if len(names) < len(terms):
            raise self.source.error(line, "The left side must be random effects, joined by +.")
        self._declare(names, line, statement.comment)
        if len(self.lines) - len(self.parameters) > MAX_EFFECTS:
            raise self.source.error(line, f"There are more than {MAX_EFFECTS} random effects.")
        right, column = split_at_bar(right)
        level = self._level(column, line)
        estimates = self._estimates(right)
        earlier = [key for key in level if isinstance(key, str)]
        if len(names) == 1 and 1 < len(estimates) <= len(earlier) + 1:
            # One more row of the block above.
            block = [*earlier[len(earlier) + 1 - len(estimates) :], *names]
            rows = [len(block) - 1]
        else:
            block = names
            rows = list(range(len(block)))
        places = [(i, j) for i in rows for j in range(i + 1)]
        if len(estimates) != len(places):
            raise self.source.error(
                line,
                f"The lower triangle of {' + '.join(names)} has {len(places)} numbers, not {len(estimates)}.",
            )
        matrix = np.diag([level.get(name, 0.0) for name in block])
        for place, estimate in zip(places, estimates, strict=True):
            matrix[place] = estimate.value
        covariance = _as_covariance(matrix, rows, {x.name for x in subtrees(right) if isinstance(x, Call)})
        for (i, j), estimate in zip(places, estimates, strict=True):
            key = block[i] if i == j else (block[j], block[i])
            level[key] = float(covariance[i, j])
            if estimate.fixed:
                self.fixed.append(key)
        try:
            Omega.of({key: x for key, x in level.items() if {*np.atleast_1d(key)} <= {*block}}, "This")
        except InputError:
            raise self.source.error(line, "These are not variances and covariances that can occur.") from None

    def _level(self, column: str | None, line: int) -> dict[EffectKey, float]:
        if column is None or column.upper() == "ID":
            return self.omega
        if self.occasions not in (None, column):
            raise self.source.unsupported(
                line, f"A second kind of occasion, {column} beside {self.occasions},"
            )
        self.occasions = column
        return self.iov

    def _estimates(self, tree: Tree) -> list[_Estimate]:
        """As in R, a function of a list is taken of each of its numbers."""
        if isinstance(tree, Call) and tree.name in _LISTS:
            items = [x for x in branches(tree) if not (isinstance(x, Name) and x.name in _FIXING)]
            fixed = tree.name in _FIXING or len(items) < len(branches(tree))
            return [_Estimate(x.value, x.fixed or fixed) for item in items for x in self._estimates(item)]
        operands = [self._estimates(branch) for branch in branches(tree)]
        count = max(map(len, operands), default=1)
        if any(len(each) not in (1, count) for each in operands):
            raise self.source.error(tree.line, "These lists differ in length.")
        found = []
        for k in range(count):
            own = [each[k % len(each)] for each in operands]
            value = self._calculator.constant(_with_numbers(tree, [x.value for x in own]), "A value in ini")
            found.append(_Estimate(value, any(x.fixed for x in own)))
        return found


def _with_numbers(tree: Tree, values: list[float]) -> Tree:
    """With these in place of its branches."""
    numbers = [Number(value, tree.line) for value in values]
    if isinstance(tree, Call):
        count = len(tree.arguments)
        keywords = zip((name for name, _ in tree.keywords), numbers[count:], strict=True)
        return replace(tree, arguments=tuple(numbers[:count]), keywords=tuple(keywords))
    return replace(tree, operands=tuple(numbers)) if isinstance(tree, Apply) else tree


@np.errstate(all="ignore")
def _as_covariance(triangle: np.ndarray, rows: list[int], scales: set[str]) -> np.ndarray:
    """The lower triangle of covariances, from one of which `rows` are given on these `scales`."""
    if "chol" in scales:
        return triangle @ triangle.T
    variances = triangle.diagonal().copy()
    if "sd" in scales:
        variances[rows] **= 2
    covariance = triangle * np.sqrt(np.outer(variances, variances)) if "cor" in scales else triangle.copy()
    np.fill_diagonal(covariance, variances)
    return covariance
