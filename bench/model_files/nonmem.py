"""NONMEM runs with known results: `python -m bench.model_files.nonmem FOLDER [tables] [fits] [corpus]`.

FOLDER has three folders. In `nonmem`, each run has model.ctl, data.csv, usually model.ext, and expected.csv
with NONMEM's predictions and ETAs. In `fits`, each has model.ctl, data.csv and results.json. `corpus` has
control streams alone.
"""

import json
import sys
import time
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
SAME_MINIMUM = 0.01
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


def fit_line(folder: Path) -> tuple[bool, str]:
    known = json.loads((folder / "results.json").read_text(encoding="utf-8"))
    run = pkpd.read_nonmem(folder / "model.ctl")
    start = time.process_time()
    fit = run.fit()
    seconds = time.process_time() - start
    excess = fit.objective - known["ofv"]
    line = f"{fit.method:8} objective {fit.objective:11.3f}, {excess:+9.3f} from NONMEM's, {seconds:6.2f} s"
    if fit.method in ("saem", "imp"):
        return True, f"{line} (by sampling)"
    passes = excess <= OBJECTIVE_TOLERANCE
    if known.get("se") and abs(excess) <= SAME_MINIMUM:
        theirs = by_name(known["se"])
        gaps = [
            abs(size / theirs[name] - 1) for name, size in fit.standard_errors.items() if theirs.get(name)
        ]
        worst = np.max(gaps) if gaps else np.nan
        passes &= bool(worst <= ERROR_TOLERANCE)
        line += f", standard errors within {worst:.1%}"
    return passes, line + ("" if fit.converged else ", not converged")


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
