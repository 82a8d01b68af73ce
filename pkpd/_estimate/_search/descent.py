"""Local searches, and the points from which they start."""

import functools

import numpy as np

from dosekit._native import lib
from dosekit._stats import draws
from pkpd._estimate._search.state import Searches
from pkpd._estimate.native import doubles, integers
from pkpd._estimate.problem import Problem

# The SDs of the starts, in prior SDs.
CENTRAL_REACH = 0.01
"""The first start is just off the prior's mean, which symmetry can make a saddle."""
NEAR_REACH = 1.5
FAR_REACH = 3.0
NEAR_STARTS = 24
"""How many of the starts that follow the first are near."""

_USUAL_TRIALS = 8  # of a descent, for judging whether threads would pay


@functools.lru_cache(maxsize=64)
def starting_points(first: int, count: int, size: int) -> np.ndarray:
    """Some of a fixed sequence of starts. After the first, they come in opposite pairs."""
    index = np.arange(first, first + count)
    points = draws.normals(draws.label("starts"), (index + 1) // 2, np.arange(size))
    reach = np.select([index == 0, index <= NEAR_STARTS], [CENTRAL_REACH, NEAR_REACH], FAR_REACH)
    return points * (reach * (-1.0) ** index)[:, None]


def descend(
    problem: Problem, patients: np.ndarray, starts: np.ndarray, limit: int, known: np.ndarray | None = None
) -> Searches:
    """A local search of at most `limit` trial points, for each of `patients` from its row of `starts`.

    A search that makes for its row of `known` modes is given up, and scores infinity.
    """
    searches = Searches.empty(len(patients), problem.size)

    def call(first: int, end: int) -> int:
        own = slice(first, end)
        return lib.dk_modes_descend(
            problem.native.c,
            integers(patients[own]),
            end - first,
            doubles(starts[own]),
            doubles(None if known is None else known[own]),
            limit,
            doubles(searches.whole[own]),
        )

    problem.native.share(call, len(patients), _USUAL_TRIALS, problem.options.workers)
    return searches
