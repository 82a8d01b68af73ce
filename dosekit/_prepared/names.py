"""The `inputs` argument of every `prepare`."""

from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import numpy as np

from dosekit.errors import InputError, suggestion

Item = TypeVar("Item")


class Catalogue(Generic[Item]):
    """All that may be an input, by name. An array's name stands for all its elements: "p" for "p[0]", ..."""

    def __init__(self) -> None:
        self.items: dict[str, Item] = {}
        self._meanings: dict[str, list[str]] = {}
        self._offered: list[str] = []

    def add(self, names: Sequence[str], item: Item) -> None:
        """It goes by the first of `names`, and answers to the others. A taken name keeps its meaning."""
        self.add_array(names, (), [item])

    def add_array(self, names: Sequence[str], shape: tuple[int, ...], items: Iterable[Item]) -> None:
        """As `add`. `items` has one for each element, in C order."""
        endings = [str(list(index)) if index else "" for index in np.ndindex(shape)]
        own = [names[0] + ending for ending in endings]
        for element, item in zip(own, items, strict=True):
            self.items.setdefault(element, item)
        for name in names:
            self._meanings.setdefault(name, own)
            for ending, element in zip(endings, own, strict=True):
                self._meanings.setdefault(name + ending, [element])
        if own:
            self._offered.append(names[0])

    def choose(self, inputs: str | Sequence[str]) -> dict[str, Item]:
        """The items that a user's names stand for, in their order."""
        names = [inputs] if isinstance(inputs, str) or not np.iterable(inputs) else list(inputs)
        if isinstance(inputs, set | frozenset) or not all(isinstance(name, str) for name in names):
            raise InputError(f"inputs must be a list of names, in the order of x, and not {inputs!r:.60}.")
        chosen: dict[str, Item] = {}
        for name in names:
            if not self._meanings.get(name):
                raise InputError(f"Unknown input {name!r}. {self._advice(name)}")
            for element in self._meanings[name]:
                if element in chosen:
                    raise InputError(f"inputs names {element} twice.")
                chosen[element] = self.items[element]
        if not chosen:
            raise InputError(f"inputs is empty. Choose from: {', '.join(self._offered)}.")
        return chosen

    def _advice(self, name: str) -> str:
        array = name.rpartition("[")[0]
        if len(elements := self._meanings.get(array, [])) > 1:
            return f"They run from {elements[0]} to {elements[-1]}."
        return f"Did you mean {elements[0]!r}?" if elements else suggestion(name, self._offered)
