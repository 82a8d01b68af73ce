"""What the clinic knows of its patients, and the observations that are made of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pkpd.drugx._clinic.columns import ChartArrays
from pkpd.drugx._clinic.model import (
    DECISIONS,
    INDUCTION,
    INTERVALS,
    TARGET,
    VISITS,
)
from pkpd.drugx._clinic.patients import Patients
from pkpd.drugx._clinic.profiles import COVARIATES
from pkpd.drugx._clinic.rows import PatientArrays
from pkpd.drugx._clinic.scales import log_trough, scaled_covariates

OBSERVATIONS = 16
HISTORY = 47

# Observations are scaled to a size of about 1. These scales, for the history,
# are the middle of what can be chosen.
_USUAL_DOSE = 7.5
_USUAL_INTERVAL = 49

_DECISION_VISITS = np.array([0, *range(len(INDUCTION), INTERVALS)])
_PAST_INTERVALS = INTERVALS - 1
"""The most that lie behind a decision."""


@dataclass(eq=False)
class Chart(PatientArrays):
    """Everything that a policy may know. It holds no true parameter and no future draw.

    Attributes:
        WT, ALB, INF, PLT: The covariates.
        visit: The number of the latest visit: 0 on day 0, 3 on day 98, and then one more for each decision.
        day, ada, trough, biomarker: (patient, visit), and 0 for visits to come. The last two are measured.
            A trough below the limit of 0.5 mg/L is 0, as is that of day 0.
        dose: (patient, visit), the mg/kg that was given then.
        flares, ic50, penalty: The population's scenario, and the reward's λ.
    """

    WT: np.ndarray
    ALB: np.ndarray
    INF: np.ndarray
    PLT: np.ndarray
    visit: np.ndarray
    day: np.ndarray
    ada: np.ndarray
    trough: np.ndarray
    biomarker: np.ndarray
    dose: np.ndarray
    flares: bool
    ic50: float
    penalty: float

    @classmethod
    def blank(cls, patients: Patients, penalty: float) -> Self:
        """With room for some patients, who are yet to be admitted."""
        count = len(patients)
        return cls(
            **{name: np.empty(count) for name in COVARIATES},
            visit=np.empty(count, np.intp),
            **{name: np.empty((count, VISITS)) for name in ("day", "ada", "trough", "biomarker", "dose")},
            flares=patients.flares,
            ic50=patients.ic50,
            penalty=penalty,
        )

    def columns(self) -> ChartArrays:
        """The arrays, as kernels take them."""
        return ChartArrays(**self.arrays())

    def covariates(self) -> dict[str, np.ndarray]:
        """By name."""
        return {name: getattr(self, name) for name in COVARIATES}

    @property
    def left(self) -> np.ndarray:
        """The number of decisions to come, this one included."""
        return np.minimum(INTERVALS - self.visit, DECISIONS)

    def observation(self) -> np.ndarray:
        """The study's 16 numbers for each patient."""
        from pkpd.drugx._clinic.showing import show_new_patients

        out = np.empty((len(self), OBSERVATIONS), np.float32)
        show_new_patients(np.arange(len(self)), self.columns(), out)
        return out

    def history(self) -> np.ndarray:
        """47 numbers that hold the whole chart as it stands before any decision.

        They are the four scaled covariates, one flag for each decision, the baseline's biomarker and ADA,
        and then ln(biomarker/200), ln(trough/5), its flag, ADA, ln(dose/7.5) and ln(interval/49), each for
        the last six intervals, latest first and 0 where there was none.
        """
        count = len(self.visit)
        out = np.empty((HISTORY, count), np.float32)
        out[:4] = scaled_covariates(self.WT, self.ALB, self.INF, self.PLT)
        out[4:9] = self.visit == _DECISION_VISITS[:, None]
        out[9] = np.log(self.biomarker[:, 0] / TARGET)
        out[10] = self.ada[:, 0]

        back = np.arange(_PAST_INTERVALS)[:, None]
        end = self._baseline_positions() + np.maximum(self.visit - back, 1)
        start = end - 1
        blocks = out[11:].reshape(-1, _PAST_INTERVALS, count)
        biomarker, trough, flag, ada, dose, days = blocks
        biomarker[:] = self.biomarker.take(end)
        trough[:] = self.trough.take(end)
        flag[:] = trough == 0
        trough[:] = log_trough(trough)
        ada[:] = self.ada.take(end)
        dose[:] = self.dose.take(start)
        days[:] = self.day.take(end) - self.day.take(start)
        for values, usual in ((biomarker, TARGET), (dose, _USUAL_DOSE), (days, _USUAL_INTERVAL)):
            np.log(np.maximum(values, 1) / usual, out=values)  # below 1 only where there was no interval
        blocks *= self.visit > back
        return out.T.copy()

    def _baseline_positions(self) -> np.ndarray:
        """Where each patient starts in a flattened array, which NumPy reads faster than pairs of indices."""
        return np.arange(0, self.day.size, VISITS)
