"""`dosekit pkpd fit`."""

import math
import tempfile
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import pkpd
from dosekit import tables
from dosekit._app import storage
from dosekit._app.cli import assignments, check_files
from dosekit.errors import DosekitError, InputError, check_names
from pkpd._design.uncertainty import entry_key
from pkpd._population.result.replicates import MAX_REPLICATES
from pkpd._population.result.saving import SUFFIX
from pkpd.cli import _options as options
from pkpd.cli._model_file import ModelFile

NOT_CONVERGED = 3
"""The exit status of a fit that was finished and written, but has problems."""


def fit(
    model: options.ModelSource,
    records: options.RecordFile = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="The table of estimates. By default MODEL-RECORDS-fit.csv."),
    ] = None,
    report: options.Page = None,
    save: Annotated[
        Path | None, typer.Option(help="The saved fit, an .npz file. By default, beside the table.")
    ] = None,
    residuals: Annotated[Path | None, typer.Option(help="A table to write the residuals to.")] = None,
    name: options.ModelName = None,
    method: Annotated[
        str | None,
        typer.Option(
            help="fo, foce, focei, laplace, saem or imp. By default the file's, or else focei or laplace."
        ),
    ] = None,
    values: options.Set = None,
    omega: options.Omega = None,
    fixed: Annotated[
        list[str] | None,
        typer.Option(
            "--fixed", "--fix", metavar="NAME", help="A parameter or variance to hold. May be repeated."
        ),
    ] = None,
    bounds: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=LOW..HIGH", help="As in F=0..1 or LAG=0.. and so on. May be repeated."),
    ] = None,
    covariance: Annotated[
        str | None, typer.Option(help="What standard errors come from: sandwich (the default), R, S or none.")
    ] = None,
    max_iterations: Annotated[
        int | None, typer.Option(min=0, help="The search's limit. With 0, the model is only evaluated.")
    ] = None,
    samples: Annotated[
        int | None, typer.Option(min=1, help="For saem and imp, the draws of each patient.")
    ] = None,
    bootstrap: Annotated[
        int | None,
        typer.Option(
            min=2, max=MAX_REPLICATES, help="Fit this many resamples too, and write them beside the table."
        ),
    ] = None,
    stratify: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Keep the size of its groups in each resample.")
    ] = None,
    seed: options.Seed = 1,
    workers: Annotated[int | None, typer.Option(min=1, help="The most threads.")] = None,
    occasions: options.Occasions = None,
    log: options.Log = False,
    carry: options.Carry = None,
    columns: options.Columns = None,
    individual: options.Individual = None,
    dayfirst: options.Dayfirst = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Estimate a model's parameters and variances, and write a table, the saved fit and a report.

    The exit status is 0 if the fit converged, 3 if it has problems but was written, and 1 on an error.
    """
    from pkpd._population.result.drawing.page import fit_page

    if stratify and not bootstrap:
        raise InputError("--stratify applies to resamples. Add --bootstrap.")
    source = ModelFile(model, name, records, to_fit=True)
    stem = "-".join([*(Path(path).stem for path in (model, records) if path), "fit"])
    out, report = options.destinations(out or _table_beside(save, report), report, stem, *source.inputs)
    save = save or out.with_suffix(SUFFIX)
    resamples = out.with_stem(f"{out.stem}-bootstrap") if bootstrap else None
    _check_others(source, [out, report], save, [residuals, resamples])
    study = source.study(columns, dayfirst, decimal, sheet)
    groups = options.listed_names(stratify)
    check_names(
        [column for column in groups if not study.has(column)], study.frame.columns, "column in --stratify:"
    )
    settings: dict[str, Any] = {
        "method": method,
        "fixed": _listed_estimates(fixed) or None,
        "bounds": _bounds(bounds) or None,
        "covariance": covariance,
        "max_iterations": max_iterations,
        "individual": source.individual(individual) or None,
        "carry": carry,
        "occasions": occasions,
        "workers": workers,
        "samples": samples,
        "rng": seed,
    }
    settings = {key: value for key, value in settings.items() if value is not None}
    if covariance and covariance.lower() == "none":
        settings["covariance"] = None
    start, stated = source.to_fit(method)
    start = start.with_values(assignments(values), assignments(omega, "--omega"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pkpd.ConvergenceWarning)  # the result says the same
        result = pkpd.fit_population(start, study, **{**stated, **settings})

    # From here on, whatever fails must not cost the fit.
    _keep(result, save)
    typer.echo(f"{result!r}\n")
    tables.write_table(result.to_frame(), out)
    written = [out, save]
    remarks = source.comparison(result.model)
    for remark in remarks:
        typer.echo(remark)
    resampled = None
    if bootstrap and resamples:
        resampled = pkpd.bootstrap(result, bootstrap, stratify=groups, rng=seed, workers=workers)
        tables.write_table(resampled.table, resamples)
        written.append(resamples)
        typer.echo(f"{resampled!r}\n")
    if residuals:
        tables.write_table(result.residuals(), residuals)
        written.append(residuals)
    fit_page(result, log=log, uncertainty=resampled, source=source.data_name, remarks=remarks).write(report)
    typer.echo(f"Wrote {', '.join(map(str, written))} and {report}")
    if not result.converged:
        raise typer.Exit(NOT_CONVERGED)


def _table_beside(save: Path | None, report: Path | None) -> Path | None:
    return save.with_suffix(".csv") if save and save.name and not report else None


def _check_others(source: ModelFile, checked: list[Path], save: Path, more_tables: list[Path | None]) -> None:
    """The files beyond the table and the page, before any work is done."""
    if save.suffix.lower() != SUFFIX:
        raise InputError(f"--save must end in {SUFFIX}, by which commands know a saved fit, unlike {save}.")
    storage.check_writable(save)
    for path in filter(None, more_tables):
        tables.check_table_path(path)
    for path in source.inputs:
        check_files(path, *checked, save, *more_tables)


def _listed_estimates(given: list[str] | None) -> list[str]:
    """As `options.listed_names`, but for the comma of cov(a,b)."""
    return [x for text in given or () for x in ([text] if entry_key(text) else options.listed_names([text]))]


def _bounds(given: list[str] | None) -> dict[str, tuple[float, float]]:
    bounds = {}
    for text in given or ():
        name, _, ends = (part.strip() for part in text.partition("="))
        try:
            low, high = ends.split("," if "," in ends else "..")
            pair = (float(low or -math.inf), float(high or math.inf))
        except ValueError:
            raise InputError(
                f"--bounds takes a name and its ends, as in F=0..1 or LAG=0.., not {text!r}."
            ) from None
        if name in bounds:
            raise InputError(f"--bounds gives {name} twice.")
        bounds[name] = pair
    return bounds


def _keep(result: pkpd.PopulationFit, path: Path) -> None:
    """Save a fit. If its folder has gone or its disk is full, show it, and try the temporary folder."""
    try:
        result.save(path)
    except (OSError, DosekitError) as error:
        typer.echo(f"{result!r}\n")
        spare = Path(tempfile.mkdtemp(prefix="dosekit-")) / path.name
        result.save(spare)
        raise InputError(f"The fit is in {spare}, because {path} could not be written: {error}") from error
