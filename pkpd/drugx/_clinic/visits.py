"""The clinic's routine, as kernels: admit a patient, give the order, and see them at the interval's end.

An environment of one lane takes a step in a few of these calls, where NumPy would need a hundred.
Importing it loads Numba.
"""

import numpy as np

from dosekit._runtime.jit import checked_jit, subroutine
from pkpd.drugx._clinic import model
from pkpd.drugx._clinic.body import (
    ADA,
    AVERAGE,
    CENTRAL,
    DAYS,
    DOSE,
    FIRST_TRAIT,
    FLARE,
    KAPPA,
    LEVEL,
    PERIPHERAL,
    TROUGH,
)
from pkpd.drugx._clinic.columns import ChartArrays, PatientColumns, Truth
from pkpd.drugx._clinic.model import (
    BIOMARKER_CV,
    INDUCTION,
    INTERVALS,
    LEAST_BIOMARKER,
    LLOQ,
    RISK_WITHOUT_DRUG,
    STOP,
    STOP_COST,
    TROUGH_CV,
    VISITS,
)

_reward = subroutine(model.reward)
_conversion_risk = subroutine(model.conversion_risk)


@subroutine
def _measured_biomarker(biomarker: float, error: float) -> float:
    return max(biomarker * (1 + BIOMARKER_CV * error), LEAST_BIOMARKER)


@checked_jit
def admit(
    lanes: np.ndarray,
    baseline: np.ndarray,
    patients: PatientColumns,
    body: np.ndarray,
    chart: ChartArrays,
    truth: Truth,
) -> None:
    """Start the patients who are in some `lanes`, from each one's `baseline` biomarker."""
    for k, lane in enumerate(lanes):
        body[lane, CENTRAL] = 0
        body[lane, PERIPHERAL] = 0
        body[lane, LEVEL] = baseline[k]
        covariates = (patients.WT[lane], patients.ALB[lane], patients.INF[lane], patients.PLT[lane])
        effects = (
            patients.eta_cl[lane],
            patients.eta_v1[lane],
            patients.eta_base[lane],
            patients.eta_ic50[lane],
        )
        for column, trait in enumerate(covariates + effects):
            body[lane, FIRST_TRAIT + column] = trait

        chart.WT[lane], chart.ALB[lane], chart.INF[lane], chart.PLT[lane] = covariates
        chart.visit[lane] = 0
        for visit in range(VISITS):
            chart.day[lane, visit] = 0
            chart.ada[lane, visit] = 0
            chart.trough[lane, visit] = 0
            chart.biomarker[lane, visit] = 0
            chart.dose[lane, visit] = 0
            truth.biomarker[lane, visit] = np.nan
        chart.ada[lane, 0] = patients.ADA[lane]
        chart.biomarker[lane, 0] = _measured_biomarker(baseline[k], patients.biomarker_error[lane, 0])
        truth.biomarker[lane, 0] = baseline[k]
        truth.average[lane] = 0
        truth.stopped[lane] = False


@checked_jit
def decide(
    actions: np.ndarray,
    running: np.ndarray,
    visits: np.ndarray,
    stopped: np.ndarray,
    rewards: np.ndarray,
    lanes: np.ndarray,
) -> int:
    """Stop those who are to stop, and list the others in `lanes`. Returns how many those are."""
    treated = 0
    for lane in range(len(actions)):
        rewards[lane] = 0
        if not running[lane]:
            continue
        if actions[lane] == STOP and visits[lane] > 0:
            stopped[lane] = True
            rewards[lane] = -STOP_COST * (INTERVALS - visits[lane])
        else:
            lanes[treated] = lane
            treated += 1
    return treated


@checked_jit
def order(
    lanes: np.ndarray,
    actions: np.ndarray,
    visits: np.ndarray,
    ada: np.ndarray,
    kappa: np.ndarray,
    flare: np.ndarray,
    body: np.ndarray,
) -> None:
    """Say what holds in the next interval of each of some `lanes`."""
    for lane in lanes:
        visit = visits[lane]
        regimen = actions[lane] % STOP  # a stop at induction gives the lowest dose
        body[lane, DOSE] = model.DOSE[regimen]
        body[lane, DAYS] = INDUCTION[visit] if visit < len(INDUCTION) else model.DAYS[regimen]
        body[lane, ADA] = ada[lane, visit]
        body[lane, KAPPA] = kappa[lane, visit]
        body[lane, FLARE] = flare[lane, visit]


@checked_jit
def attend(
    lanes: np.ndarray,
    ends: np.ndarray,
    actions: np.ndarray,
    penalty: float,
    patients: PatientColumns,
    body: np.ndarray,
    chart: ChartArrays,
    truth: Truth,
    rewards: np.ndarray,
) -> int:
    """See some `lanes` at the interval's end. Returns how many are still in induction, and lists those."""
    inducing = 0
    for k, lane in enumerate(lanes):
        last = chart.visit[lane]
        visit = last + 1
        for state in range(DOSE):
            body[lane, state] = ends[k, state]
        biomarker = ends[k, LEVEL]
        trough = ends[k, TROUGH]
        truth.biomarker[lane, visit] = biomarker
        truth.average[lane] = ends[k, AVERAGE]

        luck = patients.luck[lane, last]
        converts = luck < RISK_WITHOUT_DRUG and luck < _conversion_risk(trough)
        measured = trough * (1 + TROUGH_CV * patients.trough_error[lane, visit])
        chart.visit[lane] = visit
        chart.dose[lane, last] = body[lane, DOSE]
        chart.day[lane, visit] = chart.day[lane, last] + body[lane, DAYS]
        chart.ada[lane, visit] = 1 if converts else chart.ada[lane, last]
        chart.trough[lane, visit] = measured if measured >= LLOQ else 0
        chart.biomarker[lane, visit] = _measured_biomarker(biomarker, patients.biomarker_error[lane, visit])

        if visit < len(INDUCTION):
            lanes[inducing] = lane
            inducing += 1
        else:
            rates = model.INDUCTION_RATE if visit == len(INDUCTION) else model.RATE
            rewards[lane] = _reward(biomarker, rates[actions[lane] % STOP], penalty)
    return inducing
