"""The covariates of virtual patients, and the published pool of them."""

import functools
from typing import NamedTuple

import numpy as np

from pkpd.drugx._clinic.model import Values


class ByCovariate(NamedTuple):
    WT: float
    ALB: float
    INF: float
    PLT: float


# The covariates, the pool of their profiles and the named cohorts are the published study's.
COVARIATES = ByCovariate._fields
TYPICAL = ByCovariate(WT=55.0, ALB=3.9, INF=5.0, PLT=300.0)
SPREAD = ByCovariate(WT=0.35, ALB=0.4, INF=0.9, PLT=0.3)
"""The SD of ALB, and those of the others' logarithms."""
_LOWEST = ByCovariate(WT=20.0, ALB=2.5, INF=0.5, PLT=150.0)
_HIGHEST = ByCovariate(WT=100.0, ALB=5.0, INF=60.0, PLT=600.0)
_ADA_AT_BASELINE = 0.08
PROFILE_NORMALS = 5
"""The severity of the disease, and a part of its own for each covariate."""

_POOL_SIZE = 1200
_POOL_SEED = 7
_HELD_OUT = 300
_HELD_OUT_SEED = 8


def profile_of(normals: np.ndarray, uniform: Values) -> tuple[Values, ...]:
    """WT, ALB, INF, PLT and ADA, from normals along the first axis."""
    severity, own_inf, own_alb, own_wt, own_plt = normals[0], normals[1], normals[2], normals[3], normals[4]
    # Three covariates follow the severity. The squares of each pair of loadings add up to 1.
    inflammation = 0.8 * severity + 0.6 * own_inf
    lost_albumin = 0.7 * severity + 0.714 * own_alb
    platelets = 0.4 * severity + 0.917 * own_plt
    return (
        np.minimum(np.maximum(TYPICAL.WT * np.exp(SPREAD.WT * own_wt), _LOWEST.WT), _HIGHEST.WT),
        np.minimum(np.maximum(TYPICAL.ALB - SPREAD.ALB * lost_albumin, _LOWEST.ALB), _HIGHEST.ALB),
        np.minimum(np.maximum(TYPICAL.INF * np.exp(SPREAD.INF * inflammation), _LOWEST.INF), _HIGHEST.INF),
        np.minimum(np.maximum(TYPICAL.PLT * np.exp(SPREAD.PLT * platelets), _LOWEST.PLT), _HIGHEST.PLT),
        1.0 * (uniform < _ADA_AT_BASELINE),
    )


@functools.cache
def profile_pool() -> dict[str, np.ndarray]:
    """Its parts, each as (profile, covariate)."""
    generator = np.random.default_rng(_POOL_SEED)
    normals = generator.standard_normal((PROFILE_NORMALS, _POOL_SIZE))
    profiles = np.column_stack(profile_of(normals, generator.random(_POOL_SIZE)))
    order = np.random.default_rng(_HELD_OUT_SEED).permutation(_POOL_SIZE)
    return {
        "all": profiles,
        "held out": profiles[np.sort(order[:_HELD_OUT])],
        "training": profiles[np.sort(order[_HELD_OUT:])],
    }
