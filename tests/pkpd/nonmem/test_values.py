"""$THETA, $OMEGA, $SIGMA, priors and $ESTIMATION, and the files that NONMEM writes."""

import math

import numpy as np
import pytest

import pkpd

HEAD = "$PROBLEM\n$INPUT ID X DV\n$DATA data.csv\n$PRED\nY = THETA(1)*X + ETA(1) + EPS(1)\n"


def test_every_form_of_theta(read):
    thetas = """$THETA 1 (2) (0, 3) (-INF 4 5) (5 FIX) 6 FIXED (0, 7, 9) FIX (8,8,8) (0,9D0,)x2
    $THE KA=(-1000000, 11, 1000000) NOABORT
    $THETA NAMES(A, B) 12 13"""
    spec = read(f"{HEAD}{thetas}\n$OMEGA 1\n$SIGMA 1").model.trace()
    assert list(spec.parameters.values())[:13] == [*range(1, 10), 9, 11, 12, 13]
    assert spec.estimation.fixed == ("THETA5", "THETA6", "THETA7", "THETA8")
    from_zero = dict.fromkeys(("THETA3", "THETA9", "THETA10"), (0, math.inf))
    assert spec.estimation.bounds == {"THETA4": (-math.inf, 5), **from_zero}
    assert [spec.parameters[label] for label in ("KA", "A", "B")] == [11, 12, 13]


@pytest.mark.parametrize(
    "omega",
    [
        "BLOCK(2) 0.64 -0.24 0.25",
        "STANDARD BLOCK(2)\n0.8\n-0.24 0.5",
        "BLOCK (2) SD CORRELATION (0.8) (-0.6) (0.5)",
        "BLOCK(2) 0.64 -0.6 0.25 CORR",
        "CHOLESKY BLOCK(2) 0.8 -0.3 0.4",
    ],
)
def test_every_scale_of_a_block(read, omega):
    model = read(f"{HEAD}$THETA 1\n$OMEGA {omega}\n$SIGMA 1").model
    np.testing.assert_allclose(model.omega.matrix, [[0.64, -0.24], [-0.24, 0.25]])


def test_diagonals_repeats_and_what_is_fixed(read):
    omega = "$OMEGA 0.1 (0.5 SD FIX) (0.2)x2\n$OMEGA BLOCK(2) VALUES(0.3, 0.01)\n$OMEGA BLOCK SAME(2)"
    spec = read(f"{HEAD}$THETA 1\n{omega}\n$SIGMA BLOCK(1) 2 FIX\n$SIGMA BLOCK(1) SAME").model.trace()
    np.testing.assert_allclose(spec.omega.matrix.diagonal(), [0.1, 0.25, 0.2, 0.2, *[0.3] * 6])
    assert spec.omega["ETA9", "ETA10"] == 0.01
    assert spec.estimation.same == ((("ETA5", "ETA6"), ("ETA7", "ETA8"), ("ETA9", "ETA10")),)
    assert spec.estimation.fixed == ("ETA2", "SIGMA1_1")
    assert spec.own_name("SIGMA(2,2)") == "SIGMA1_1"


def test_labels_in_comments_are_names_where_they_single_one_out(read):
    values = """$THETA 1 ; 1. CL (L/h)
    2 ; [V]
    3 ; WT on CL
    4 ; WT on V
    5 ; X
    6 7 ; KA
    $OMEGA BLOCK(2)
    0.1 ; CL
    0.01 0.2 ;2 IIV_V
    $SIGMA 1 ;[P] PROP"""
    run = read(HEAD + values)
    assert dict(run.model.aliases) == {
        **{"CL": "THETA1", "V": "THETA2", "WT_on_CL": "THETA3", "WT_on_V": "THETA4"},
        **{"ETA_CL": "ETA1", "IIV_V": "ETA2", "PROP": "SIGMA1_1", "SIGMA(1,1)": "SIGMA1_1"},
    }
    assert run.labels["THETA1"] == "CL (L/h)"


@pytest.mark.parametrize(
    "prior",
    [
        "$PRIOR NWPRI NTHETA=2 NETA=1 NEPS=1 NTHP=2 NETP=1 NEPP=1\n$THETA (3 FIX) (4 FIX) (10 FIX) (20 FIX)\n"
        "$OMEGA BLOCK(2) 5 1 6 FIX\n$OMEGA 0.3 FIX\n$SIGMA 0.7 FIX",
        "$PRIOR NWPRI\n$THETAP (3 FIX) (4 FIX)\n$THETAPV BLOCK(2) 5 1 6 FIX\n$OMEGAP 0.3 FIX\n"
        "$OMEGAPD 10 FIX\n$SIGMAP 0.7 FIX\n$SIGMAPD 20 FIX",
    ],
)
def test_both_ways_to_write_a_prior(read, prior):
    run = read(f"{HEAD}$THETA 1 (2 FIX)\n$OMEGA 1\n$SIGMA 1\n{prior}\n$EST NOPRIOR=1")
    assert list(run.model.parameters) == ["THETA1", "THETA2", "SIGMA1_1"]
    thetas, omega, sigma = run.model.trace().estimation.priors
    assert (thetas.mean, thetas.covariance.entries()) == ({"THETA1": 3}, {"THETA1": 5})
    assert (omega.covariance.entries(), omega.df) == ({"ETA1": 0.3}, 10)
    assert (sigma.covariance.entries(), sigma.df) == ({"SIGMA1_1": 0.7}, 20)
    assert run._to_fit(False)[0].trace().estimation.priors == ()


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("$EST", {"method": "fo", "covariance": None}),
        ("$EST METH=COND\n$COV", {"method": "foce", "covariance": "sandwich"}),
        ("$EST METHOD=ITS INTER\n$ESTM METHOD=1\n$COV MAT=R", {"method": "focei", "covariance": "R"}),
        ("$EST METHOD=1, LAPLACE, MAX=0", {"method": "laplace_no_interaction", "max_iterations": 0}),
        ("$EST METHOD=SAEM SEED=7\n$EST METHOD=IMP EONLY=1", {"method": "saem", "rng": 7}),
    ],
)
def test_the_last_step_that_estimates_gives_the_method(read, steps, expected):
    _, keywords = read(f"{HEAD}$THETA 1\n$OMEGA 1\n$SIGMA 1\n{steps}")._to_fit(False)
    assert keywords == {"covariance": None} | expected


STREAM = HEAD + "$THETA (0, 1) ; SLOPE\n$OMEGA 1\n$SIGMA 1\n$EST METHOD=1\n$TABLE ID X FILE=run1.tab\n"
DATA = "1,1,2.9\n1,2,5.2\n2,1,1.8\n2,3,5.1\n3,2,3.1\n3,3,5.4"
EXT = """
TABLE NO.     1: First Order: Problem=1 Subproblem=0
 ITERATION    THETA1       SIGMA(1,1)   OMEGA(1,1)   OBJ
  -1000000000  9.00000E+00  9.00000E+00  9.00000E+00    1.5
TABLE NO.     2: First Order Conditional Estimation: Problem=1 Subproblem=0
 ITERATION    THETA1       SIGMA(1,1)   OMEGA(1,1)   OBJ
            0  1.00000E+00  1.00000E+00  1.00000E+00    9.5
  -1000000000  2.00000E+00  3.00000E-01  5.00000E-01    1.5
  -1000000001  1.00000E-01  1.00000E-01  1.00000E-01    0.0
"""
COV = """
TABLE NO.     2: First Order Conditional Estimation: Problem=1 Subproblem=0
 NAME         THETA1       SIGMA(1,1)   OMEGA(1,1)
 THETA1        4.00000E-02  0.00000E+00  1.00000E-03
 SIGMA(1,1)    0.00000E+00  0.00000E+00  0.00000E+00
 OMEGA(1,1)    1.00000E-03  0.00000E+00  2.50000E-03
"""


def test_final_estimates_and_their_covariance(read):
    run = read(STREAM, DATA, ext=EXT, cov=COV)
    assert (dict(run.model.parameters), run.model.omega["ETA1"]) == ({"THETA1": 2, "SIGMA1_1": 0.3}, 0.5)
    assert pkpd.read_nonmem(run.path, estimates=False).model.parameters["SLOPE"] == 1
    assert run.covariance.columns.tolist() == ["THETA1", "var(ETA1)"]
    drawn = pkpd.simulate(run.model, None, [0], {"X": 1}, replicates=2000, uncertainty=run.covariance, rng=1)
    assert drawn.subjects["THETA1"].std() == pytest.approx(0.2, rel=0.1)
    assert [path.suffix for path in run.files] == [".ctl", ".csv", ".ext", ".cov"]


def test_a_covariance_that_rounding_left_indefinite_is_mended(read):
    run = read(STREAM, ext=EXT, cov=COV.replace("1.00000E-03", "1.00001E-02"))
    assert np.linalg.eigvalsh(run.covariance)[0] > 0
    np.testing.assert_allclose(run.covariance, [[0.04, 0.01], [0.01, 0.0025]], rtol=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  -1000000000  2", "           10  2", "has no final estimates"),
        ("THETA1", "THETA2", "it has no THETA1"),
        (" 2.00000E+00", "-2.00000E+00", "is outside the bounds"),
        ("3.00000E-01", "        NaN", r"line 7: SIGMA\(1,1\) is not a finite number"),
    ],
)
def test_estimates_that_do_not_fit_are_refused(read, old, new, message):
    with pytest.raises(pkpd.ModelFileError, match=f"{message}.*estimates=False"):
        read(STREAM, ext=EXT.replace(old, new))


def test_pred_is_compared_with_the_table_beside_the_run(read):
    assert read(STREAM, DATA, ext=EXT).compare_pred() is None
    rows = [f" {line[0]}.0000E+00 {line[2]} {2 * int(line[2])}.0000E+00" for line in DATA.split()]
    table = "\n".join(["TABLE NO.  1", " ID X PRED", *rows[:3], "TABLE NO.  1", " ID X PRED", *rows[3:]])
    found = read(STREAM, DATA, tab=table.replace("4.0000E+00", "4.5000E+00", 1)).compare_pred()
    assert (found.path.name, found.rows, found.absolute, found.at_same_values) == ("run1.tab", 6, 0.5, True)
    with pytest.raises(pkpd.ModelFileError, match="has 5 rows, but the data have 6"):
        read(STREAM, DATA, tab=table.rpartition("\n")[0]).compare_pred()


@pytest.mark.slow
def test_a_fit_starts_from_the_initial_values_and_finds_the_likeliest(read):
    from scipy.optimize import minimize

    run = read(STREAM, DATA, ext=EXT)
    x, y = (run.records[name].to_numpy().reshape(3, 2) for name in ("X", "DV"))

    def objective(point):
        spread = math.exp(point[1]) + math.exp(point[2]) * np.eye(2)
        residual = y - point[0] * x
        return 3 * np.linalg.slogdet(spread)[1] + np.sum(residual.T * np.linalg.solve(spread, residual.T))

    assert run.fit(max_iterations=0).objective == pytest.approx(objective([1, 0, 0]))
    assert run.fit().objective == pytest.approx(minimize(objective, [1, 0, 0]).fun, abs=1e-5)
