"""The `inputs` argument of every `prepare`."""

import math
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from dosekit.errors import InputError, suggestion

Item = TypeVar("Item")


class _NamedArray(NamedTuple, Generic[Item]):
    name: str
    shape: tuple[int, ...]
    item_at: Callable[[int], Item]

    def name_at(self, position: int) -> str:
        index = [int(k) for k in np.unravel_index(position, self.shape)]
        return f"{self.name}{index or ''}"

    def position_of(self, index: str) -> int | None:
        """From what stands between the brackets."""
        try:
            return int(np.ravel_multi_index([int(k) for k in index.split(",")], self.shape))
        except ValueError:
            return None


class Catalogue(Generic[Item]):
    """All that may be an input, by name. An array's name stands for all its elements: "p" for "p[0]", ..."""

    def __init__(self) -> None:
        self._arrays: dict[str, _NamedArray[Item]] = {}

    def add(self, names: Sequence[str], item: Item) -> None:
        """It goes by the first of `names`, and answers to the others. A taken name keeps its meaning."""
        self.add_array(names, (), lambda _: item)

    def add_array(self, names: Sequence[str], shape: tuple[int, ...], item_at: Callable[[int], Item]) -> None:
        """As `add`. `item_at` takes an element's position in C order."""
        for name in names if math.prod(shape) else ():
            self._arrays.setdefault(name, _NamedArray(names[0], shape, item_at))

    def choose(self, inputs: str | Sequence[str]) -> dict[str, Item]:
        """The items that a user's names stand for, in their order."""
        names = [inputs] if isinstance(inputs, str) or not np.iterable(inputs) else list(inputs)
        if isinstance(inputs, set | frozenset) or not all(isinstance(name, str) for name in names):
            raise InputError(f"inputs must be a list of names, in the order of x, and not {inputs!r:.60}.")
        chosen: dict[str, Item] = {}
        for name in names:
            array, positions = self._find(name)
            for position in positions:
                if (element := array.name_at(position)) in chosen:
                    raise InputError(f"inputs names {element} twice.")
                chosen[element] = array.item_at(position)
        if not chosen:
            raise InputError(f"inputs is empty. Choose from: {', '.join(self._own_names())}.")
        return chosen

    def _find(self, name: str) -> tuple[_NamedArray[Item], Sequence[int]]:
        if array := self._arrays.get(name):
            return array, range(math.prod(array.shape))
        stem, _, index = name.removesuffix("]").rpartition("[")
        if not (array := self._arrays.get(stem)):
            raise InputError(f"Unknown input {name!r}. {suggestion(name, self._own_names())}")
        if array.shape and (position := array.position_of(index)) is not None:
            return array, [position]
        first = array.name_at(0)
        last = array.name_at(math.prod(array.shape) - 1)
        advice = f"Did you mean {first!r}?" if first == last else f"They run from {first} to {last}."
        raise InputError(f"Unknown input {name!r}. {advice}")

    def _own_names(self) -> list[str]:
        return list(dict.fromkeys(array.name for array in self._arrays.values()))
