"""From standard draws to patients, as a kernel. Importing it loads Numba."""

from itertools import accumulate

import numpy as np

from dosekit._runtime.jit import checked_jit, subroutine
from pkpd.drugx._clinic.columns import PatientColumns
from pkpd.drugx._clinic.model import INTERVALS, KAPPA_SD, SD, VISITS
from pkpd.drugx._clinic.profiles import PROFILE_NORMALS, profile_of

_WIDTHS = (len(SD), INTERVALS, INTERVALS, VISITS, VISITS, PROFILE_NORMALS)
_ETAS, _KAPPA, _FLARE, _TROUGH_ERROR, _BIOMARKER_ERROR, _PROFILE, _NORMALS = accumulate(_WIDTHS, initial=0)
"""Where each part of a patient's normals starts, and how many there are. Of their uniforms, the first is for
the profile and the rest are their luck."""
NORMAL_COLUMNS = np.arange(_NORMALS, dtype=np.uint64)


_one_profile = subroutine(profile_of)


@checked_jit
def deal(
    lanes: np.ndarray,
    normals: np.ndarray,
    uniforms: np.ndarray,
    pool: np.ndarray,
    spreads: tuple[float, ...],
    patients: PatientColumns,
) -> None:
    """Make a patient in each lane from a row of standard draws. An empty `pool` gives fresh profiles."""
    covariates = (patients.WT, patients.ALB, patients.INF, patients.PLT, patients.ADA)
    effects = (patients.eta_cl, patients.eta_v1, patients.eta_base, patients.eta_ic50)
    for k, lane in enumerate(lanes):
        if len(pool):
            for j, column in enumerate(covariates):
                column[lane] = pool[int(uniforms[k, 0] * len(pool)), j]
        else:
            for j, value in enumerate(_one_profile(normals[k, _PROFILE:], uniforms[k, 0])):
                covariates[j][lane] = value
        for j, column in enumerate(effects):
            column[lane] = spreads[j] * normals[k, _ETAS + j]
        for interval in range(INTERVALS):
            patients.kappa[lane, interval] = KAPPA_SD * normals[k, _KAPPA + interval]
            patients.flare[lane, interval] = spreads[-1] * normals[k, _FLARE + interval]
            patients.luck[lane, interval] = uniforms[k, 1 + interval]
        for visit in range(VISITS):
            patients.trough_error[lane, visit] = normals[k, _TROUGH_ERROR + visit]
            patients.biomarker_error[lane, visit] = normals[k, _BIOMARKER_ERROR + visit]
