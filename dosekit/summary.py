"""Means, SDs and percentiles of more patients than memory holds.

Percentiles come from a histogram whose bins are the leading bits of each number. An octave gets its bins when
a value first falls in it, so the relative accuracy is the same at any size and sign.
"""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dosekit._native import lib
from dosekit._runtime import checks
from dosekit._runtime.parallel import VECTOR_WIDTH
from dosekit._runtime.pointers import c_array, c_table
from dosekit.errors import InputError

__all__ = ["RunningSummary"]

ACCURACY = 0.002
MAX_BINS = 2**25
"""The most bins in one summary, over all its columns: 256 MB."""

_OCTAVES = lib.DK_OCTAVES
_BLOCK = 128
"""How many columns are counted at a time."""
_SIGN = np.uint64(1 << 63)
_FRACTION_BITS = lib.DK_FRACTION_BITS
"""A double's lowest bits. Those above them, its sign and exponent, number its octave."""
_FINEST = 1e-5
"""The least `accuracy`. One octave then has 65,536 bins."""


class RunningSummary:
    """A summary of each column of the rows added so far. NaN, as from a failed patient, is left out.

    Args:
        values: The first rows, of shape (patient, ...). Each statistic has the shape of one row.
        accuracy: The largest relative error of a percentile. Memory grows with its inverse.
    """

    def __init__(self, values: ArrayLike, accuracy: float = ACCURACY) -> None:
        self.accuracy = checks.number(accuracy, "accuracy", minimum=_FINEST)
        # An octave has 2**bits bins, and the middle of one is within 2**-(bits + 1) of all that it holds.
        self._bits = max(math.ceil(-math.log2(self.accuracy)) - 1, 0)
        rows = np.asarray(values, float)
        if rows.ndim == 0 or 0 in rows.shape[1:]:
            raise InputError(f"values must have a row for each patient, but has shape {rows.shape}.")
        self.shape = rows.shape[1:]
        octaves, bins, moments = zip(
            *self._count(rows.reshape(len(rows), math.prod(self.shape))), strict=True
        )
        self._octaves = np.concatenate(octaves)  # those in use, sorted, as column * _OCTAVES + octave
        self._bins = np.concatenate(bins)  # a row of counts for each of them
        self._size, self._mean, self._squares, self._low, self._high = np.hstack(moments)

    def _count(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each block of columns: the octaves in use, their bins, and the columns' moments."""
        in_use = 0
        for first in range(0, rows.shape[1], _BLOCK):
            block = np.ascontiguousarray(rows[:, first : first + _BLOCK])
            seen = np.zeros(block.shape[1] * _OCTAVES, bool)
            moments = np.zeros((lib.DK_MOMENTS, block.shape[1]))
            lib.dk_summary_survey(c_table(block), c_array(seen), c_array(moments), VECTOR_WIDTH)
            octaves = np.flatnonzero(seen)
            in_use += len(octaves)
            self._check_size(in_use)
            bins = np.zeros((len(octaves), 1 << self._bits), np.int64)
            starts = np.empty(len(seen), np.int32)  # each octave's first bin
            starts[octaves] = np.arange(len(octaves)) * bins.shape[1]
            lib.dk_summary_tally(
                c_table(block), c_array(starts), self._bits, c_array(bins), c_array(moments), VECTOR_WIDTH
            )
            yield octaves + first * _OCTAVES, bins, moments

    def _check_size(self, octaves: int) -> None:
        if octaves << self._bits > MAX_BINS:
            raise InputError(
                f"This summary needs more than the limit of {MAX_BINS:,} bins. Summarise fewer times, or "
                f"give a larger accuracy than {self.accuracy:g}."
            )

    def add(self, values: "ArrayLike | RunningSummary") -> Self:
        """Take in more rows, or another summary of the same columns and accuracy."""
        new = values if isinstance(values, RunningSummary) else RunningSummary(values, self.accuracy)
        if (new.shape, new._bits) != (self.shape, self._bits):
            raise InputError(
                f"Rows of shape {new.shape} at accuracy {new.accuracy:g} cannot join a summary of shape "
                f"{self.shape} at {self.accuracy:g}."
            )
        octaves = np.union1d(self._octaves, new._octaves)
        if len(octaves) > len(self._octaves):
            self._check_size(len(octaves))
            bins = np.zeros((len(octaves), 1 << self._bits), np.int64)
            bins[np.searchsorted(octaves, self._octaves)] = self._bins
            self._octaves = octaves
            self._bins = bins
        self._bins[np.searchsorted(octaves, new._octaves)] += new._bins
        with np.errstate(invalid="ignore"):  # Chan, Golub and LeVeque's update
            share = new._size / np.maximum(self._size + new._size, 1)
            gap = new._mean - self._mean
            self._squares = self._squares + new._squares + gap * gap * self._size * share
            self._mean = np.where(np.isfinite(gap), self._mean + gap * share, self._mean + new._mean)
        self._size = self._size + new._size
        self._low = np.minimum(self._low, new._low)
        self._high = np.maximum(self._high, new._high)
        return self

    def _given(self, values: np.ndarray, least: int = 1) -> np.ndarray:
        """`values` in the shape of a row, with NaN for a column that has fewer than `least`."""
        return np.where(self._size >= least, values, np.nan).reshape(self.shape)

    @property
    def count(self) -> np.ndarray:
        """How many values each column has had, NaN apart."""
        return self._size.astype(np.int64).reshape(self.shape)

    @property
    def mean(self) -> np.ndarray:
        """NaN where a column has no values."""
        return self._given(self._mean)

    @property
    def sd(self) -> np.ndarray:
        """With n - 1 in the denominator."""
        return self._given(np.sqrt(self._squares / np.maximum(self._size - 1, 1)), 2)

    @property
    def min(self) -> np.ndarray:
        """The least value."""
        return self._given(self._low)

    @property
    def max(self) -> np.ndarray:
        """The greatest value."""
        return self._given(self._high)

    def percentile(self, q: float) -> np.ndarray:
        """As `numpy.nanpercentile`, but between two values that are each known to within `accuracy`."""
        if not 0 <= checks.number(q, "A percentile") <= 100:
            raise InputError(f"A percentile must be from 0 to 100, not {q}.")
        if not self._bins.size:
            return self._given(self._size)
        rank = q / 100 * np.maximum(self._size - 1, 0)
        running = self._bins.cumsum()
        below = self._ranked(running, np.floor(rank))
        above = self._ranked(running, np.ceil(rank))
        with np.errstate(invalid="ignore"):
            return self._given(np.where(below == above, below, below + (above - below) * (rank % 1)))

    def _ranked(self, running: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """In each column, the middle of the bin that holds the value of this rank. The extremes are exact."""
        in_earlier_columns = self._size.cumsum() - self._size
        place = np.searchsorted(running, (in_earlier_columns + rank).astype(np.int64), "right")
        place = place.clip(max=len(running) - 1)
        row, position = np.divmod(place, self._bins.shape[1])
        octave = self._octaves[row] % _OCTAVES
        found = _bin_middles(octave * self._bins.shape[1] + position, self._bits).clip(self._low, self._high)
        found = np.where(rank == self._size - 1, self._high, found)
        return np.where(rank == 0, self._low, found)


def _bin_middles(leading: np.ndarray, kept: int) -> np.ndarray:
    """The value that stands for all whose sorting key starts with these bits, `kept` from the fraction."""
    width = np.uint64(1 << (_FRACTION_BITS - kept))  # how many doubles share a bin
    key = leading.astype(np.uint64) * width
    bits = np.where(key >= _SIGN, key ^ _SIGN, ~key)  # undoes `sorting_key` of csrc/statistics/summary.h
    nearest_zero = bits - bits % width
    edge = nearest_zero.view(float)
    middle = (nearest_zero + width // np.uint64(2)).view(float)
    return np.where((edge == 0) | np.isinf(edge), edge, middle)
