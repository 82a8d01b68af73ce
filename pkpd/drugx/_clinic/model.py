"""Drug X: its two models, the decisions that can be taken, and what they earn. Units are days, mg and L.

Every number here is the published study's.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

import pkpd
from dosekit.errors import InputError

Values: TypeAlias = np.ndarray | float
"""A number for each patient, or one for all."""


def log_sd(cv: float) -> float:
    """The SD of the logarithm of a log-normal variable with this coefficient of variation."""
    return math.sqrt(math.log1p(cv * cv))


IC50_CV = 0.9
SD = {"eta_cl": log_sd(0.3), "eta_v1": log_sd(0.2), "eta_base": log_sd(0.6), "eta_ic50": log_sd(IC50_CV)}
KAPPA_SD = log_sd(0.15)
FLARE_SD = log_sd(0.35)
TYPICAL_IC50 = 10.0

TROUGH_CV = 0.15
LLOQ = 0.5
BIOMARKER_CV = 0.25
LEAST_BIOMARKER = 1.0
"""That can be measured."""

TARGET = 200.0
MOST_DOUBLINGS = 3
"""Of the biomarker over the target, past which a decision costs no more."""
STOP_COST = 0.35
"""For each decision left."""
PENALTY = 0.05
"""The reward's λ: the price of 1 mg/kg/week."""

RISK_WITHOUT_DRUG = 0.12
_PROTECTION = 0.5
"""By how much each mg/L of trough lowers the logarithm of the risk of antibodies."""

INFUSION = 2 / 24
INDUCTION = (21.0, 21.0, 56.0)
"""The days after each of the induction doses."""
MAINTENANCE = 4
"""The decisions that follow."""
INTERVALS = len(INDUCTION) + MAINTENANCE
VISITS = INTERVALS + 1
DECISIONS = 1 + MAINTENANCE

DOSES = (2.5, 5.0, 7.5, 10.0, 12.5, 15.0)
WEEKS = (4, 6, 8, 10)
STOP = len(DOSES) * len(WEEKS)
"""The action that ends treatment."""
ACTIONS = STOP + 1
DOSE = np.repeat(DOSES, len(WEEKS))
"""By action, in mg/kg."""
DAYS = 7.0 * np.tile(WEEKS, len(DOSES))
RATE = 7 * DOSE / DAYS
"""By action, in mg/kg/week."""
INDUCTION_RATE = 7 * len(INDUCTION) * DOSE / sum(INDUCTION)
INDUCTION_ACTIONS = np.arange(0, STOP, len(WEEKS))
"""One for each dose."""
CEILING = int(RATE.argmax())
"""The action that gives the most drug."""


class Scenario(NamedTuple):
    """A population and a price of drug: what a network is trained for."""

    flares: bool = False
    ic50: float = TYPICAL_IC50
    penalty: float = PENALTY


@pkpd.model(omega={name: SD[name] ** 2 for name in ("eta_cl", "eta_v1")}, iov={"kappa": KAPPA_SD**2})
def pk(
    central: float,
    peripheral: float,
    *,
    CL: float = 0.3,
    V1: float = 3.2,
    Q: float = 0.5,
    V2: float = 2.0,
    WT: float,
    ALB: float,
    INF: float,
    ADA: float,
    kappa: float,
    eta_cl: float,
    eta_v1: float,
) -> pkpd.Equations:
    """Two compartments. An occasion is a dosing interval."""
    size = WT / 70
    cl = CL * size**0.75 * (4 / ALB) * (INF / 5) ** 0.1 * (1 + 0.8 * ADA) * np.exp(eta_cl + kappa)
    concentration = central / (V1 * size * np.exp(eta_v1))
    exchange = Q * size**0.75 * (concentration - peripheral / (V2 * size))
    return pkpd.Equations(
        ddt={"central": -cl * concentration - exchange, "peripheral": exchange},
        outputs={"concentration": concentration},
        error={"concentration": pkpd.Error(proportional_sd=TROUGH_CV, lloq=LLOQ)},
    )


@pkpd.model(omega={name: SD[name] ** 2 for name in ("eta_base", "eta_ic50")}, iov={"flare": 0.0})
def pd(
    level: float,
    *,
    BASE: float = 600.0,
    IC50: float = TYPICAL_IC50,
    KOUT: float = 0.04,
    INF: float,
    PLT: float,
    CAVE: float,
    flare: float,
    eta_base: float,
    eta_ic50: float,
) -> pkpd.Equations:
    """CAVE is the interval's average concentration. Flares are off unless given a variance."""
    base = BASE * (INF / 5) ** 0.3 * np.exp(eta_base)
    ic50 = IC50 * (PLT / 300) ** 0.4 * np.exp(eta_ic50)
    return pkpd.Equations(
        ddt={"level": KOUT * (base * np.exp(flare) * ic50 / (ic50 + CAVE) - level)},
        initial={"level": base},
        outputs={"biomarker": level},
        error={"biomarker": pkpd.Error(proportional_sd=BIOMARKER_CV)},
    )


def action(dose: float, weeks: int) -> int:
    """The action that gives `dose` mg/kg and books the next visit after `weeks`."""
    if dose not in DOSES or weeks not in WEEKS:
        raise InputError(
            f"The doses are {DOSES} mg/kg and the intervals {WEEKS} weeks, not {dose} and {weeks}."
        )
    return len(WEEKS) * DOSES.index(dose) + WEEKS.index(weeks)


def reward(biomarker: np.ndarray, rate: Values, penalty: float) -> np.ndarray:
    """What a decision earns, from the true biomarker at its end and its mg/kg/week."""
    doublings = np.log2(np.maximum(biomarker / TARGET, 1))
    return -np.minimum(doublings, MOST_DOUBLINGS) - penalty * rate


def conversion_risk(trough: np.ndarray) -> np.ndarray:
    """The chance of forming antibodies to the drug at the end of an interval."""
    return RISK_WITHOUT_DRUG * np.exp(-_PROTECTION * trough)
