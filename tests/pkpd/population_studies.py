"""Small simulated studies for the tests of population fits, and their objectives written out plainly."""

import functools

import numpy as np
import pandas as pd
from scipy import optimize

import pkpd

DOSE = 100.0
TIMES = np.array([0.25, 0.5, 1, 2, 4, 8, 12, 24])


@pkpd.model(omega={"eta_cl": 0.09, "eta_v": 0.05, ("eta_cl", "eta_v"): 0.02, "eta_lag": 0.0})
def oral(
    depot, central, *, CL=3.0, V=30.0, KA=1.2, F=1.0, LAG=0.1, PROP=0.1, ADD=0.05, WT, eta_cl, eta_v, eta_lag
):
    cl = CL * (WT / 70) ** 0.75 * np.exp(eta_cl)
    v = V * np.exp(eta_v)
    return pkpd.Equations(
        ddt={"depot": -KA * depot, "central": KA * depot - cl / v * central},
        outputs={"cp": central / v},
        error={"cp": pkpd.Error(proportional_sd=PROP, additive_sd=ADD)},
        bioavailability={"depot": F},
        lag={"depot": LAG * np.exp(eta_lag)},
    )


@functools.cache
def oral_study(subjects=24, seed=1, model=oral):
    rows = []
    for subject in range(subjects):
        shared = {"ID": subject + 1, "WT": 50 + 7 * subject % 45}
        rows.append({**shared, "TIME": 0, "AMT": DOSE, "EVID": 1})
        rows += [{**shared, "TIME": time, "AMT": 0, "EVID": 0} for time in TIMES]
    return pkpd.read_records(pkpd.simulate_records(model, pd.DataFrame(rows), rng=seed).as_records())


def fit_oral(model=oral, records=None, fixed=(), **options):
    """The doses alone cannot tell F from the clearance and the volume."""
    records = oral_study() if records is None else records
    return pkpd.fit_population(model, records, fixed=["F", *fixed], **options)


def plain_objective(model, records, method):
    """NONMEM's for `oral` without a random lag, from the formulas and by differences."""
    omega = model.omega.matrix[:2, :2]
    subjects = records[records["EVID"] == 0].groupby("ID")
    return sum(_plain_share(model.parameters, omega, rows, method) for _, rows in subjects)


def _plain_share(p, omega, rows, method):
    observed = rows["DV"].to_numpy()
    size = (rows["WT"].iloc[0] / 70) ** 0.75
    precision = np.linalg.inv(omega)

    def mean(eta):
        volume = p["V"] * np.exp(eta[1])
        k = p["CL"] * size * np.exp(eta[0]) / volume
        age = TIMES - p["LAG"]
        return p["F"] * DOSE / volume * p["KA"] / (p["KA"] - k) * (np.exp(-k * age) - np.exp(-p["KA"] * age))

    def variance(eta):
        level = mean(eta if method in ("focei", "laplace") else 0 * eta)
        return (p["PROP"] * level) ** 2 + p["ADD"] ** 2

    def deviance(eta):
        return (
            np.sum((observed - mean(eta)) ** 2 / variance(eta) + np.log(variance(eta)))
            + eta @ precision @ eta
        )

    def slopes(function, eta):
        return np.array([function(eta + step).imag / 1e-20 for step in 1e-20j * np.eye(2)])

    zero = np.zeros(2)
    if method == "fo":
        covariance = slopes(mean, zero).T @ omega @ slopes(mean, zero) + np.diag(variance(zero))
        residuals = observed - mean(zero)
        return np.linalg.slogdet(covariance)[1] + residuals @ np.linalg.solve(covariance, residuals)

    gradient = functools.partial(slopes, deviance)
    mode = optimize.minimize(deviance, zero, jac=gradient, options={"gtol": 1e-7}).x
    if method.startswith("laplace"):
        hessian = (
            np.array([gradient(mode + step) - gradient(mode - step) for step in 1e-5 * np.eye(2)]) / 4e-5
        )
    else:
        by_mean = slopes(mean, mode) / np.sqrt(variance(mode))
        by_variance = slopes(variance, mode) / variance(mode)
        hessian = precision + by_mean @ by_mean.T + by_variance @ by_variance.T / 2
    return deviance(mode) + np.linalg.slogdet(omega)[1] + np.linalg.slogdet(hessian)[1]
