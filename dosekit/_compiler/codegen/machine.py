"""This machine as LLVM knows it, and the loading of object code into the process.

LLVM is slow to import, so each function imports it when it is first needed.
"""

import ctypes
import functools
import itertools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from dosekit._native import lib
from dosekit._runtime.parallel import VECTOR_WIDTH

if TYPE_CHECKING:
    from llvmlite import binding

_library_numbers = itertools.count()


class Machine(NamedTuple):
    """All that code for this process depends on."""

    triple: str
    cpu: str
    features: str
    llvm_version: tuple[int, ...]


@functools.cache
def host() -> Machine:
    from llvmlite import binding

    triple = binding.get_process_triple()
    if sys.platform == "win32":
        # Windows' calling convention, in ELF files: LLVM's loader handles those better than Windows' own.
        triple += "-elf"
    if lib.dk_cpu_width() > VECTOR_WIDTH:  # asked to behave as an older CPU: one with AVX2, or one without
        cpu = "x86-64-v3" if VECTOR_WIDTH == 4 else "x86-64"
        features = ""
    else:
        cpu = binding.get_host_cpu_name()
        features = binding.get_host_cpu_features().flatten()
    return Machine(triple, cpu, features, binding.llvm_version_info)


@functools.cache
def target() -> "binding.TargetMachine":
    """What writes code for the `host`."""
    return _new_target()


def _new_target() -> "binding.TargetMachine":
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = host()
    return binding.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


class LoadedCode(NamedTuple):
    """Functions in memory, whose addresses are valid for as long as `owner` lives."""

    addresses: list[int]
    owner: object


def load_object(code: bytes, functions: Sequence[str], calls: Sequence[str]) -> LoadedCode:
    """Load an object file that defines `functions`, and `calls` those of the C library.

    Code must lie within 2 GB of its constants. LLVM's older loader does not see to that, but JITLink does.
    """
    from llvmlite import binding

    if sys.platform == "win32":
        return _load_on_windows(code, functions, calls)
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in functions:
        builder.export_symbol(name)
    tracker = builder.link(_linker(), f"dosekit{next(_library_numbers)}")
    return LoadedCode([tracker[name] for name in functions], tracker)


@functools.cache
def _linker() -> "binding.LLJIT":
    from llvmlite import binding

    return binding.create_lljit_compiler(target(), use_jit_link=True, suppress_errors=True)


def _load_on_windows(code: bytes, functions: Sequence[str], calls: Sequence[str]) -> LoadedCode:
    """llvmlite has no JITLink here, but its memory manager makes the older loader use one block too."""
    from llvmlite import binding

    # Several DLLs have functions of these names, and a search would find whichever was loaded last.
    # LLVM itself calls floor where the CPU cannot round, and __chkstk for a stack frame of over a page.
    symbols = {name: ctypes.cdll.ucrtbase[name] for name in ("floor", *calls)}
    symbols["__chkstk"] = ctypes.cdll.ntdll["__chkstk"]
    for name, function in symbols.items():
        binding.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)

    # The engine takes over a module and a target machine of its own, though it compiles nothing.
    empty = binding.parse_assembly(f'target triple = "{host().triple}"')
    engine = binding.create_mcjit_compiler(empty, _new_target(), use_lmm=True)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return LoadedCode([engine.get_function_address(name) for name in functions], engine)
