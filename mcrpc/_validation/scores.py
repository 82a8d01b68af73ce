"""How well risks rank patients: AUC, AUPRC and the challenge's scoring."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dosekit._native import ffi, lib
from dosekit._runtime.checks import count
from dosekit._runtime.parallel import VECTOR_WIDTH
from dosekit._runtime.pointers import c_array
from dosekit._runtime.progress import Progress
from dosekit._stats.resampling import Rng, resample
from dosekit.errors import InputError

AUC = 0
AUPRC = 1
"""Positions among the scores."""

_BATCH_RESAMPLES = 64
_BATCH_WEIGHTS = 1 << 22
"""The most resamples that one pass scores side by side, and the most weights that it holds: 32 MB."""

_DECISIVE = 3
"""The challenge counts a Bayes factor up to this as a tie."""


class RiskOrder:
    """Patients sorted by risk within each fold, once, so that AUC and AUPRC are quick under any weights.

    `risk` and `fold` are (repeat, patient); a NaN risk leaves the patient out. With `cohort`, the AUC counts
    only pairs of patients from one cohort, and there is no AUPRC.
    """

    def __init__(
        self, outcome: np.ndarray, risk: np.ndarray, fold: np.ndarray, cohort: np.ndarray | None = None
    ) -> None:
        repeat, patient = np.nonzero(~np.isnan(risk))
        part = np.unique(repeat * (fold.max() + 1) + fold[repeat, patient], return_inverse=True)[1]
        block = part if cohort is None else part * (cohort.max() + 1) + cohort[patient]
        risk = risk[repeat, patient]
        order = np.lexsort((-risk, block))
        self._patient = patient[order].astype(np.uint32)
        self._part = part[order].astype(np.uint32)
        self._outcome = outcome[self._patient].astype(np.uint8)
        self._ends = np.zeros(len(order), np.uint8)
        self._ends[_is_last(risk[order])] = lib.DK_TIE_ENDS
        self._ends[_is_last(block[order])] = lib.DK_BLOCK_ENDS
        self._within_cohorts = cohort is not None
        self._patients = len(outcome)

    def by_fold(self, weights: np.ndarray | None = None) -> np.ndarray:
        """AUC and AUPRC, (2, resample, fold), for `weights` (patient, resample). NaN without both classes."""
        weights = np.ones((self._patients, 1)) if weights is None else np.ascontiguousarray(weights, float)
        parts = int(self._part[-1]) + 1
        resamples = weights.shape[1]
        entries: list[np.ndarray] = [self._patient, self._part, self._outcome, self._ends]
        ranked = ffi.new("dk_ranking *", (len(self._part), parts, *map(c_array, entries)))
        areas = np.zeros((2, parts, resamples))
        totals = np.zeros(areas.shape)
        scratch = np.zeros((4, resamples))
        lib.dk_ranked_areas(
            ranked,
            c_array(weights),
            resamples,
            c_array(areas),
            c_array(totals),
            c_array(scratch),
            VECTOR_WIDTH,
        )
        if self._within_cohorts:
            areas[AUPRC] = np.nan
        return areas.transpose(0, 2, 1)


def _is_last(values: np.ndarray) -> np.ndarray:
    """Whether each value ends a run of equal ones."""
    return np.append(values[1:] != values[:-1], True)


def bootstrap_by_weights(
    score: Callable[[np.ndarray], np.ndarray], person: np.ndarray, resamples: int, rng: np.random.Generator
) -> np.ndarray:
    """Scores, (..., resample), when people are resampled. `score` gets each row's draws, (row, resample)."""
    people = person.max() + 1

    def statistic(drawn: np.ndarray, axis: int) -> np.ndarray:
        counts = np.array([np.bincount(one, minlength=people) for one in np.atleast_2d(drawn)], float)
        scores = score(np.ascontiguousarray(counts.T[person]))
        bar.advance(len(counts))
        return scores if drawn.ndim > 1 else scores[..., 0]

    batch = int(np.clip(_BATCH_WEIGHTS // len(person), 1, _BATCH_RESAMPLES))
    with Progress("Resampling", resamples) as bar:
        return resample(np.arange(people), statistic, resamples, rng, batch)


def ranking(outcome: np.ndarray, risk: np.ndarray) -> RiskOrder:
    """The ranking of one set of risks, with no folds."""
    return RiskOrder(outcome, risk[None], np.zeros((1, len(risk)), int))


class ChallengeScore(NamedTuple):
    """The DREAM challenge's measures. The last two are None without a rival."""

    auprc: float
    p_value: float
    bayes_factor: float | None
    tie: bool | None


def challenge_score(
    outcome: ArrayLike, risk: ArrayLike, rival: ArrayLike | None = None, *, draws: int = 5000, rng: Rng = 0
) -> ChallengeScore:
    """Average precision, and its p value against `draws` random predictions.

    Against a `rival`'s risks, the Bayes factor is wins over losses in `draws` paired resamples,
    and the two tie unless one side wins more than three times as often. Unknown outcomes are left out.
    """
    y = np.asarray(outcome, dtype=float)
    entries = [np.asarray(entry, dtype=float) for entry in (risk, rival) if entry is not None]
    if y.ndim != 1 or any(entry.shape != y.shape or not np.isfinite(entry).all() for entry in entries):
        raise InputError("outcome, risk and rival need one value a patient, and every risk must be finite.")
    known = ~np.isnan(y)
    y = y[known]
    if set(np.unique(y)) != {0, 1}:
        raise InputError("outcome must be 0 or 1, with at least one patient of each.")
    draws = count(draws, "draws", maximum=1_000_000)
    generator = np.random.default_rng(rng)
    rankings = [ranking(y, entry[known]) for entry in entries]
    auprc = rankings[0].by_fold()[AUPRC].item()
    as_good = sum(_random_auprc(len(y), int(y.sum()), generator) >= auprc for _ in range(draws))
    p_value = (1 + as_good) / (1 + draws)
    if rival is None:
        return ChallengeScore(auprc, p_value, None, None)

    def lead(weights: np.ndarray) -> np.ndarray:
        ours, theirs = (entry.by_fold(weights)[AUPRC, :, 0] for entry in rankings)
        return ours - theirs

    factor = _bayes_factor(bootstrap_by_weights(lead, np.arange(len(y)), draws, generator))
    return ChallengeScore(auprc, p_value, factor, 1 / _DECISIVE <= factor <= _DECISIVE)


def _random_auprc(patients: int, events: int, rng: np.random.Generator) -> float:
    """The average precision of a random order, which depends only on the places that the events take."""
    places = 1 + np.sort(rng.choice(patients, events, replace=False, shuffle=False))
    return float(np.mean(np.arange(1, events + 1) / places))


def _bayes_factor(leads: np.ndarray) -> float:
    wins = np.count_nonzero(leads > 0)
    losses = np.count_nonzero(leads < 0)
    if losses:
        return float(wins / losses)
    return np.inf if wins else 1.0
