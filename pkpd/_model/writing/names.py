"""Python's names for a model's own, which may be keywords, hold dots, or come to the same."""

import keyword
import re
from collections.abc import Iterable

_RESERVED = frozenset({*keyword.kwlist, "__debug__", "np", "pkpd", "special"})


def identifier(name: str) -> str:
    plain = re.sub(r"\W+", "_", re.sub(r"^\W+|\W+$", "", name, flags=re.ASCII), flags=re.ASCII) or "x"
    if plain[0].isdigit():
        return f"x_{plain}"
    return f"{plain}_" if plain in _RESERVED else plain


class Identifiers:
    """One for each of some names. A name that Python takes as it is keeps its spelling."""

    def __init__(self, names: Iterable[str]) -> None:
        names = list(dict.fromkeys(names))
        self._given = {name: name for name in names if identifier(name) == name}
        self._taken = set(self._given)
        self._suffixes: dict[str, int] = {}
        for name in names:
            if name not in self._given:
                self._given[name] = self.fresh(name)

    def __getitem__(self, name: str) -> str:
        return self._given[name]

    def fresh(self, name: str) -> str:
        """One like this name, which nothing else has."""
        chosen = stem = identifier(name)
        while chosen in self._taken:
            self._suffixes[stem] = self._suffixes.get(stem, 1) + 1
            chosen = f"{stem}_{self._suffixes[stem]}"
        self._taken.add(chosen)
        return chosen
