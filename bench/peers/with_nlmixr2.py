"""nlmixr2 on one thread, warm: the CPU time of one call with standard errors and without tables."""

import subprocess
import tempfile
from pathlib import Path

import pandas as pd

from bench.peers.with_rxode2 import available as r_has


def available() -> bool:
    return r_has("nlmixr2est")


def fit(model: str, records: pd.DataFrame, method: str, optimiser: str = "nlminb") -> dict[str, float]:
    """The "seconds" that one of the models of nlmixr2_fit.R took, its estimates, and FOCE-I's "objective"."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "records.csv")
        records.to_csv(path, index=False)
        command = ["Rscript", Path(__file__).with_name("nlmixr2_fit.R"), model, path, method, optimiser]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    if done.returncode:
        raise RuntimeError(f"R stopped:\n{done.stderr[-2000:]}")
    answers = [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("answer ")]
    return {name: float(value) for name, value in answers}
