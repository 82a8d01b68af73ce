"""Scouts: a few Gauss-Newton steps on the rough objective, which show where a start leads.

The rough objective is so near a parabola that a scout lands beside a lone minimum in a step or two, where a
full descent would take ten. One that does not has met a fold of the model, or another minimum.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dosekit._native import ffi, lib
from pkpd._estimate.native import doubles, integers
from pkpd._estimate.problem import Problem

SURVEY = (1.0, 1.0, 1.0, 1.0)
"""To learn where a start leads: up to four steps, until one lands within a posterior SD of the known mode."""


class Scouts(NamedTuple):
    """Those that are still out."""

    start: np.ndarray
    """Where each began, as a position among all the starts."""
    owner: np.ndarray
    """Whose each is, as a position among the patients."""
    point: np.ndarray
    steps: np.ndarray
    """How many the scouts of each patient have taken in all, those that came home included."""

    @classmethod
    def at(cls, starts: np.ndarray) -> "Scouts":
        """One at each of `starts` (patient, start, dimension)."""
        count, each, size = starts.shape
        index = np.arange(count * each)
        return cls(index, index // each, starts.reshape(-1, size).copy(), np.zeros(count))


def scout(
    problem: Problem,
    patients: np.ndarray,
    out: Scouts,
    modes: np.ndarray,
    information: np.ndarray,
    home: Sequence[float],
) -> Scouts:
    """Move the scouts that are `out`, in place. Return those that do not reach their `modes`.

    `home` has an entry for each step. A scout is home if that step lands within so many posterior SDs.
    """
    count = len(out.owner)
    if not (count and home):
        return out
    taken = np.zeros(count, np.int64)
    is_home = np.zeros(count, bool)
    owners = (integers(patients), doubles(modes), doubles(information), ffi.new("double[]", home), len(home))
    each = (integers(out.owner), doubles(out.point), integers(taken), ffi.from_buffer("int8_t[]", is_home))
    scouts = ffi.new("dk_scouts *", owners + each)
    native = problem.native
    native.share(functools.partial(lib.dk_modes_scout, native.c, scouts), count, 1, problem.options.workers)
    steps = out.steps + np.bincount(out.owner, taken, len(out.steps))
    left = (~is_home).nonzero()[0]
    return Scouts(out.start[left], out.owner[left], out.point[left], steps)


def rough_modes(
    problem: Problem, patients: np.ndarray, modes: np.ndarray, information: np.ndarray
) -> np.ndarray:
    """Where scouts come to rest beside `modes`, which is one step from them.

    The gap grows with the root of the number of samples: to half a posterior SD with 50, at a CV of 15%.
    """
    return scout(problem, patients, Scouts.at(modes[:, None]), modes, information, home=(0.0,)).point
