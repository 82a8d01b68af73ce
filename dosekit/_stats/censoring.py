"""The likelihood of a normal measurement that is known only to lie below, above or between limits.

Limits are in SDs from the mean, and an open end is infinite. csrc/likelihood/censoring.h has the formulas.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dosekit._native import ffi, lib


class NormalTerm(NamedTuple):
    """Each measurement's share of minus the log-likelihood, with its derivatives.

    With r the unknown residual, the slopes of the loss are -E[r] in the mean, and 1 - E[r²] in ln SD. The
    curvatures are Gauss-Newton ones, which are never negative in any direction.
    """

    loss: np.ndarray
    residual: np.ndarray
    """E[r], given the limits."""
    square: np.ndarray
    """E[r²]."""
    mean_curvature: np.ndarray
    cross_curvature: np.ndarray
    spread_curvature: np.ndarray


def censored_terms(lower: ArrayLike = -math.inf, upper: ArrayLike = math.inf) -> NormalTerm:
    """The terms of residuals between `lower` and `upper`, which broadcast."""
    limits = np.array(np.broadcast_arrays(lower, upper), float, order="C")
    out = np.empty((len(NormalTerm._fields), *limits.shape[1:]))
    count = limits.size // 2
    first = ffi.from_buffer("double[]", limits)
    lib.dk_censored_fill(first, first + count, count, ffi.from_buffer("double[]", out))
    return NormalTerm(*out)
