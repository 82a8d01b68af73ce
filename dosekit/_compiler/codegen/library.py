"""Compiled code: built on a miss, kept on disk, loaded into the process and checked there."""

import functools
import itertools
import json
import os
import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dosekit._compiler.codegen import cache, check
from dosekit._compiler.codegen.fingerprint import fingerprint
from dosekit._compiler.plan import Plan
from dosekit._native import lib
from dosekit._runtime.parallel import VECTOR_WIDTH
from dosekit.errors import SolverError

if TYPE_CHECKING:  # LLVM is slow to import, so that waits until a kernel is needed
    from llvmlite import binding

_lock = threading.RLock()
_names = itertools.count()
if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Library:
    """A plan's kernels in memory. Their addresses are valid for as long as this object lives."""

    def __init__(self, entry: bytes, width: int) -> None:
        """`entry` is what `_compile` gives."""
        from llvmlite import binding

        line, _, rest = entry.partition(b"\n")
        header = json.loads(line)
        self.slots: int = header["slots"]
        """The size of the frame."""
        self.notes: dict[str, Any] = header["notes"]

        code = rest[: header["code_bytes"]]
        bounds = np.frombuffer(rest[len(code) :]).reshape(header["bounds_shape"])
        expected = check.Expectation(**header["expected"], bounds=bounds)

        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in expected.stores:
            builder.export_symbol(f"dosekit_{name}")
        self._tracker = builder.link(_linker(), f"dosekit{next(_names)}")
        self.addresses: dict[str, int] = {name: self._tracker[f"dosekit_{name}"] for name in expected.stores}
        self.faulty_kernel = check.faulty_kernel(expected, self.addresses, self.slots, width)
        """None in every library that `load` gives."""


def load(key: Hashable, width: int, build: Callable[..., Plan], *args: object) -> Library:
    """The kernels of `build(*args)`, compiled unless the disk has them, and checked against that plan.

    The `repr` of `key` must cover everything that the plan depends on. The CPU and the `fingerprint` of
    `build` are added here.
    """
    with _lock:
        path = cache.path_of(repr((key, width, _machine(), fingerprint(build))))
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
    from dosekit._compiler.codegen.emit import machine_code

    expected = vars(check.expectation_of(plan, width))
    bounds = expected.pop("bounds")
    plan.finish()
    code = machine_code(plan, width, _target())
    header = {
        "slots": plan.slots,
        "notes": plan.notes,
        "code_bytes": len(code),
        "expected": expected,
        "bounds_shape": bounds.shape,
    }
    return json.dumps(header).encode() + b"\n" + code + bounds.tobytes()


class _Machine(NamedTuple):
    triple: str
    cpu: str
    features: str
    llvm_version: tuple[int, ...]


@functools.cache
def _machine() -> _Machine:
    from llvmlite import binding

    if lib.dk_cpu_width() > VECTOR_WIDTH:  # asked to behave as an older CPU: one with AVX2, or one without
        cpu = "x86-64-v3" if VECTOR_WIDTH == 4 else "x86-64"
        features = ""
    else:
        cpu = binding.get_host_cpu_name()
        features = binding.get_host_cpu_features().flatten()
    return _Machine(binding.get_process_triple(), cpu, features, binding.llvm_version_info)


@functools.cache
def _target() -> "binding.TargetMachine":
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = _machine()
    return binding.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


@functools.cache
def _linker() -> "binding.LLJIT":
    from llvmlite import binding

    # JITLink keeps code and its constants in one block. The older linker aborts if they land 2 GB apart.
    return binding.create_lljit_compiler(_target(), use_jit_link=True, suppress_errors=True)
