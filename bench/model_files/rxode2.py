"""rxode2 models with known results: `python -m bench.model_files.rxode2 FOLDER`.

In FOLDER/rxode2, each case has model.R, events.csv, and expected.csv with rxode2's output at each sample.
index.csv has the gap between two of rxode2's own solvers, which no reader can be expected to beat.

rxode2 5.0.1 applies f(depot) to the doses into central if a linCmt() model has an endpoint. So a case that
differs is also compared with the installed rxode2, if there is one, on the same file without its endpoints.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import pkpd
from bench.peers import with_rxode2

TOLERANCE = 1e-7
FLOOR = 1e-6
"""A gap is relative to the value plus this share of the largest."""
SOLVERS_APART = 2
"""Where rxode2's solvers disagree, the tolerance is this many times their gap."""

ENDPOINT = re.compile(r"(?m)^.*~\s*(add|prop|lnorm)\(.*$")
SOLVE = """
suppressMessages(library(rxode2))
files <- commandArgs(TRUE)
model <- zeroRe(rxode2(source(files[1])$value), "omega")
events <- read.csv(files[2], na.strings = ".")
write.csv(rxSolve(model, events, returnType = "data.frame", rtol = 1e-11, atol = 1e-12), files[3])
"""


def largest_gap(case: Path, expected: pd.DataFrame) -> tuple[float, str]:
    """And the column that has it. An NA must be in the same place on both sides."""
    model = pkpd.read_rxode2(case / "model.R")
    events = pd.read_csv(case / "events.csv", na_values=".")
    observed = (events["EVID"] == 0).to_numpy()
    ours = pkpd.predict(model, case / "events.csv", rtol=1e-10)[observed].reset_index(drop=True)
    endpoint = events.loc[observed, "DVID"].to_numpy(int) - 1 if "DVID" in events else 0
    ours["ipredSim"] = ours[list(model.outputs)].to_numpy()[np.arange(len(ours)), endpoint]
    gaps = {}
    for name, theirs in expected.items():
        gap = (abs(ours[name] - theirs) / (abs(theirs) + FLOOR * abs(theirs).max())).fillna(0).max()
        gaps[name] = gap if ours[name].isna().equals(theirs.isna()) else np.inf
    return max((gap, name) for name, gap in gaps.items())


def without_endpoints(case: Path, columns: pd.Index) -> pd.DataFrame:
    """What the installed rxode2 gives. The parameters of the errors are kept in use."""
    text = (case / "model.R").read_text(encoding="utf-8")
    sizes = pkpd.read_rxode2(case / "model.R").trace().parameters
    with tempfile.TemporaryDirectory() as folder:
        model, script, result = (Path(folder, name) for name in ("model.R", "solve.R", "result.csv"))
        model.write_text(ENDPOINT.sub(f"unused <- {' * '.join(sizes)}", text), encoding="utf-8")
        script.write_text(SOLVE, encoding="utf-8")
        subprocess.run(
            ["Rscript", script, model, case / "events.csv", result], check=True, capture_output=True
        )
        found = pd.read_csv(result)
    return found[columns.intersection(found.columns)]


def main(folder: Path) -> bool:
    index = pd.read_csv(folder / "rxode2" / "index.csv", index_col="name").sort_index()
    matched = 0
    for name, solvers_gap in index["lsoda_vs_dop853"].items():
        case = folder / "rxode2" / name
        expected = pd.read_csv(case / "expected.csv").drop(columns=["ID", "TIME"])
        gap, column = largest_gap(case, expected)
        matches = gap <= max(TOLERANCE, SOLVERS_APART * solvers_gap)
        matched += matches
        line = f"{name:46} {'ok     ' if matches else 'DIFFERS'} {gap:.1e} in {column}"
        if not matches and with_rxode2.available():
            gap, _ = largest_gap(case, without_endpoints(case, expected.columns))
            line += f"; {gap:.1e} from rxode2 without the endpoints"
        print(line, flush=True)
    print(f"{matched} of {len(index)} models match.")
    return matched == len(index)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
