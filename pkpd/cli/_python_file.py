"""Finds the model in a Python file, and says on which line it goes wrong."""

import runpy
import sys
import traceback
from pathlib import Path

from dosekit.errors import InputError, check_names
from pkpd._model.model import Model

_RUN_NAME = "<run_path>"
"""The module of the functions that the file itself defines."""


def model_in(source: str, name: str | None) -> Model:
    """The model that a file defines when it is run."""
    folder = str(Path(source).resolve().parent)
    sys.path.insert(0, folder)  # so that it can import the files beside it
    try:
        model = _from_file(source, name)
        model.trace()
    except Exception as error:
        line = _line_of(error, source)
        if isinstance(error, InputError) and line is None:
            raise
        place = source if line is None else f"{source}, line {line}"
        raise InputError(f"{place}: {_reason(error)}") from error
    finally:
        sys.path.remove(folder)
    return model


def _from_file(source: str, name: str | None) -> Model:
    """Without a name, the file's one model. Those that it imports count only if it defines none."""
    defined = runpy.run_path(source, run_name=_RUN_NAME)
    models = {key: value for key, value in defined.items() if isinstance(value, Model)}
    if name is not None:
        check_names([name], models, f"model in {source}:")
        return models[name]
    own = {
        key: model for key, model in models.items() if getattr(model.function, "__module__", "") == _RUN_NAME
    }
    choices = own or models
    if not choices:
        raise InputError(f"{source} defines no model. Put @pkpd.model above the function.")
    if len(set(choices.values())) > 1:
        raise InputError(f"{source} defines several models. Choose one with --name: {', '.join(choices)}.")
    return next(iter(choices.values()))


def _line_of(error: Exception, source: str) -> int | None:
    """The last line of the model's file that the error passed through."""
    lines = [entry.lineno for entry in traceback.extract_tb(error.__traceback__) if entry.filename == source]
    if lines:
        return lines[-1]
    return error.lineno if isinstance(error, SyntaxError) else None


def _reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    return f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
