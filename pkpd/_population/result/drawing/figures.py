"""The figures of a population fit, from its numbers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from plotly.graph_objects import Figure

from dosekit.errors import InputError
from pkpd._analysis.bins import time_after_dose
from pkpd._estimate.fit import Ids
from pkpd._model.endpoints import EndpointFamily
from pkpd._plots import diagnostics
from pkpd._plots.courses import FEW, MAX_PANELS
from pkpd._plots.profiles import profiles_figure
from pkpd._population.result import covariates
from pkpd._population.result.drawing import curves
from pkpd._population.result.estimates import FitNumbers
from pkpd._population.result.series import MeasuredSeries, chosen
from pkpd._population.result.summary import labels_of

MAX_EFFECT_PANELS = 150
_SHORT = 12  # characters: with its name, it fits beside a panel


def goodness(fit: FitNumbers, series: MeasuredSeries, log: bool, title: str = "") -> Figure:
    patients = fit._patients
    rows = fit.residuals()
    after_dose = time_after_dose(patients.records)[patients.data.rows]
    if not np.allclose(after_dose, rows["TIME"]):
        rows["TAD"] = after_dose
    rows = rows.iloc[series.rows]
    if not series.predicts_values:
        if rows["NPDE"].isna().all():
            raise InputError(f"{series.name} has no residuals. Judge it by a visual predictive check.")
        rows = rows.drop(columns=["PRED", "IPRED"])
    return diagnostics.goodness_figure(rows, log and series.family == EndpointFamily.NORMAL, title)


def varying_effects(fit: FitNumbers) -> pd.DataFrame:
    """The modes, by ID, of the patients who have measurements."""
    names = [name for name in fit.omega.names if fit.omega[name]]
    if not names:
        raise InputError(f"{fit.model.name} has no random effects between patients.")
    return fit.eta.loc[fit._patients.data.counts > 0, names].rename(
        columns=lambda name: effect_title(fit, name)
    )


def effect_title(fit: FitNumbers, name: str) -> str:
    """Its name, and its label if it has a short one."""
    label = labels_of(fit._found.spec).get(name)
    return f"{name} ({label})" if label and len(label) <= _SHORT else name


def effects(fit: FitNumbers, names: str | Sequence[str] | None, title: str = "") -> Figure:
    eta = varying_effects(fit)
    columns = covariates.baselines(fit._patients, names).loc[eta.index]
    if names is None:
        columns = columns.iloc[:, : MAX_EFFECT_PANELS // eta.shape[1]]
    if columns.empty:
        raise InputError("The records have no covariate that differs between the patients.")
    if (count := columns.shape[1] * eta.shape[1]) > MAX_EFFECT_PANELS:
        raise InputError(f"covariates asks for {count:,} panels, and the limit is {MAX_EFFECT_PANELS}.")
    return diagnostics.effects_figure(eta, columns, title)


def profiles(fit: FitNumbers, output: str | None, ids: Ids, log: bool) -> Figure:
    patients = fit._patients
    if output is not None and output not in patients.outputs and output in patients.spec.quantities:
        series = MeasuredSeries(output, output, np.empty(0, int), EndpointFamily.NORMAL)
    else:
        series = chosen(fit._series, output)
    owners = patients.periods.patients
    if ids is not None:
        wanted = patients.records.positions(ids, "The fit has")[: MAX_PANELS + 1]
        periods = np.concatenate([np.flatnonzero(owners == patient) for patient in wanted])
    else:
        periods = np.unique(
            curves.periods_of(patients, series) if len(series.rows) else np.arange(len(owners))
        )[:FEW]
    if len(periods) > MAX_PANELS:
        raise InputError(f"ids asks for more than {MAX_PANELS} panels. The fit's report shows every patient.")
    title = (
        f"{fit.model.name}: {series.name} in {len(np.unique(owners[periods])):,} of {len(fit.ids):,} patients"
    )
    return profiles_figure(list(curves.profiles(fit._weighted, series, periods)), series.output, log, title)
