"""A problem as csrc/modes takes it."""

from collections.abc import Callable

import numpy as np

from dosekit import _engine as engine
from dosekit._engine.native import raise_if_given_up, thread_count
from dosekit._engine.system import CData
from dosekit._native import ffi
from dosekit._runtime import parallel
from pkpd._estimate.measurements import Measurements

_DOUBLES = ffi.typeof("double[]")
_INTEGERS = ffi.typeof("int64_t[]")
_SLICES_A_THREAD = 4  # so that threads end at about one time, though searches differ in length


def doubles(array: np.ndarray | None) -> CData:
    """A pointer that keeps its numbers alive. Writes reach `array` only if that is contiguous."""
    return ffi.NULL if array is None else ffi.from_buffer(_DOUBLES, np.ascontiguousarray(array, float))


def integers(array: np.ndarray) -> CData:
    return ffi.from_buffer(_INTEGERS, np.ascontiguousarray(array, np.int64))


class NativePosterior:
    """A `dk_posterior`, with all that it points to. The arrays are its fields."""

    def __init__(
        self,
        frozen: engine.Frozen,
        measurements: Measurements,
        factor: np.ndarray,
        centre: np.ndarray | None,
        held_sds: np.ndarray | None,
    ) -> None:
        arrays = [doubles(factor), doubles(centre), doubles(held_sds)]
        directions = len(frozen.job.request.directions)
        fields = (frozen.c, directions, measurements.native, *factor.shape, *arrays, parallel.POLL)
        self.c = ffi.new("dk_posterior *", fields)
        self._alive = (frozen, measurements, arrays)
        self._cost = frozen.cost

    def share(self, call: Callable[[int, int], int], count: int, runs_each: int, workers: int | None) -> None:
        """Have threads `call` C on the items from a first up to an end. Each takes about `runs_each` runs."""
        threads = thread_count(workers, count, runs_each * self._cost)
        if threads == 1:
            raise_if_given_up(call(0, count))
            return
        slices = min(_SLICES_A_THREAD * threads, max(count // parallel.VECTOR_WIDTH, threads))
        edges = [count * k // slices for k in range(slices + 1)]
        parallel.map_threads(
            lambda k: raise_if_given_up(call(edges[k], edges[k + 1])), range(slices), threads
        )
