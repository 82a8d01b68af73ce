"""The regressions that no library has a fast form of: penalty paths, calibration and Cox."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from dosekit._native import ffi, lib
from dosekit._runtime.parallel import VECTOR_WIDTH, stopping
from dosekit._runtime.pointers import c_array

_TOLERANCE = 1e-6
"""On the fall in mean loss that one coefficient's move can still bring. Held-out losses differ by 1e-4."""

_SWEEPS = 6
"""Of the coefficients, before the quadratic approximation is renewed."""

_SETTLED = 10
"""A path's step ends when a fresh approximation gains less than so many tolerances."""

_LEAST_CURVATURE = 0.02
"""This floor on risk (1 - risk) damps Newton's step where the classes are nearly separated."""

_MOST_APPROXIMATIONS = 200
_MOST_NEWTON_STEPS = 100
"""Both losses are convex and penalised, so these only bound the time."""

_LEAST_NEWTON_GAIN = 1e-8
_LEAST_NEWTON_STEP = 1e-9
"""In the log-likelihood and in a coefficient. Less than these is rounding."""

FLAT_PRECISION = 1e-6
"""Of a prior that says nothing, but keeps the Hessian invertible."""

_LEAST_WEIGHT = 1e-3
"""Of a calibrated score. At 0, every patient would tie."""

_COX_RIDGE = 0.01
"""Slight, but it keeps a flag with no events finite, and indicators that add up to 1 determined."""

_COX_TOLERANCE = 1e-11
"""On the relative fall in the loss, for coefficients that are right to 1e-4."""

_LEAST_LOG_HAZARD = -300
"""Against the greatest. It keeps a risk set's sum above 0."""


def log_loss(y: np.ndarray, score: np.ndarray) -> float:
    """The mean logistic loss of log-odds `score`, for `y` from 0 to 1."""
    return float(np.mean(np.log1p(np.exp(-np.abs(score))) + np.maximum(score, 0) - y * score))


class PenalisedLogistic:
    """Mean logistic loss of the `used` rows + `lasso * |b|_1 + ridge * |b|^2 / 2`, by coordinate descent.

    `z` is (term, row), centred and scaled. Each `solve` starts from the last, so a path is cheap.
    `score` holds the log-odds of every row, used or not.
    """

    def __init__(self, z: np.ndarray, y: np.ndarray, used: np.ndarray) -> None:
        self._z = z
        self._y = y
        self._weight = used / used.sum()
        smoothed_rate = (y[used].sum() + 0.5) / (used.sum() + 1)
        self.intercept = float(logit(smoothed_rate))
        self.coef = np.zeros(len(z))
        self.score = np.full(len(y), self.intercept)
        self._curvature, self._residual = np.empty((2, len(y)), np.float32)
        self._scratch = np.empty((2, len(z)))
        fields = {
            "terms": len(z),
            "rows": len(y),
            "sweeps": _SWEEPS,
            "z": c_array(z),
            "curvature": c_array(self._curvature),
            "residual": c_array(self._residual),
            "coef": c_array(self.coef),
            "score": c_array(self.score),
            "scratch": c_array(self._scratch),
        }
        self._problem = ffi.new("dk_descent *", fields)

    def solve(self, lasso: float, ridge: float, tolerance: float = _TOLERANCE) -> None:
        problem = self._problem
        problem.lasso = lasso
        problem.ridge = ridge
        problem.tolerance = tolerance
        for _ in range(_MOST_APPROXIMATIONS):
            if stopping():
                raise KeyboardInterrupt
            risk = 0.5 + 0.5 * np.tanh(0.5 * self.score)  # expit, but NumPy vectorises tanh
            self._curvature[:] = self._weight * np.maximum(risk * (1 - risk), _LEAST_CURVATURE)
            self._residual[:] = self._weight * (self._y - risk)
            lib.dk_descend(problem, VECTOR_WIDTH)
            self.intercept += problem.shift
            if problem.first_gain < _SETTLED * tolerance:
                break


def newton_logistic(
    x: np.ndarray, y: np.ndarray, prior: np.ndarray, precision: np.ndarray, offset: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Logistic coefficients for terms `x`, (term, row), under a normal prior; and their standard errors."""

    def log_odds(coef: np.ndarray) -> np.ndarray:
        return offset + np.einsum("j,ji", coef, x)

    def loss(coef: np.ndarray) -> float:
        return len(y) * log_loss(y, log_odds(coef)) + precision @ (coef - prior) ** 2 / 2

    coef = prior.astype(float)
    current = loss(coef)
    for _ in range(_MOST_NEWTON_STEPS):
        risk = expit(log_odds(coef))
        weighted = x * np.sqrt(risk * (1 - risk))
        hessian = weighted @ weighted.T + np.diag(precision)
        gradient = np.einsum("ji,i", x, y - risk) - precision * (coef - prior)
        step = np.linalg.solve(hessian, gradient)
        while (trial := loss(coef + step)) > current and np.abs(step).max() > _LEAST_NEWTON_STEP:
            step /= 2
        coef += step
        if current - trial < _LEAST_NEWTON_GAIN:
            break
        current = trial
    return coef, np.sqrt(np.diag(np.linalg.inv(hessian)))


def calibrate(
    scores: np.ndarray, y: np.ndarray, prior: np.ndarray, precision: float
) -> tuple[float, np.ndarray]:
    """The intercept and weights that turn held-out `scores`, (member, row), into the log-odds of `y`.

    Weights are drawn towards `prior` and stay positive, so that calibration never reverses a ranking.
    """
    centre = scores.mean(axis=1)
    terms = np.vstack([np.ones(len(y)), scores - centre[:, None]])
    priors = np.append(logit(y.mean()), prior)
    precisions = np.append(FLAT_PRECISION, np.full(len(prior), precision))
    free = np.ones(len(terms), bool)
    while True:
        coef = np.zeros(len(terms))
        coef[free], _ = newton_logistic(terms[free], y, priors[free], precisions[free])
        weights = coef[1:]
        if weights.min() >= 0:
            weights = np.maximum(weights, _LEAST_WEIGHT)
            return float(coef[0] - weights @ centre), weights
        free[1 + weights.argmin()] = False


def cox(x: np.ndarray, time: np.ndarray, event: np.ndarray, ridge: float = _COX_RIDGE) -> np.ndarray:
    """Cox's coefficients, with Breslow's ties. `event` may be a fraction, as a continuous label is.

    On a CoreTable, statsmodels and lifelines take 14 times as long or more, and skglm compiles for seconds in
    each process. Validation fits this over a thousand times.
    """
    # From the latest time back, the patients at risk are a running sum.
    order = np.argsort(-time, kind="stable")
    x = x[order] - x.mean(axis=0)
    event = event[order]
    rising = -time[order]
    first_tied = np.searchsorted(rising, rising)
    last_tied = np.searchsorted(rising, rising, side="right") - 1

    def loss_and_gradient(coef: np.ndarray) -> tuple[float, np.ndarray]:
        score = np.einsum("ij,j", x, coef)
        score -= score.max()
        hazard = np.exp(np.maximum(score, _LEAST_LOG_HAZARD))
        at_risk = np.cumsum(hazard)[last_tied]
        baseline = np.cumsum((event / at_risk)[::-1])[::-1]
        expected = hazard * baseline[first_tied]
        loss = np.sum(event * (np.log(at_risk) - score)) + ridge * (coef @ coef) / 2
        return loss, np.einsum("ij,i", x, expected - event) + ridge * coef

    start = np.zeros(x.shape[1])
    return minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"ftol": _COX_TOLERANCE}).x
