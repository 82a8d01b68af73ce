"""What a model names: its compartments, parameters, covariates and random effects."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from dosekit._engine import DOSE_CLOCKS
from dosekit._runtime import checks
from dosekit._runtime.lazy import cached_property
from dosekit.errors import InputError, check_names
from pkpd._model.categories import Category
from pkpd._model.effects import Omega, OmegaLike

TapeInput = tuple[Hashable, ...]
"""How a tape refers to one of a model's arguments. `engine.Layout` lists the kinds."""

CARRY_RULES = ("backward", "forward")


def clocks_of(compartments: tuple[str, ...]) -> dict[str, TapeInput]:
    """The arguments that the solver sets: t, and the dose clocks for all doses and for each compartment."""
    clocks: dict[str, TapeInput] = {name: (name,) for name in ("t", *DOSE_CLOCKS)}
    for state, compartment in enumerate(compartments):
        for clock in DOSE_CLOCKS:
            clocks[f"{clock}_{compartment}"] = (clock, state)
    return clocks


@dataclass(frozen=True, eq=False, kw_only=True)
class Declaration:
    """A model's names, defaults, variances and categories."""

    name: str
    compartments: tuple[str, ...]
    """In CMT order."""
    parameters: Mapping[str, float] = field(default_factory=dict)
    """Their default values."""
    covariates: tuple[str, ...] = ()
    omega: Omega = field(default_factory=lambda: Omega.of({}))
    """The random effects' names and covariance."""
    iov: Omega = field(default_factory=lambda: Omega.of({}))
    """The same for those that are drawn again on each occasion."""
    categories: Mapping[str, Category] = field(default_factory=dict)
    """For the covariates that are given as text."""
    carry: str = "backward"
    """Whether a record's covariates hold over the interval before it or, with "forward", the one after."""
    tad_from: str = "dose"
    """Whether the dose clocks note a dose when it is given or, with "arrival", when its lag ends."""

    def __post_init__(self) -> None:
        checks.choice(self.carry, "carry", CARRY_RULES)
        checks.choice(self.tad_from, "tad_from", ("dose", "arrival"))
        taken = {*self.compartments, *self.parameters, *self.covariates}
        clocks = clocks_of(self.compartments)
        for name in self.effects:
            if name in self.omega.names and name in self.iov.names:
                raise InputError(
                    f"{name} is in both omega and iov. Give each level a random effect of its own."
                )
            if name in clocks:
                raise InputError(f"{name} is set by the solver, and cannot be a random effect.")
            if name in taken:
                raise InputError(f"{self.name} uses the name {name} for a random effect and for more.")
        if len(taken) < len(self.compartments) + len(self.parameters) + len(self.covariates):
            raise InputError(f"{self.name} uses a name twice among its compartments and inputs.")

    @property
    def effects(self) -> tuple[str, ...]:
        """The random effects of both levels."""
        return (*self.omega.names, *self.iov.names)

    @cached_property
    def inputs(self) -> Mapping[str, int]:
        """The engine's position of each parameter, covariate and random effect."""
        return {name: j for j, name in enumerate((*self.parameters, *self.covariates, *self.effects))}

    def tape_input(self, name: str) -> TapeInput:
        """How a tape refers to a compartment, an input or a clock."""
        if name in self.compartments:
            return ("y", self.compartments.index(name))
        if name in self.inputs:
            return ("p", self.inputs[name])
        return clocks_of(self.compartments)[name]

    def values(self, parameters: Mapping[str, ArrayLike] | None = None) -> list[float]:
        """A number for each of `inputs`: the parameters, as given or by default, and then zeros."""
        values = [*self.parameters.values()] + [0.0] * (len(self.inputs) - len(self.parameters))
        for name, value in self.given(parameters).items():
            values[self.inputs[name]] = checks.number(value, f"parameters[{name!r}]")
        return values

    def given(self, parameters: Mapping[str, ArrayLike] | None) -> Mapping[str, ArrayLike]:
        """The `parameters` argument of a call, with its names checked."""
        if parameters is None:
            return {}
        if not hasattr(parameters, "keys"):
            raise InputError('parameters must map names to values, such as {"CL": 4.0}.')
        parameters = dict(parameters)
        for name in parameters:
            if name in self.inputs and name not in self.parameters:
                kind = "covariate" if name in self.covariates else "random effect"
                raise InputError(
                    f"{name} is a {kind} of {self.name}, and not a parameter. Give it with the patients."
                )
        check_names(parameters, self.parameters, "parameter")
        return parameters

    def variability(self, omega: OmegaLike | Omega | None) -> tuple[Omega, Omega]:
        """`omega` and `iov` under the `omega` argument of a call, which may change entries of either."""
        if not self.iov.names or not isinstance(omega, Mapping):
            return self.omega.updated(omega), self.iov
        between = {}
        within = {}
        for key, value in omega.items():
            first = key[0] if isinstance(key, tuple) and key else key
            if first in self.iov.names:
                within[key] = value
            else:
                between[key] = value
        return self.omega.updated(between), self.iov.updated(within)

    def shown(self, name: str, values: np.ndarray) -> np.ndarray:
        """The engine's values of an input as users give them, with text for a category."""
        return self.categories[name].decode(values) if name in self.categories else values
