"""Population fits with known answers, as dosekit models. Their data and results are no part of the project.

    run = reference_fit("pheno")  # skips the test if the reference folder is absent
    fit = pkpd.fit_population(run.model, run.records, **run.options)
    fit.objective, run.objective

A residual variance of NONMEM's is an SD here, and its standard error is carried over by the delta method.
"""

import functools
import json
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pkpd
from tests.pkpd import reference_models as equations

FOLDER = Path(__file__).parents[3] / "shared" / "reference" / "model_files" / "fits"
POSITIVE = (0, np.inf)


@dataclass(frozen=True)
class Recipe:
    """How a folder becomes a fit. Names are separated by spaces, and are in NONMEM's order."""

    function: Callable
    thetas: str
    etas: str
    read: Callable
    """From the path of data.csv to a table of records."""
    sigmas: str = ""
    """The parameters that are the roots of NONMEM's residual variances."""
    kappas: dict = field(default_factory=dict)
    """Each effect that varies by occasion, and its first place in NONMEM's omega."""
    method: str = "focei"
    bounds: dict = field(default_factory=dict)
    declared: dict = field(default_factory=dict)
    """Further keywords of `pkpd.model`."""
    results: dict | None = None
    """In place of results.json, where NONMEM made no run."""


def _table(columns, prepare=lambda table: table, **options):
    """A reader that keeps some columns, and drops the rows that a C in the first column comments out."""

    def read(path):
        table = pd.read_csv(path, na_values=".", **options)
        if "C" in table:
            table = table[table["C"] != "C"]
        return prepare(table)[columns.split()].reset_index(drop=True)

    return read


def _without_run(thetas, variances, sd, objective):
    omega = np.diag(variances).tolist()
    return {"initial": {"theta": thetas, "omega": omega, "sigma": [[sd**2]]}, "ofv": objective}


_PHENO = _table("ID TIME AMT DV WGT APGR EVID", lambda t: t.assign(EVID=np.sign(t["AMT"])), sep=r"\s+")
_PLAIN = _table("ID TIME EVID MDV AMT DV")
_CENSORED = {
    "function": equations.censored,
    "thetas": "LCL LV1 LQ LV2 SD",
    "etas": "eta_cl eta_v1 eta_q eta_v2",
    "read": _table("ID TIME DV AMT EVID", lambda t: t.assign(DV=np.exp(t["LOGC"])), skiprows=1),
}

RECIPES = {
    "pheno": Recipe(
        equations.pheno,
        "CL V V_APGAR",
        "eta_cl eta_v",
        _PHENO,
        sigmas="SD",
        bounds={"CL": POSITIVE, "V": POSITIVE, "V_APGAR": (-0.99, np.inf)},
    ),
    "warfarin_pk": Recipe(
        equations.warfarin, "LKA LCL LV PROP ADD", "eta_ka eta_cl eta_v", _table("ID TIME AMT DV EVID")
    ),
    "oral2_block": Recipe(
        equations.oral_two_compartments,
        "CL V2 KA Q V3 CL_SEX CL_WT",
        "eta_cl eta_v eta_ka",
        _table("ID TIME EVID AMT DV WEIGHT SEX"),
        sigmas="PROP ADD",
        bounds={
            **{"CL": (0, 50), "V2": (0, 100), "KA": (0, 5), "Q": (0, 50), "V3": (0, 1000)},
            **{"CL_SEX": (0, 2), "CL_WT": (0, 3)},
        },
    ),
    "saturable": Recipe(
        equations.saturable,
        "LVM LKM LV LKA",
        "eta_vm eta_km eta_v eta_ka",
        _PLAIN,
        sigmas="SD",
        results=_without_run([7, 6, 4, 0.2], [0.15] * 4, 0.3, 19889.777),
    ),
    "theophylline": Recipe(
        equations.theophylline,
        "LKA LCL LV",
        "eta_ka eta_cl eta_v",
        _PLAIN,
        sigmas="SD",
        results=_without_run([0.45, 1, 3.45], [0.6, 0.3, 0.1], 0.7, 116.803),
    ),
    "theo_fo": Recipe(
        equations.theophylline_additive,
        "KA K CL",
        "eta_ka eta_k eta_cl",
        _table(
            "ID TIME AMT DV WT EVID",
            lambda t: t.assign(WT=t["WT"].ffill(), EVID=t["AMT"].notna().astype(int)),
            sep=r"\s+",
            names=["ID", "AMT", "TIME", "DV", "WT"],
        ),
        sigmas="SD",
        method="fo",
        bounds={"KA": (0.1, 5), "K": (0.008, 0.5), "CL": (0.004, 0.9)},
    ),
    "mox_ss_lag": Recipe(
        equations.moxonidine,
        "CL V KA LAG PROP ADD CL_CLCR",
        "eta_cl eta_v eta_ka",
        _table("ID TIME AMT SS II EVID DV WT CLCR"),
        bounds=dict.fromkeys(["CL", "V", "KA", "LAG", "PROP", "ADD"], POSITIVE) | {"CL_CLCR": (0, 0.02941)},
    ),
    "mox_iov_foce": Recipe(
        equations.moxonidine_visits,
        "CL V KA LAG",
        "eta_cl eta_v eta_ka",
        _table("ID TIME AMT SS II DV OCC EVID", lambda t: t.assign(OCC=t["VISI"], EVID=np.sign(t["AMT"]))),
        sigmas="SD",
        kappas={"kappa_cl": 3, "kappa_ka": 5},
        method="foce",
        bounds=dict.fromkeys(["CL", "V", "KA", "LAG"], POSITIVE),
    ),
    "warfarin_pkpd": Recipe(
        equations.warfarin_turnover,
        "LKTR LKA LCL LV PROP ADD LOGIT_EMAX LEC50 LKOUT LE0 RESPONSE_SD",
        "eta_cl eta_v eta_ec50 eta_kout eta_e0",
        _table("ID TIME EVID AMT DV DVID"),
        bounds=dict.fromkeys(["PROP", "ADD", "RESPONSE_SD"], POSITIVE),
    ),
    "tmdd_block8": Recipe(
        equations.target_mediated,
        "LV LK10 LK12 LK21 LVM LKM LKSYN LKDEG",
        "eta_v eta_k10 eta_k12 eta_k21 eta_vm eta_km eta_ksyn eta_kdeg",
        _table(
            "ID TIME DV AMT RATE EVID MDV CMT DVID",
            lambda t: t.assign(DVID=np.where(t["CMT"] == 1, 1, 2)),
            skiprows=1,
        ),
        sigmas="DRUG_SD TARGET_SD",
    ),
    "m3_laplace": Recipe(**_CENSORED, method="laplace"),
    "m3_imp": Recipe(**_CENSORED, method="imp"),
    "infusion_saem": Recipe(
        equations.infusion,
        "LCL LV CL_WT V_WT CL_AGE V_AGE CL_SEX V_SEX",
        "eta_cl eta_v",
        _table("ID TIME DV AMT RATE WT AGE SEX EVID", lambda t: t.assign(EVID=np.sign(t["AMT"])), skiprows=1),
        sigmas="SD",
        method="saem",
    ),
    "mixture": Recipe(
        equations.two_classes,
        "LV1 LK1 LV2 LK2 SHARE",
        "eta_v1 eta_k1 eta_v2 eta_k2",
        _table("ID TIME DV AMT EVID", lambda t: t.assign(DV=t["CONC=DV"], AMT=t["DOSE=AMT"]), skiprows=1),
        sigmas="SD",
        bounds={"SHARE": (0.00001, 0.99999)},
        declared={"mixture": "CLASS"},
    ),
    "pheno_nwpri": Recipe(
        equations.pheno_plain,
        "CL V",
        "eta_cl eta_v",
        _PHENO,
        sigmas="SD",
        method="fo",
        bounds={"CL": POSITIVE, "V": POSITIVE},
        declared={
            "blocks": [["eta_cl", "eta_v"]],
            "priors": [
                pkpd.NormalPrior({"CL": 0.005, "V": 1.3}, {"CL": 1.55838e-7, "V": 0.00638429}),
                pkpd.WishartPrior({"eta_cl": 0.247074, "eta_v": 0.141581}, df=2),
            ],
        },
    ),
    "weibull_tte": Recipe(
        equations.weibull, "LSCALE LSHAPE", "eta_shape", _table("ID TIME DV EVID"), method="laplace"
    ),
}


class ReferenceFit:
    """One run. Values are by name, and covariances by pair of names, as `omega=` takes them."""

    def __init__(self, name):
        self.name = name
        self.folder = FOLDER / name
        self.recipe = RECIPES[name]
        self.results = self.recipe.results or json.loads((self.folder / "results.json").read_text())
        self.records = pkpd.read_records(self.recipe.read(self.folder / "data.csv"))
        self.method = self.recipe.method
        self.bounds = self.recipe.bounds
        self.objective = self.results["ofv"]
        self.covariance = self.results.get("covariance_matrix")
        """What NONMEM's standard errors come from: "sandwich", "R", "S" or None."""
        self.initial = self._values(self.results["initial"])
        self.model = self.model_at(self.initial)
        """At the first estimates."""

    @property
    def options(self):
        """The keywords of `fit_population`."""
        return {"method": self.method, "bounds": self.bounds}

    @functools.cached_property
    def final(self):
        """NONMEM's estimates of the parameters, variances and covariances."""
        return self._values(self.results["final"])

    @functools.cached_property
    def final_model(self):
        return self.model_at(self.final)

    @functools.cached_property
    def standard_errors(self):
        """NONMEM's, by the keys of `final`. Empty where it gave none."""
        errors = self.results.get("se")
        if not errors:
            return {}
        named = dict(zip(self.recipe.thetas.split(), errors["theta"], strict=True))
        for k, name in enumerate(self.recipe.sigmas.split()):
            named[name] = errors["sigma"][k][k] / (2 * self.final[name])
        return named | self._variances(errors["omega"])

    @functools.cached_property
    def individuals(self):
        """The last table of NONMEM's .phi file: each subject's effects, their covariance and objective."""
        lines = (self.folder / "nonmem.phi").read_text().splitlines()
        title = max(k for k, line in enumerate(lines) if line.startswith("TABLE"))
        return pd.read_csv(self.folder / "nonmem.phi", sep=r"\s+", skiprows=title + 1)

    def model_at(self, values):
        """The model with other values, by the keys of `initial`."""
        recipe = self.recipe
        function = types.FunctionType(recipe.function.__code__, recipe.function.__globals__, self.name)
        function.__kwdefaults__ = {name: values[name] for name in f"{recipe.thetas} {recipe.sigmas}".split()}
        iov = {name: values[name] for name in recipe.kappas}
        omega = {key: x for key, x in values.items() if key not in function.__kwdefaults__ and key not in iov}
        return pkpd.model(function, omega=omega, iov=iov, **recipe.declared)

    def _values(self, estimates):
        named = dict(zip(self.recipe.thetas.split(), estimates["theta"], strict=True))
        for k, name in enumerate(self.recipe.sigmas.split()):
            named[name] = estimates["sigma"][k][k] ** 0.5
        return named | self._variances(estimates["omega"])

    def _variances(self, matrix):
        """The entries of a matrix like NONMEM's omega that the run estimates."""
        etas = self.recipe.etas.split()
        first = self.results["initial"]["omega"]
        entries = {name: matrix[i][i] for i, name in enumerate(etas)}
        for j, i in zip(*np.tril_indices(len(etas), -1), strict=True):
            if first[i][j]:
                entries[etas[i], etas[j]] = matrix[i][j]
        return entries | {name: matrix[i][i] for name, i in self.recipe.kappas.items()}


@functools.cache
def reference_fit(name):
    if not FOLDER.is_dir():
        pytest.skip("the reference data is absent")
    return ReferenceFit(name)
