"""A right-hand side as an `fs_model`, and which of its states can multiply themselves."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from dosekit import _compiler as compiler
from dosekit._compiler import Graph, Trace
from dosekit._compiler.tape import Entry
from dosekit.ode import _callback as callback
from dosekit.ode._problem import BatchProblem
from fracsim._native import ffi, lib
from fracsim._pointers import CData
from fracsim._solver.kernels import Sizes, plan_kernels
from fracsim._solver.sensitivities import Direction, block_count, has_stencils

_MODELS_KEPT = 256
_PATTERNS_KEPT = 64

_TapeKey = tuple[tuple[Entry, ...], tuple[int, ...]]


class FractionalModel:
    """An `fs_model`, which is valid for as long as this object lives."""

    def __init__(
        self,
        kernels: Mapping[str, object],
        owner: object,
        entries: Sequence[Sequence[int]],
        compared: Sequence[int] = (),
        **sizes: int,
    ) -> None:
        self._owner = owner
        self._rows, self._columns = np.array(entries, dtype=np.int64).reshape(-1, 2).T.copy()
        self._compared = flags_of([compared], sizes["states"])
        fields = {
            **{name: ffi.cast("dk_kernel", address) for name, address in kernels.items()},
            **sizes,
            "compared": self._compared,
            "entries": len(entries),
            "rows": ffi.from_buffer("int64_t[]", self._rows),
            "columns": ffi.from_buffer("int64_t[]", self._columns),
            "below": int((self._rows - self._columns).max(initial=0)),
            "above": int((self._columns - self._rows).max(initial=0)),
        }
        self._pointer = ffi.new("fs_model *", fields)
        self.struct = self._pointer[0]


class CompiledModel(FractionalModel):
    """The machine code of a tape."""

    def __init__(self, tape: Trace, sizes: Sizes, lanes: int) -> None:
        library = compiler.load((tape.key, sizes), lanes, plan_kernels, tape, sizes)
        super().__init__(
            library.addresses,
            library,
            slots=library.slots,
            states=sizes.states,
            args=sizes.args,
            constants=sizes.constants,
            **library.notes,
        )
        self._tape = tape
        self._sizes = sizes
        self.multiplying = functools.lru_cache(_PATTERNS_KEPT)(self._multiplying)

    def _multiplying(self, numbers: tuple[int, ...]) -> tuple[CData, CData]:
        """An `fs_job`'s `multiplying` and `multiplying_if_negative`.

        `numbers` is the `pattern` of the function's own.
        """
        graph = Graph()
        rhs = graph.replay(self._tape)
        y = [graph.input("y", i) for i in range(len(rhs))]

        def flags(values: Mapping[compiler.Expr, compiler.Expr]) -> CData:
            groups = compiler.multiplying_groups(compiler.substitute(rhs, values), y, numbers)
            return flags_of(groups, self._sizes.states)

        # The test gives each input positive values, so a difference of two stands for either sign.
        args = [graph.input("p", j) for j in range(self._sizes.args)]
        signed = {arg: arg - graph.input("less", j) for j, arg in enumerate(args)}
        usual = flags({})
        return usual, flags(signed) if args else usual


def flags_of(groups: Sequence[Sequence[int]], states: int) -> CData:
    """A C array that says which states are in a group, or NULL if none is."""
    chosen = {i for group in groups for i in group}
    return ffi.new("_Bool[]", [i in chosen for i in range(states)]) if chosen else ffi.NULL


def compiled_model(
    problem: BatchProblem, trace: Trace, lanes: int, points: int, directions: tuple[Direction, ...]
) -> CompiledModel:
    states = problem.states * block_count(directions)
    args = len(problem.columns) + problem.states * has_stencils(directions)
    return _compiled(trace.key, Sizes(states, args, len(trace.captured), points, directions), lanes)


@functools.lru_cache(maxsize=_MODELS_KEPT)
def _compiled(key: _TapeKey, sizes: Sizes, lanes: int) -> CompiledModel:
    return CompiledModel(Trace(key, [], None), sizes, lanes)


def callback_model(problem: BatchProblem, lanes: int, *, adaptive: bool) -> FractionalModel:
    """Python kernels for a function that cannot be compiled. Its Jacobian is taken to be dense."""
    states = problem.states
    args = len(problem.columns)
    rhs, jacobian = callback.kernels(problem, lanes, lib.FS_TIME, lib.FS_MEMBER, adaptive=adaptive)
    kernels = {"rhs": rhs, "jacobian": jacobian}
    entries = list(np.ndindex(states, states))
    return FractionalModel(kernels, kernels, entries, slots=lib.FS_ARGS + args, states=states, args=args)
