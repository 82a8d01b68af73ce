"""The clinic's arrays, in the form that kernels take."""

from typing import NamedTuple

import numpy as np


class PatientColumns(NamedTuple):
    """The arrays of `Patients`, as kernels take them."""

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


class ChartArrays(NamedTuple):
    """Those of a `Chart`."""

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


class Truth(NamedTuple):
    """What really happened: the biomarker at each visit, and the last interval's average concentration."""

    biomarker: np.ndarray
    average: np.ndarray
    stopped: np.ndarray
