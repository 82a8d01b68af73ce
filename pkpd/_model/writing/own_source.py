"""A model that was written in Python keeps its author's text, with the values that it has now."""

import ast
import builtins
import importlib
import inspect
import symtable
import textwrap
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import NamedTuple

import numpy as np

from pkpd._model.specification import Specification
from pkpd._model.writing.decorator import decorator, with_imports
from pkpd._model.writing.layout import call, literal, number

_LIBRARIES = ("math", "numpy", "scipy.special", "pkpd", "typing", "collections.abc")
"""Where a function or a type that the model imported by name may come from."""


class OwnSource(NamedTuple):
    text: str
    name: str
    """That of the model in it."""


class _CannotCopy(Exception):
    """The function has no source, or uses an object that has none."""


def own_source(function: Callable[..., object], spec: Specification) -> OwnSource | None:
    """A file with the function and all that it uses, if that can be written."""
    copier = _SourceCopier()
    try:
        defaults = {
            key: spec.parameters.get(spec.names.get(key, key))
            for key in inspect.signature(function).parameters
        }
        name, text = copier.copied(function, {key: x for key, x in defaults.items() if x is not None})
    except (_CannotCopy, OSError, TypeError, SyntaxError):
        return None
    blocks = [copier.constants, *copier.helpers, [*decorator(spec, spec.names), text]]
    body = "\n\n\n".join("\n".join(block) for block in blocks if block)
    return OwnSource(with_imports([body], copier.imports), name)


class _SourceCopier:
    def __init__(self) -> None:
        self.imports: list[str] = []
        self.constants: list[str] = []
        self.helpers: list[list[str]] = []
        self._seen: set[str] = set()

    def copied(self, function: object, defaults: dict[str, float]) -> tuple[str, str]:
        """A function's name and its text, without decorators. What it uses is collected."""
        if not isinstance(function, FunctionType):
            raise _CannotCopy
        name, text = _definition(textwrap.dedent(inspect.getsource(function)), defaults)
        cells = inspect.getclosurevars(function).nonlocals
        known = {**function.__globals__, **cells}
        for free in _free_names(symtable.symtable(text, name, "exec")):
            if free in known and free != name and free not in self._seen:
                self._seen.add(free)
                self._define(free, known[free])
            elif free not in known and free != name and not hasattr(builtins, free):
                raise _CannotCopy
        return name, text

    def _define(self, name: str, value: object) -> None:
        if isinstance(value, ModuleType):
            self.imports.append(f"import {value.__name__}" + _renaming(value.__name__, name))
        elif statement := _import_of(name, value):
            self.imports.append(statement)
        elif callable(value):
            own_name, text = self.copied(getattr(value, "function", value), {})  # a model may call another
            self.helpers.append([text] if own_name == name else [text, "", "", f"{name} = {own_name}"])
        elif isinstance(value, np.ndarray) and _is_plain(value.tolist()):
            self.constants += call("np.array", literal(value.tolist())).lines(head=f"{name} = ")
        elif isinstance(value, float):
            written = f"np.float64({number(value)})" if isinstance(value, np.float64) else number(value)
            self.constants.append(f"{name} = {written}")
        elif _is_plain(value):
            self.constants += literal(value).lines(head=f"{name} = ")
        else:
            raise _CannotCopy


def _definition(source: str, defaults: dict[str, float]) -> tuple[str, str]:
    """Its name and its text from `def` on, with these defaults where they are not what is written."""
    node = ast.parse(source).body[0]
    if not isinstance(node, ast.FunctionDef):
        raise _CannotCopy
    lines = source.encode().splitlines()  # a column counts bytes
    arguments = node.args
    positional = arguments.args[len(arguments.args) - len(arguments.defaults) :]
    written = zip(
        [*positional, *arguments.kwonlyargs], [*arguments.defaults, *arguments.kw_defaults], strict=True
    )
    for argument, default in reversed(list(written)):
        if (
            default is None
            or argument.arg not in defaults
            or ast.unparse(default) == repr(defaults[argument.arg])
        ):
            continue
        first = default.lineno - 1
        last = (default.end_lineno or default.lineno) - 1
        value = repr(defaults[argument.arg]).encode()
        lines[first : last + 1] = [
            lines[first][: default.col_offset] + value + lines[last][default.end_col_offset :]
        ]
    return node.name, b"\n".join(lines[node.lineno - 1 :]).decode()


def _free_names(table: symtable.SymbolTable) -> list[str]:
    """Those that some code reads from outside it."""
    own = [x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced()]
    return list(dict.fromkeys(own + [name for child in table.get_children() for name in _free_names(child)]))


def _import_of(name: str, value: object) -> str | None:
    own_name = getattr(value, "__name__", name)
    for library in _LIBRARIES if callable(value) else ():
        if getattr(importlib.import_module(library), own_name, None) is value:
            return f"from {library} import {own_name}" + _renaming(own_name, name)
    return None


def _renaming(own_name: str, name: str) -> str:
    return "" if own_name == name else f" as {name}"


def _is_plain(value: object) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
