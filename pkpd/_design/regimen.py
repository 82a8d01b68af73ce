"""Regimens: the doses that every simulated patient receives."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeGuard, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dosekit._engine import TIE
from dosekit.errors import InputError, check_names
from pkpd._records.dose_rules import KEYWORDS, MAX_DOSES, broken_rules, too_many_doses

Compartment = str | int
"""Its name, or its number from 1. With a minus sign, the compartment is switched off."""

_NUMBERS = ("time", "amt", "rate", "ii", "duration", "addl", "ss")
"""The rows of a regimen's values. One more follows: whether the user named the compartment."""
_TIME = _NUMBERS.index("time")
_ADDL = _NUMBERS.index("addl")
_UNSTATED = -1
"""As a value of addl: the user gave none, which is not quite to have given 0."""

_REPLACES = 1
_ADDS = 2
_REPLACES_TOO = 3
"""Values of ss. NONMEM's 3 differs from 1 only in where its search starts."""

_DOSES_SHOWN = 8
_EXACT_INTEGERS = 2**53
_MAX_COMPARTMENT = 2**31


class Regimen:
    """Doses in order of time, made by `doses`. Regimens add; doses at one time keep their order.

    Each attribute has one entry a dose, and none can be changed.
    """

    time: np.ndarray
    amt: np.ndarray
    rate: np.ndarray
    ii: np.ndarray
    duration: np.ndarray
    """0 where not given. Like RATE -2, it stays as it is when bioavailability changes."""
    addl: np.ndarray
    ss: np.ndarray
    cmt: tuple[Compartment, ...]
    """A compartment's name, or its number from 1. Where none was given it is 1, or else the model's own."""
    per: tuple[str | None, ...]
    """The covariate that multiplies the amount, if any."""
    _values: np.ndarray

    def __init__(self, values: np.ndarray, cmt: tuple[Compartment, ...], per: tuple[str | None, ...]) -> None:
        """`values` has a row for each numeric attribute and a column for each dose, already checked."""
        if len(cmt) > 1 and (values[_TIME, 1:] < values[_TIME, :-1]).any():
            order = values[_TIME].argsort(kind="stable").tolist()
            values = values.take(order, axis=1)
            cmt = tuple(cmt[k] for k in order)
            per = tuple(per[k] for k in order)
        counts = np.maximum(values[_ADDL:-1], 0).astype(np.int64)
        if len(cmt) > 1 and (total := counts[0].sum() + len(cmt)) > MAX_DOSES:
            raise InputError(too_many_doses(total, "addl"))
        values.setflags(write=False)
        counts.setflags(write=False)
        rows = {name: values[k] for k, name in enumerate(_NUMBERS[:_ADDL])}
        vars(self).update(rows, addl=counts[0], ss=counts[1], cmt=cmt, per=per, _values=values)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A regimen cannot be changed. Make another with pkpd.doses.")

    def __reduce__(self) -> tuple[Callable[..., "Regimen"], tuple[object, ...]]:
        return Regimen, (self._values, self.cmt, self.per)

    def __len__(self) -> int:
        return len(self.cmt)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Regimen):
            return NotImplemented
        same_numbers = np.array_equal(self._values[:-1], other._values[:-1])
        return (self.cmt, self.per) == (other.cmt, other.per) and same_numbers

    def __hash__(self) -> int:
        without_negative_zero = self._values[:-1] + 0.0
        return hash((self.cmt, self.per, without_negative_zero.tobytes()))

    def __add__(self, other: "Regimen") -> "Regimen":
        if not isinstance(other, Regimen):
            return NotImplemented
        values = np.concatenate((self._values, other._values), axis=1)
        return _without_lost_doses(Regimen(values, self.cmt + other.cmt, self.per + other.per))

    def __radd__(self, other: int) -> "Regimen":
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def to_frame(self) -> pd.DataFrame:
        """One row a dose, under the names of a record table; DURATION and PER appear only if used."""
        columns = {"TIME": self.time, "EVID": 1, "AMT": self.amt, "CMT": list(self.cmt), "RATE": self.rate}
        columns |= {"II": self.ii, "ADDL": self.addl, "SS": self.ss}
        if self.duration.any():
            columns["DURATION"] = self.duration
        if any(self.per):
            columns["PER"] = list(self.per)
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        shown = [self._describe(k) for k in range(min(len(self), _DOSES_SHOWN))]
        if len(self) > len(shown):
            shown.append(f"... and {len(self) - len(shown):,} more, up to time {self.time[-1]:g}")
        return "\n+ ".join(shown) or "doses(time=[], amt=[])"

    def _describe(self, k: int) -> str:
        parts = [f"time={self.time[k]:.12g}", f"amt={self.amt[k]:.12g}", f"cmt={self.cmt[k]!r}"]
        for name in _NUMBERS[2:]:
            value = getattr(self, name)[k]
            stated_once = name == "addl" and self.ii[k] and self._values[_ADDL, k] != _UNSTATED
            if value or stated_once:
                parts.append(f"{name}={value:.12g}")
        if self.per[k]:
            parts.append(f"per={self.per[k]!r}")
        return f"doses({', '.join(parts)})"


def scales_of(regimen: Regimen) -> tuple[str, ...]:
    """The distinct names in a regimen's `per`."""
    return tuple(dict.fromkeys(filter(None, regimen.per)))


def switches_off(cmt: Compartment) -> bool:
    """Whether it has a minus sign."""
    return cmt.startswith("-") if isinstance(cmt, str) else cmt < 0


def names_compartment(regimen: Regimen) -> np.ndarray:
    """Which doses were given a `cmt`."""
    return regimen._values[-1] != 0


def open_ended(regimen: Regimen) -> np.ndarray:
    """Which doses are at steady state, with no `addl` to say whether the dosing goes on."""
    return regimen._values[_ADDL] == _UNSTATED


def doses(
    time: ArrayLike = 0,
    amt: ArrayLike | None = None,
    cmt: Compartment | Sequence[Compartment] | None = None,
    *,
    ii: ArrayLike = 0,
    addl: ArrayLike | None = None,
    rate: ArrayLike = 0,
    duration: ArrayLike = 0,
    ss: ArrayLike = 0,
    per: str | Sequence[str | None] | None = None,
    **unknown: object,
) -> Regimen:
    """A regimen. Each argument is one value, or a sequence with one value a dose.

        doses(amt=100, cmt="depot", ii=24, addl=13) + doses(time=[0, 14], amt=5, per="WT", duration=2)

    Args:
        time: When the dose is given.
        amt: The amount.
        cmt: The compartment that it enters, by name or by number from 1. With `amt=0`, -2 or "-urine"
            empties that compartment and holds it at 0 until its next dose, which may be one of 0. By default,
            the first, unless the model has a `default_dose`.
        ii, addl: The interval between doses, and the number of doses after the first. `ii` needs `addl` or
            `ss`.
        rate: An infusion's rate; -1 takes the model's rate and -2 the model's duration.
        duration: An infusion's length, in place of `rate`.
        ss: 1 (or 3) starts from the steady state of this dose every `ii`; 2 adds that to the present state.
            No dose follows unless `addl` says so. With `amt=0` and no `ii`, it is the steady state of a
            constant infusion at `rate`, or without a `rate` the steady state without drug.
        per: A covariate that multiplies `amt`, such as "WT" for mg/kg.
    """
    check_names(unknown, (*_NUMBERS, "cmt", "per"), "keyword")
    if amt is None:
        raise InputError("doses needs amt, the amount of each dose.")
    given = (time, amt, rate, ii, duration, 0 if addl is None else addl, ss)
    is_named = cmt is not None
    if cmt is None:
        cmt = 1
    # A loop may make a regimen for each run, so the commonest kind skips the checks that cannot concern it.
    is_one_dose = per is None and type(cmt) in (int, str) and all(map(_is_plain, given))
    if is_one_dose and ss == 0 and (ii == 0 or addl is not None):
        compartment = _compartment(cmt)
        if not switches_off(compartment):
            _check(dict(zip(_NUMBERS, given, strict=True)))  # type: ignore[arg-type]
            return Regimen(np.array((*given, is_named), float)[:, None], (compartment,), (None,))
    return _regimen(given, cmt, per, addl_is_stated=addl is not None, is_named=is_named)


def as_regimen(regimen: Regimen | None) -> Regimen:
    """A `doses` argument."""
    if regimen is None:
        return _NO_DOSES
    if not isinstance(regimen, Regimen):
        raise InputError(
            f"doses must come from pkpd.doses, or be None, not {type(regimen).__name__}. "
            "For a record table, use simulate_records."
        )
    return regimen


def as_regimens(
    regimens: Mapping[Hashable, Regimen | None] | Sequence[Regimen | None] | Regimen | None,
) -> dict[Hashable, Regimen]:
    """A `regimens` argument: one, a list, which is numbered from 0, or several by name."""
    if not isinstance(regimens, Mapping):
        regimens = dict(enumerate(regimens if isinstance(regimens, Sequence) else [regimens]))
    if not regimens:
        raise InputError("regimens is empty.")
    return {name: as_regimen(regimen) for name, regimen in regimens.items()}


_Label = TypeVar("_Label")
_Column = float | np.ndarray
"""An argument of `doses`: one value for all the doses, or one for each."""


def _regimen(
    given: Sequence[ArrayLike], cmt: object, per: object, *, addl_is_stated: bool, is_named: bool
) -> Regimen:
    """From the arguments of `doses`. `given` has the numeric ones."""
    compartments = _each(_compartment, cmt)
    covariates = _each(_covariate, per)
    columns = dict(zip(_NUMBERS, map(_column, given, _NUMBERS), strict=True))
    sizes = _sizes(columns, compartments, covariates)
    count = _count(sizes)
    if count:
        _check(columns)
    if count > 1 and np.ndim(given[_TIME]) == 0 and list(sizes) == ["amt"]:
        raise InputError(
            f"amt has {count:,} values but there is one time, so every patient would get their sum. "
            'For an amount for each patient, use amt=1, per="DOSE" and subjects={"DOSE": ...}. '
            "For several doses, give a time for each."
        )
    if any(map(switches_off, compartments)):
        _check_switches(columns, compartments, count)
    if count and not addl_is_stated:
        _refuse_a_lone_interval(columns["ii"], columns["ss"])
        columns["addl"] = _UNSTATED * ((columns["ss"] != 0) & (columns["ii"] != 0))
    columns["ss"] = columns["ss"] + (columns["ss"] == _REPLACES_TOO) * (_REPLACES - _REPLACES_TOO)
    values = np.empty((len(columns) + 1, count))
    for k, column in enumerate((*columns.values(), is_named)):
        values[k] = column
    if len(compartments) == 1:
        compartments *= count
    if len(covariates) == 1:
        covariates *= count
    return _without_lost_doses(Regimen(values, compartments, covariates))


def _is_plain(value: object) -> TypeGuard[float]:
    """Whether it is one of Python's own numbers, which a double holds."""
    if type(value) is int:
        return abs(value) < _EXACT_INTEGERS
    return type(value) is float and math.isfinite(value)


def _column(value: ArrayLike | None, name: str) -> _Column:
    if _is_plain(value):
        return value
    if value is None and name != "time":
        return 0.0
    try:
        raw = np.asarray(value)
        if raw.dtype.kind not in "fiubO":
            raise TypeError
        column = np.array(raw, dtype=float, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be a number or a sequence of numbers, not {value!r:.60}.") from None
    if column.ndim > 1:
        raise InputError(
            f"{name} must have one value a dose, but has shape {column.shape}. For doses that differ between "
            "patients, use per= or a record table."
        )
    if not (finite := np.isfinite(column)).all():
        raise InputError(f"{name} must be finite, but holds {column[finite.argmin()]}.")
    return float(column[0]) if len(column) == 1 else column


def _each(label: Callable[[object], _Label], value: object) -> tuple[_Label, ...]:
    """An argument that holds one label, or one for each dose."""
    if (
        value is None
        or isinstance(value, str | int)
        or not isinstance(value, Iterable)
        or not np.iterable(value)
    ):
        return (label(value),)
    return tuple(map(label, value))


def _compartment(value: object) -> Compartment:
    if isinstance(value, str) and value:
        return str(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int | float) and 1 <= abs(value) < _MAX_COMPARTMENT and value == int(value):
        return int(value)
    raise InputError(f"cmt must be a compartment's name or its number from 1, not {value!r:.60}.")


def _covariate(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, str) and value:
        return str(value)
    raise InputError(f'per must be the name of a covariate, such as "WT", not {value!r:.60}.')


def _sizes(columns: dict[str, _Column], cmt: Sequence[object], per: Sequence[object]) -> dict[str, int]:
    """The lengths of the arguments that have one value a dose."""
    sizes = {name: len(column) for name, column in columns.items() if isinstance(column, np.ndarray)}
    for name, labels in (("cmt", cmt), ("per", per)):
        if len(labels) != 1:
            sizes[name] = len(labels)
    return sizes


def _count(sizes: dict[str, int]) -> int:
    """How many doses the arguments describe."""
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise InputError(f"Give each argument one value, or one for each dose: {listed}.")
    return max(sizes.values(), default=1)


def _check(columns: dict[str, _Column]) -> None:
    rate = columns["rate"]
    duration = columns["duration"]
    for broken, name, message in (
        *broken_rules(columns["amt"], rate, columns["ii"], columns["addl"], columns["ss"]),
        (duration < 0, "duration", "duration is {value}, but cannot be negative."),
        ((duration > 0) & (rate != 0), "duration", "Give rate or duration, not both."),
    ):
        if broken is True:
            raise InputError(message.format(value=f"{columns[name.lower()]:.12g}", **KEYWORDS))
        if broken is not False and broken.any():
            dose = int(broken.argmax())
            value = np.broadcast_to(columns[name.lower()], broken.shape)[dose]
            raise InputError(f"Dose {dose + 1}: {message.format(value=f'{value:.12g}', **KEYWORDS)}")


def _check_switches(columns: dict[str, _Column], cmt: Sequence[Compartment], count: int) -> None:
    is_switch = np.broadcast_to([switches_off(label) for label in cmt], count)
    for name, column in columns.items():
        if name != "time" and np.any(is_switch & (column != 0)):
            raise InputError(
                f"A negative cmt empties a compartment and gives no dose, so its {name} must be 0. "
                "To empty it several times, list the times."
            )


def _refuse_a_lone_interval(ii: _Column, ss: _Column) -> None:
    """Without `addl`, an interval belongs to a steady state. One `ii` for all the doses needs only one."""
    if isinstance(ii, np.ndarray):
        unused = ii[(ii != 0) & (ss == 0)]
        interval = unused[0] if len(unused) else 0
    else:
        interval = 0 if ii == 0 or np.any(ss) else ii
    if interval:
        raise InputError(
            f"ii is {interval:g}, but nothing says how often the dose repeats. Give addl, the number of "
            "doses after the first, or ss=1 for a steady state."
        )


def _without_lost_doses(regimen: Regimen) -> Regimen:
    """Refuse a steady state that another at the same time would discard."""
    if len(regimen) > 1 and np.count_nonzero(regimen.ss) > 1:
        steady = np.flatnonzero((regimen.ss != 0) & ((regimen.amt != 0) | (regimen.rate != 0)))
        times = regimen.time[steady]
        discards = (regimen.ss[steady[1:]] == _REPLACES) & (np.diff(times) <= TIE * abs(times[1:]))
        if discards.any():
            raise InputError(
                f"Two doses at time {times[discards.argmax()]:g} are at steady state, and ss=1 on the second "
                f"would discard the first. To have both, give the second ss={_ADDS}."
            )
    return regimen


_NO_DOSES = doses([], [])
