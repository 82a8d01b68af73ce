"""Virtual patients, with every random draw that their treatment will meet."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dosekit._runtime import checks
from dosekit._stats import draws
from dosekit.errors import InputError
from dosekit.rl._seeds import marked
from pkpd.drugx._clinic.columns import PatientColumns
from pkpd.drugx._clinic.model import (
    FLARE_SD,
    IC50_CV,
    INTERVALS,
    SD,
    TYPICAL_IC50,
    VISITS,
    log_sd,
)
from pkpd.drugx._clinic.profiles import COVARIATES, profile_pool
from pkpd.drugx._clinic.rows import PatientArrays

MAX_PATIENTS = 10_000_000
_AT_A_TIME = 512
"""Patients, whose draws then stay in the processor's cache."""
_SCENARIOS_KEPT = 16


PUBLISHED = {
    "test": (29, 1500, "held out"),
    "seen": (23, 1500, "training"),
    "tuning": (11, 400, "training"),
    "ladder": (41, 4000, "all"),
}
"""Each cohort's seed, size and part of the pool of profiles."""

_KEY = draws.label("Drug X")
_NO_POOL = np.empty((0, len(COVARIATES) + 1))


class CohortOptions(NamedTuple):
    """What the patients of a cohort share. See `cohort`."""

    flares: bool
    ic50: float
    ic50_cv: float

    @classmethod
    def checked(cls, flares: bool, ic50: float, ic50_cv: float = IC50_CV) -> "CohortOptions":
        return cls(
            checks.flag(flares, "flares"),
            checks.positive(ic50, "ic50"),
            checks.number(ic50_cv, "ic50_cv", minimum=0),
        )


@dataclass(eq=False, repr=False)
class Patients(PatientArrays):
    """A cohort. `patients[where]` is a smaller one, in which each patient stays exactly who they were.

    Attributes:
        id: The position in the cohort that was first drawn.
        WT, ALB, INF, PLT, ADA: The covariates at baseline.
        eta_cl, eta_v1, eta_base, eta_ic50: The random effects.
        kappa, flare: (patient, interval), the logarithms of the factors on CL and on BASE.
        luck: (patient, interval), the uniform draws that decide whether antibodies form.
        trough_error, biomarker_error: (patient, visit), standard normal.
        flares, ic50, ic50_cv: The scenario.
    """

    id: np.ndarray
    WT: np.ndarray
    ALB: np.ndarray
    INF: np.ndarray
    PLT: np.ndarray
    ADA: np.ndarray
    eta_cl: np.ndarray
    eta_v1: np.ndarray
    eta_base: np.ndarray
    eta_ic50: np.ndarray
    kappa: np.ndarray
    flare: np.ndarray
    luck: np.ndarray
    trough_error: np.ndarray
    biomarker_error: np.ndarray
    flares: bool
    ic50: float
    ic50_cv: float = IC50_CV

    def columns(self) -> PatientColumns:
        """The arrays, as kernels take them."""
        return PatientColumns._make(
            np.ascontiguousarray(getattr(self, name), float) for name in PatientColumns._fields
        )

    def __repr__(self) -> str:
        return f"<{len(self):,} Drug X patients, IC50 {self.ic50:g}{', with flares' if self.flares else ''}>"


def cohort(
    name: str | None = None,
    *,
    n: int | None = None,
    rng: draws.RngLike = None,
    flares: bool = False,
    ic50: float = TYPICAL_IC50,
    ic50_cv: float = IC50_CV,
) -> Patients:
    """A published cohort by name ("test", "seen", "tuning" or "ladder"), or `n` fresh patients.

    With the same `rng`, a larger `n` leaves the first patients as they were. No `rng` gives a patient on
    whom a network was trained.

    Args:
        flares: Whether the untreated biomarker varies between intervals.
        ic50, ic50_cv: The typical IC50 in mg/L, and its variation between patients.
    """
    options = CohortOptions.checked(flares, ic50, ic50_cv)
    if name is None and n is not None:
        positions = np.arange(checks.count(n, "n", maximum=MAX_PATIENTS), dtype=np.uint64)
        return from_seeds(marked(np.uint64(draws.key(rng)) ^ positions), options)
    if not isinstance(name, str) or n is not None or rng is not None:
        raise InputError(
            'Ask for a published cohort, as cohort("test"), or a fresh one, as cohort(n=500, rng=1).'
        )
    return _published(*PUBLISHED[checks.choice(name, "cohort", PUBLISHED)], options)


def _published(seed: int, size: int, part: str, options: CohortOptions) -> Patients:
    """With NumPy's generator, in the published order of draws."""
    from pkpd.drugx._clinic.dealing import deal

    generator = np.random.default_rng(seed)
    etas = generator.standard_normal((len(SD), size)).T
    kappa = generator.standard_normal((size, INTERVALS))
    flare = generator.standard_normal((size, INTERVALS))
    luck = generator.random((size, INTERVALS))
    trough_error = generator.standard_normal((size, VISITS))
    biomarker_error = generator.standard_normal((size, VISITS))
    pool = profile_pool()[part]
    in_turn = (np.arange(size) % len(pool) + 0.5) / len(pool)
    normals = np.ascontiguousarray(np.hstack([etas, kappa, flare, trough_error, biomarker_error]))
    patients = _blank(size, options)
    deal(
        np.arange(size),
        normals,
        np.column_stack([in_turn, luck]),
        pool,
        _spreads(options),
        patients.columns(),
    )
    return patients


def from_seeds(seeds: np.ndarray, options: CohortOptions) -> Patients:
    """A patient with a fresh profile for each seed."""
    patients = _blank(len(seeds), options)
    draw_into(patients.columns(), np.arange(len(seeds)), seeds, options)
    return patients


def draw_into(
    patients: PatientColumns,
    lanes: np.ndarray,
    seeds: np.ndarray,
    options: CohortOptions,
    training_profiles: bool = False,
) -> None:
    """Put each seed's patient in its lane, with a fresh profile or one of the pool's training part."""
    from pkpd.drugx._clinic.dealing import NORMAL_COLUMNS, deal

    pool = profile_pool()["training"] if training_profiles else _NO_POOL
    for first in range(0, len(lanes), _AT_A_TIME):
        some = slice(first, first + _AT_A_TIME)
        normals = draws.normals(_KEY, seeds[some], NORMAL_COLUMNS)
        uniforms = draws.uniforms(seeds[some], 0, 1 + INTERVALS)
        deal(lanes[some], normals, uniforms, pool, _spreads(options), patients)


def _blank(count: int, options: CohortOptions) -> Patients:
    widths = {
        "kappa": INTERVALS,
        "flare": INTERVALS,
        "luck": INTERVALS,
        "trough_error": VISITS,
        "biomarker_error": VISITS,
    }
    arrays = {
        name: np.empty((count, widths[name]) if name in widths else count) for name in PatientColumns._fields
    }
    return Patients(np.arange(count), *PatientColumns(**arrays), *options)


@functools.lru_cache(maxsize=_SCENARIOS_KEPT)
def _spreads(options: CohortOptions) -> tuple[float, ...]:
    """The SD of each random effect, and then that of a flare."""
    return (*(SD | {"eta_ic50": log_sd(options.ic50_cv)}).values(), FLARE_SD * options.flares)
