"""What a solver gives to become a prepared call. Its C side is `dk_entry`, in `csrc/prepared/api.h`."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from dosekit._engine import Options


class NativeEntry(NamedTuple):
    """A C function, which may be in any extension, and what it is given first."""

    function: int
    """The address of a `dk_entry`."""
    context: int
    owner: object
    """Whatever keeps the context valid."""
    cost: float
    """About how many nanoseconds one part of a member takes, from which the count of threads is chosen."""


class PreparedProblem(ABC):
    """A checked problem, as a function from a member's inputs to its values.

    It is plain data that pickles. What is compiled goes with its entries.
    """

    inputs: tuple[str, ...]
    """Their names."""
    defaults: np.ndarray
    """One member's inputs, as the problem has them: (input,). Every member's have this shape."""
    shape: tuple[int, ...]
    """Of one member's values."""
    options: Options
    """The prepared call itself reads `workers` and `on_error`."""
    parts: int = 1
    """How many pieces of a member are solved apart, and so have a status each."""
    in_parts: bool = False
    """Whether users know of the parts, so that statuses have an axis for them even if there is one."""
    part_of: np.ndarray | None = None
    """If each part has its own inputs, so that `defaults` is (part, input): by the last axis of the values,
    whose they are. Derivatives are then by that part's inputs alone."""

    @abstractmethod
    def entry(self, derivatives: bool) -> NativeEntry:
        """Compiles. With `derivatives` the entry fills in dy too; that one is asked for when first needed."""

    @abstractmethod
    def explain(self, x: np.ndarray, derivatives: bool, name: str) -> None:
        """Raise the `SolverError` of a member who has failed at the finite inputs `x`, and is called `name`.

        The way to do so is to solve it again by the ordinary call.
        """
