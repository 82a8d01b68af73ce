"""The names of a population's values, and those values before and after they are drawn."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dosekit.errors import InputError, check_names
from pkpd._design.uncertainty.variances import DrawnOmega, are_covariances
from pkpd._model.effects import EffectKey, Omega
from pkpd._model.specification import Specification

Draws = dict[str, np.ndarray]
"""By name, as (replicate, 1). A parameter that differs between the subjects is (replicate, subject)."""

_ENTRY_NAME = re.compile(r"var\((.+)\)|cov\((.+?), ?(.+)\)")


def entry_name(key: EffectKey) -> str:
    """The name of an entry of `omega` or `iov` among a fit's estimates: var(eta_cl), or cov(eta_cl,eta_v)."""
    return f"var({key})" if isinstance(key, str) else f"cov({key[0]},{key[1]})"


def entry_key(name: str) -> EffectKey | None:
    """The reverse of `entry_name`. None for a parameter's name."""
    if (found := _ENTRY_NAME.fullmatch(name)) is None:
        return None
    return found[1] or (found[2], found[3])


class DrawnValues(NamedTuple):
    """The population of each replicate."""

    parameters: dict[str, np.ndarray]
    """Those that were drawn, for (replicate, subject) flattened."""
    between: Omega | DrawnOmega
    within: Omega | DrawnOmega


class StatedValues(NamedTuple):
    """The values of a call, before any uncertainty."""

    model: Specification
    given: Mapping[str, np.ndarray]
    """Inputs in place of the model's defaults: one value, or one for each (replicate, subject), flattened."""
    between: Omega
    within: Omega
    subjects: int

    def own_name(self, name: str) -> str:
        """A name of the `uncertainty` argument, checked and without aliases."""
        model = self.model
        if (key := entry_key(name)) is None:
            check_names([model.own_name(name)], model.parameters, "parameter in uncertainty:")
            if model.own_name(name) in model.estimation.mirrors:
                raise InputError(f"{name} is a variance of {model.name}. Name it as in var(eta_cl).")
            return model.own_name(name)
        first, second = map(model.own_name, _pair(key))
        check_names([first], model.effects, "random effect in uncertainty:")
        level = self.between if first in self.between else self.within
        check_names([second], level.names, f"random effect to go with {first} in uncertainty:")
        first, second = sorted((first, second), key=level.names.index)
        return entry_name(first if first == second else (first, second))

    def value(self, name: str) -> np.ndarray:
        """In a shape that broadcasts to (replicate, subject)."""
        if key := entry_key(name):
            return np.array((self.between if key in self.between else self.within)[key])
        value = np.asarray(self.given.get(name, self.model.parameters[name]))
        return value[: self.subjects] if value.ndim else value

    def possible(self, values: Draws) -> np.ndarray:
        """For each replicate, whether its variances and covariances go together, residual ones included."""
        replicates = len(next(iter(values.values())))
        matrices = [level.matrices for level in self._levels(values) if isinstance(level, DrawnOmega)]
        for rows in self.model.estimation.sigma:
            named = {(i, j): name for i, row in enumerate(rows) for j, name in enumerate(row) if name}
            matrices.append(np.zeros((replicates, len(rows), len(rows))))
            for (i, j), name in named.items():
                drawn = values[name][:, 0] if name in values else self.value(name).flat[0]
                matrices[-1][:, i, j] = matrices[-1][:, j, i] = drawn
        return np.all([np.ones(replicates, bool), *map(are_covariances, matrices)], axis=0)

    def with_draws(self, values: Draws, replicates: int) -> DrawnValues:
        levels = self._levels(values)
        parameters = {name: value for name, value in values.items() if entry_key(name) is None}
        for name, (first, second) in self.model.estimation.mirrors.items():
            for level in levels:
                if isinstance(level, DrawnOmega) and first in level.names:
                    parameters[name] = level.matrices[
                        :, level.names.index(first), level.names.index(second), None
                    ]
        shape = (replicates, self.subjects)
        return DrawnValues(
            {name: np.broadcast_to(x, shape).ravel() for name, x in parameters.items()}, *levels
        )

    def _levels(self, values: Draws) -> list[Omega | DrawnOmega]:
        """`omega` and `iov`, with those of their entries that are among `values` or are tied to one."""
        entries = {_pair(key): value[:, 0] for name, value in values.items() if (key := entry_key(name))}
        for original, *copies in self.model.estimation.same:
            for (first, second), value in list(entries.items()):
                if first in original and second in original:
                    for copy in copies:
                        entries[copy[original.index(first)], copy[original.index(second)]] = value
        return [DrawnOmega.of(level, entries, self.subjects) for level in (self.between, self.within)]


def _pair(key: EffectKey) -> tuple[str, str]:
    return (key, key) if isinstance(key, str) else key
