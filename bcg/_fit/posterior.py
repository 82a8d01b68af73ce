"""The objective of the pooled fit, and its minimisation.

    log(end burden) = log(model at the patient's multipliers) + error
    variance of the error = measurement + patient × (elasticity to the first multiplier)²

A complete response says only that the burden was below the detection limit. The coefficients are the
posterior mode, found by Gauss-Newton steps on exact sensitivities. The prior and error variances maximise
the marginal likelihood of the linearised model, by MacKay's fixed-point updates.
"""

import itertools
from typing import NamedTuple

import numpy as np

from bcg._data.groups import GROUPS
from bcg._data.patients import Patients
from bcg._fit.basis import Basis
from bcg._fit.design import EffectsDesign, design, logarithms_of, slopes_of, variance_of
from dosekit import _engine as engine
from dosekit._stats.censoring import censored_terms
from dosekit.errors import InputError

_ERROR_VARIANCES = np.array([0.1**2, 0.03**2])
"""Of the measurement and of a patient's own first multiplier, before any data."""

_PRIOR_WEIGHT = 0.5
"""How many observations a variance's prior value counts for."""

_ANCHOR_SD = 0.1
"""How far the shared values may move from a first fit without demographics. Left free, they drift along
directions that the data do not see, to where effects are magnified and so cost less under their prior."""

_FIRST_INFLATION = 10
"""The error variances start at so many times their priors, as the model starts far from the data."""

_ROUNDS = 40
_UPDATES = 3
"""The most alternations, and the updates of the variances in each. An update needs no simulation."""

_SETTLED_SD = 0.03
_SETTLED_GAIN = 0.1
"""They end when no standard deviation moves by 3%, nor the log posterior by what would be noticed."""

_FINAL_GAIN = 1e-3
_MOST_STEPS = 2000
"""The coefficients then descend until a step gains less than this. Ordinary tables take a few steps."""

_HALVINGS = 12
_NOISE = 1e-4
"""A step is halved so often at most, or until the objective changes by no more than the solver's error."""


class PatientTerms(NamedTuple):
    """Each patient's share of minus the log-likelihood."""

    loss: np.ndarray
    pull: np.ndarray
    """Minus its slope in the predicted log burden."""
    curvature: np.ndarray
    square: np.ndarray
    """The squared standardised residual, or its expectation for a complete response."""


class PooledPosterior:
    """The objective, linearised about the present coefficients."""

    def __init__(
        self,
        patients: Patients,
        basis: Basis,
        layout: EffectsDesign,
        limit: float,
        workers: int | None,
        shared: np.ndarray,
    ) -> None:
        self.patients = patients
        self.basis = basis
        self.design = layout
        self.workers = workers
        self.censored = patients.end == 0
        self.observed = np.log(patients.observed(limit))
        self.prior = layout.variances.copy()
        self.error = _ERROR_VARIANCES * _FIRST_INFLATION
        self.centre = np.append(shared, np.zeros(len(layout.block) - len(shared)))
        self.accept(self.centre, self.solve(self.centre, "raise"))
        # (2, patient): what multiplies each error variance.
        self.loadings = np.stack([np.ones(len(patients)), self.slopes[0] ** 2])

    def logarithms(self, coefficients: np.ndarray) -> np.ndarray:
        return logarithms_of(self.design.terms(coefficients), self.patients.group, self.patients.age)

    def solve(self, coefficients: np.ndarray, on_error: str = "nan") -> np.ndarray:
        options = engine.Options(on_error=on_error, workers=self.workers)
        return self.basis.log_burdens(
            self.patients, self.logarithms(coefficients), self.basis.multipliers, options
        )

    def accept(self, coefficients: np.ndarray, solution: np.ndarray) -> None:
        self.coefficients = coefficients
        self.predicted = solution[0]
        self.slopes = slopes_of(solution[1:], self.patients.group, self.patients.age)

    def likelihood(self, predicted: np.ndarray) -> PatientTerms:
        variance = self.error @ self.loadings
        sd = np.sqrt(variance)
        residual = (self.observed - predicted) / sd
        square = residual * residual
        loss = square / 2
        curvature = np.ones(len(residual))
        if self.censored.any():
            below = censored_terms(upper=residual[self.censored])
            loss[self.censored] = below.loss
            residual[self.censored] = below.residual
            square[self.censored] = below.square
            curvature[self.censored] = below.mean_curvature
        return PatientTerms(loss, residual / sd, curvature / variance, square)

    def objective(self, coefficients: np.ndarray, predicted: np.ndarray) -> float:
        penalty = ((coefficients - self.centre) ** 2 / self.prior[self.design.block]).sum() / 2
        return self.likelihood(predicted).loss.sum() + penalty

    def newton(self) -> np.ndarray:
        """The Gauss-Newton step. It also sets the patients' `weights` and the coefficients' `covariance`."""
        likelihood = self.likelihood(self.predicted)
        self.weights = likelihood.curvature
        # Patients of one group share their rows of the design, so they are summed first.
        group = self.patients.group
        terms = len(self.slopes)
        moments = np.empty((GROUPS, terms, terms))
        for a, b in itertools.combinations_with_replacement(range(terms), 2):
            moment = np.bincount(group, self.weights * self.slopes[a] * self.slopes[b], GROUPS)
            moments[:, a, b] = moment
            moments[:, b, a] = moment
        pulls = np.stack([np.bincount(group, likelihood.pull * slope, GROUPS) for slope in self.slopes], 1)
        rows = self.design.matrix.reshape(GROUPS * terms, -1)
        precision = 1 / self.prior[self.design.block]
        information = rows.T @ (moments @ self.design.matrix).reshape(rows.shape)
        self.covariance = np.linalg.inv(information + np.diag(precision))
        return self.covariance @ (rows.T @ pulls.ravel() - precision * (self.coefficients - self.centre))

    def change(self, step: np.ndarray) -> np.ndarray:
        """In each log burden, to first order."""
        return (self.slopes[:-1] * self.logarithms(step).T).sum(0)

    def update_variances(self) -> float:
        """One fixed-point update. Returns the largest change in a log standard deviation."""
        before = np.append(self.prior, self.error)
        step = self.newton()
        self._update_error(step)
        self._update_prior(step)
        after = np.append(self.prior, self.error)
        return float(np.abs(np.log(after / before)).max() / 2)

    def _update_error(self, step: np.ndarray) -> None:
        square = self.likelihood(self.predicted + self.change(step)).square
        fitted = variance_of(self.design.covariances(self.covariance), self.slopes, self.patients.group)
        free = 1 - self.weights * fitted  # the share of each observation that the coefficients do not use up
        shares = self.error[:, None] * self.loadings / (self.error @ self.loadings)
        self.error = _blend(self.error * (shares @ square), shares @ free, _ERROR_VARIANCES)
        self.degrees_of_freedom = float(free[~self.censored].sum() + 2 * _PRIOR_WEIGHT)

    def _update_prior(self, step: np.ndarray) -> None:
        block = self.design.block
        determined = np.bincount(block, 1 - np.diag(self.covariance) / self.prior[block])
        squares = np.bincount(block, (self.coefficients + step) ** 2)
        self.prior = np.where(
            self.design.shared, self.prior, _blend(squares, determined, self.design.variances)
        )

    def descend(self) -> float:
        """One step that lowers the objective. Returns by how much."""
        step = self.newton()
        step /= max(1, np.abs(self.logarithms(step)).max())  # no rate moves by more than a factor of e
        present = self.objective(self.coefficients, self.predicted)
        for _ in range(_HALVINGS):
            solution = self.solve(self.coefficients + step)
            gain = present - self.objective(self.coefficients + step, solution[0])
            if gain > 0:
                self.accept(self.coefficients + step, solution)
                return gain
            if abs(gain) < _NOISE:
                break
            step /= 2
        return 0.0

    def optimise(self) -> None:
        """Alternate between the coefficients and the variances, and finish on the coefficients."""
        for _ in range(_ROUNDS):
            gain = self.descend()
            self.loadings[1] = self.slopes[0] ** 2
            moves = [self.update_variances() for _ in range(_UPDATES)]
            if max(moves) < _SETTLED_SD and gain < _SETTLED_GAIN:
                break
        for _ in range(_MOST_STEPS):
            if self.descend() <= _FINAL_GAIN:
                return
        raise InputError(
            f"The fit to {self.patients.source} has not settled after {_MOST_STEPS:,} steps, so the model "
            "does not explain these patients. Check the units of the sizes, the protocols and the end days."
        )


def _blend(squares: np.ndarray, counts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return (squares + _PRIOR_WEIGHT * prior) / (counts + _PRIOR_WEIGHT)


def find_mode(
    patients: Patients, basis: Basis, limit: float, workers: int | None, demographics: bool = True
) -> PooledPosterior:
    size = len(basis.multipliers)
    posterior = PooledPosterior(patients, basis, design(size, False), limit, workers, np.zeros(size))
    posterior.optimise()
    if demographics:
        posterior = PooledPosterior(
            patients, basis, design(size, True), limit, workers, posterior.coefficients
        )
        posterior.prior[:size] = _ANCHOR_SD**2
        posterior.optimise()
    return posterior
