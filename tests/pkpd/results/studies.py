"""Models whose predictions have formulas, and studies simulated from them."""

import numpy as np
import pandas as pd

import pkpd


@pkpd.model(omega={"eta_cl": 0.09, "eta_v": 0.04, ("eta_cl", "eta_v"): 0.02}, aliases={"TVCL": "CL"})
def drug(central, *, CL=5.0, V=50.0, POWER=0.75, SD=0.15, WT, eta_cl, eta_v):
    cl = CL * (WT / 70) ** POWER * np.exp(eta_cl)
    cp = central / (V * np.exp(eta_v))
    error = {"cp": pkpd.Error(proportional_sd=SD)}
    return pkpd.Equations({"central": -cl * cp}, {"cp": cp}, error, variables={"cl": cl})


def concentration(values, time, weight, eta):
    """Of `drug` after 100 units, and its derivatives (row, effect)."""
    volume = values["V"] * np.exp(eta[1])
    fall = values["CL"] * (weight / 70) ** values["POWER"] * np.exp(eta[0]) / volume * time
    level = 100 / volume * np.exp(-fall)
    return level, np.column_stack([-fall * level, (fall - 1) * level])


def simulated(model, patients, times=(1, 4, 8, 16), rng=1, **columns):
    random = np.random.default_rng(rng)
    visits = pd.DataFrame({"TIME": [0.0, *times], "AMT": [100] + [0] * len(times), **columns})
    people = pd.DataFrame(
        {
            "ID": np.arange(1, patients + 1),
            "WT": random.uniform(45, 110, patients).round(),
            "SEX": random.choice(["F", "M"], patients),
        }
    )
    return pkpd.simulate_records(model, people.merge(visits, how="cross"), rng=rng).as_records()
