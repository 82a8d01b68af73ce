"""Estimates against NONMEM's, on studies that it fitted."""

import numpy as np
import pandas as pd
import pytest

import pkpd
from tests.pkpd.reference_fits import reference_fit


@pkpd.model(omega={"ETA1": 0.0293508, "ETA2": 0.0279060})
def pheno(central, *, WGT, APGR, ETA1, ETA2):
    cl = 0.00469555 * WGT * np.exp(ETA1)
    v = 0.984258 * WGT * np.where(APGR < 5, 1.158920, 1) * np.exp(ETA2)
    return pkpd.Equations(
        ddt={"central": -cl / v * central},
        outputs={"cp": central / v},
        error={"cp": pkpd.Error(proportional_sd=0.0132410**0.5)},
    )


@pkpd.model(
    omega={"ETA1": 0.213879, "ETA2": 0.0945105, "ETA3": 0.0465631}
    | {("ETA1", "ETA2"): 0.120770, ("ETA1", "ETA3"): -0.0116278, ("ETA2", "ETA3"): -0.0372064}
)
def nm_2cmt_oral_block(depot, central, tissue, *, Q=3.47451, V3=113.277, TVCL, ETA1, ETA2, ETA3):
    cl, v, ka = TVCL * np.exp(ETA1), 22.7910 * np.exp(ETA2), 0.0714337 * np.exp(ETA3)
    flow = Q * (central / v - tissue / V3)
    return pkpd.Equations(
        ddt={"depot": -ka * depot, "central": ka * depot - cl / v * central - flow, "tissue": flow},
        outputs={"cp": central / v},
        error={"cp": pkpd.Error(proportional_sd=0.0491707**0.5, additive_sd=0.201769**0.5)},
    )


@pytest.mark.parametrize(
    ("model", "method", "total"),
    [(pheno, "auto", 586.276056), (pheno, "explicit", 586.276056), (nm_2cmt_oral_block, "auto", 2405.91626)],
    ids=lambda x: getattr(x, "name", x),
)
def test_estimates_match_nonmem(reference, model, method, total):
    folder = reference / model.name
    fit, known = pkpd.estimate(model, folder / "data.csv", method=method), pd.read_csv(folder / "ebe.csv")
    assert fit.converged.all() and fit.explained.all()
    assert fit.eta.index.tolist() == known["ID"].tolist()
    np.testing.assert_allclose(fit.eta, known[list(model.omega.names)], atol=1e-4, rtol=0)
    np.testing.assert_allclose(fit.objective, known["OBJ"], atol=1e-3, rtol=0)
    assert fit.objective.sum() == pytest.approx(total, abs=1e-3)
    for i, j in zip(*np.tril_indices(len(model.omega.names)), strict=True):
        np.testing.assert_allclose(fit.covariance[:, i, j], known[f"ETC{i + 1}_{j + 1}"], atol=2e-6, rtol=0)
    measured = pd.read_csv(folder / "data.csv").query("EVID == 0 and MDV == 0")
    residuals = fit.residuals()
    np.testing.assert_allclose(residuals["IPRED"], measured["IPRED_NONMEM"], rtol=3e-4)
    np.testing.assert_allclose(residuals["PRED"], measured["PRED_NONMEM"], rtol=3e-4)


@pytest.mark.parametrize(("name", "singular"), [("mixture", 0), ("m3_laplace", 1)])
def test_objectives_with_classes_and_with_censoring(name, singular):
    """One censored subject has a Hessian that is nearly singular, on which NONMEM's own files disagree."""
    run = reference_fit(name)
    fit = pkpd.estimate(run.final_model, run.records)
    differences = np.sort(abs(fit.objective - run.individuals["OBJ"]))
    assert differences[-1 - singular] < 5e-4
