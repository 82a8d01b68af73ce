"""A solver's entry as a `dk_callable`, and the ways to call that from Python."""

import numpy as np

from dosekit._engine.native import raise_if_given_up, thread_count
from dosekit._native import ffi, lib
from dosekit._prepared.contract import PreparedProblem
from dosekit._runtime import parallel
from dosekit._runtime.progress import Progress

_DOUBLES = ffi.typeof("double[]")
_BYTES = ffi.typeof("int8_t[]")


class NativeCallable:
    """For the values alone, or for their derivatives too. Its address is valid for as long as it lives."""

    def __init__(self, problem: PreparedProblem, derivatives: bool) -> None:
        entry = self._entry = problem.entry(derivatives)
        self._parts = problem.parts
        self._workers = problem.options.workers
        self.c = ffi.new("dk_callable *")
        self.c.entry = ffi.cast("dk_entry", entry.function)
        self.c.context = ffi.cast("void *", entry.context)
        self.c.parts = problem.parts
        self.address = int(ffi.cast("uintptr_t", self.c))

    def threads_for(self, members: int) -> int:
        return thread_count(self._workers, members * self._parts, self._entry.cost)

    def solve(self, members: int, x: np.ndarray, y: np.ndarray, dy: np.ndarray | None) -> np.ndarray:
        """Fills in `y` and `dy`, and returns the status of each part of each member. All are contiguous."""
        status = np.full((members, self._parts), lib.DK_INTERRUPTED, np.int8)
        call = ffi.new("dk_call *")
        call.count = members
        call.x = ffi.from_buffer(_DOUBLES, x)
        call.y = ffi.from_buffer(_DOUBLES, y)
        call.dy = ffi.NULL if dy is None else ffi.from_buffer(_DOUBLES, dy)
        call.status = ffi.from_buffer(_BYTES, status)
        call.poll = parallel.POLL
        threads = call.sharing.threads = self.threads_for(members)

        def work() -> None:
            raise_if_given_up(lib.dk_callable_work(self.c, call))

        def show() -> None:
            if bar.visible:
                bar.advance(np.count_nonzero(status != lib.DK_INTERRUPTED) - bar.done)

        with Progress("Simulating", status.size) as bar:
            parallel.run_threads(work, threads, show)
        return status
