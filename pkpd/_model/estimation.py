"""What a model says about estimating its population: what is fixed, bounded, tied, or known beforehand."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from dosekit._runtime import checks
from dosekit.errors import InputError, check_names
from pkpd._model.effects import EffectKey, Omega, OmegaLike

Block: TypeAlias = tuple[str, ...]
Triangle: TypeAlias = tuple[tuple[str | None, ...], ...]
"""The parameters that are a covariance matrix's lower triangle, by rows. None is an entry that is 0."""


@dataclass(frozen=True)
class NormalPrior:
    """A normal prior on some parameters. The objective gains (θ - mean)' inv(variance) (θ - mean).

    Attributes:
        mean: By parameter.
        variance: The variance of each, and covariances by pair of names, as in `omega`.
    """

    mean: Mapping[str, float]
    variance: OmegaLike

    def __post_init__(self) -> None:
        variance = _definite(self.variance, "the prior's variance")
        if not isinstance(self.mean, Mapping) or set(self.mean) != set(variance.names):
            raise InputError("A NormalPrior needs a mean and a variance for each of its parameters.")
        mean = {name: checks.number(self.mean[name], f"mean[{name!r}]") for name in variance.names}
        object.__setattr__(self, "mean", mean)
        object.__setattr__(self, "variance", variance)

    @property
    def covariance(self) -> Omega:
        """In the order of `mean`."""
        return Omega.of(self.variance)


@dataclass(frozen=True)
class WishartPrior:
    """An inverse Wishart prior on a block of variances Ω, as NONMEM's NWPRI.

    The objective gains df (tr(mode inv(Ω)) + ln det Ω).

    Attributes:
        mode: Variances and covariances, as in `omega`. Its names are random effects, or else the parameters
            on the diagonal of a block of `sigma`.
        df: The degrees of freedom: about the number of patients that the prior is worth.
    """

    mode: OmegaLike
    df: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", _definite(self.mode, "the prior's mode"))
        object.__setattr__(self, "df", checks.positive(self.df, "df"))

    @property
    def covariance(self) -> Omega:
        """The `mode`, as a matrix with names."""
        return Omega.of(self.mode)


Prior: TypeAlias = NormalPrior | WishartPrior


@dataclass(frozen=True, kw_only=True)
class Estimation:
    """The options of `pkpd.model` that bear on a population's fit. It explains them."""

    fixed: tuple[EffectKey, ...] = ()
    """Parameters, the variances of random effects, and covariances by pair."""
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """An open end is infinite."""
    blocks: tuple[Block, ...] = ()
    """Effects whose covariances are estimated even from 0. Any other that is 0 stays 0."""
    same: tuple[tuple[Block, ...], ...] = ()
    """Groups of blocks of effects. Those of a group have the covariance matrix of its first."""
    sigma: tuple[Triangle, ...] = ()
    """Parameters that are variances and covariances, which must stay positive definite together."""
    mirrors: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Parameters that are not free, but equal the covariance of a pair of effects."""
    priors: tuple[Prior, ...] = ()

    @classmethod
    def of(
        cls,
        *,
        fixed: Iterable[EffectKey] | str = (),
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        blocks: Iterable[Sequence[str]] = (),
        same: Iterable[Sequence[Sequence[str] | str]] = (),
        sigma: Iterable[Sequence[Sequence[str | None]] | str] = (),
        mirrors: Mapping[str, EffectKey] | None = None,
        priors: Iterable[Prior] | Prior = (),
    ) -> "Estimation":
        """From the users' forms."""
        if not isinstance(bounds, Mapping | None):
            raise InputError('bounds must map parameters to their ends, such as {"F": (0, 1)}.')
        if not isinstance(mirrors, Mapping | None):
            raise InputError('mirrors must map parameters to random effects, such as {"OM1": "eta_cl"}.')
        listed = (priors,) if isinstance(priors, Prior) else _listed(priors, "priors")
        if not all(isinstance(prior, Prior) for prior in listed):
            raise InputError("priors must be a list of pkpd.NormalPrior and pkpd.WishartPrior.")
        return cls(
            fixed=_listed(fixed, "fixed"),
            bounds={name: _ends(name, ends) for name, ends in (bounds or {}).items()},
            blocks=tuple(_listed(block, "blocks") for block in _listed(blocks, "blocks")),
            same=tuple(_nested(group, "same") for group in _listed(same, "same")),
            sigma=tuple(_nested(rows, "sigma") for rows in _listed(sigma, "sigma")),
            mirrors={name: _pair(key) for name, key in (mirrors or {}).items()},
            priors=listed,
        )

    def renamed(self, own_name: Callable[[str], str]) -> "Estimation":
        """With `own_name` in place of each name, which may be an alias."""

        def key(name: EffectKey) -> EffectKey:
            return (own_name(name[0]), own_name(name[1])) if isinstance(name, tuple) else own_name(name)

        def block(names: Block) -> Block:
            return tuple(map(own_name, names))

        def prior(old: Prior) -> Prior:
            covariance = Omega(block(old.covariance.names), old.covariance.matrix)
            if isinstance(old, WishartPrior):
                return WishartPrior(covariance, old.df)
            return NormalPrior({own_name(name): x for name, x in old.mean.items()}, covariance)

        return Estimation(
            fixed=tuple(map(key, self.fixed)),
            bounds={own_name(name): ends for name, ends in self.bounds.items()},
            blocks=tuple(map(block, self.blocks)),
            same=tuple(tuple(map(block, group)) for group in self.same),
            sigma=tuple(tuple(tuple(x and own_name(x) for x in row) for row in rows) for rows in self.sigma),
            mirrors={own_name(name): _pair(key(pair)) for name, pair in self.mirrors.items()},
            priors=tuple(map(prior, self.priors)),
        )

    def check(self, parameters: Mapping[str, float], levels: Sequence[Omega]) -> None:
        """Refuse what does not fit a model with these defaults, and these `levels` of random effects."""
        effects = [name for level in levels for name in level.names]
        for key in self.fixed:
            if isinstance(key, tuple):
                _level_of(key, levels, "fixed")
            else:
                check_names([key], (*parameters, *effects), "parameter or random effect in fixed:")
        check_names(self.bounds, parameters, "parameter in bounds:")
        for name, (low, high) in self.bounds.items():
            if not low <= parameters[name] <= high:
                raise InputError(f"{name} is {parameters[name]:g}, outside its bounds ({low:g}, {high:g}).")
        for block in self.blocks:
            _level_of(block, levels, "blocks")
        for group in self.same:
            first, *others = (_level_of(block, levels, "same").among(block).matrix for block in group)
            if not all(np.array_equal(first, other) for other in others):
                raise InputError(f"same ties {group}, but their sizes or their variances differ.")
        for rows in self.sigma:
            _check_triangle(rows, parameters)
        check_names(self.mirrors, parameters, "parameter in mirrors:")
        for pair in self.mirrors.values():
            _level_of(pair, levels, "mirrors")
        self._check_priors(parameters, levels)

    def _check_priors(self, parameters: Collection[str], levels: Sequence[Omega]) -> None:
        diagonals = [{row[-1] for row in rows} for rows in self.sigma]
        seen: set[str] = set()
        for prior in self.priors:
            names = prior.covariance.names
            if isinstance(prior, NormalPrior):
                check_names(names, parameters, "parameter in a NormalPrior:")
            elif not any(diagonal.issuperset(names) for diagonal in diagonals):
                _level_of(names, levels, "a WishartPrior")
            if twice := seen.intersection(names):
                raise InputError(f"{min(twice)} has two priors.")
            seen.update(names)


def _definite(entries: OmegaLike, argument: str) -> Omega:
    covariance = Omega.of(entries, argument)
    if not covariance.names or not covariance.square_factor().diagonal().all():
        raise InputError(f"{argument.capitalize()} must be positive definite. To hold a value, use fixed=.")
    return covariance


def _listed(items: object, argument: str) -> tuple:
    """One name stands for a list of it."""
    if isinstance(items, str):
        return (items,)
    if not isinstance(items, Iterable) or isinstance(items, Mapping):
        raise InputError(f"{argument} must be a list, not {items!r:.60}.")
    return tuple(items)


def _nested(rows: object, argument: str) -> tuple:
    return tuple(_listed(row, argument) for row in _listed(rows, argument))


def _pair(key: EffectKey) -> tuple[str, str]:
    return key if isinstance(key, tuple) else (key, key)


def _ends(name: str, ends: object) -> tuple[float, float]:
    if not isinstance(ends, Sequence) or len(ends) != 2:
        raise InputError(f"bounds[{name!r}] must be (lower, upper), with None for an open end.")
    low, high = (
        open_end if end is None or end == open_end else checks.number(end, f"bounds[{name!r}]")
        for end, open_end in zip(ends, (-math.inf, math.inf), strict=True)
    )
    if not low < high:
        raise InputError(f"bounds[{name!r}] must rise from lower to upper. To hold a value, use fixed=.")
    return low, high


def _level_of(names: Sequence[str], levels: Sequence[Omega], argument: str) -> Omega:
    """The one of `omega` and `iov` that has all these effects."""
    check_names(names, [name for level in levels for name in level.names], f"random effect in {argument}:")
    for level in levels:
        if set(names) <= set(level.names):
            return level
    raise InputError(f"{argument} joins {', '.join(names)}, but effects of omega and iov are independent.")


def _check_triangle(rows: Triangle, parameters: Mapping[str, float]) -> None:
    if any(len(row) != k + 1 or row[-1] is None for k, row in enumerate(rows)):
        raise InputError('Each block of sigma is a lower triangle by rows: [["S11"], ["S21", "S22"]].')
    check_names([name for row in rows for name in row if name], parameters, "parameter in sigma:")
    diagonal = [str(row[-1]) for row in rows]
    entries: dict[EffectKey, float] = {name: parameters[name] for name in diagonal}
    for name, row in zip(diagonal, rows, strict=True):
        entries |= {(name, other): parameters[x] for other, x in zip(diagonal, row[:-1], strict=False) if x}
    Omega.of(entries, "sigma")
