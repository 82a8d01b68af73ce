"""A fit's parts as JSON and named arrays, and back. Loading builds only the classes that are listed here."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dosekit import _engine as engine
from dosekit._compiler import Trace
from pkpd._model.categories import Category
from pkpd._model.effects import Omega
from pkpd._model.estimation import Estimation, NormalPrior, WishartPrior
from pkpd._model.listing import Defined, Definition, Formula, Listing, Traced
from pkpd._model.specification import Specification
from pkpd._population.question import Estimates, Finding, Question, SubjectEstimates, Trouble
from pkpd._records.records import Records

Json: TypeAlias = Any

# The keys, and the names of the classes' fields, are the file's format. Changing one needs a new version.
_CLASSES: dict[str, Callable[..., object]] = {
    "estimates": Estimates,
    "question": Question,
    "subjects": SubjectEstimates,
    "finding": Finding,
    "trouble": Trouble,
    "options": engine.Options,
    "model": Specification,
    "tape": Trace,
    "omega": Omega,
    "category": Category,
    "estimation": Estimation,
    "normal prior": NormalPrior,
    "wishart prior": WishartPrior,
    "listing": Listing,
    "traced": Traced,
    "definition": Definition,
    "defined": Defined,
    "formula": Formula,
}
_TAGS = {kind: tag for tag, kind in _CLASSES.items()}
_SCALARS = (str, bool, int, float, type(None))


def plain(value: object, arrays: dict[str, np.ndarray]) -> Json:
    """A tuple becomes a list, and any other object a dict whose one key is its kind. Arrays join `arrays`."""
    if type(value) in _TAGS:
        return {_TAGS[type(value)]: {name: plain(x, arrays) for name, x in _arguments(value).items()}}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, np.ndarray):
        name = str(len(arrays))
        arrays[name] = value
        return {"array": name}
    if isinstance(value, tuple):
        return [plain(item, arrays) for item in value]
    if isinstance(value, list):
        return {"list": plain(tuple(value), arrays)}
    if isinstance(value, Mapping):
        return {"dict": plain(tuple(value.items()), arrays)}
    if isinstance(value, Records):
        return {"records": plain(_columns(value.frame), arrays)}
    if isinstance(value, Exception):  # what a branch of the model raised
        return {"error": f"{type(value).__name__}: {value}"}
    raise TypeError(f"A {type(value).__name__} cannot be saved.")


def rebuilt(node: Json, arrays: Mapping[str, np.ndarray]) -> Any:
    """The reverse of `plain`."""
    if isinstance(node, list):
        return tuple(rebuilt(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    [(kind, content)] = node.items()
    if kind == "array":
        return arrays[content]
    if kind in _CLASSES:
        return _CLASSES[kind](**{name: rebuilt(x, arrays) for name, x in content.items()})
    return _BUILDERS[kind](rebuilt(content, arrays))


def _arguments(value: Any) -> dict[str, object]:
    """Those that make the object again."""
    if isinstance(value, Omega):
        return {"names": value.names, "matrix": value.matrix, "aliases": value.aliases}
    if isinstance(value, Category):
        return {"name": value.name, "texts": value.texts}
    if isinstance(value, Traced):  # the function stays behind
        return {}
    if isinstance(value, enum.Enum):
        return {"value": value.value}
    if isinstance(value, engine.Options):
        value = dataclasses.replace(value, workers=None, executor=None)
    names = getattr(value, "_fields", None) or [
        field.name for field in dataclasses.fields(value) if field.init
    ]
    return {name: getattr(value, name) for name in names}


def _columns(frame: pd.DataFrame) -> dict[str, object]:
    return {
        "headers": tuple(map(_cell, frame.columns)),
        "columns": tuple(_packed(column) for _, column in frame.items()),
        "index": _packed(frame.index.to_flat_index()),
        "notes": {
            name: text
            for name, text in frame.attrs.items()
            if isinstance(name, str) and isinstance(text, str)
        },
    }


def _packed(column: pd.Series | pd.Index) -> object:
    """Numbers and times as an array. Anything else as each row's code, and the distinct cells."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiubmM":
        return column.to_numpy()
    codes, cells = pd.factorize(column)
    return codes, tuple(map(_cell, cells))


def _cell(value: object) -> object:
    return value if isinstance(value, (*_SCALARS, np.number, np.bool_)) else str(value)


def _records(saved: Mapping[str, Any]) -> Records:
    def unpacked(column: Any) -> np.ndarray:
        return column if isinstance(column, np.ndarray) else np.array([*column[1], None], object)[column[0]]

    frame = pd.DataFrame(dict(enumerate(map(unpacked, saved["columns"]))), unpacked(saved["index"]))
    frame.columns = list(saved["headers"])
    frame.attrs = saved["notes"]
    return Records.of(frame)


_BUILDERS: dict[str, Callable[[Any], object]] = {
    "list": list,
    "dict": dict,
    "records": _records,
    "error": ValueError,
}
