"""Files that survive a killed write, and versioned .npz and JSON files that never hold pickles.

A saved file names its `kind` ("memory-dosing policy", say) and its format `version`. A loader passes the
newest version that it knows, and gets back the file's own so that it can convert older layouts.
"""

import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from dosekit.errors import InputError

PathLike = str | os.PathLike[str]

MAX_BYTES = 2**31
"""The most that the arrays of one saved file may unpack to."""

_HEADER = "__dosekit__"
_STEM = 40  # letters of its target in a temporary name: at four bytes each, well within the usual 255
# What zipfile, zlib and NumPy's parser of array headers raise on bytes that they cannot use.
_DAMAGE = (
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    TokenError,
    OSError,
    zipfile.BadZipFile,
    zlib.error,
)


class StorageError(InputError):
    """A saved file is damaged, holds something else, or comes from a newer release."""


@dataclass(frozen=True)
class Saved:
    """A loaded file: its format version, its JSON data and, from an .npz, its arrays."""

    version: int
    data: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


def check_writable(path: PathLike) -> None:
    """Raise if `path` cannot be written. Call it before long work whose result goes there."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Give a file name.")
    if target.exists() and not target.is_file():
        return
    folder = target.resolve().parent
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {path}: permission denied.")
    if target.exists():
        with _unless_in_use(path):
            target.open("rb+").close()


@contextmanager
def _unless_in_use(path: PathLike) -> Iterator[None]:
    """Windows lets no file be replaced while a program, such as Excel, has it open."""
    try:
        yield
    except PermissionError as error:
        raise InputError(
            f"Cannot write {path}: permission denied. If another program has it open, close it there."
        ) from error


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces `path` once the block has succeeded.

    An error or a kill inside the block leaves an earlier file as it was.
    """
    check_writable(path)
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        yield target
        return
    suffix = target.suffix
    target = target.resolve()  # a link stays, and the file that it points to is replaced
    temporary = target.with_name(f".{target.stem[:_STEM]}.{secrets.token_hex(6)}.tmp{suffix}")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        with _unless_in_use(path):
            temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def save_json(path: PathLike, kind: str, data: Mapping[str, object], *, version: int = 1) -> None:
    """Save `data`, which may hold NumPy arrays and scalars; they load as lists and numbers."""
    write_text(path, _envelope(kind, version, data) + "\n")


def load_json(path: PathLike, kind: str, *, version: int = 1, required: Iterable[str] = ()) -> Saved:
    """Load what `save_json` wrote. `version` is the newest known; `required` keys must be in the data."""
    content = Path(path).expanduser().read_bytes()
    try:
        envelope = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise _not_a(path, kind) from error
    return _checked(path, kind, version, envelope, {}, required)


def save_npz(
    path: PathLike,
    kind: str,
    arrays: Mapping[str, ArrayLike],
    *,
    data: Mapping[str, object] | None = None,
    version: int = 1,
    compress: bool = True,
) -> None:
    """Save named arrays of numbers or strings, and JSON `data`, at exactly `path`.

    `compress=False` is much faster for large arrays of floats, which hardly shrink.
    """
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    members = {**arrays, _HEADER: _envelope(kind, version, data or {})}
    with atomic(path) as temporary, zipfile.ZipFile(temporary, "w", method) as archive:
        for name, values in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(values), allow_pickle=False)


def load_npz(path: PathLike, kind: str, *, version: int = 1, required: Iterable[str] = ()) -> Saved:
    """Load what `save_npz` wrote. `version` is the newest known; `required` names arrays or data keys."""
    with Path(path).expanduser().open("rb") as file:
        try:
            arrays = _unpack(file, path)
            envelope = json.loads(str(arrays.pop(_HEADER, "null")))
        except StorageError:
            raise
        except _DAMAGE as error:
            raise _not_a(path, kind) from error
    return _checked(path, kind, version, envelope, arrays, required)


def _unpack(file: BinaryIO, path: PathLike) -> dict[str, np.ndarray]:
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise StorageError(f"{path} unpacks to more than the limit of {MAX_BYTES:,} bytes.")
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    return arrays


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} cannot be saved as JSON.")


def _envelope(kind: str, version: int, data: Mapping[str, object]) -> str:
    envelope = {"format": "dosekit", "kind": kind, "version": version, "data": dict(data)}
    return json.dumps(envelope, default=_plain)


def _not_a(path: PathLike, kind: str) -> StorageError:
    return StorageError(f"{path} is damaged, or is not a saved {kind}.")


def _checked(
    path: PathLike,
    kind: str,
    newest: int,
    envelope: object,
    arrays: dict[str, np.ndarray],
    required: Iterable[str],
) -> Saved:
    if not isinstance(envelope, dict) or envelope.get("format") != "dosekit":
        raise _not_a(path, kind)
    if envelope.get("kind") != kind:
        raise StorageError(f"{path} holds a saved {envelope.get('kind')}, not a {kind}.")
    version = envelope.get("version")
    if type(version) is not int or version < 1:
        raise _not_a(path, kind)
    if version > newest:
        raise StorageError(
            f"{path} has format version {version}, and this release reads up to {newest}. Upgrade dosekit."
        )
    data = envelope.get("data")
    if not isinstance(data, dict):
        raise _not_a(path, kind)
    for name in required:
        if name not in arrays and name not in data:
            raise StorageError(f"{path} is damaged: it has no {name!r}.")
    return Saved(version, data, arrays)
