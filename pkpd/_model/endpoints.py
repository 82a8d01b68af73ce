"""How an output is observed: with a normal error, or by a likelihood.

Each of these classes gives its `_parts`, which become labelled results of the model's tape.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self, TypeAlias

import numpy as np

from dosekit._runtime import checks
from dosekit.errors import InputError

Expression: TypeAlias = Any
"""A number, or the symbolic value that stands for one while the function is traced. It goes through any of
NumPy's functions, which no static type can describe."""

OBSERVED = "DV"
"""The covariate that holds the observed value, in a model with a `Likelihood`."""

_LARGEST_LOGIT = 700.0
"""`exp` overflows just beyond."""


class EndpointFamily(IntEnum):
    """The kinds of distribution. The values are those of `dk_family` in csrc/likelihood/api.h."""

    NORMAL = 0
    LIKELIHOOD = 1
    CATEGORICAL = 2
    COUNT = 3
    EVENT = 4


SPREADS = ("proportional_sd", "additive_sd", "log_sd", "variance")
TRANSFORMS = ("box_cox", "yeo_johnson", "logit_low", "logit_high", "probit_low", "probit_high")

_FAMILY_OF_PART = {
    **dict.fromkeys((*SPREADS, *TRANSFORMS, "lloq"), EndpointFamily.NORMAL),
    "log_likelihood": EndpointFamily.LIKELIHOOD,
    "first": EndpointFamily.LIKELIHOOD,
    "count_mean": EndpointFamily.COUNT,
    "dispersion": EndpointFamily.COUNT,
    "hazard": EndpointFamily.EVENT,
    "cumulative_hazard": EndpointFamily.EVENT,
    "repeated": EndpointFamily.EVENT,
}

ERROR_PARTS = (*_FAMILY_OF_PART, "draw", "family")
"""With those of `probability_part`, all that a specification may say of how an output is observed.

An output with parts of several families needs "family", which comes to the `EndpointFamily` of each row.
"""


def probability_part(category: int) -> str:
    """The part that is the probability of one category."""
    return f"P({category})"


def category_of(part: str) -> int | None:
    """The reverse of `probability_part`, or None for another part."""
    return int(part[2:-1]) if part.startswith("P(") else None


def is_error_part(part: str) -> bool:
    return part in ERROR_PARTS or category_of(part) is not None


def families_of(parts: Collection[str]) -> set[EndpointFamily]:
    """Those to which some parts of one output belong."""
    found = {_FAMILY_OF_PART[part] for part in parts if part in _FAMILY_OF_PART}
    if any(category_of(part) is not None for part in parts):
        found.add(EndpointFamily.CATEGORICAL)
    return found


class SuggestsKeywords:
    def __new__(cls, *args: object, **keywords: object) -> Self:
        checks.keywords(keywords, cls.__dataclass_fields__, cls)  # type: ignore[attr-defined]
        return super().__new__(cls)


@dataclass(eq=False)
class Error(SuggestsKeywords):
    """The normal residual error of one output. Each part may be an expression.

    A measurement of the prediction f is f + sqrt((proportional_sd f)² + additive_sd² + variance) z, or else
    f exp(log_sd z), with z standard normal. Below `lloq`, it is censored.

    Attributes:
        box_cox, yeo_johnson: The λ of a transformation h of both sides: h(DV) = h(f) + SD z. The objective
            includes its Jacobian, so λ can be estimated.
        logit, probit: The same for these transformations, given as the (lowest, highest) value.
        draw: The simulated measurement, as an expression of the model's `noise`, if it is not the above.
    """

    proportional_sd: Expression = None
    additive_sd: Expression = None
    log_sd: Expression = None
    lloq: Expression = None
    variance: Expression = None
    box_cox: Expression = None
    yeo_johnson: Expression = None
    logit: tuple[Expression, Expression] | None = None
    probit: tuple[Expression, Expression] | None = None
    draw: Expression = None

    def __post_init__(self) -> None:
        given = {part: value for part, value in vars(self).items() if value is not None}
        if "log_sd" in given and not given.keys().isdisjoint(("proportional_sd", "additive_sd", "variance")):
            raise InputError(
                "An Error takes either log_sd, or proportional_sd, additive_sd and variance, but not both."
            )
        scales = [part for part in ("log_sd", "box_cox", "yeo_johnson", "logit", "probit") if part in given]
        if len(scales) > 1:
            raise InputError(f"An Error takes one transformation, and not both {' and '.join(scales[:2])}.")
        for part, value in given.items():
            if part in ("logit", "probit"):
                _check_range(value, part)
            elif isinstance(value, int | float) and part in (*SPREADS, "lloq"):
                checks.number(value, part, minimum=0)

    def _parts(self) -> dict[str, Expression]:
        parts = {part: value for part, value in vars(self).items() if value is not None}
        for scale in ("logit", "probit"):
            if scale in parts:
                parts[f"{scale}_low"], parts[f"{scale}_high"] = parts.pop(scale)
        return parts


@dataclass(eq=False)
class Likelihood(SuggestsKeywords):
    """A likelihood of your own, as an expression of the observed value: the model's keyword argument `DV`.

    Attributes:
        value: The probability, or the density, of DV.
        log: Its logarithm, in place of `value`.
        draw: A simulated observation, as an expression of the model's `noise`.
        first: In place of `draw`, the lowest value, if DV is a whole number. A simulation of records finds it
            by itself, and so does any other if DV is 0 or 1.
    """

    value: Expression = None
    log: Expression = None
    draw: Expression = None
    first: int | None = None

    def __post_init__(self) -> None:
        _check_one_of(self, "value", "log")
        if callable(self.value) or callable(self.log):
            raise InputError(
                f"A Likelihood takes an expression, and not a function. The observed value is the model's "
                f"keyword argument {OBSERVED}."
            )
        if self.first is not None:
            _check_first(self.first)

    def _prediction(self) -> Expression:
        return np.exp(self.log) if self.value is None else self.value

    def _parts(self) -> dict[str, Expression]:
        parts = {"log_likelihood": np.log(self.value) if self.log is None else self.log}
        optional = {"draw": self.draw, "first": self.first}
        return parts | {part: value for part, value in optional.items() if value is not None}


@dataclass(eq=False)
class Binary(SuggestsKeywords):
    """DV is 1 with a `probability`, or with that of a `logit`, and else 0."""

    probability: Expression = None
    logit: Expression = None

    def __post_init__(self) -> None:
        _check_one_of(self, "probability", "logit")
        if isinstance(self.probability, int | float) and not 0 <= self.probability <= 1:
            raise InputError(f"probability must be from 0 to 1, but it is {self.probability:g}.")

    def _prediction(self) -> Expression:
        return self.probability if self.logit is None else _expit(self.logit)

    def _parts(self) -> dict[str, Expression]:
        of_zero = 1 - self.probability if self.logit is None else _expit(-self.logit)
        return {probability_part(0): of_zero, probability_part(1): self._prediction()}


@dataclass(eq=False)
class Ordinal(SuggestsKeywords):
    """DV is one of the whole numbers from `first` up. The prediction is its mean.

    Attributes:
        probabilities: That of each category in turn. They sum to 1.
        logits: In their place, the logit of P(DV ≥ k) for each category k after the first. They must fall.
        first: The lowest category.
    """

    probabilities: Sequence[Expression] | None = None
    logits: Sequence[Expression] | None = None
    first: int = 0

    def __post_init__(self) -> None:
        _check_one_of(self, "probabilities", "logits")
        listed = self.probabilities if self.logits is None else self.logits
        least = 2 if self.logits is None else 1
        if not isinstance(listed, Sequence | np.ndarray) or len(listed) < least:
            raise InputError(
                "An Ordinal takes a list of probabilities or logits, for two categories or more."
            )
        _check_first(self.first)

    def _prediction(self) -> Expression:
        return sum(k * probability for k, probability in enumerate(self._probabilities(), self.first))

    def _parts(self) -> dict[str, Expression]:
        return {probability_part(k): x for k, x in enumerate(self._probabilities(), self.first)}

    def _probabilities(self) -> Sequence[Expression]:
        if self.logits is None:
            assert self.probabilities is not None
            return self.probabilities
        # expit(a) - expit(b) as a product, which keeps its digits where both are near 1.
        pairs = zip(self.logits[:-1], self.logits[1:], strict=True)
        between = [-_expit(a) * _expit(-b) * np.expm1(b - a) for a, b in pairs]
        return [_expit(-self.logits[0]), *between, _expit(self.logits[-1])]


@dataclass(eq=False)
class Poisson(SuggestsKeywords):
    """DV is a count whose variance is its `mean`."""

    mean: Expression

    def _prediction(self) -> Expression:
        return self.mean

    def _parts(self) -> dict[str, Expression]:
        return {"count_mean": self.mean, "dispersion": 0.0}


@dataclass(eq=False)
class NegativeBinomial(SuggestsKeywords):
    """DV is a count whose variance is mean + dispersion mean². At a `dispersion` of 0 it is `Poisson`."""

    mean: Expression
    dispersion: Expression

    def _prediction(self) -> Expression:
        return self.mean

    def _parts(self) -> dict[str, Expression]:
        return {"count_mean": self.mean, "dispersion": self.dispersion}


@dataclass(eq=False)
class TimeToEvent(SuggestsKeywords):
    """Events that occur at the rate `hazard`, which is the prediction.

    Each row covers the time since the output's previous row. DV is 0 if no event occurred in it, 1 if one
    ended it, and 2 if one occurred at an unknown time within it.

    Attributes:
        cumulative: The hazard's integral, if you have it as a formula or a compartment. By default it is
            integrated from the patient's first record.
        repeated: Whether a patient stays at risk after an event.
    """

    hazard: Expression
    cumulative: Expression = None
    repeated: bool = False

    def _prediction(self) -> Expression:
        return self.hazard

    def _parts(self) -> dict[str, Expression]:
        parts = {"hazard": self.hazard}
        if self.cumulative is not None:
            parts["cumulative_hazard"] = self.cumulative
        if checks.flag(self.repeated, "repeated"):
            parts["repeated"] = 1.0
        return parts


Endpoint: TypeAlias = Error | Likelihood | Binary | Ordinal | Poisson | NegativeBinomial | TimeToEvent


def _expit(logit: Expression) -> Expression:
    return 1 / (1 + np.exp(np.minimum(-logit, _LARGEST_LOGIT)))


def _check_one_of(endpoint: Endpoint, first: str, second: str) -> None:
    given: Mapping[str, Expression] = vars(endpoint)
    if (given[first] is None) == (given[second] is None):
        raise InputError(f"pkpd.{type(endpoint).__name__} takes either {first} or {second}.")


def _check_first(first: object) -> None:
    if not isinstance(first, int):
        raise InputError(f"first must be a whole number, not {first!r:.40}.")


def _check_range(ends: object, part: str) -> None:
    if not isinstance(ends, Sequence) or len(ends) != 2:
        raise InputError(f"{part} must be the lowest and the highest value, such as (0, 100).")
    if all(isinstance(end, int | float) for end in ends) and not ends[0] < ends[1]:
        raise InputError(f"{part} must be the lowest and then the highest value, not {ends}.")
