"""A model file's text, the limits on it, and errors that point into it."""

import os
from dataclasses import dataclass
from pathlib import Path

from dosekit.errors import InputError

# The manual states these limits. The largest published models are under a tenth of each.
MAX_BYTES = 2_000_000
MAX_NESTING = 50
"""Of brackets, calls and blocks, one inside another."""
MAX_DEPTH = 250
"""Of operations, one on the result of another, in one expression. It keeps within Python's stack."""
MAX_STATEMENTS = 20_000
"""With loops written out."""

_CHARACTERS_SHOWN = 100


class ModelFileError(InputError):
    """A model file is wrong, or uses what is not supported."""


@dataclass(frozen=True)
class ModelText:
    """What a model file holds."""

    name: str
    """The file's, for messages."""
    text: str
    """Every line ends in a line feed alone."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "ModelText":
        try:
            # Code is ASCII in both languages. Only a comment can hold a byte of another encoding.
            with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise ModelFileError(f"Cannot read {path}: {error.strerror}.") from None
        return cls.of(text, os.fspath(path))

    @classmethod
    def of(cls, text: str, name: str) -> "ModelText":
        if len(text) > MAX_BYTES:
            raise ModelFileError(f"{name} is too long for a model: over {MAX_BYTES:,} characters.")
        if "\0" in text:
            raise ModelFileError(f"{name} is not plain text. If it is in UTF-16, save it as UTF-8.")
        return cls(name, text.replace("\r\n", "\n").replace("\r", "\n"))

    def error(self, line: int, message: str) -> ModelFileError:
        """The error to raise. Lines count from 1, and 0 stands for the whole file."""
        if not line:
            return ModelFileError(f"{self.name}: {message}")
        written = "".join(self.text.split("\n")[line - 1 : line]).strip()[:_CHARACTERS_SHOWN]
        shown = "".join(character if character.isprintable() else " " for character in written)
        return ModelFileError(f"{self.name}, line {line}: {message}\n    {shown}".rstrip())

    def unsupported(self, line: int, construct: str, advice: str = "") -> ModelFileError:
        return self.error(line, f"{construct} is not supported. {advice}".rstrip())
