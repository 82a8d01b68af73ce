"""A model's graph, as far as the likelihood needs it, and formulas from it that NumPy computes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from dosekit import _compiler as compiler
from dosekit._compiler import Expr
from dosekit._compiler.tape import CONDITIONS
from pkpd._model.specification import Label, Specification


class ModelGraph:
    """Some of a model's results as expressions. Inputs are known by their position in the specification."""

    def __init__(self, spec: Specification, labels: Sequence[Label]) -> None:
        self.graph = compiler.Graph()
        results = dict(zip(spec.results, self.graph.replay(spec.tape), strict=True))
        self.results = {label: results[label] for label in labels}
        self.roots = list(self.results.values())
        self.nodes = compiler.walk(self.roots)
        self.parameters = [self.input(j) for j in range(len(spec.parameters))]
        self.users: dict[Expr, list[Expr]] = defaultdict(list)
        for node in self.nodes:
            for operand in node.args:
                self.users[operand].append(node)
        leaves = [node for node in self.nodes if node.op == "input"]
        self.used = frozenset(node.value[1] for node in leaves if node.value[0] == "p")
        """The inputs on which the results depend."""
        self.timed = self.dependents([node for node in leaves if node.value[0] not in ("p", "captured")])
        """The nodes that depend on a state or on a clock."""

    def input(self, position: int) -> Expr:
        return self.graph.input("p", position)

    def dependents(self, nodes: Sequence[Expr]) -> set[Expr]:
        return compiler.dependents(self.roots, nodes)


class Formulas:
    """Expressions of a subject's constants, with their derivatives by some parameters, in NumPy."""

    def __init__(
        self, roots: Sequence[Expr], parameters: Mapping[int, Expr], alike: Sequence[Expr] | None = None
    ) -> None:
        """`parameters` are by their position among the model's inputs.

        `alike` may have simpler expressions whose derivatives are those of the `roots`.
        """
        seeds = {node: {position: node.graph.one} for position, node in parameters.items()}
        slopes = compiler.derivatives(roots if alike is None else alike, seeds)
        self.size = len(roots)
        self._slopes = [(k, j, node.index) for k, own in enumerate(slopes) for j, node in own.items()]
        self._roots = [root.index for root in roots]
        nodes = compiler.walk([*roots, *(node for own in slopes for node in own.values())])
        self._steps = [(x.index, x.op, [arg.index for arg in x.args]) for x in nodes if x.args]
        self._inputs = [(x.index, *x.value) for x in nodes if x.op == "input"]
        self.reads = [position for _, kind, position in self._inputs if kind == "p"]
        """The positions of the inputs that they use."""
        self._literals = {x.index: np.float64(x.value) for x in nodes if x.op == "literal"}

    def at(
        self,
        values: np.ndarray,
        captured: Sequence[float],
        columns: Mapping[int, np.ndarray],
        count: int,
        size: int = 0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values (subject, root) and the derivatives (subject, root, parameter).

        `values` are the parameters', and `columns` has the other inputs of `count` subjects by position.
        Zeros fill the roots up to `size`.
        """
        known: dict[int, np.ndarray | np.float64] = dict(self._literals)
        for index, kind, position in self._inputs:
            if kind == "captured":
                known[index] = np.float64(captured[position])
            else:
                known[index] = columns[position] if position in columns else values[position]
        with np.errstate(all="ignore"):
            for index, op, operands in self._steps:
                value = compiler.NUMERIC[op](*map(known.__getitem__, operands))
                known[index] = 1.0 * value if op in CONDITIONS else value
        results = np.zeros((count, max(size, self.size)))
        slopes = np.zeros((*results.shape, len(values)))
        for k, index in enumerate(self._roots):
            results[:, k] = known[index]
        for k, j, index in self._slopes:
            slopes[:, k, j] = known[index]
        return results, slopes
