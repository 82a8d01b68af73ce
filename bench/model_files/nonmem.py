"""NONMEM runs with known results: `python -m bench.model_files.nonmem FOLDER [tables] [fits] [corpus]`.

FOLDER has three folders. In `nonmem`, each run has model.ctl, data.csv, usually model.ext, and expected.csv
with NONMEM's predictions and ETAs. In `fits`, each has model.ctl, data.csv and results.json. `corpus` has
control streams alone.
"""

import json
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import pkpd
from dosekit.errors import DosekitError

TOLERANCE = 2e-4
"""NONMEM's tables have five digits."""
FLOOR = 1e-3
"""A gap is relative to the value plus this share of the largest."""
OBJECTIVE_TOLERANCE = 1e-3
ERROR_TOLERANCE = 0.02
SAMPLING_TOLERANCE = 1.0
"""Two objectives by importance sampling each have a Monte Carlo error of some tenths."""
SAME_MINIMUM = 0.001
"""Standard errors are compared only if the objectives are this close."""


def gap(ours: pd.Series, theirs: pd.Series) -> float:
    return float((abs(ours - theirs) / (abs(theirs) + FLOOR * abs(theirs).max())).max(skipna=False))


def table_gaps(folder: Path) -> dict[str, float]:
    """Of each prediction, over the observations."""
    run = pkpd.read_nonmem(folder / "model.ctl")
    expected = pd.read_csv(folder / "expected.csv")
    etas = [name for name in expected if name.startswith("ETA")]
    first = (run.records["ID"] != run.records["ID"].shift()).to_numpy()
    table = run.table({name: expected.loc[first, name].to_numpy() for name in etas} or None)
    observed = expected["OBS"] == 1
    names = [name for name in expected if name not in ("LINE", "ID", "TIME", "OBS", *etas)]
    own = {name: table[name if name in table else "Y"] for name in names}
    return {name: gap(own[name][observed], expected[name][observed]) for name in names}


def check_tables(folder: Path) -> bool:
    folders = sorted(path.parent for path in folder.glob("nonmem/*/model.ctl"))
    matched = 0
    for each in folders:
        try:
            gaps = table_gaps(each)
        except DosekitError as error:
            print(f"{each.name:22} REFUSED {error}")
            continue
        matches = all(size <= TOLERANCE for size in gaps.values())
        matched += matches
        print(
            f"{each.name:22} {'ok     ' if matches else 'DIFFERS'}",
            *(f"{x} {size:.1e}" for x, size in gaps.items()),
        )
    print(f"{matched} of {len(folders)} runs match to {TOLERANCE:g}.\n")
    return matched >= len(folders) - 1


def by_name(values: dict) -> dict[str, float]:
    """An entry of results.json under our names, without what is fixed."""
    named = {f"THETA{k}": x for k, x in enumerate(values["theta"], 1)}
    for i, row in enumerate(values.get("sigma") or (), 1):
        named |= {f"SIGMA{i}_{j}": x for j, x in enumerate(row[:i], 1)}
    for i, row in enumerate(values.get("omega") or (), 1):
        named |= {f"var(ETA{i})" if i == j else f"cov(ETA{j},ETA{i})": x for j, x in enumerate(row[:i], 1)}
    return {name: x for name, x in named.items() if x is not None}


def at_estimates(folder: Path, known: dict) -> pkpd.PopulationFit:
    """The model, evaluated at NONMEM's final estimates."""
    lines = [("ITERATION", "-1000000000")]
    lines += [(f"THETA{k}", x) for k, x in enumerate(known["final"]["theta"], 1)]
    for name in ("sigma", "omega"):
        for i, row in enumerate(known["final"].get(name) or (), 1):
            lines += [(f"{name.upper()}({i},{j})", x) for j, x in enumerate(row[:i], 1)]
    with tempfile.TemporaryDirectory() as scratch:
        ext = Path(scratch, "model.ext")
        ext.write_text(
            "\n".join(" ".join(map(str, row)) for row in zip(*lines, strict=True)), encoding="utf-8"
        )
        run = pkpd.read_nonmem(folder / "model.ctl", estimates=ext)
    keywords = run._to_fit(method_is_given=False)[1] | {"max_iterations": 0, "covariance": None}
    model = run.model if run._to_fit(False)[0].trace().estimation.priors else without_priors(run.model)
    return pkpd.fit_population(model, run.records, **keywords)


def without_priors(model: pkpd.Model) -> pkpd.Model:
    spec = model.trace()
    return pkpd.Model.of(replace(spec, estimation=replace(spec.estimation, priors=())))


def fit_line(folder: Path) -> tuple[bool, str]:
    known = json.loads((folder / "results.json").read_text(encoding="utf-8"))
    run = pkpd.read_nonmem(folder / "model.ctl")
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=pkpd.ConvergenceWarning):
        fit = run.fit()
    seconds = time.process_time() - start
    excess = fit.objective - known["ofv"]
    line = f"{fit.method:7} {seconds:5.2f} s; objective less NONMEM's: {excess:+.4f} after the fit"
    if fit.method in ("saem", "imp"):
        return abs(excess) <= SAMPLING_TOLERANCE, line
    evaluated = at_estimates(folder, known)
    at_theirs = evaluated.objective - known["ofv"]
    line += f", {at_theirs:+.4f} at its estimates"
    passes = excess <= OBJECTIVE_TOLERANCE and abs(at_theirs) <= OBJECTIVE_TOLERANCE
    if fit.method == "laplace":  # one nearly singular Hessian can swamp the sum, so it is judged by subject
        by_subject = pd.read_csv(folder / "nonmem.phi", sep=r"\s+", skiprows=1)["OBJ"].to_numpy()
        agree = abs(evaluated._found.subjects.objective - by_subject) <= OBJECTIVE_TOLERANCE
        line += f", where {agree.sum()} of {len(agree)} subjects agree"
        passes = excess <= OBJECTIVE_TOLERANCE and agree.all()
    if known.get("se") and abs(excess) <= SAME_MINIMUM:
        theirs = by_name(known["se"])
        gaps = {
            name: abs(size / theirs[name] - 1)
            for name, size in fit.standard_errors.items()
            if theirs.get(name)
        }
        if gaps:
            worst = max(gaps, key=lambda name: np.nan_to_num(gaps[name], nan=np.inf))
            passes &= bool(gaps[worst] <= ERROR_TOLERANCE)
            line += f"; standard errors within {gaps[worst]:.1%} ({worst})"
    return passes, line + ("" if fit.converged else "; not converged")


def check_fits(folder: Path) -> bool:
    verdicts = []
    for each in sorted(path.parent for path in folder.glob("fits/*/model.ctl")):
        try:
            passes, line = fit_line(each)
        except DosekitError as error:
            passes, line = False, str(error)
        verdicts.append(passes)
        print(f"{each.name:14} {'ok    ' if passes else 'MISSED'} {line}", flush=True)
    print(f"{sum(verdicts)} of {len(verdicts)} fits meet their marks.\n")
    return all(verdicts)


def check_corpus(folder: Path) -> bool:
    files = sorted(folder.glob("corpus/*.ctl"))
    read = 0
    for file in files:
        try:
            pkpd.read_nonmem(file)
            read += 1
        except pkpd.ModelFileError as error:
            print(str(error).removeprefix(f"{file.parent}/"))
    print(f"{read} of {len(files)} control streams give a model: {read / len(files):.1%}.")
    return read >= 0.93 * len(files)


CHECKS = {"tables": check_tables, "fits": check_fits, "corpus": check_corpus}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(CHECKS):
        sys.exit(__doc__)
    verdicts = [CHECKS[name](Path(sys.argv[1])) for name in sys.argv[2:] or CHECKS]
    sys.exit(not all(verdicts))
