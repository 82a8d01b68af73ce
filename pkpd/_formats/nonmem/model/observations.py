"""What Y says of an observation: its prediction and its variance, or its likelihood."""

import math
from collections.abc import Mapping, Sequence

from dosekit import _compiler as compiler
from dosekit._compiler import Expr
from pkpd._formats.nonmem.code.outcomes import possible_values
from pkpd._formats.nonmem.code.program import EXITED, NonmemProgram
from pkpd._formats.nonmem.steps import MINUS_TWICE_LOG
from pkpd._model.endpoints import EndpointFamily

OUTPUT = "Y"
PREDICTION = "y"
"""Y as a variable, which unlike an output may be NaN, as it often is on a record that is no observation."""


class Epsilons:
    """The epsilons of a program. They are no inputs of the model, and no result may keep one."""

    def __init__(
        self, program: NonmemProgram, names: Sequence[str], entries: Mapping[tuple[int, int], str]
    ) -> None:
        self.program = program
        self.epsilons = [program.input(name) for name in names]
        self.noise = [f"z{k}" for k in range(1, len(names) + 1)]
        self._sigma = {(i - 1, j - 1): program.input(name) for (i, j), name in entries.items()}

    def without(self, values: Sequence[Expr]) -> list[Expr]:
        return compiler.substitute(values, dict.fromkeys(self.epsilons, self.program.graph.zero))

    def _slopes(self, value: Expr) -> dict[int, Expr]:
        seeds = {epsilon: {k: self.program.graph.one} for k, epsilon in enumerate(self.epsilons)}
        return compiler.derivatives([value], seeds)[0]

    def variance(self, value: Expr) -> Expr:
        """As NONMEM has it: that of the first-order expansion in the epsilons."""
        found = self._slopes(value)
        slopes = dict(zip(found, self.without(list(found.values())), strict=True))
        return self.program.graph.sum(
            (1 if i == j else 2) * slopes[i] * slopes[j] * entry
            for (i, j), entry in self._sigma.items()
            if i in slopes and j in slopes
        )

    def is_normal(self, value: Expr) -> bool:
        """Whether it is linear in the epsilons, so that its variance says all."""
        moved = compiler.dependents([value], self.epsilons)
        if any(node.op in ("lt", "le", "eq", "ne", "floor") for node in moved):
            return False
        return set(compiler.walk(self._slopes(value).values())).isdisjoint(self.epsilons)

    def drawn(self, value: Expr) -> Expr:
        """With each epsilon made of standard normal noise, through the Cholesky factor of SIGMA."""
        graph = self.program.graph
        factor: dict[tuple[int, int], Expr] = {}
        noise = [self.program.input(name) for name in self.noise]
        for i in range(len(noise)):
            first = min(j for row, j in self._sigma if row == i)
            for j in range(first, i + 1):
                known = (factor[i, k] * factor.get((j, k), graph.zero) for k in range(first, j))
                rest = self._sigma.get((i, j), graph.zero) - graph.sum(known)
                factor[i, j] = (
                    rest.apply("sqrt") if i == j else (factor[j, j] > 0).where(rest / factor[j, j], 0)
                )
        draws = dict.fromkeys(self.epsilons, graph.zero)
        for (i, j), weight in factor.items():
            draws[self.epsilons[i]] += weight * noise[j]
        return compiler.substitute([value], draws)[0]


def kind_of_y(program: NonmemProgram, stated: int) -> Expr:
    """F_FLAG, unless $ESTIMATION has `stated` what Y is."""
    return program.graph.literal(stated) if stated else program.value_or_zero("F_FLAG")


def parts_of_y(program: NonmemProgram, residuals: Epsilons, stated: int) -> dict[str, Expr]:
    """The results of the output, by part. An EXIT makes it NaN, so that a search turns back there."""
    value = program[OUTPUT]
    prediction, kind = residuals.without([value, kind_of_y(program, stated)])
    if EXITED in program:
        prediction = residuals.without([program[EXITED]])[0].where(math.nan, prediction)
    parts = {"output": prediction}
    if not (kind.op == "literal" and kind.value):
        variance = residuals.variance(value)
        if not variance.is_literal(0):
            parts["variance"] = variance
            if not residuals.is_normal(value):
                parts["draw"] = residuals.drawn(value)
    if not kind.is_literal(0):
        possible = possible_values(kind)
        may_be_doubled = MINUS_TWICE_LOG in (possible or [MINUS_TWICE_LOG])
        is_doubled = kind.equals(MINUS_TWICE_LOG) if may_be_doubled else program.graph.zero
        parts["log_likelihood"] = is_doubled.where(-prediction / 2, prediction.apply("log"))
        if "variance" in parts:
            family = kind.equals(0).where(EndpointFamily.NORMAL, EndpointFamily.LIKELIHOOD)
            parts["family"] = (
                kind if possible == {EndpointFamily.NORMAL, EndpointFamily.LIKELIHOOD} else family
            )
    return parts
