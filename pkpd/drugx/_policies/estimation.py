"""From a chart to a picture of the patient, with `pkpd.estimate`: first the PK, and then the PD."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

import pkpd
from pkpd.drugx._clinic import model
from pkpd.drugx._clinic.body import Body
from pkpd.drugx._clinic.chart import Chart
from pkpd.drugx._clinic.model import INFUSION, LLOQ

if TYPE_CHECKING:
    import pandas as pd

_EVID_OBSERVATION = 0
_EVID_DOSE = 1
_EVID_OTHER = 2


class FittedEffects(NamedTuple):
    """One model's random effects: their names, mode (patient, effect) and covariance.

    The effects of past intervals, if they were fitted, are named like "kappa_0".
    """

    names: tuple[str, ...]
    mode: np.ndarray
    covariance: np.ndarray

    def by_name(self) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self.mode.T, strict=True))

    def of(self, patients: slice) -> Self:
        return self._replace(mode=self.mode[patients], covariance=self.covariance[patients])


def most_likely(chart: Chart) -> Body:
    """As MAP-Bayes sees them now: no variation between intervals, and flagged troughs dropped."""
    traits = chart.covariates()
    for effects in fit(chart, complete=False):
        traits |= effects.by_name()
    body = Body(traits, chart.ic50)
    for k in range(chart.visit[0]):
        body.interval(chart.dose[:, k], chart.day[:, k + 1] - chart.day[:, k], chart.ada[:, k])
    return body


def fit(chart: Chart, *, complete: bool) -> tuple[FittedEffects, FittedEffects]:
    """The PK and the PD. A `complete` fit has each interval's effects, and censors flagged troughs."""
    visit = int(chart.visit[0])
    kappa_sd = model.KAPPA_SD if complete else 0.0
    flare_sd = model.FLARE_SD if complete and chart.flares else 0.0
    kinetics = _estimate(model.pk, _drug_records(chart, censor=complete), visit, kappa_sd)
    records = _biomarker_records(chart, _averages(chart, kinetics))
    return kinetics, _estimate(model.pd, records, visit, flare_sd, IC50=chart.ic50)


def _estimate(
    which: pkpd.Model, records: "pd.DataFrame", visit: int, interval_sd: float, **parameters: float
) -> FittedEffects:
    """`interval_sd` is that of the model's one effect that varies between intervals."""
    (varying,) = which.iov.names
    intervals = visit if interval_sd else 0
    omega = {varying: interval_sd**2 if intervals else 0.0}
    result = pkpd.estimate(which, records, parameters=parameters, omega=omega, starts=1, workers=1)
    names = (*which.omega.names, *(f"{varying}_{k}" for k in range(intervals)))
    mode = result.eta.to_numpy()
    if result.kappa is not None:
        mode = np.hstack([mode, result.kappa.to_numpy().reshape(-1, intervals)])
    return FittedEffects(names, mode, result.joint_covariance)


def _averages(chart: Chart, kinetics: FittedEffects) -> np.ndarray:
    """The fitted average concentration over the interval that ends at each visit, as (patient, visit)."""
    visit = int(chart.visit[0])
    effects = kinetics.by_name()
    body = Body(chart.covariates() | effects, chart.ic50)
    averages = np.zeros((len(chart), visit + 1))
    for k in range(visit):
        days = chart.day[:, k + 1] - chart.day[:, k]
        averages[:, k + 1] = body.interval(
            chart.dose[:, k], days, chart.ada[:, k], effects.get(f"kappa_{k}", 0.0)
        )
    return averages


def _drug_records(chart: Chart, censor: bool) -> "pd.DataFrame":
    """Two rows for each interval: its dose, and its trough. On day 0 there is only a dose of nothing."""
    row = np.arange(max(2 * chart.visit[0], 1))
    interval = row // 2
    is_dose = row % 2 == 0
    amount = is_dose * chart.dose[:, interval] * chart.WT[:, None]
    trough = chart.trough[:, interval + 1]
    sampled = ~is_dose & (censor | (trough > 0))
    columns = {
        "TIME": chart.day[:, (row + 1) // 2],
        "EVID": np.where(amount > 0, _EVID_DOSE, np.where(sampled, _EVID_OBSERVATION, _EVID_OTHER)),
        "AMT": amount,
        "RATE": amount / INFUSION,
        "DV": np.where(sampled, np.maximum(trough, LLOQ), np.nan),
        "CENS": (sampled & (trough == 0)).astype(int),
        "ADA": chart.ada[:, interval],
        "OCC": interval,
    }
    return _records(chart, columns)


def _biomarker_records(chart: Chart, averages: np.ndarray) -> "pd.DataFrame":
    """A row for each visit so far. The baseline shares the first interval's occasion."""
    visits = averages.shape[1]
    columns = {
        "TIME": chart.day[:, :visits],
        "DV": chart.biomarker[:, :visits],
        "CAVE": averages,
        "OCC": np.maximum(np.arange(visits) - 1, 0),
    }
    return _records(chart, columns)


def _records(chart: Chart, columns: Mapping[str, np.ndarray]) -> "pd.DataFrame":
    """A record table of `columns`, which broadcast to (patient, row), and the covariates."""
    import pandas as pd

    by_patient = {"ID": np.arange(len(chart)), **chart.covariates()}
    every = {**{name: values[:, None] for name, values in by_patient.items()}, **columns}
    shape = columns["TIME"].shape
    return pd.DataFrame({name: np.broadcast_to(values, shape).ravel() for name, values in every.items()})
