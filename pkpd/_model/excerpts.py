"""Parts of a tape that NumPy computes, where the engine cannot: their inputs differ from draw to draw."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike

from dosekit import _compiler as compiler
from dosekit._compiler.tape import LEAVES


class Excerpt:
    """The entries of a tape that lead from some `inputs` to one `result`. All are positions on the tape."""

    def __init__(self, tape: compiler.Trace, result: int, inputs: Collection[int]) -> None:
        self._tape = tape
        self._result = result
        entries = tape.key[0]
        moved = set(inputs)
        for position, (operation, *operands) in enumerate(entries):
            if operation not in LEAVES and not moved.isdisjoint(operands):
                moved.add(position)
        needed = {result}
        for position in range(result, -1, -1):
            if position in needed and position in moved and position not in inputs:
                needed.update(entries[position][1:])
        self._steps = sorted(needed)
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
