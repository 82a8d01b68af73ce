"""`dosekit pkpd fit`, its report, and model files in the other commands."""

import functools
import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pkpd
from pkpd._population.result.drawing import page
from tests.pkpd.results import studies

CONTROL_STREAM = """$PROBLEM A drug, and ten times its concentration as a second endpoint
$INPUT ID TIME AMT DV DVID
$DATA two.csv IGNORE=@
$SUBROUTINES ADVAN1 TRANS2
$PK
CL = THETA(1) * EXP(ETA(1))
V = THETA(2) * EXP(ETA(2))
S1 = V
$ERROR
IPRED = F
IF (DVID.EQ.2) IPRED = 10 * F
Y = IPRED * (1 + EPS(1))
$THETA (0, 4) ; <script>CL
$THETA (0, 40)
$OMEGA 0.1 0.1
$SIGMA 0.02
$ESTIMATION METHOD=1 INTERACTION
$COVARIANCE
$TABLE ID TIME PRED NOAPPEND FILE=run1.tab
"""
RXODE2 = """drug <- function() {
  ini({ lcl <- 1.5; lv <- 4; eta.cl ~ 0.1; eta.v ~ 0.1; prop.sd <- 0.2 })
  model({
    cl <- exp(lcl + eta.cl); v <- exp(lv + eta.v)
    d/dt(central) <- -cl / v * central
    cp <- central / v
    cp ~ prop(prop.sd)
  })
}
"""


@pytest.fixture
def command(command, study):
    """Runs `dosekit pkpd` beside a study and its model."""
    study.to_csv("study.csv", index=False)
    Path("drug.py").write_text(inspect.getsource(studies), encoding="utf-8")
    return functools.partial(command, "pkpd")


def own_part(path):
    """A page without the copy of plotly at its end."""
    return Path(path).read_text(encoding="utf-8").partition("<footer")[0]


def test_a_fit_is_written_with_users_text_as_text_and_serves_as_a_model(command, fit, study):
    hostile = study.assign(ID="=<b>" + study["ID"].astype(str)).rename(columns={"SEX": "<i>SEX"})
    hostile.to_csv("study.csv", index=False)
    printed = command("fit drug.py study.csv --bootstrap 3 --residuals rows.csv")
    assert repr(fit) in printed
    np.testing.assert_allclose(pd.read_csv("drug-study-fit.csv")["se"], fit.to_frame()["se"])
    assert pd.read_csv("rows.csv")["ID"][0] == "'=<b>1"
    report = own_part("drug-study-fit.html")
    assert len(re.findall(r"<div>ID =&lt;b&gt;\d+<svg", report)) == 40 and report.count('class="plot"') == 5
    assert not re.search(r"Not shown|(<|\\u003c)[bi]>", report)

    Path("drug.py").unlink()
    command("simulate drug-study-fit.npz -o typical.csv")
    np.testing.assert_allclose(pd.read_csv("typical.csv")["cp"], pkpd.predict(fit.model, study)["cp"])
    for uncertainty in ("drug-study-fit.npz", "drug-study-fit-bootstrap.csv"):
        command(f"vpc drug-study-fit.npz study.csv --replicates 20 --uncertainty {uncertainty}")


def test_a_fit_outlasts_a_report_that_fails_and_a_problem_sets_the_status(command, monkeypatch):
    def full_disk(*args, **options):
        raise OSError("No space left")

    with monkeypatch.context() as patch:
        patch.setattr(page, "fit_page", full_disk)
        command("fit drug.py study.csv -o a.csv", code=1)
    assert pkpd.PopulationFit.load("a.npz").converged
    monkeypatch.setattr(page, "MAX_PROFILES", 7)
    printed = command("fit a.npz -o b.csv --set V=20 --bounds V=0..30 --fix cov(eta_cl,eta_v)", code=3)
    assert "at a bound" in printed and "fixed; correlation" in printed
    assert own_part("b.html").count("<svg") == 7 and "7 worst fits of 40" in own_part("b.html")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit drug.py", "names no data"),
        ("fit drug.py study.csv -o study.csv", "would overwrite study.csv"),
        ("fit drug.py study.csv --residuals study.csv", "would overwrite study.csv"),
        ("fit drug.py study.csv -o a.csv --residuals a.csv", "would overwrite a.csv"),
        ("fit drug.py study.csv --save drug.py", "must end in .npz"),
        ("fit drug.py study.csv --save absent/fit.npz", "does not exist"),
        ("fit drug.py study.csv --bounds V=3", "as in F=0..1"),
        ("fit drug.py study.csv --fix VV", "Did you mean 'V'"),
        ("fit drug.py study.csv --method focey", "Did you mean"),
        ("fit drug.py study.csv --stratify SEX", "Add --bootstrap"),
        ("fit drug.py study.csv --stratify ARM --bootstrap 9", "Unknown column"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(command, line, message):
    printed = command(line, code=1)
    assert message in printed
    assert {path.name for path in Path().glob("*.*")} == {"study.csv", "drug.py"}


def test_the_plots_hold_the_fits_numbers(fit, study):
    residuals = fit.residuals()
    points = fit.plot_goodness().data[0]
    np.testing.assert_allclose([points.x, points.y], residuals[["PRED", "DV"]].T, rtol=1e-6)
    _, curve, measured = fit.plot(ids=7, log=True).data
    expected, _ = studies.concentration(fit.parameters, curve.x, study["WT"][30], fit.eta.loc[7].to_numpy())
    np.testing.assert_allclose([*curve.y, *measured.y], [*expected, *study["DV"][31:35]])
    boxes = fit.plot_effects("sex").data[0]
    np.testing.assert_allclose(boxes.median, fit.eta["eta_cl"].groupby(study["SEX"][::5].to_numpy()).median())
    assert list(fit.plot_forest().data[2].x) == list(fit.covariate_effects()["estimate"][:2])


@pytest.mark.slow
def test_a_control_stream_finds_its_data_and_is_checked_against_its_table(command, study):
    second = study["TIME"].isin([4, 16])
    records = study[["ID", "TIME", "AMT", "DV"]].assign(
        DV=study["DV"].fillna(0) * (1 + 9 * second), DVID=1 + second
    )
    records.to_csv("two.csv", index=False)
    Path("run1.ctl").write_text(CONTROL_STREAM, encoding="utf-8")
    expected = pkpd.read_nonmem("run1.ctl").fit()
    theirs = records[["ID", "TIME"]].assign(
        PRED=pkpd.predict(expected.model, pkpd.read_nonmem("run1.ctl").records)["Y"] + 0.25
    )
    Path("run1.tab").write_text("TABLE NO. 1\n" + theirs.to_csv(sep=" ", index=False), encoding="utf-8")
    assert "would overwrite" in command("fit run1.ctl -o two.csv", code=1)
    printed = command("fit run1.ctl")
    assert repr(expected) in printed and "run1.tab by at most 0.25" in printed
    report = own_part("run1-fit.html")
    assert report.count("<svg") == 80 and "Y, DVID = 2 over time" in report and "<script>CL" not in report
    loaded = pkpd.PopulationFit.load("run1-fit.npz")
    assert loaded.residuals().equals(expected.residuals())
    low, high = (loaded.plot(f"Y, DVID = {k}", ids=1).data[1].y for k in (1, 2))
    np.testing.assert_allclose(high, 10 * low)
    command("estimate run1.ctl")
    assert len(pd.read_csv("run1-estimates.csv")) == 40


@pytest.mark.slow
def test_an_rxode2_file_is_fitted_and_its_source_is_kept(command):
    Path("drug.R").write_text(RXODE2, encoding="utf-8")
    command("fit drug.R study.csv -o fit.csv")
    model = pkpd.PopulationFit.load("fit.npz").model
    assert (
        np.exp(model.parameters["lv"]) == pytest.approx(50, rel=0.1)
        and "cl = np.exp(lcl" in model.to_python()
    )
