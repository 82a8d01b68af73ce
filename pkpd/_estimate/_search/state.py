"""The objective at many points, and the state of many local searches. csrc/modes/api.h lays them out."""

from typing import Self

import numpy as np

from dosekit._native import lib

# The columns of a score.
VALUE: int = lib.DK_SCORE_VALUE
IMPOSSIBLE: int = lib.DK_SCORE_IMPOSSIBLE
LEFT_OUT: int = lib.DK_SCORE_LEFT_OUT
MISFIT: int = lib.DK_SCORE_MISFIT
BLANKS: int = lib.DK_SCORE_BLANKS
SCORES: int = lib.DK_SCORES

RUNNING: int = lib.DK_SEARCH_RUNNING
CONVERGED: int = lib.DK_SEARCH_CONVERGED
STALLED: int = lib.DK_SEARCH_STALLED

ACCEPTABLE: float = lib.DK_SEARCH_ACCEPTABLE
NOISE: float = lib.DK_SEARCH_NOISE


class Positions:
    """Points, and half the objective there. Each attribute is a view of `rows`, which has one for each."""

    def __init__(self, rows: np.ndarray, size: int) -> None:
        self.rows = rows
        self.score = rows[:, :SCORES]
        self.point = rows[:, SCORES : SCORES + size]
        self._size = size

    @property
    def gradient(self) -> np.ndarray:
        first = SCORES + self._size
        return self.rows[:, first : first + self._size]

    @property
    def information(self) -> np.ndarray:
        size = self._size
        first = SCORES + 2 * size
        return self.rows[:, first : first + size * size].reshape(len(self.rows), size, size)

    @classmethod
    def at(cls, points: np.ndarray, slopes: bool) -> "Positions":
        """With room for the rest. Without `slopes` there is no gradient and no information."""
        count, size = points.shape
        positions = Positions(np.empty((count, SCORES + size + slopes * size * (1 + size))), size)
        positions.point[:] = points
        return positions


class Searches(Positions):
    """Each one's best position so far, and its progress. Each attribute is a view of `whole`."""

    def __init__(self, whole: np.ndarray, size: int) -> None:
        super().__init__(whole[:, lib.DK_SEARCH_HEAD :], size)
        self.whole = whole
        self.status = whole[:, lib.DK_SEARCH_STATUS]
        self.evaluations = whole[:, lib.DK_SEARCH_EVALUATIONS]
        self.distance = whole[:, lib.DK_SEARCH_DISTANCE]

    @classmethod
    def empty(cls, count: int, size: int) -> Self:
        """They have found nothing."""
        searches = cls(np.zeros((count, lib.DK_SEARCH_HEAD + SCORES + 2 * size * (2 + size))), size)
        searches.score[:] = np.inf
        return searches

    def take(self, chosen: np.ndarray) -> "Searches":
        return Searches(self.whole[chosen], self._size)

    def put(self, places: np.ndarray, others: "Searches") -> None:
        self.whole[places] = others.whole


def is_lower(score: np.ndarray, other: np.ndarray, margin: np.ndarray | float = 0.0) -> np.ndarray:
    """Whether each `score` rules out fewer measurements, or as many with a value lower by `margin`."""
    fewer = score[:, IMPOSSIBLE] < other[:, IMPOSSIBLE]
    as_many = score[:, IMPOSSIBLE] == other[:, IMPOSSIBLE]
    return fewer | (as_many & (score[:, VALUE] + margin < other[:, VALUE]))
