"""The report of a population fit."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dosekit._app.report import Report
from dosekit._runtime.progress import track
from dosekit.errors import DosekitError, InputError
from pkpd._analysis.vpc import VPC, vpc
from pkpd._design.schedules import in_given_order
from pkpd._design.uncertainty import UncertaintyLike
from pkpd._model.endpoints import EndpointFamily
from pkpd._plots import diagnostics
from pkpd._plots.grid import MAX_POINTS
from pkpd._plots.profiles import tile
from pkpd._population.result.bootstrap import Bootstrap
from pkpd._population.result.drawing import curves, figures
from pkpd._population.result.estimates import FitNumbers
from pkpd._population.result.series import MeasuredSeries
from pkpd._records.records import Records

MAX_PROFILES = 10_000
"""Over all outputs. They take about 12 MB."""
MAX_OUTPUTS = 8
"""The most whose plots are drawn."""
STRONG = 0.5
"""Correlations between estimates are listed from this size up."""

_UNLIKE_DV = {EndpointFamily.LIKELIHOOD: "likelihood", EndpointFamily.EVENT: "hazard"}
_VPC_VALUES = 5_000_000
"""About the most values that a VPC simulates. With all that it derives from them, they take 300 MB."""
_VPC_REPLICATES = (100, 500)
_SPREAD_OF_PREDICTIONS = 0.1
"""A VPC is corrected if, at one time, population predictions differ by more than this share of their size."""


def fit_page(
    fit: FitNumbers,
    *,
    log: bool = False,
    uncertainty: UncertaintyLike = None,
    source: str | None = None,
    remarks: Sequence[str] = (),
) -> Report:
    """`source` names the data. A part that cannot be made leaves its reason, and never stops the rest."""
    size = f"{len(fit.ids):,} patients and {fit.observations:,} measurements"
    page = Report(
        fit.model.name + (f" fitted to {source}" if source else ""),
        f"A population fit by {fit._method_name}, of {size}",
    )
    page.key_figures(
        {
            "Result": fit._verdict,
            "Objective": fit._objective_text,
            "AIC": f"{fit.aic:,.1f}",
            "BIC": f"{fit.bic:,.1f}",
        }
    )
    for remark in remarks:
        page.text(remark)
    if fit.problems:
        page.section("Problems")
    for problem in fit.problems:
        page.text(problem.message)
    _add_estimates(page, fit, uncertainty)
    outputs = fit._series[:MAX_OUTPUTS]
    if len(outputs) < len(fit._series):
        page.text(f"The plots are of the first {MAX_OUTPUTS} measured outputs.")
    sections = {
        "Goodness of fit": lambda: _add_goodness(page, fit, outputs, log),
        "Random effects": lambda: _add_effects(page, fit),
        "Covariate effects": lambda: _add_forest(page, fit, uncertainty),
        "Visual predictive check": lambda: _add_checks(page, fit, outputs, log),
        "Patients' profiles": lambda: _add_profiles(page, fit, outputs, log),
    }
    for title, add in track(sections.items(), "Writing the report"):
        with _excused(page.section(title)):
            add()
    return page


@contextlib.contextmanager
def _excused(page: Report) -> Iterator[None]:
    try:
        yield
    except DosekitError as reason:
        page.text(f"Not shown: {reason}")


def _add_estimates(page: Report, fit: FitNumbers, uncertainty: UncertaintyLike) -> None:
    headers = {"name": "Name", "se": "SE", "rse": "RSE", "low": "2.5%", "high": "97.5%"}
    table = fit.to_frame().reset_index().rename(columns=lambda name: headers.get(name, name.capitalize()))
    kind = fit._found.question.covariance
    caption = f"Standard errors are from the {kind} matrix." if kind else "No standard errors were asked for."
    page.section("Estimates").table(table, caption, formats={"RSE": ".1%"}, max_rows=len(table))
    if isinstance(uncertainty, Bootstrap):
        table = (
            uncertainty.to_frame()
            .reset_index()
            .rename(columns=lambda name: headers.get(name, name.capitalize()))
        )
        caption = f"Bootstrap: {len(uncertainty.estimates):,} of {len(uncertainty):,} replicates are usable."
        page.table(
            table,
            " ".join([caption, *(f"{line}." for line in uncertainty._problem_lines())]),
            formats={"RSE": ".1%"},
        )
    correlations = fit.correlations
    rows, columns = np.nonzero(np.triu(abs(correlations.to_numpy()) >= STRONG, 1))
    if len(rows):
        names = correlations.index
        pairs = pd.DataFrame(
            {
                "Estimate": names[rows],
                "With": names[columns],
                "Correlation": correlations.to_numpy()[rows, columns],
            }
        )
        strongest = pairs.sort_values("Correlation", key=abs, ascending=False, ignore_index=True)
        page.table(
            strongest,
            f"Estimates that correlate by {STRONG} or more.",
            formats={"Correlation": ".2f"},
            max_rows=20,
        )


def _add_goodness(page: Report, fit: FitNumbers, outputs: list[MeasuredSeries], log: bool) -> None:
    for series in outputs:
        own = fit._weighted.individual.iloc[series.rows]
        notes = ["Red lines are local regressions."]
        if series.family == EndpointFamily.NORMAL and own["IWRES"].notna().any():
            notes.append(f"The residual shrinkage is {1 - np.sqrt(np.square(own['IWRES']).mean()):.0%}.")
        if censored := np.count_nonzero(own["CENS"]):
            notes.append(f"{censored:,} censored values show only in NPDE.")
        if len(own) > MAX_POINTS:
            notes.append(f"{MAX_POINTS:,} of {len(own):,} measurements are drawn, and the trends are of all.")
        with _excused(page):
            page.figure(figures.goodness(fit, series, log, series.name), " ".join(notes))


def _add_effects(page: Report, fit: FitNumbers) -> None:
    if len(fit.classes.columns) > 1:
        shares = {
            "Mean probability": fit.classes.mean(),
            "Patients": fit.classes.idxmax(axis=1).value_counts(),
        }
        table = pd.DataFrame(shares).fillna(0).astype({"Patients": int}).rename_axis("Class")
        page.table(
            table,
            "Each patient is counted in their most probable class.",
            formats={"Mean probability": ".1%"},
        )
    shrinkage = pd.DataFrame({"Shrinkage": fit.shrinkage, "EBV shrinkage": fit.ebv_shrinkage}).rename_axis(
        "Effect"
    )
    if len(shrinkage):
        shrinkage = shrinkage.rename(index=lambda name: figures.effect_title(fit, name))
        caption = "Above about 30%, the plots below can hide a relation or invent one."
        page.table(shrinkage, caption, formats=dict.fromkeys(shrinkage, ".1%"))
    eta = figures.varying_effects(fit)
    modes = {name: eta[name].dropna().to_numpy() for name in eta}
    sds = {figures.effect_title(fit, name): np.sqrt(x) for name in fit.omega.names if (x := fit.omega[name])}
    page.figure(
        diagnostics.normality_figure(modes, sds),
        "The dashed line is the distribution that the model assumes.",
    )
    caption = (
        "Effects against covariates, as at each patient's start. A trend is an effect that the model lacks."
    )
    page.figure(figures.effects(fit, None), caption)


def _add_forest(page: Report, fit: FitNumbers, uncertainty: UncertaintyLike) -> None:
    effects = fit.covariate_effects(uncertainty=uncertainty)
    bars = (
        "Bars are 95% intervals."
        if effects["low"].notna().any()
        else "Without a covariance there are no intervals."
    )
    caption = (
        "A typical patient with one covariate changed, on the doses and records of one real patient. "
        f"A continuous covariate is at its 5th and 95th percentiles, against its median. "
        f"{bars} Ratios from 0.8 to 1.25 are shaded."
    )
    page.figure(diagnostics.forest_figure(effects), caption)


def _add_checks(page: Report, fit: FitNumbers, outputs: list[MeasuredSeries], log: bool) -> None:
    records = fit._patients.records
    replicates = int(np.clip(_VPC_VALUES // len(records), *_VPC_REPLICATES))
    remark = ""
    if (share := _VPC_VALUES / replicates / len(records)) < 1:
        drawn = np.random.default_rng(0).permutation(len(fit.ids))[: math.ceil(share * len(fit.ids))]
        records = Records.of(records.frame[in_given_order(records, np.isin(records.patient, drawn))])
        remark = f" These are {len(drawn):,} of the patients, drawn at random."
    run = functools.partial(vpc, fit.model, records, replicates=replicates, rng=0, **fit._patients.settings)
    for output in dict.fromkeys(series.output for series in outputs):
        with _excused(page):
            check = _check(fit, next(series for series in outputs if series.output == output), run)
            for group in dict.fromkeys(check.table.get("group", [""])):
                name = f"{output}, {group}," if group else output
                caption = f"The measurements of {name} beside {replicates:,} simulated studies.{remark}"
                page.figure(_of_group(check, group).plot(log=log), caption)


def _check(fit: FitNumbers, series: MeasuredSeries, run: Callable[..., VPC]) -> VPC:
    """Of a series' whole output, corrected for the predictions where doses or covariates spread them."""
    check = functools.partial(run, output=series.output, by=series.selector)
    rows = fit._weighted.individual.iloc[series.rows]
    by_time = rows["PRED"].groupby(rows["TIME"].to_numpy())
    spread = (by_time.std() / by_time.mean().abs()).mean()
    if not rows["CENS"].any() and not spread < _SPREAD_OF_PREDICTIONS:
        with contextlib.suppress(InputError):  # not every output can be corrected
            return check(corrected=True)
    return check()


def _of_group(check: VPC, group: str) -> VPC:
    """Endpoints have units of their own, and so cannot share an axis as groups do."""
    tables = {name: x for name, x in vars(check).items() if isinstance(x, pd.DataFrame) and "group" in x}
    return replace(check, **{name: x[x["group"] == group] for name, x in tables.items()})


def _add_profiles(page: Report, fit: FitNumbers, outputs: list[MeasuredSeries], log: bool) -> None:
    patients = fit._patients
    room = MAX_PROFILES // len(outputs)
    for series in outputs:
        periods = np.unique(curves.periods_of(patients, series))
        caption = f"{series.name} over time: IPRED is solid, PRED is dotted, and a cross is a censored value."
        if not series.predicts_values:
            caption = (
                f"{series.name} over time: the curves are its {_UNLIKE_DV[series.family]}, and the dots DV."
            )
        if len(periods) > room:
            caption += f" These are the {room:,} worst fits of {len(periods):,}. plot(ids=) draws any other."
            misfit = _misfit(fit)[patients.periods.patients[periods]]
            periods = np.sort(periods[np.argsort(-misfit, kind="stable")[:room]])
        on_log = log and series.family == EndpointFamily.NORMAL
        page.text(caption).gallery([tile(x, on_log) for x in curves.profiles(fit._weighted, series, periods)])


def _misfit(fit: FitNumbers) -> np.ndarray:
    """Each patient's mean squared CWRES."""
    patients = fit._patients
    squares = np.nan_to_num(fit._weighted.marginal["CWRES"]) ** 2
    return np.bincount(patients.owners, squares, len(fit.ids)) / np.maximum(patients.data.counts, 1)
