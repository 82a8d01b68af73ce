"""`dosekit pkpd simulate`, `vpc` and `models`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import pkpd
from dosekit import tables
from dosekit._app.cli import assignments
from dosekit._app.report import Report
from dosekit._engine import Options
from dosekit.errors import InputError
from pkpd.cli import _options as options
from pkpd.cli._model_file import ModelFile, uncertainty_in

Plot = Annotated[Path | None, typer.Option(help="The HTML plot. By default, beside the table.")]


def simulate(
    model: options.ModelSource,
    records: options.RecordFile = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", help="The table: csv, tsv, xlsx or Parquet. By default RECORDS-simulated.csv."
        ),
    ] = None,
    plot: Plot = None,
    name: options.ModelName = None,
    values: options.Set = None,
    random: Annotated[bool, typer.Option("--random", help="Draw random effects and residual error.")] = False,
    replicates: Annotated[int | None, typer.Option(min=1, help="Draw them this many times over.")] = None,
    seed: options.Seed = 1,
    eta: Annotated[
        Path | None, typer.Option(help="A table of random effects by ID, to use as they are.")
    ] = None,
    omega: options.Omega = None,
    uncertainty: options.Uncertainty = None,
    occasions: options.Occasions = None,
    output: Annotated[
        list[str] | None, typer.Option(help="An output or compartment to report. By default, all outputs.")
    ] = None,
    rtol: Annotated[float, typer.Option(help="The solver's relative tolerance.")] = Options().rtol,
    max_steps: Annotated[int, typer.Option(help="The most steps between two events.")] = Options().max_steps,
    log: options.Log = False,
    carry: options.Carry = None,
    columns: options.Columns = None,
    individual: options.Individual = None,
    dayfirst: options.Dayfirst = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Run a model on a record file, and write the records with the model's outputs, and a plot.

    Unless you ask for random effects they are 0, so each output is NONMEM's PRED.
    """
    source = ModelFile(model, name, records)
    out, plot = options.destinations(out, plot, f"{source.stem}-simulated", *source.inputs, eta, uncertainty)
    random = random or replicates is not None
    if not random and (omega or uncertainty):
        raise InputError("--omega and --uncertainty apply to random draws. Add --random or --replicates.")
    chosen = source.model
    study = source.study(columns, dayfirst, decimal, sheet)
    effects = (*chosen.omega.names, *chosen.iov.names)
    run = pkpd.simulate_records(
        chosen,
        study,
        eta and tables.read_table(eta, expect=("ID", *effects), text=("ID",), decimal=decimal),
        parameters=assignments(values),
        omega=assignments(omega, "--omega") if random else dict.fromkeys(effects, 0.0),
        rng=seed,
        outputs=output or None,
        individual=source.individual(individual),
        carry=carry,
        occasions=occasions,
        replicates=replicates,
        uncertainty=uncertainty_in(uncertainty, decimal),
        rtol=rtol,
        max_steps=max_steps,
    )
    tables.write_table(run.to_frame(observed=random), out)

    kind = "Individual predictions" if eta else "Population predictions"
    if random:
        kind = "Random effects drawn"
    counted = f"{len(study.ids):,} patients, {len(study):,} records"
    if replicates:
        counted += f", {replicates:,} replicates"
    page = Report(f"{chosen.name} on {source.data_name}", f"{kind}: {counted}")
    for quantity in run.outputs:
        _add_plot(page.section(quantity), run, quantity, log)
    used = {**chosen.parameters, **assignments(values)}
    if used:
        shown = {"Parameter": list(used), "Value": [f"{x:.8g}" for x in used.values()]}
        page.section("Parameters").table(shown)
    page.write(plot)
    for remark in source.comparison():
        typer.echo(remark)
    typer.echo(f"{kind} of {', '.join(run.outputs)} by {chosen.name}: {counted}.\nWrote {out} and {plot}")


def _add_plot(page: Report, run: pkpd.RecordSimulation, output: str, log: bool) -> None:
    """The simulation does not depend on DV, so it stands even if the measurements cannot be placed."""
    try:
        page.figure(run.plot(output, log=log))
    except pkpd.RecordError as refusal:
        page.text(f"The plot leaves out the measurements. {refusal.__context__ or refusal}")
        page.figure(run.plot(output, log=log, measurements=False))


def vpc(
    model: options.ModelSource,
    records: options.RecordFile = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The table of percentiles. By default RECORDS-vpc.csv.")
    ] = None,
    plot: Plot = None,
    name: options.ModelName = None,
    values: options.Set = None,
    omega: options.Omega = None,
    output: Annotated[
        str | None, typer.Option(help="The output to check. By default, the first with an error.")
    ] = None,
    replicates: Annotated[int, typer.Option(min=2, help="How many studies to simulate.")] = 500,
    seed: options.Seed = 1,
    bins: Annotated[str, typer.Option(help="How many bins, or their edges, as in 0,2,8,24.")] = "8",
    x: Annotated[str, typer.Option(help="The column to bin by, or tad, the time after the dose.")] = "TIME",
    by: Annotated[str | None, typer.Option(help="A column whose groups are checked separately.")] = None,
    corrected: Annotated[bool, typer.Option("--corrected", help="Apply prediction correction.")] = False,
    uncertainty: options.Uncertainty = None,
    occasions: options.Occasions = None,
    log: options.Log = False,
    carry: options.Carry = None,
    columns: options.Columns = None,
    individual: options.Individual = None,
    dayfirst: options.Dayfirst = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Check a model against the measurements in a record file, by simulating the study many times."""
    source = ModelFile(model, name, records)
    out, plot = options.destinations(out, plot, f"{source.stem}-vpc", *source.inputs, uncertainty)
    try:
        edges = np.array(bins.split(","), float).squeeze()
    except ValueError:
        raise InputError(f"--bins takes a count, or edges such as 0,2,8,24, not {bins!r}.") from None
    chosen = source.model
    check = pkpd.vpc(
        chosen,
        source.study(columns, dayfirst, decimal, sheet),
        output=output,
        replicates=replicates,
        bins=edges,
        x=x,
        by=by,
        corrected=corrected,
        uncertainty=uncertainty_in(uncertainty, decimal),
        parameters=assignments(values),
        omega=assignments(omega, "--omega"),
        rng=seed,
        individual=source.individual(individual),
        carry=carry,
        occasions=occasions,
    )
    tables.write_table(check.table, out)
    page = Report(
        f"{chosen.name} on {source.data_name}", f"The measurements beside {replicates:,} simulated studies"
    )
    page.figure(check.plot(log=log)).table(check.table).write(plot)
    known = check.table.dropna()
    inside = known["observed"].between(known["low"], known["high"]).sum()
    typer.echo(f"{inside} of {len(known)} observed percentiles lie in their simulated 95% range.")
    typer.echo(f"Wrote {out} and {plot}")


def models(
    model: Annotated[str | None, typer.Argument(help="A library model or a model file to describe.")] = None,
    name: options.ModelName = None,
) -> None:
    """List the library's models, or describe one model."""
    if model is None:
        for entry in pkpd.library.__all__:
            description = getattr(pkpd.library, entry).__doc__ or ""
            summary = description.partition("\n")[0]
            typer.echo(f"{entry:<26}{summary}")
        return
    chosen = ModelFile(model, name).model
    typer.echo(f"{chosen!r}\n  outputs: {', '.join(chosen.outputs)}")
