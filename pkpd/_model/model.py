"""A PK/PD model written as a plain function, and how it becomes a specification."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import overload

import cloudpickle
import numpy as np

from dosekit import _compiler as compiler
from dosekit._runtime import checks
from dosekit.errors import InputError, check_names
from pkpd._model.categories import Category, as_categories
from pkpd._model.declaration import Declaration, clocks_of
from pkpd._model.effects import Omega, OmegaLike
from pkpd._model.equations import Equations, Expression, labelled
from pkpd._model.specification import Label, Specification

Categories = Mapping[str, Sequence[str]]
ModelFunction = Callable[..., Equations]


class Model:
    """A model, made by the `model` decorator. Calling it calls the function."""

    compartments: tuple[str, ...]
    """In CMT order."""
    parameters: Mapping[str, float]
    """Their default values."""
    covariates: tuple[str, ...]
    omega: Omega
    """The random effects' names and covariance."""
    iov: Omega
    """The same for those that are drawn again on each occasion."""

    def __init__(
        self,
        function: ModelFunction,
        omega: OmegaLike | Omega | None = None,
        iov: OmegaLike | Omega | None = None,
        categories: Categories | Mapping[str, Category] | None = None,
        carry: str = "backward",
        tad_from: str = "dose",
    ) -> None:
        if not callable(function) or isinstance(function, Model):
            raise InputError(
                "pkpd.model decorates a function. Give omega by keyword: @pkpd.model(omega={...})."
            )
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = getattr(function, "__name__", "model")
        self.omega = Omega.of({} if omega is None else omega)
        self.iov = Omega.of({} if iov is None else iov, "iov")
        arguments = inspect.signature(function).parameters
        declared = _declaration(self.name, arguments, self.omega, self.iov, categories)
        declared = replace(declared, carry=carry, tad_from=tad_from)
        self.compartments = declared.compartments
        self.parameters = MappingProxyType(declared.parameters)
        self.covariates = declared.covariates
        self.categories = declared.categories
        self._declared = declared
        self._arguments = tuple(arguments)
        self._tape_inputs = tuple(map(declared.tape_input, arguments))
        self._latest: Specification | None = None

    def __call__(self, *args: Expression, **keywords: Expression) -> Equations:
        return self.function(*args, **keywords)

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[object, ...]]:
        rules = (self._declared.carry, self._declared.tad_from)
        return _unpickle, (cloudpickle.dumps(self.function), self.omega, self.iov, self.categories, *rules)

    def __repr__(self) -> str:
        groups = {
            "compartments": self.compartments,
            "parameters": [f"{name}={value:g}" for name, value in self.parameters.items()],
            "covariates": [
                f"{name} ({'/'.join(self.categories[name].texts)})" if name in self.categories else name
                for name in self.covariates
            ],
            "random effects": self.omega.names,
            "by occasion": self.iov.names,
        }
        lines = [f"{title}: {', '.join(names)}" for title, names in groups.items() if names]
        return "\n  ".join([f"Model {self.name}", *lines])

    @property
    def outputs(self) -> tuple[str, ...]:
        """The outputs' names."""
        return self.trace().outputs

    def shown(self, name: str, values: np.ndarray) -> np.ndarray:
        """The engine's values of an input as users give them, with text for a category."""
        return self._declared.shown(name, values)

    def trace(self) -> Specification:
        """The function as it is now. Each call looks again, since a captured value may have changed."""
        labels: set[tuple[Label, ...]] = set()

        def caller(function: ModelFunction, values: list[Expression]) -> list[Expression]:
            named = dict(zip(self._arguments, values, strict=True))
            for name, category in self.categories.items():
                named[name] = category.branch(named[name])
            results = labelled(function(**named), self.compartments, self.name)
            labels.add(tuple(results))
            if len(labels) > 1:
                raise InputError(
                    f"Every branch of {self.name} must return the same outputs, errors and dose modifiers."
                )
            return list(results.values())

        try:
            tape = compiler.trace(self.function, caller, self._tape_inputs)
            [results] = labels
            latest = self._latest
            if latest is not None and latest.tape == tape and latest.results == results:
                return latest
            spec = Specification.of(self._declared, tape, results)
            if not compiler.is_verified(tape, self.function):
                typical = [self.parameters.get(name, 1.0) for name in self._arguments]
                point = dict(zip(self._tape_inputs, typical, strict=True))
                compiler.verify(tape, self.function, caller, point)
        except compiler.Untraceable as reason:
            raise InputError(f"The model {self.name} cannot be compiled, because {reason}.") from reason
        self._latest = spec
        return spec


ModelLike = Model | Specification


def specification_of(model: ModelLike) -> Specification:
    """The `model` argument of a call."""
    if isinstance(model, Model):
        return model.trace()
    if isinstance(model, Specification):
        return model
    raise InputError(f"model must be a function decorated with @pkpd.model, not {type(model).__name__}.")


def _declaration(
    name: str,
    arguments: Mapping[str, inspect.Parameter],
    omega: Omega,
    iov: Omega,
    categories: Categories | Mapping[str, Category] | None,
) -> Declaration:
    """What a function's arguments are, by the rules that `model` gives."""
    for argument in arguments.values():
        if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
            raise InputError(f"Every argument of {name} needs a name of its own, but it has {argument}.")
    positional = [key for key, argument in arguments.items() if _is_positional(argument)]
    not_compartments = (*clocks_of(()), *omega.names, *iov.names)
    clocks = clocks_of(tuple(key for key in positional if key not in not_compartments))
    compartments = []
    covariates = []
    parameters = {}
    for key, argument in arguments.items():
        if key in clocks or key in omega.names or key in iov.names:
            continue
        if key in positional:
            compartments.append(key)
        elif argument.default is argument.empty:
            covariates.append(key)
        else:
            parameters[key] = checks.number(argument.default, f"The default of {key}")
    declared = Declaration(
        name=name,
        compartments=tuple(compartments),
        parameters=parameters,
        covariates=tuple(covariates),
        omega=omega,
        iov=iov,
        categories=as_categories(categories, covariates),
    )
    check_names(omega.names, arguments, f"argument of {name}, named in omega:")
    check_names(iov.names, arguments, f"argument of {name}, named in iov:")
    if not compartments:
        raise InputError(f"{name} has no compartments. They are its positional arguments, before the *.")
    return declared


def _is_positional(argument: inspect.Parameter) -> bool:
    return argument.kind == argument.POSITIONAL_OR_KEYWORD and argument.default is argument.empty


def _unpickle(
    function: bytes, omega: Omega, iov: Omega, categories: dict[str, Category], *rules: str
) -> Model:
    return Model(cloudpickle.loads(function), omega, iov, categories, *rules)


@overload
def model(
    function: ModelFunction,
    /,
    *,
    omega: OmegaLike | None = None,
    iov: OmegaLike | None = None,
    categories: Categories | None = None,
    carry: str = "backward",
    tad_from: str = "dose",
) -> Model: ...
@overload
def model(
    *,
    omega: OmegaLike | None = None,
    iov: OmegaLike | None = None,
    categories: Categories | None = None,
    carry: str = "backward",
    tad_from: str = "dose",
) -> Callable[[ModelFunction], Model]: ...
def model(
    function: ModelFunction | None = None,
    /,
    *,
    omega: OmegaLike | None = None,
    iov: OmegaLike | None = None,
    categories: Categories | None = None,
    carry: str = "backward",
    tad_from: str = "dose",
    **unknown: object,
) -> Model | Callable[[ModelFunction], Model]:
    """Make a model of a function that returns `Equations`.

    Positional arguments are the compartments, in CMT order. Keywords with a default are parameters, and
    those named in `omega` or `iov` are random effects. `t`, `tad` and `last_dose` are the time, the time
    after the last dose and its amount, and `first_dose_at` and `doses_so_far` what they say. `tad_depot`
    and so on count only the doses into a compartment named depot. The other keywords are covariates.

    Args:
        omega: Each random effect's variance by name, and covariances by pair of names.
        iov: The same, for random effects that vary between a patient's occasions.
        categories: For each covariate that is given as text, the texts that it can have. The function gets
            one of them as a string.
        carry: The default of that keyword in `predict` and wherever else records are read.
        tad_from: With "arrival", `tad` and the like note a dose when its lag ends, as in rxode2.
    """
    checks.keywords(unknown, (), model)
    make = functools.partial(
        Model, omega=omega, iov=iov, categories=categories, carry=carry, tad_from=tad_from
    )
    return make if function is None else make(function)
