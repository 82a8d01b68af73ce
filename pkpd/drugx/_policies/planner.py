"""The policy that looks ahead over posterior draws.

Its constants are empirical, tuned on other patients than those of the results.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dosekit._runtime import checks
from pkpd.drugx._clinic import model
from pkpd.drugx._clinic.body import CENTRAL, PERIPHERAL, Body
from pkpd.drugx._clinic.chart import Chart
from pkpd.drugx._clinic.model import (
    ACTIONS,
    DAYS,
    DOSE,
    INDUCTION,
    INTERVALS,
    RATE,
    STOP,
    STOP_COST,
    TARGET,
    Values,
    action,
)
from pkpd.drugx._policies.belief import Belief, believe
from pkpd.drugx._policies.estimation import fit
from pkpd.drugx._policies.policy import Policy

_HELD = [action(*pair) for pair in ((2.5, 10), (2.5, 6), (2.5, 4), (5, 4), (7.5, 4), (10, 4), (15, 4))]
"""The regimens that stand for what may follow a decision: from the least drug to the most."""

_READINGS = np.linspace(-2, 2, 9)
"""What may be learnt of the biomarker, in SDs of its forecast."""

_NOISE = 0.6 * model.BIOMARKER_CV
"""Of that reading. It is finer than one measurement, since it stands for all that are to come."""

_RAMP = 20.0
"""The range of the biomarker over which being at target fades out."""

_LAST_DECISION_FACTOR = 4
"""On the number of draws."""

_MAX_DRAWS = 4096

_LANES = 2048
"""Draws at a time, over all patients, so that their futures fit in the cache."""


@dataclass(frozen=True)
class Planner(Policy):
    """Try every action on draws from the posterior, and take the one whose expected return is highest.

    What follows an action is valued by imagining the next measurements and, for each, taking the best of
    stopping and holding one regimen. So it is worth something to wait and see.

    Args:
        draws: For each patient and decision. The last decision, which has nothing to follow, takes more.
        steering: A bonus for a correct ending. At 0 the planner seeks the return alone.
    """

    draws: int = 64
    steering: float = 2.5
    batch: ClassVar[int] = 256

    def __post_init__(self) -> None:
        object.__setattr__(self, "draws", checks.count(self.draws, "draws", minimum=2, maximum=_MAX_DRAWS))
        checks.number(self.steering, "steering", minimum=0)

    def decide(self, chart: Chart) -> np.ndarray:
        return self.values(chart).argmax(1)

    def values(self, chart: Chart) -> np.ndarray:
        """The expected return with the bonus, as (patient, action). It is minus infinity if not tried."""
        estimates = fit(chart, complete=True)
        draws = self.draws * (_LAST_DECISION_FACTOR if chart.left[0] == 1 else 1)
        values = np.empty((len(chart), ACTIONS))
        size = max(_LANES // draws, 1)
        for start in range(0, len(chart), size):
            some = slice(start, start + size)
            charts = chart[some]
            belief = believe(charts, [estimate.of(some) for estimate in estimates], draws)
            values[some] = _Outlook(charts, belief, self.steering).values()
        return values


class _Outlook:
    """The futures of some patients. A lane is patient × draw. Arrays are (option, lane) unless it is said."""

    def __init__(self, chart: Chart, belief: Belief, steering: float) -> None:
        self.belief = belief
        self.steering = steering
        self.penalty = chart.penalty
        self.visit = int(chart.visit[0])
        self.later = int(chart.left[0]) - 1  # decisions after this one
        self.patients = len(chart)
        self.lanes = len(belief.ada)
        self.draws = self.lanes // self.patients
        self.stop_bonus = steering * (1 - _at_target(belief.ceiling))  # right only if out of reach

    def values(self) -> np.ndarray:
        """Of each action, as (patient, action)."""
        options = np.arange(STOP) if self.visit else model.INDUCTION_ACTIONS
        body, ada_chance = self._first(options)
        biomarker = body.biomarker.reshape(len(options), -1)
        rate = (RATE if self.visit else model.INDUCTION_RATE)[options, None]
        earned = model.reward(biomarker, rate, self.penalty)
        if self.later:
            total = self._mean(earned)
            total += self._afterwards(body, total, biomarker, ada_chance)
        else:
            total = self._mean(earned + self.steering * _at_target(biomarker))
        values = np.full((self.patients, ACTIONS), -np.inf)
        values[:, options] = total
        if self.visit:
            values[:, STOP] = self._mean(self.stop_bonus)[:, 0] - STOP_COST * (self.later + 1)
        return values

    def _mean(self, values: np.ndarray) -> np.ndarray:
        """Over each patient's draws, giving (patient, option)."""
        even = np.full((self.patients, self.draws, 1), 1 / self.draws)
        return _expected(values, even)[..., 0]

    def _first(self, options: np.ndarray) -> tuple[Body, np.ndarray]:
        """The bodies after each option, and the chance that they then have antibodies."""
        belief = self.belief
        ways = len(options)
        body = belief.body.copy(np.tile(np.arange(self.lanes), ways))
        ada = np.tile(belief.ada, ways)
        dose = DOSE[options].repeat(self.lanes)
        intervals = [DAYS[options].repeat(self.lanes)] if self.visit else INDUCTION
        for k, days in enumerate(intervals, self.visit):
            body.interval(dose, days, ada, np.tile(belief.kappa[k], ways), np.tile(belief.flare[k], ways))
            risk = model.conversion_risk(body.trough)
            chance = ada + (1 - ada) * risk
            ada = np.maximum(ada, np.tile(belief.luck[k], ways) < risk)
        return body, chance.reshape(ways, self.lanes)

    def _afterwards(
        self, body: Body, earned: np.ndarray, biomarker: np.ndarray, ada_chance: np.ndarray
    ) -> np.ndarray:
        """The value of the later decisions, new antibodies included: like `earned`, (patient, option)."""
        forecast = np.log(biomarker).mean(0).reshape(self.patients, self.draws)
        readings = _readings(forecast)
        unchanged = self._following(body, self.belief.ada, readings)
        # What antibodies would cost is measured once, after the option that looks best.
        best = (earned + unchanged).argmax(1)
        after_best = body.copy(best.repeat(self.draws) * self.lanes + np.arange(self.lanes))
        cost = unchanged[np.arange(self.patients), best, None] - self._following(after_best, 1.0, readings)
        return unchanged - cost * self._mean(ada_chance - self.belief.ada)

    def _following(self, body: Body, ada: Values, readings: np.ndarray) -> np.ndarray:
        """The value of the later decisions with antibodies fixed at `ada`, as (patient, option).

        For each reading it is that of the best plan: stop at once, hold a regimen to the end, or hold it and
        stop at the last decision.
        """
        belief = self.belief
        amounts = [body[name].reshape(-1, self.lanes) for name in ("CENTRAL", "PERIPHERAL")]
        responses = {days: _responses(belief, ada, days) for days in set(DAYS[_HELD])}
        present = body.effect()
        flares = np.tile(belief.flare[INTERVALS - self.later :], len(amounts[0]))
        stop_last = _expected(self.stop_bonus - STOP_COST, readings)
        best = stop_last - (self.later - 1) * STOP_COST * readings.sum(1)[:, None]
        for held in _HELD:
            by_central, by_peripheral, by_dose = responses[DAYS[held]]
            central, peripheral = amounts
            effect = present.copy()
            total: Values = 0.0
            for k, flare in enumerate(flares):
                central, peripheral, average = (
                    by_central * central + by_peripheral * peripheral + DOSE[held] * by_dose
                )
                effect.set(CAVE=average.ravel(), flare=flare)
                biomarker = effect.advance(DAYS[held])["biomarker"]
                earned = model.reward(biomarker, RATE[held], self.penalty)
                if k == self.later - 1:
                    best = np.maximum(best, total + stop_last)
                    earned += self.steering * _at_target(biomarker)
                total = total + _expected(earned, readings)
            best = np.maximum(best, total)
        return best.sum(2)


def _at_target(biomarker: np.ndarray) -> np.ndarray:
    """1 below the target and 0 above, with a ramp between so that a value does not jump with each draw."""
    return np.clip((TARGET + _RAMP / 2 - biomarker) / _RAMP, 0, 1)


def _readings(forecast: np.ndarray) -> np.ndarray:
    """The joint chance of each draw and each reading, as (patient, draw, reading), from ln(biomarker)."""
    forecast = forecast - forecast.mean(1, keepdims=True)
    spread = np.sqrt(forecast.var(1) + _NOISE**2)
    distance = ((forecast[..., None] - spread[:, None, None] * _READINGS) / _NOISE) ** 2
    likelihood = np.exp(0.5 * (distance.min(2, keepdims=True) - distance))
    return likelihood / (likelihood.sum(2, keepdims=True) * forecast.shape[1])


def _expected(values: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Sum over the draws of `chances` (patient, draw, reading), giving (patient, option, reading)."""
    by_patient = values.reshape(-1, *chances.shape[:2]).swapaxes(0, 1)
    return np.ascontiguousarray(by_patient) @ chances


def _responses(belief: Belief, ada: Values, days: float) -> np.ndarray:
    """The PK is linear, so three runs give every interval of this length.

    Returns (cause, effect, 1, lane). The causes are 1 mg in each compartment and a dose of 1 mg/kg, and the
    effects are the two amounts at the end and the average concentration.
    """
    effects = []
    for central, peripheral, dose in np.eye(3):
        body = belief.body.branch(1)
        body.inputs[:, CENTRAL] = central
        body.inputs[:, PERIPHERAL] = peripheral
        average = body.interval(dose, days, ada, belief.kappa[-1])
        effects.append([body["CENTRAL"], body["PERIPHERAL"], average])
    return np.array(effects)[:, :, None]
