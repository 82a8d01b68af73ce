"""What a population fit is asked, and what it finds. Both are plain data, and pickle."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from dosekit import _engine as engine
from pkpd._model.specification import Specification
from pkpd._records.records import Records

SAMPLING_METHODS = ("saem", "imp")
METHODS = ("fo", "foce", "focei", "laplace", "laplace_no_interaction", *SAMPLING_METHODS)
COVARIANCES = ("sandwich", "R", "S")
IDS_SHOWN = 5
MAX_SAMPLES = 1_000_000
MAX_ITERATIONS = 500
"""The default limit. The reference fits take 5 to 50."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Question:
    """A model, its records and the arguments of `fit_population`. The model's values are the start."""

    spec: Specification
    """Its `estimation` includes what the call fixes and bounds, and its priors."""
    records: Records
    method: str | None = None
    """One of `METHODS`. The question that comes back with the `Estimates` has the one that was used."""
    covariance: str | None = "sandwich"
    """One of `COVARIANCES`, or None for no standard errors."""
    max_iterations: int = MAX_ITERATIONS
    """With 0, the objective is evaluated at the model's values."""
    samples: int | None = None
    """For the `SAMPLING_METHODS`, the draws of each subject. By default they grow at need."""
    key: int = 0
    """Of their random streams."""
    carry: str | None = None
    individual: tuple[str, ...] = ()
    occasions: str | None = None
    options: engine.Options = field(default_factory=engine.Options)


class Trouble(StrEnum):
    """Why a fit does not count as converged."""

    NOT_FITTED = "not fitted"
    STOPPED_SHORT = "stopped short"
    AT_BOUND = "at a bound"
    UNIDENTIFIABLE = "unidentifiable"
    COVARIANCE_FAILED = "covariance failed"
    SUBJECTS = "subjects"
    """Some have a measurement that the model rules out, no mode, or a nearly singular Hessian."""


class Finding(NamedTuple):
    """One thing that is wrong with a fit."""

    kind: Trouble
    names: tuple[str, ...]
    """The quantities that it concerns, as in `Estimates.names`; for `Trouble.SUBJECTS`, their IDs."""
    message: str

    @classmethod
    def of_subjects(cls, ids: np.ndarray, cause: str) -> "list[Finding]":
        """None if there are no `ids`. The first few of them take the place of {} in `cause`."""
        names = tuple(map(str, ids))
        more = f" and {len(names) - IDS_SHOWN:,} more" if len(names) > IDS_SHOWN else ""
        message = cause.format(f"ID {', '.join(names[:IDS_SHOWN])}{more}")
        return [cls(Trouble.SUBJECTS, names, message)] if names else []


class SubjectEstimates(NamedTuple):
    """Arrays in the order of the records' IDs. In a mixture, they are those of the most probable class."""

    objective: np.ndarray
    eta: np.ndarray
    """(subject, effect of omega): the modes that the objective used; after FO, those of FOCE-I."""
    eta_variance: np.ndarray
    """The diagonal of the posterior's covariance."""
    kappa: np.ndarray
    """(entry of `Occasions`, effect of iov)."""
    kappa_variance: np.ndarray
    classes: np.ndarray
    """(subject, class): the posterior probabilities. Without a mixture, there is one class."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimates:
    """What a fit found."""

    question: Question
    spec: Specification
    """With the estimates as its defaults and variances."""
    objective: float
    """NONMEM's: -2 ln likelihood, less ln 2 pi for each normal measurement, plus the `penalty`."""
    penalty: float
    """The priors' share of the objective."""
    objective_error: float = 0.0
    """Its Monte Carlo standard error."""
    names: tuple[str, ...]
    """Of what was estimated: parameters, and entries such as var(eta_cl) and cov(eta_cl,eta_v)."""
    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    """The bounds in force, whether the user or the model sets them."""
    covariance: np.ndarray | None
    """Of the `values`. None if it failed or was not asked for; NaN where one is bounded or unidentifiable."""
    subjects: SubjectEstimates
    conditional: SubjectEstimates | None = None
    """After sampling, the same with each posterior's mean and variance."""
    observations: int
    iterations: int
    findings: tuple[Finding, ...]

    @property
    def converged(self) -> bool:
        return not self.findings
