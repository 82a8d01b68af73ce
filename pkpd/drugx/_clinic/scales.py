"""The published study's scales, on which observations have a size of about 1."""

import numpy as np

from pkpd.drugx._clinic.model import LLOQ, Values
from pkpd.drugx._clinic.profiles import SPREAD, TYPICAL

_USUAL_TROUGH = 5
_FLAGGED_TROUGH = LLOQ / 2


def scaled_covariates(
    weight: Values, albumin: Values, inflammation: Values, platelets: Values
) -> tuple[Values, ...]:
    return (
        np.log(weight / TYPICAL.WT),
        (albumin - TYPICAL.ALB) / SPREAD.ALB,
        np.log(inflammation / TYPICAL.INF),
        np.log(platelets / TYPICAL.PLT),
    )


def log_trough(trough: Values) -> Values:
    return np.log(np.maximum(trough, _FLAGGED_TROUGH) / _USUAL_TROUGH)
