"""Records whose arrays have a row for each patient."""

import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike


class PatientArrays:
    """A base for dataclasses. Fields that are not arrays hold for every patient."""

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that have a row for each patient."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def __len__(self) -> int:
        return len(next(iter(self.arrays().values())))

    def __getitem__(self, where: slice | ArrayLike) -> Self:
        """Some of the patients: by a slice, a mask or indices, which may repeat."""
        if isinstance(where, slice):
            chosen = {name: array[where].copy() for name, array in self.arrays().items()}
        else:
            index = np.atleast_1d(np.arange(len(self))[where])  # type: ignore[index]
            chosen = {name: array.take(index, 0) for name, array in self.arrays().items()}
        other = copy.copy(self)
        vars(other).update(chosen)
        return other
