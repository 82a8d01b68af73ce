"""Uncertainty that is given as a covariance."""

import math
import re

import numpy as np
import pandas as pd

from dosekit import tables
from dosekit._stats import draws
from dosekit.errors import InputError
from pkpd._design.uncertainty.fits import REPLICATE
from pkpd._design.uncertainty.signs import Bounds
from pkpd._design.uncertainty.values import Draws, StatedValues, entry_key
from pkpd._model.effects import Omega

_SCALED_NAME = re.compile(r"(log|signed)\((.+)\)")
_ASYMMETRY = 1e-4
"""How far a table's two triangles may differ, as correlations: programs print five digits or so."""
_MAX_ATTEMPTS = 2000
"""At one replicate. It is enough for seven estimates that lie on their bounds, each halving its chance."""
_TRIED_FIRST = 16
"""How many replicates are settled ahead of the rest, so that a hopeless covariance is refused quickly."""


class NormalValues:
    """Values that are normal around those of the call, and are drawn again until all are possible.

    A name like "log(CL)" is log-normal. A parameter may change its sign only if it has bounds that allow
    that, or a name like "signed(SLOPE)".
    """

    def __init__(self, covariance: Omega, bounds: Bounds, base: StatedValues) -> None:
        # Allowing a sign to change must not change the draws, which are keyed by name.
        addresses = [re.sub(r"^signed\((.+)\)$", r"\1", label) for label in covariance.names]
        self._shifts = Omega(addresses, covariance.matrix)
        self._bounds = bounds
        self._base = base
        self._scales: dict[str, str | None] = {}
        labels: dict[str, str] = {}
        for label in covariance.names:
            scaled = _SCALED_NAME.fullmatch(label)
            name = base.own_name(scaled[2] if scaled else label)
            if labels.setdefault(name, label) != label:
                raise InputError(f"uncertainty has both {labels[name]} and {label}. Keep one.")
            self._scales[name] = scaled[1] if scaled else None

    def draw(self, key: int, replicates: int) -> Draws:
        values = self._attempt(key, np.arange(replicates))
        if values:
            for waiting in np.split(np.flatnonzero(~self._possible(values)), [_TRIED_FIRST]):
                self._draw_again(key, values, waiting)
        self._check_signs(values)
        return values

    def _draw_again(self, key: int, values: Draws, waiting: np.ndarray) -> None:
        for attempt in range(1, _MAX_ATTEMPTS):
            if not len(waiting):
                return
            again = self._attempt(draws.label(key, attempt), waiting)
            for name, value in again.items():
                values[name][waiting] = value
            waiting = waiting[~self._possible(again)]
        raise InputError(
            f"Under this uncertainty, {_MAX_ATTEMPTS:,} draws in a row broke a bound or gave variances and "
            "covariances that are impossible. Give a table of bootstrap fits in its place."
        )

    def _attempt(self, key: int, replicates: np.ndarray) -> Draws:
        shifts = self._shifts.draw(key, replicates, {})
        values = {}
        for (name, scale), address in zip(self._scales.items(), self._shifts.names, strict=True):
            centre = self._base.value(name)
            shift = shifts[address][:, None]
            values[name] = centre * np.exp(shift) if scale == "log" else centre + shift
        return values

    def _possible(self, values: Draws) -> np.ndarray:
        """For each replicate of `values`."""
        possible = self._base.possible(values)
        for name, value in values.items():
            low, high = self._bounds.get(name, (-math.inf, math.inf))
            possible &= ((low <= value) & (value <= high)).all(axis=1)
        return possible

    def _check_signs(self, values: Draws) -> None:
        for name, value in values.items():
            if self._scales[name] or name in self._bounds or entry_key(name):
                continue
            if flipped := np.count_nonzero((value * self._base.value(name) < 0).any(axis=1)):
                raise InputError(
                    f"Under this uncertainty, {name} changes sign in {flipped:,} of {len(value):,} "
                    "replicates. If it must not, give the covariance of its logarithm, under the name "
                    f'"log({name})". If it may, name it "signed({name})".'
                )


def covariance_in(table: tables.Table) -> Omega:
    """From a square table with a column for each name."""
    names = [str(name) for name in table.frame.columns]
    rows = table.frame.index
    if len(names) == len(table) + 1:  # the first column names the rows
        rows = pd.Index(table.text(names.pop(0)))
    labels = names if pd.api.types.is_integer_dtype(rows) else [str(name) for name in rows]
    if len(names) != len(table) or sorted(labels) != sorted(names):
        raise InputError(
            f"{table.name} must be a square covariance matrix, with a row for each of its columns, or a "
            f"table of fits, which a column named {REPLICATE} numbers."
        )
    as_listed = np.column_stack([table.numbers(name, np.nan) for name in names])
    matrix = as_listed[[labels.index(name) for name in names]]
    if np.isnan(matrix).any():
        lacking = names[np.isnan(matrix).sum(axis=0).argmax()]
        raise InputError(
            f"{table.name} lacks a value for {lacking}. To hold {lacking} at its estimate, drop its row and "
            "its column. To have it vary, use a bootstrap."
        )
    sds = np.sqrt(abs(matrix.diagonal()))
    if (abs(matrix - matrix.T) > _ASYMMETRY * np.outer(sds, sds)).any():
        raise InputError(f"{table.name} is not a covariance matrix, because it is not symmetric.")
    pairs = zip(*np.triu_indices(len(names)), strict=True)
    entries = {names[i] if i == j else (names[i], names[j]): matrix[i, j] for i, j in pairs}
    return Omega.of(entries, "uncertainty")
