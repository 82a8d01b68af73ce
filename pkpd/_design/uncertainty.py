"""Uncertainty in the population's values: one draw of them for each replicate.

It is a covariance, or a table of fits. Either names parameters, and entries of `omega` and `iov` as
`entry_name` does.
"""

import abc
import math
import re
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from dosekit import tables
from dosekit._stats import draws
from dosekit.errors import InputError, check_names
from pkpd._design.variances import DrawnOmega
from pkpd._model.declaration import Declaration
from pkpd._model.effects import EffectKey, Omega, OmegaLike

BOUNDS = "bounds"
"""In the `attrs` of a covariance: by parameter, the lowest and the highest value that may be drawn."""
REPLICATE = "replicate"
"""The index or the column that marks a table of fits."""

_ENTRY_NAME = re.compile(r"var\((.+)\)|cov\((.+?), ?(.+)\)")
_SCALED_NAME = re.compile(r"(log|signed)\((.+)\)")
_ASYMMETRY = 1e-4
"""How far a table's two triangles may differ, as correlations: programs print five digits or so."""
_ABOUT_A_FIT = (REPLICATE, "objective", "converged", "problems")
"""The columns of a table of fits that are not estimates."""
_FEWEST_FITS = 10
"""An unmarked table with fewer rows is more likely a covariance that has lost a column."""
_MAX_ATTEMPTS = 2000
"""At one replicate. It is enough for seven estimates that lie on their bounds, and so halve its chance."""


class HasUncertainty(abc.ABC):
    """A result that is valid as `uncertainty=`."""

    @abc.abstractmethod
    def _as_uncertainty(self) -> pd.DataFrame:
        """Its covariance, or its table of fits."""


UncertaintyLike: TypeAlias = OmegaLike | HasUncertainty | tables.TableSource | None


def entry_name(key: EffectKey) -> str:
    """The name of an entry of `omega` or `iov` among a fit's estimates: var(eta_cl), or cov(eta_cl,eta_v)."""
    return f"var({key})" if isinstance(key, str) else f"cov({key[0]},{key[1]})"


def entry_key(name: str) -> EffectKey | None:
    """The reverse of `entry_name`. None for a parameter's name."""
    if (found := _ENTRY_NAME.fullmatch(name)) is None:
        return None
    return found[1] or (found[2], found[3])


class StatedValues(NamedTuple):
    """The values of a call, before any uncertainty."""

    model: Declaration
    given: Mapping[str, np.ndarray]
    """Inputs in place of the model's defaults: one value, or one for each (replicate, subject), flattened."""
    between: Omega
    within: Omega
    subjects: int

    def parameter(self, name: str) -> np.ndarray:
        """Its value, in a shape that broadcasts to (replicate, subject)."""
        check_names([name], self.model.parameters, "parameter in uncertainty:")
        value = np.asarray(self.given.get(name, self.model.parameters[name]))
        return value.reshape(-1, self.subjects)[0] if value.ndim else value

    def entry(self, key: EffectKey) -> float:
        return _entry(self.between, self.within, key)


class DrawnValues(NamedTuple):
    """The population of each replicate."""

    parameters: dict[str, np.ndarray]
    """Those that were drawn, for (replicate, subject) flattened."""
    between: Omega | DrawnOmega
    within: Omega | DrawnOmega


def drawn_populations(
    uncertainty: UncertaintyLike, base: StatedValues, key: int, replicates: int
) -> DrawnValues:
    """A replicate's values depend on `key` and its number, and not on how many replicates there are."""
    key = draws.label(key, "uncertainty")
    if isinstance(uncertainty, HasUncertainty):
        uncertainty = uncertainty._as_uncertainty()
    if isinstance(uncertainty, np.ndarray | list):
        raise InputError(
            "uncertainty needs names: pass pandas.DataFrame(matrix, index=names, columns=names)."
        )
    if isinstance(uncertainty, Mapping):
        values = _Normal(Omega.of(uncertainty, "uncertainty"), {}, base).draw(key, replicates)
    elif _holds_fits(table := tables.read_table(uncertainty, name="uncertainty")):
        values = _fits_in_turn(table, base, key, replicates)
    else:
        bounds = getattr(uncertainty, "attrs", {}).get(BOUNDS, {})
        values = _Normal(_covariance(table), bounds, base).draw(key, replicates)
    parameters = {
        name: np.broadcast_to(value, (replicates, base.subjects)).ravel()
        for name, value in values.items()
        if entry_key(name) is None
    }
    return DrawnValues(parameters, *_levels(values, base))


class _Normal:
    """Values that are normal around those of the call, and are drawn again until all are possible.

    A name like "log(CL)" is log-normal. A parameter may change its sign only if it has bounds that allow
    that, or a name like "signed(SLOPE)".
    """

    def __init__(
        self, covariance: Omega, bounds: Mapping[str, tuple[float, float]], base: StatedValues
    ) -> None:
        # Allowing a sign to change must not change the draws, which are keyed by name.
        addresses = [re.sub(r"^signed\((.+)\)$", r"\1", label) for label in covariance.names]
        self._shifts = Omega(addresses, covariance.matrix)
        self._bounds = bounds
        self._base = base
        self._labels: dict[str, str] = {}
        self._scales: dict[str, str | None] = {}
        self._centres: dict[str, np.ndarray] = {}
        for label in covariance.names:
            scaled = _SCALED_NAME.fullmatch(label)
            scale, name = scaled.groups() if scaled else (None, label)
            if self._labels.setdefault(name, label) != label:
                raise InputError(f"uncertainty has both {self._labels[name]} and {label}. Keep one.")
            effects = entry_key(name)
            self._scales[name] = scale
            self._centres[name] = base.parameter(name) if effects is None else np.array(base.entry(effects))

    def draw(self, key: int, replicates: int) -> dict[str, np.ndarray]:
        """By name, as (replicate, 1) or (replicate, subject)."""
        values = self._attempt(key, np.arange(replicates))
        waiting = np.flatnonzero(~self._possible(values))
        for attempt in range(1, _MAX_ATTEMPTS):
            if not len(waiting):
                self._check_signs(values)
                return values
            again = self._attempt(draws.label(key, attempt), waiting)
            for name, value in again.items():
                values[name][waiting] = value
            waiting = waiting[~self._possible(again)]
        raise InputError(
            f"Under this uncertainty, {_MAX_ATTEMPTS:,} draws in a row broke a bound or gave variances and "
            "covariances that are impossible. Give a table of bootstrap fits in its place."
        )

    def _attempt(self, key: int, replicates: np.ndarray) -> dict[str, np.ndarray]:
        shifts = self._shifts.draw(key, replicates, {})
        values = {}
        for (name, centre), address in zip(self._centres.items(), self._shifts.names, strict=True):
            shift = shifts[address][:, None]
            values[name] = centre * np.exp(shift) if self._scales[name] == "log" else centre + shift
        return values

    def _possible(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """For each replicate of `values`."""
        verdicts = [
            level.possible() for level in _levels(values, self._base) if isinstance(level, DrawnOmega)
        ]
        for name, value in values.items():
            if entry_key(name) is None:
                low, high = self._bounds.get(name, (-math.inf, math.inf))
                verdicts.append(((low <= value) & (value <= high)).all(axis=1))
        return np.all(verdicts, axis=0)

    def _check_signs(self, values: Mapping[str, np.ndarray]) -> None:
        for name, value in values.items():
            if self._scales[name] or name in self._bounds or entry_key(name):
                continue
            if flipped := np.count_nonzero((value * self._centres[name] < 0).any(axis=1)):
                raise InputError(
                    f"Under this uncertainty, {name} changes sign in {flipped:,} of {len(value):,} "
                    "replicates. If it must not, give the covariance of its logarithm, under the name "
                    f'"log({name})". If it may, name it "signed({name})".'
                )


def _levels(values: Mapping[str, np.ndarray], base: StatedValues) -> list[Omega | DrawnOmega]:
    """`omega` and `iov`, with those of their entries that are among `values`."""
    entries = {key: value[:, 0] for name, value in values.items() if (key := entry_key(name))}
    return [DrawnOmega.of(level, entries, base.subjects) for level in (base.between, base.within)]


def _entry(between: Omega, within: Omega, key: EffectKey) -> float:
    first, second = (key, key) if isinstance(key, str) else key
    check_names([first], (*between.names, *within.names), "random effect in uncertainty:")
    level = between if first in between.names else within
    check_names([second], level.names, f"random effect to go with {first} in uncertainty:")
    return float(level.matrix[level.names.index(first), level.names.index(second)])


def _holds_fits(table: tables.Table) -> bool:
    frame = table.frame
    if frame.index.name == REPLICATE or REPLICATE in frame.columns:
        return True
    return len(frame) >= _FEWEST_FITS and len(frame) > len(frame.columns)


def _fits_in_turn(
    table: tables.Table, base: StatedValues, key: int, replicates: int
) -> dict[str, np.ndarray]:
    """A fit for each replicate, as (replicate, 1) by name. None is used twice until all have been used."""
    usable = np.arange(len(table))
    if "converged" in table.frame.columns:
        usable = usable[table.flags("converged")]
    if not len(usable):
        raise InputError(f"{table.name} has no fit that converged.")
    # In a random order, since the table may be sorted.
    shuffled = usable[np.argsort(draws.normals(key, np.arange(len(usable)), [0])[:, 0])]
    rows = np.resize(shuffled, replicates)
    values = {}
    for name in map(str, table.frame.columns):
        if name in _ABOUT_A_FIT and name not in base.model.parameters:
            continue
        _check_left_to_the_table(name, base)
        column = table.numbers(name, np.nan)
        table.check(
            np.isnan(column) & np.isin(np.arange(len(table)), usable), name, "An estimate is missing."
        )
        values[name] = column[rows, None]
    for level in _levels(values, base):
        if isinstance(level, DrawnOmega) and not (possible := level.possible()).all():
            message = "Its variances and covariances do not make a covariance matrix."
            raise table.fault(int(rows[possible.argmin()]), None, message)
    return values


def _check_left_to_the_table(name: str, base: StatedValues) -> None:
    """A table's values replace the model's, so the call may not set them too. It may switch an effect off."""
    if (key := entry_key(name)) is None:
        argument = "parameters or subjects"
        changed = (base.parameter(name) != base.model.parameters[name]).any()
    else:
        argument = "omega"
        changed = base.entry(key) not in (0, _entry(base.model.omega, base.model.iov, key))
    if changed:
        raise InputError(
            f"{name} is set both in {argument} and by the fits in uncertainty. Drop one of them."
        )


def _covariance(table: tables.Table) -> Omega:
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
    as_listed = np.column_stack([table.numbers(name) for name in names])
    matrix = as_listed[[labels.index(name) for name in names]]
    sds = np.sqrt(abs(matrix.diagonal()))
    if (abs(matrix - matrix.T) > _ASYMMETRY * np.outer(sds, sds)).any():
        raise InputError(f"{table.name} is not a covariance matrix, because it is not symmetric.")
    pairs = zip(*np.triu_indices(len(names)), strict=True)
    entries = {names[i] if i == j else (names[i], names[j]): matrix[i, j] for i, j in pairs}
    return Omega.of(entries, "uncertainty")
