"""What a model function returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypeAlias

from dosekit._runtime import checks
from dosekit.errors import InputError, check_names

Expression: TypeAlias = Any
"""A number, or the symbolic value that stands for one while the function is traced. It goes through any of
NumPy's functions, which no static type can describe."""


class _SuggestsKeywords:
    def __new__(cls, *args: object, **keywords: object) -> Self:
        checks.keywords(keywords, cls.__dataclass_fields__, cls)  # type: ignore[attr-defined]
        return super().__new__(cls)


@dataclass(eq=False)
class Error(_SuggestsKeywords):
    """The residual error of one output. Each part may be an expression.

    A measurement of the prediction f is f + sqrt((proportional_sd f)² + additive_sd²) z, or else
    f exp(log_sd z), with z standard normal. Below `lloq`, it is censored.
    """

    proportional_sd: Expression = None
    additive_sd: Expression = None
    log_sd: Expression = None
    lloq: Expression = None

    def __post_init__(self) -> None:
        if self.log_sd is not None and (self.proportional_sd is not None or self.additive_sd is not None):
            raise InputError(
                "An Error takes either log_sd, or proportional_sd and additive_sd, but not both."
            )
        for part, value in vars(self).items():
            if isinstance(value, int | float):
                checks.number(value, part, minimum=0)


ERROR_PARTS = tuple(part.name for part in fields(Error))


@dataclass(eq=False)
class Transit(_SuggestsKeywords):
    """Doses into a compartment arrive as a gamma density of shape `steps` + 1. Overlapping doses add.

    It is the input through `steps` transit compartments in a row, after the one that takes the dose, though
    `steps` need not be whole. `mean_time` is the mean delay. Either may be an expression.
    """

    steps: Expression
    mean_time: Expression

    def __post_init__(self) -> None:
        if isinstance(self.steps, int | float):
            checks.number(self.steps, "steps", minimum=0)
        if isinstance(self.mean_time, int | float):
            checks.positive(self.mean_time, "mean_time")


@dataclass(eq=False)
class Equations(_SuggestsKeywords):
    """A model's equations. Every value may be an expression.

    Attributes:
        ddt: The rate of change of each compartment.
        outputs: What is reported, by name. By default, the compartments.
        error: The residual error, by output.
        initial: The amount at the start and after a reset, by compartment; 0 by default.
        lag: The delay of doses into a compartment.
        bioavailability: The fraction of such doses that arrives.
        rate: The infusion rate of doses with RATE -1.
        duration: The infusion length of doses with RATE -2.
        transit: The `Transit` through which doses reach a compartment, after any lag. They must be boluses.
        variables: Other values that can be asked for by name, and that `predict` reports. They may be NaN.
    """

    ddt: Mapping[str, Expression]
    outputs: Mapping[str, Expression] = field(default_factory=dict)
    error: Mapping[str, Error] = field(default_factory=dict)
    initial: Mapping[str, Expression] = field(default_factory=dict)
    lag: Mapping[str, Expression] = field(default_factory=dict)
    bioavailability: Mapping[str, Expression] = field(default_factory=dict)
    rate: Mapping[str, Expression] = field(default_factory=dict)
    duration: Mapping[str, Expression] = field(default_factory=dict)
    transit: Mapping[str, Transit] = field(default_factory=dict)
    variables: Mapping[str, Expression] = field(default_factory=dict)


def labelled(
    equations: Equations, compartments: tuple[str, ...], model_name: str
) -> dict[tuple[str, str], Expression]:
    """What a function returned, under the labels of a specification's results."""
    if not isinstance(equations, Equations):
        raise InputError(f"{model_name} must return pkpd.Equations, not {type(equations).__name__}.")
    for part, given in vars(equations).items():
        if type(given) is not dict and not isinstance(given, Mapping):
            raise InputError(f"{part} must be a dict by name, not {type(given).__name__}.")
        if given and part not in ("outputs", "error", "variables"):
            check_names(given, compartments, f"compartment in {part}:")
    # In the compartments' order and with every initial value, so that a function's branches may differ there.
    results = {(name, "ddt"): equations.ddt[name] for name in compartments if name in equations.ddt}
    for name in compartments:
        results[name, "initial"] = equations.initial.get(name, 0.0)
    for name, value in equations.outputs.items():
        results[name, "output"] = value
    for name, value in equations.variables.items():
        results[name, "variable"] = value
    check_names(equations.error, equations.outputs or compartments, "output in error:")
    for name, error in equations.error.items():
        if not isinstance(error, Error):
            raise InputError(f"error[{name!r}] must be a pkpd.Error, not {type(error).__name__}.")
        for part, value in vars(error).items():
            if value is not None:
                results[name, part] = value
    for part in ("lag", "bioavailability", "rate", "duration"):
        for name, value in getattr(equations, part).items():
            results[name, part] = value
    for name, transit in equations.transit.items():
        if not isinstance(transit, Transit):
            raise InputError(f"transit[{name!r}] must be a pkpd.Transit, not {type(transit).__name__}.")
        results[name, "transit_steps"] = transit.steps
        results[name, "transit_time"] = transit.mean_time
    return results
