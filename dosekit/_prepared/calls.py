"""Calls a prepared problem on NumPy arrays: checks their shape, allocates the result and words a failure."""

import math
from collections.abc import Iterable, Mapping
from typing import NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike

from dosekit._engine import Status
from dosekit._engine.native import raise_if_given_up
from dosekit._native import ffi, lib
from dosekit._prepared.contract import PreparedProblem
from dosekit._prepared.native import DOUBLES, NativeCallable
from dosekit._runtime import checks
from dosekit._runtime.lazy import cached_property
from dosekit._runtime.parallel import POLL
from dosekit.errors import InputError, SolverError

Shape = tuple[int, ...]

NO_SECOND_DERIVATIVES = (
    "A prepared call has first derivatives only. For a Hessian, use the Gauss-Newton one from with_jacobian, "
    "or differences of the gradient."
)

_NAMES_SHOWN = 12

# One small patient takes about as long as a few of Python's lookups, so these are made once. Its inputs go
# as bytes, which are quicker to make than a pointer, and are contiguous.
_FLOAT64 = np.dtype(np.float64)
_NULL = ffi.NULL
_empty = np.empty
_pointer = ffi.from_buffer
_solve = lib.dk_callable_solve


class Calls:
    """What `Prepared` and its bridges to other libraries share."""

    def __init__(self, problem: PreparedProblem) -> None:
        if problem.options.executor is not None:
            raise InputError("A prepared call takes no executor. It pickles, so submit it to one.")
        self.problem = problem
        self.for_values = NativeCallable(problem, derivatives=False)
        self._x_shape = problem.defaults.shape
        self._shape = problem.shape
        self._jacobian_shape = (*problem.shape, len(problem.inputs))

    def __reduce__(self) -> tuple[type["Calls"], tuple[PreparedProblem]]:
        return Calls, (self.problem,)

    @cached_property
    def for_derivatives(self) -> NativeCallable:
        return NativeCallable(self.problem, derivatives=True)

    def native(self, derivatives: bool) -> NativeCallable:
        return self.for_derivatives if derivatives else self.for_values

    def batch_of(self, shape: Shape) -> Shape:
        """The axes of an `x` of this shape that are a batch."""
        own = self._x_shape
        if shape[-len(own) :] == own:
            return shape[: -len(own)]
        names = self.problem.inputs
        listed = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
        batch = ", ".join(map(str, own))
        raise InputError(
            f"x has shape {shape}, but must be {own} or (batch, {batch}). The inputs are {listed}."
        )

    def values(self, x: ArrayLike) -> np.ndarray:
        native = self.for_values
        if type(x) is not np.ndarray or x.shape != native.lone_shape or x.dtype is not _FLOAT64:
            return self._any_batch(self._array(x), derivatives=False)[0]
        y = _empty(self._shape)
        if outcome := _solve(native.c, 1, x.tobytes(), _pointer(DOUBLES, y), _NULL, POLL):
            self._look_into(outcome, self._array(x), derivatives=False)
        return y

    def with_jacobian(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        native = self.for_derivatives
        if type(x) is not np.ndarray or x.shape != native.lone_shape or x.dtype is not _FLOAT64:
            return self._any_batch(self._array(x), derivatives=True)
        y = _empty(self._shape)
        dy = _empty(self._jacobian_shape)
        if outcome := _solve(native.c, 1, x.tobytes(), _pointer(DOUBLES, y), _pointer(DOUBLES, dy), POLL):
            self._look_into(outcome, self._array(x), derivatives=True)
        return y, dy

    def with_status(self, given: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        x = self._array(given)
        batch, y, _ = self._allocate(x, derivatives=False)
        status = self.for_values.solve(math.prod(batch), x, y, None)
        return y, status.reshape((*batch, self.problem.parts) if self.problem.in_parts else batch)

    def _array(self, x: ArrayLike) -> np.ndarray:
        """As contiguous doubles."""
        if type(x) is np.ndarray and x.dtype is _FLOAT64 and x.flags.c_contiguous and x.flags.aligned:
            return x
        if isinstance(x, list | tuple) and all(type(number) is float for number in x):
            return np.array(x)
        if getattr(x, "requires_grad", False):
            raise InputError("x is a tensor that needs gradients. Call fast.torch(x).")
        if "Tracer" in type(x).__name__:
            raise InputError("x is being traced by JAX. Call fast.jax(x).")
        labels: Iterable[object] = getattr(x, "keys", tuple)()
        if any(isinstance(label, str) for label in labels):
            x = self._by_name(cast("Mapping[str, ArrayLike]", x))
        return np.require(checks.real(x, "x"), requirements=["C", "A"])

    def _by_name(self, x: Mapping[str, ArrayLike]) -> np.ndarray:
        """From a table, a series or a dict, whose own order does not count."""
        names = self.problem.inputs
        if missing := [name for name in names if name not in x]:
            raise InputError(f"x has no {missing[0]!r}. The inputs are {', '.join(names)}.")
        return np.stack(
            np.broadcast_arrays(*(checks.real(x[name], f"x[{name!r}]") for name in names)), axis=-1
        )

    def _allocate(self, x: np.ndarray, derivatives: bool) -> tuple[Shape, np.ndarray, np.ndarray]:
        """The batch's shape, `y` and `dy`. Without `derivatives` that has no directions."""
        batch = self.batch_of(x.shape)
        shape = batch + self._shape
        directions = len(self.problem.inputs) if derivatives else 0
        checks.result_size(math.prod(shape) * (1 + directions), "Split the batch.")
        return batch, np.empty(shape), np.empty((*shape, directions))

    def _any_batch(self, x: np.ndarray, derivatives: bool) -> tuple[np.ndarray, np.ndarray]:
        batch, y, dy = self._allocate(x, derivatives)
        members = math.prod(batch)
        native = self.native(derivatives)
        if members < native.large:
            slopes = _pointer(DOUBLES, dy) if derivatives else _NULL
            if outcome := _solve(native.c, members, _pointer(DOUBLES, x), _pointer(DOUBLES, y), slopes, POLL):
                self._look_into(outcome, x, derivatives)
            return y, dy
        status = native.solve(members, x, y, dy if derivatives else None)
        if self.problem.options.on_error == "raise" and np.count_nonzero(status):
            self._raise_first_failure(status, x, derivatives)
        return y, dy

    def _look_into(self, outcome: int, x: np.ndarray, derivatives: bool) -> None:
        """A small call keeps no statuses, so one that is to raise is made again."""
        raise_if_given_up(outcome)
        if self.problem.options.on_error == "raise":
            batch, y, dy = self._allocate(x, derivatives)
            status = self.native(derivatives).solve(math.prod(batch), x, y, dy if derivatives else None)
            self._raise_first_failure(status, x, derivatives)

    def _raise_first_failure(self, status: np.ndarray, x: np.ndarray, derivatives: bool) -> NoReturn:
        problem = self.problem
        batch = self.batch_of(x.shape)
        member = int(status.any(axis=1).argmax())
        index = tuple(map(int, np.unravel_index(member, batch)))
        own = x[index]
        if not (finite := np.isfinite(own)).all():
            within = tuple(np.argwhere(~finite)[0].tolist())
            place = ", ".join(map(str, index + within))
            raise InputError(f"x[{place}], which is {problem.inputs[within[-1]]}, is {own[within]}.")
        name = f"Member {index if len(index) > 1 else member} of the batch" if batch else "The call"
        problem.explain(own, derivatives, name)
        raise SolverError(f"{name} failed: {Status(status[member].max()).message}")
