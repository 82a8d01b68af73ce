"""Covariates that are given as text. The engine holds each one's position among the model's `categories`."""

from collections.abc import Iterable, Mapping, Sequence
from types import EllipsisType

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dosekit.errors import InputError, check_names, suggestion
from dosekit.tables import Table, is_missing
from pkpd._model.endpoints import Expression

OTHER = "(other)"
"""The category of every text that a list which ends in `...` lacks."""

_CELLS_READ = 1000
_WORDS_SHOWN = 8
"""Advice on a column of words looks at its first cells, and lists a few: enough to recognise them by."""


class Category:
    """The texts that one covariate can have. Data match them in any letter case."""

    def __init__(self, name: str, texts: Iterable[str | EllipsisType]) -> None:
        listed = tuple(texts) if np.iterable(texts) and not isinstance(texts, str) else ()
        if len(listed) > 1 and listed[-1] is ...:
            listed = (*listed[:-1], OTHER)
        if not listed or not all(isinstance(text, str) and text.strip() for text in listed):
            raise InputError(
                f'categories[{name!r}] must list the texts that {name} can have, such as ["F", "M"]. '
                "A covariate that is coded as numbers needs no entry."
            )
        self.name = name
        self.texts = tuple(map(str, listed))
        self._codes = {text.strip().casefold(): code for code, text in enumerate(self.texts)}
        if len(self._codes) < len(listed):
            raise InputError(
                f"categories[{name!r}] has a text twice, or two that differ only in letter case."
            )

    def code(self, cell: str) -> int:
        by_default = None if is_missing(cell) else self._codes.get(OTHER)
        if (code := self._codes.get(cell.strip().casefold(), by_default)) is None:
            raise ValueError(f"is not one of the categories of {self.name}. {suggestion(cell, self.texts)}")
        return code

    def encode(self, value: ArrayLike, argument: str) -> np.ndarray:
        """The codes of one text, or of one for each subject."""
        cells = np.asarray(value, dtype=object)
        if cells.ndim > 1:
            raise InputError(f"{argument} must have one value a subject, but has shape {cells.shape}.")
        which, distinct = pd.factorize(cells.ravel(), use_na_sentinel=False)
        codes = np.empty(len(distinct))
        for k, cell in enumerate(distinct):
            try:
                codes[k] = self.code(str(cell))
            except ValueError as reason:
                raise InputError(f"{cell!r:.60} in {argument} {reason}") from None
        return codes[which].reshape(cells.shape)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return np.array(self.texts, object)[codes.astype(int)]

    def branch(self, code: Expression) -> str:
        """What the model function is given. The tracer follows this loop to each of the texts in turn."""
        matches = (text for k, text in enumerate(self.texts[:-1]) if code == k)
        text = _CategoryText(next(matches, self.texts[-1]))
        text.category = self
        return text


class _CategoryText(str):
    """A string that refuses a comparison that could never hold, which would be a slip in the model."""

    category: Category

    def __eq__(self, other: object) -> bool:
        name = self.category.name
        texts = self.category.texts
        if not isinstance(other, _CategoryText) and not (isinstance(other, str) and other in texts):
            raise InputError(f"The model compares {name} with {other!r}, but its categories are {[*texts]}.")
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def as_categories(
    given: Mapping[str, Iterable[str | EllipsisType] | Category] | None, covariates: Sequence[str]
) -> dict[str, Category]:
    """The `categories` argument of `model`."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError('categories must map covariates to their texts, such as {"SEX": ["F", "M"]}.')
    check_names(given, covariates, "covariate in categories:")
    return {name: x if isinstance(x, Category) else Category(name, x) for name, x in given.items()}


def column(table: Table, header: str, category: Category | None) -> np.ndarray:
    """A table's column of numbers, or the codes of its texts."""
    if category is not None:
        return table.parse(header, category.code)
    try:
        return table.numbers(header)
    except InputError as error:
        if table.find(header) is None:
            raise
        raise type(error)(f"{error}{advice(header, table.distinct(header)[1])}") from None


def advice(name: str, cells: ArrayLike) -> str:
    """For an error about a column that is not numbers: how to declare it, if it is all words."""
    first_cells = np.asarray(cells, dtype=object).ravel()[:_CELLS_READ]
    texts = list(dict.fromkeys(map(str, first_cells)))
    words = [text for text in texts if text[:1].isalpha() and text.lower() not in ("nan", "inf", "none")]
    if not words or len(words) < len([text for text in texts if text]):
        return ""
    return f" For a covariate that is text, give pkpd.model categories={{{name!r}: {words[:_WORDS_SHOWN]}}}."
