"""The `where` argument of a cohort's methods."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dosekit.errors import InputError

WhereLike: TypeAlias = ArrayLike | slice | None


class Selection(NamedTuple):
    """Some of a cohort's patients."""

    which: slice | np.ndarray
    size: int

    @classmethod
    def of(cls, where: WhereLike, count: int, *, repeats: bool = False) -> "Selection":
        """From a mask, indices or a slice, among `count` patients. None chooses all."""
        if where is None:
            return cls(slice(None), count)
        if isinstance(where, slice):
            return cls(where, len(range(count)[where]))
        index = np.array(where, ndmin=1)
        if index.dtype == bool and index.shape == (count,):
            index = np.flatnonzero(index)
        elif index.size == 0:
            index = np.zeros(0, int)
        elif index.dtype.kind not in "iu" or index.ndim > 1 or index.min() < -count or index.max() >= count:
            raise InputError(f"where must be a mask of {count} patients, or indices below {count}.")
        elif not repeats:
            mask = np.zeros(count, bool)
            mask[index] = True
            if np.count_nonzero(mask) < len(index):
                raise InputError("where names a patient twice.")
        return cls(index, len(index))

    def positions(self, count: int) -> np.ndarray:
        """Among `count` patients."""
        return np.arange(count)[self.which]

    def fitted(self, value: np.ndarray, name: str) -> np.ndarray:
        """An argument, if it has one value for all these patients or one for each."""
        if value.ndim and value.shape != (self.size,):
            raise InputError(f"{name} has shape {value.shape}, but is for {self.size} patients.")
        return value

    def written(self, array: np.ndarray, values: ArrayLike) -> np.ndarray:
        """A copy of `array`, with new values for these patients along the last axis."""
        array = array.copy()
        array[..., self.which] = values
        return array

    def factors(self, values: np.ndarray, count: int) -> np.ndarray:
        """As a job's scale for all `count` patients: NaN leaves out those who are not chosen."""
        factors = np.full(count, np.nan)
        factors[self.which] = values
        return factors
