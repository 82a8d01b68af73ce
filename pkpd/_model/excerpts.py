"""Parts of a tape that NumPy computes, where the engine cannot: their inputs differ from draw to draw."""

from collections.abc import Collection, Container, Mapping

import numpy as np
from numpy.typing import ArrayLike

from dosekit import _compiler as compiler
from dosekit._compiler.tape import LEAVES


def moved_by(tape: compiler.Trace, sources: Collection[int]) -> set[int]:
    """Some entries, and all that depend on them."""
    moved = set(sources)
    for position, (operation, *operands) in enumerate(tape.key[0]):
        if operation not in LEAVES and not moved.isdisjoint(operands):
            moved.add(position)
    return moved


def read_by(tape: compiler.Trace, results: Collection[int], within: Container[int] | None = None) -> set[int]:
    """Some entries, and all that they depend on. Only the entries `within` are looked into."""
    read = set(results)
    for position in range(max(read, default=-1), -1, -1):
        operation, *operands = tape.key[0][position]
        if position in read and operation not in LEAVES and (within is None or position in within):
            read.update(operands)
    return read


class Excerpt:
    """The entries of a tape that lead from some `inputs` to one `result`. All are positions on the tape."""

    def __init__(self, tape: compiler.Trace, result: int, inputs: Collection[int]) -> None:
        self._tape = tape
        self._result = result
        entries = tape.key[0]
        moved = moved_by(tape, inputs)
        self._steps = sorted(read_by(tape, [result], within=moved))
        self.terms = [
            k for k in self._steps if k not in moved and entries[k][0] not in ("literal", "captured")
        ]
        """What else it reads: the entries that do not depend on the inputs, but for plain numbers."""

    def __call__(self, given: Mapping[int, ArrayLike]) -> np.ndarray:
        """The result, from the values of the inputs and the `terms`, which broadcast."""
        values = {position: np.asarray(value, float) for position, value in given.items()}
        with np.errstate(all="ignore"):
            for position in self._steps:
                if position in values:
                    continue
                operation, *operands = self._tape.key[0][position]
                if operation in LEAVES:
                    value = self._tape.captured[operands[0]] if operation == "captured" else operands[0]
                else:
                    value = _FUNCTIONS[operation](*(values[k] for k in operands))
                values[position] = np.asarray(value, float)
        return values[self._result]


class _Functions(dict):
    """`compiler.NUMERIC`, with SciPy's fast forms of the functions that NumPy lacks."""

    def __missing__(self, operation: str) -> np.ufunc:
        from scipy import special

        return getattr(special, "gammaln" if operation == "lgamma" else operation)


_FUNCTIONS = _Functions({name: x for name, x in compiler.NUMERIC.items() if not isinstance(x, np.vectorize)})
