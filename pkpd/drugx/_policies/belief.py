"""Draws from a patient's posterior, under the whole model.

The estimator fits the PK and the PD apart. Its normal approximations propose candidates, which are weighed by
all the evidence at once (troughs, biomarkers and antibodies) and thinned to draws of equal weight.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dosekit._stats.censoring import censored_terms
from pkpd.drugx._clinic import model
from pkpd.drugx._clinic.body import Body
from pkpd.drugx._clinic.chart import Chart
from pkpd.drugx._clinic.model import CEILING, DAYS, DOSE, INDUCTION, INTERVALS, MAINTENANCE
from pkpd.drugx._policies.estimation import FittedEffects

_CANDIDATES = 4
"""For each draw. Empirical."""
_WIDENING = 1.12
"""Of the proposal, so that it covers the posterior's tails. Empirical."""

# These keep the logarithms of a hopeless candidate finite.
_LEAST_TROUGH = 1e-100
_LEAST_RISK = 1e-300

_VARYING = {"kappa": model.KAPPA_SD, "flare": model.FLARE_SD}
_PRIOR_SD = model.SD | {f"{kind}_{k}": sd for kind, sd in _VARYING.items() for k in range(INTERVALS)}


@dataclass(frozen=True)
class Belief:
    """Possible patients, each brought through the chart's doses to the present. A lane is patient × draw.

    Attributes:
        kappa, flare, luck: (interval, lane). Inferred for past intervals, and imagined for those to come.
        ceiling: The final biomarker that the ceiling regimen, from day 0, would have given.
    """

    traits: dict[str, np.ndarray]
    body: Body
    ada: np.ndarray
    kappa: np.ndarray
    flare: np.ndarray
    luck: np.ndarray
    ceiling: np.ndarray


def believe(chart: Chart, estimates: Sequence[FittedEffects], draws: int) -> Belief:
    """`estimates` are from a complete `fit` of `chart`."""
    visit = int(chart.visit[0])
    candidates, log_weight = _candidates(chart, estimates, _CANDIDATES * draws)
    body = Body(candidates, chart.ic50)
    log_weight += _replay(body, candidates, chart)
    # The draws are spread evenly over what matters most to the next decision.
    spread_over = body.biomarker if visit else candidates["eta_ic50"]
    kept = _thin(log_weight.reshape(len(chart), -1), spread_over, draws)
    traits = {name: values[kept] for name, values in candidates.items()}

    kappa, flare, luck = _imagined(chart, draws)
    for k in range(visit):
        kappa[k] = traits[f"kappa_{k}"]
        flare[k] = traits.get(f"flare_{k}", 0.0)
    ada = chart.ada.T.repeat(draws, 1)
    on_ceiling = Body(traits, chart.ic50)
    for k, days in enumerate((*INDUCTION, *[DAYS[CEILING]] * MAINTENANCE)):
        on_ceiling.interval(DOSE[CEILING], days, ada[0], kappa[k], flare[k])
    return Belief(traits, body.copy(kept), ada[visit], kappa, flare, luck, on_ceiling.biomarker)


@functools.lru_cache(maxsize=64)
def _points(dimensions: int, count: int) -> np.ndarray:
    """Evenly spread standard normals, as (dimension, point).

    All patients share them, so no decision depends on chance.
    """
    from scipy.special import ndtri
    from scipy.stats import qmc

    power_of_two = (count - 1).bit_length()
    uniform = qmc.Sobol(dimensions, seed=0).random_base2(power_of_two)[:count].T
    ranks = uniform.argsort(1).argsort(1)
    return ndtri((ranks + 0.5) / count)


def _imagined(chart: Chart, draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each interval's kappa, flare and luck, from their priors, as (interval, lane)."""
    from scipy.special import ndtr

    normals = _points(3 * INTERVALS, draws).reshape(INTERVALS, 3, draws)
    # A Sobol sequence is most even in its first dimensions, so the coming interval takes those.
    normals = np.roll(normals, chart.visit[0], 0)
    kappa, flare, luck = np.tile(normals, len(chart)).swapaxes(0, 1)
    return model.KAPPA_SD * kappa, model.FLARE_SD * chart.flares * flare, ndtr(luck)


def _candidates(
    chart: Chart, estimates: Sequence[FittedEffects], size: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """`size` for each patient: their covariates and effects, and ln of the prior over the proposal."""
    traits = {name: values.repeat(size) for name, values in chart.covariates().items()}
    points = _points(sum(len(estimate.names) for estimate in estimates), size)
    log_ratio = np.zeros(len(chart) * size)
    for names, mode, covariance in reversed(estimates):  # the PD takes the first, most even, dimensions
        factor = _WIDENING * np.linalg.cholesky(covariance)
        for i, name in enumerate(names):
            # Not a matrix product, whose rounding would depend on the size of the batch.
            values = mode[:, i, None] + sum(factor[:, i, j, None] * points[j] for j in range(i + 1))
            log_ratio += 0.5 * (points[i] ** 2 - (values / _PRIOR_SD[name]) ** 2).ravel()
            traits[name] = values.ravel()
        points = points[len(names) :]
    return traits, log_ratio


def _replay(body: Body, traits: dict[str, np.ndarray], chart: Chart) -> np.ndarray:
    """Give `body` the chart's doses, and return the log-likelihood of all that was seen."""

    def by_lane(values: np.ndarray) -> np.ndarray:
        return values.T.repeat(len(body) // len(chart), 1)

    day = by_lane(chart.day)
    dose = by_lane(chart.dose)
    ada = by_lane(chart.ada)
    trough = by_lane(chart.trough)
    biomarker = by_lane(chart.biomarker)
    total = _log_density(biomarker[0], body.biomarker, model.BIOMARKER_CV)
    for k in range(chart.visit[0]):
        flare = traits.get(f"flare_{k}", 0.0)
        body.interval(dose[k], day[k + 1] - day[k], ada[k], traits[f"kappa_{k}"], flare)
        level = np.maximum(body.trough, _LEAST_TROUGH)
        total += _trough_evidence(trough[k + 1], level) + _antibody_evidence(ada[k], ada[k + 1], level)
        total += _log_density(biomarker[k + 1], body.biomarker, model.BIOMARKER_CV)
    return total


def _trough_evidence(measured: np.ndarray, true: np.ndarray) -> np.ndarray:
    evidence = _log_density(measured, true, model.TROUGH_CV)
    flagged = measured == 0
    limit_in_sds = (model.LLOQ / true[flagged] - 1) / model.TROUGH_CV
    evidence[flagged] = -censored_terms(upper=limit_in_sds).loss
    return evidence


def _antibody_evidence(before: np.ndarray, after: np.ndarray, trough: np.ndarray) -> np.ndarray:
    """Antibodies never go, so a patient who had them before tells nothing."""
    risk = np.maximum(model.conversion_risk(trough), _LEAST_RISK)
    return (1 - before) * np.log(np.where(after, risk, 1 - risk))


def _log_density(measured: np.ndarray, true: np.ndarray, cv: float) -> np.ndarray:
    return -0.5 * ((measured / true - 1) / cv) ** 2 - np.log(true)


def _thin(log_weight: np.ndarray, key: np.ndarray, draws: int) -> np.ndarray:
    """The lanes of each patient's candidates at evenly spaced weighted quantiles of `key`."""
    count, size = log_weight.shape
    order = key.reshape(count, size).argsort(1, kind="stable") + size * np.arange(count)[:, None]
    weight = np.exp(log_weight - log_weight.max(1, keepdims=True))
    mass = weight.take(order).cumsum(1)
    drawn_so_far = np.rint(draws * mass / mass[:, -1:]).astype(int)
    copies = np.diff(drawn_so_far, prepend=0)
    return order.ravel().repeat(copies.ravel())
