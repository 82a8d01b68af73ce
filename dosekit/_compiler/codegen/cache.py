"""The folder of compiled code: entries with a checksum, of which the least recently used make room."""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

MAX_CACHE_BYTES = 128 * 2**20
MAX_CACHE_ENTRIES = 4000

_SUFFIX = ".kernel"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """`$DOSEKIT_CACHE`, or else the user's cache folder."""
    return Path(os.environ.get("DOSEKIT_CACHE") or platformdirs.user_cache_dir("dosekit", appauthor=False))


def path_of(identity: str) -> Path:
    """Where the entry with this identity is kept."""
    return cache_folder() / (hashlib.sha256(identity.encode()).hexdigest() + _SUFFIX)


def read(path: Path) -> bytes | None:
    """The entry, unless it is absent or damaged."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        path.touch()
    entry = data[_CHECKSUM_BYTES:]
    return entry if data.startswith(_checksum(path, entry)) else None


def write(path: Path, entry: bytes) -> None:
    """Keep the entry if the folder allows it. A torn write fails its checksum, and is compiled again."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        path.write_bytes(_checksum(path, entry) + entry)
        _make_room(path.parent)


def _checksum(path: Path, entry: bytes) -> bytes:
    """It covers the name, so that no entry passes for another."""
    return hashlib.sha256(path.name.encode() + entry).digest()


def _make_room(folder: Path) -> None:
    files = [file for file in os.scandir(folder) if file.name.endswith(_SUFFIX)]
    files.sort(key=lambda file: file.stat().st_mtime, reverse=True)
    total = 0
    for count, file in enumerate(files, 1):
        total += file.stat().st_size
        if total > MAX_CACHE_BYTES or count > MAX_CACHE_ENTRIES:
            os.unlink(file)
