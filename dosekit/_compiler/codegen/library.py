"""Compiled code: built on a miss, kept on disk, loaded into the process and checked there."""

import json
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from dosekit._compiler.codegen import cache, check, machine
from dosekit._compiler.codegen.fingerprint import fingerprint
from dosekit._compiler.plan import Plan
from dosekit.errors import SolverError

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Library:
    """A plan's kernels in memory. Their addresses are valid for as long as this object lives."""

    def __init__(self, entry: bytes, width: int) -> None:
        """`entry` is what `_compile` gives."""
        line, _, rest = entry.partition(b"\n")
        header = json.loads(line)
        self.slots: int = header["slots"]
        """The size of the frame."""
        self.notes: dict[str, Any] = header["notes"]

        code = rest[: header["code_bytes"]]
        bounds = np.frombuffer(rest[len(code) :]).reshape(header["bounds_shape"])
        expected = check.Expectation(**header["expected"], bounds=bounds)

        functions = [f"dosekit_{name}" for name in expected.stores]
        self._loaded = machine.load_object(code, functions, header["calls"])
        self.addresses: dict[str, int] = dict(zip(expected.stores, self._loaded.addresses, strict=True))
        self.faulty_kernel = check.faulty_kernel(expected, self.addresses, self.slots, width)
        """None in every library that `load` gives."""


def load(key: Hashable, width: int, build: Callable[..., Plan], *args: object) -> Library:
    """The kernels of `build(*args)`, compiled unless the disk has them, and checked against that plan.

    The `repr` of `key` must cover everything that the plan depends on. The CPU and the `fingerprint` of
    `build` are added here.
    """
    with _lock:
        path = cache.path_of(repr((key, width, machine.host(), fingerprint(build))))
        if entry := cache.read(path):
            library = Library(entry, width)
            if not library.faulty_kernel:
                return library
        entry = _compile(build(*args), width)
        library = Library(entry, width)
        if library.faulty_kernel:
            raise SolverError(
                f"The compiled code disagrees with the function, in its kernel {library.faulty_kernel!r}, so "
                "it is not run. This is a fault in dosekit or LLVM, and not in the model: please report it."
            )
        cache.write(path, entry)
        return library


def _compile(plan: Plan, width: int) -> bytes:
    """An entry for the cache: a line of JSON, the machine code, and the bounds on its trial results."""
    from dosekit._compiler.codegen.emit import machine_code  # LLVM is slow to import

    expected = vars(check.expectation_of(plan, width))
    bounds = expected.pop("bounds")
    plan.finish()
    code, calls = machine_code(plan, width, machine.target())
    header = {
        "slots": plan.slots,
        "notes": plan.notes,
        "code_bytes": len(code),
        "calls": calls,
        "expected": expected,
        "bounds_shape": bounds.shape,
    }
    return json.dumps(header).encode() + b"\n" + code + bounds.tobytes()
