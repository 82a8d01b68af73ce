"""The `@pkpd.model(...)` above a function, and the imports above that."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields

from pkpd._model.categories import OTHER
from pkpd._model.declaration import Declaration
from pkpd._model.effects import EffectKey, Omega
from pkpd._model.estimation import NormalPrior, Prior
from pkpd._model.writing.layout import Piece, call, literal

_FROM_ARGUMENTS = ("name", "compartments", "parameters", "covariates")
"""The fields of a declaration that a function's own arguments give."""


def decorator(declared: Declaration, names: Mapping[str, str]) -> list[str]:
    """With each keyword that is not at its default. `names` is the keyword of that name."""
    plain = Declaration(name="", compartments=())
    keywords = {part.name: getattr(declared, part.name) for part in fields(Declaration)}
    keywords = {
        key: x for key, x in keywords.items() if key not in _FROM_ARGUMENTS and x != getattr(plain, key)
    }
    keywords.pop("estimation", None)
    estimation = declared.estimation
    keywords |= {
        "omega": _entries(declared.omega),
        "iov": _entries(declared.iov),
        "categories": {
            name: [... if text == OTHER else text for text in category.texts]
            for name, category in declared.categories.items()
        },
        "names": names,
        **vars(estimation),
        "bounds": {
            name: tuple(end if math.isfinite(end) else None for end in ends)
            for name, ends in estimation.bounds.items()
        },
        "blocks": [list(block) for block in estimation.blocks],
        "same": [[_shortest(block) for block in group] for group in estimation.same],
        "sigma": [
            _shortest([list(row) for row in rows] if rows[1:] else rows[0]) for rows in estimation.sigma
        ],
        "priors": [_prior(prior) for prior in estimation.priors],
    }
    given = {key: literal(list(x) if isinstance(x, tuple) else x) for key, x in keywords.items() if x}
    return call("@pkpd.model", **given).lines() if given else ["@pkpd.model"]


def _entries(omega: Omega) -> dict[EffectKey, float]:
    """The variances first, and no covariance of 0."""
    entries = omega.entries()
    return {name: entries[name] for name in omega.names} | {key: x for key, x in entries.items() if x}


def _shortest(items: Sequence[object]) -> object:
    """One name stands for a list of it."""
    return items[0] if len(items) == 1 else list(items)


def _prior(prior: Prior) -> Piece:
    covariance = literal(_entries(prior.covariance))
    if isinstance(prior, NormalPrior):
        return call("pkpd.NormalPrior", mean=literal(prior.mean), variance=covariance)
    return call("pkpd.WishartPrior", mode=covariance, df=literal(prior.df))


def with_imports(lines: list[str], imports: Iterable[str] = ()) -> str:
    """A whole file. A mention in a comment costs an import that is not used, and no more."""
    text = "\n".join(lines)
    needed = {*imports} - {"import pkpd"}
    if re.search(r"\bnp\.\w", text):
        needed.add("import numpy as np")
    if re.search(r"(?<![\w.])special\.\w", text) and not any(x.endswith(" special") for x in needed):
        needed.add("from scipy import special")
    others = sorted(needed, key=lambda line: (line.startswith("from"), line))
    return "\n".join([*others, *([""] if others else []), "import pkpd", "", "", text, ""])
