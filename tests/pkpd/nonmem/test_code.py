"""Abbreviated code: its arithmetic, its statements, the forms of Y, and what is refused."""

import math

import numpy as np
import pytest
from scipy import stats

import pkpd
from dosekit import _compiler as compiler
from dosekit.errors import InputError


def stream(code, more="$THETA 2 3 5\n$OMEGA 0.1 0.2\n$SIGMA BLOCK(2) 0.04 0.01 0.09", before=""):
    return f"$PROB\n$INPUT ID X DV\n$DATA data.csv\n{before}\n$PRED\n{code}\n{more}\n"


def results(run, **inputs):
    """Each result of the model at one point, without compiling it."""
    spec = run.model.trace()
    values = dict(zip(spec.inputs, spec.values(), strict=True)) | inputs
    point = {("p", j): values[name] for name, j in spec.inputs.items()}
    found = zip(spec.results, compiler.evaluate(spec.tape, point), strict=True)
    return {name if part in ("output", "variable") else part: value for (name, part), value in found}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("174/7/1000", 174 / 7 / 1000),
        ("2**3**2", 512),
        ("-x**2", -9),
        ("2**-X*4", 0.5),
        ("1D-3 + 1.E1 + .5d0", 10.501),
        ("x - &\n 1 ; a comment", 2),
        ("DEXP(LOG(X)) + SQRT(X*3) + LOG10(100) + ABS(-X)", 11),
        ("INT(-X/2) + MOD(-7, X) + MIN(X, 2, 5) + MAX(X, 2)", 3),
        ("PHI(X) + GAMLN(X)", stats.norm.cdf(3) + math.log(2)),
        ("PLOG(-X) + PSQRT(-X) + PDZ(X) + PNG(-X)", math.log(2.8e-103) + 1 / 3),
        ("SIGMA(1,1) + SIGMA(1,2) + OMEGA(2) + OMEGA(2,1)", 0.25),
        ("THETA(X) + THETA(X - 2)", 7),
    ],
)
def test_arithmetic(read, expression, expected):
    assert results(read(stream(f"Y = {expression}")), X=3)["Y"] == pytest.approx(expected)


def test_statements(read):
    code = """
    IF (1.EQ.X.OR.X>2.AND.X<0) THEN
      A = 1
    ELSE IF (X /= 2) THEN
      A = 2
    ELSE
      A = 3
    END IF
    I = 1
    TOTAL = 0
    DOWHILE (I <= 3)
      TERM(I) = THETA(I)*X**I
      TOTAL = TOTAL + TERM(I)
      I = I + 1
    ENDDO
    IF (ICALL.EQ.4) CALL SIMETA(ETA)
    IF (X.GT.1) WRITE(50,*) 'no file is written', X
    IF (X.GT.9) EXIT 1 100
    Y = THETA(SLOPE)*HALF + ETA(X_V) + ETA_CL"""
    before = """$ABBR DECLARE DOWHILE I, TERM(3)
    $ABBR REPLACE THETA(BASE,SLOPE)=THETA(1,2) REPLACE HALF=0.5
    $ABBREVIATED REPLACE ETA(X_V)=ETA(0,2) REPLACE ETA_CL=ETA(1) DERIV2=NO"""
    run = read(stream(code, before=before))
    found = [results(run, X=x, ETA1=10, ETA2=100) for x in (1, 2, 3, 10)]
    assert [each["A"] for each in found] == [1, 3, 2, 2]
    assert found[1]["TOTAL"] == 2 * 2 + 3 * 4 + 5 * 8
    np.testing.assert_equal([each["Y"] for each in found], [11.5, 111.5, 11.5, np.nan])
    assert dict(run.model.aliases).items() >= {"SLOPE": "THETA2", "ETA_CL": "ETA1"}.items()


def test_fifty_independent_ifs_make_a_short_tape(read):
    code = "Y = 0\n" + "".join(f"IF (X.GT.{k}) Y = Y + {k}\n" for k in range(50))
    run = read(stream(code))
    assert results(run, X=20.5)["Y"] == sum(range(21))
    assert len(run.model.trace().tape.key[0]) < 250


def test_conditions_that_leave_no_case_open_need_no_memory(read):
    code = "IF (X.LT.THETA(1)) B = 1\nIF (X.GE.THETA(1)) B = 2\nY = B"
    assert read(stream(code)).model.compartments == ()


def test_the_variance_is_of_first_order_and_the_draw_is_not(read):
    found = results(read(stream("Y = X*EXP(EPS(1)) + 2*ERR(2)")), X=3, z1=1, z2=-1)
    assert found["Y"] == 3
    assert found["variance"] == pytest.approx([3, 2] @ np.array([[0.04, 0.01], [0.01, 0.09]]) @ [3, 2])
    first, second = np.linalg.cholesky([[0.04, 0.01], [0.01, 0.09]]) @ [1, -1]
    assert found["draw"] == pytest.approx(3 * np.exp(first) + 2 * second)
    assert "draw" not in results(read(stream("Y = X*(1 + EPS(1))")))


def test_likelihoods(read):
    run = read(stream("Y = X + EPS(1)\nIF (DV.LT.0) THEN\nF_FLAG = -DV\nY = 0.25\nENDIF"))
    assert results(run, DV=1)["family"] == 0
    assert results(run, DV=-1)["log_likelihood"] == math.log(0.25)
    assert results(run, DV=-2)["log_likelihood"] == -0.125
    for option, expected in (("LIKE", math.log(0.25)), ("-2LL", -0.125)):
        run = read(stream("Y = X + ETA(1)", f"$OMEGA 1\n$EST METH=1 LAPLACE {option}"))
        assert results(run, X=0.25)["log_likelihood"] == expected


def test_without_sigma_the_etas_of_one_individual_are_its_residuals(read):
    run = read(stream("Y = THETA(1) + X*ETA(1)", "$THETA 1\n$OMEGA 4"), "1,3,0\n2,3,0")
    assert results(run, X=3)["variance"] == 36
    assert run.model.omega.names == ()
    assert run.records["ID"].nunique() == 1


def test_a_mixture(read):
    mix = "$MIX\nNSPOP = 2\nODDS = THETA(1)*X\nP(1) = ODDS/(1 + ODDS)\nP(2) = 1 - P(1)"
    spec = (run := read(stream("Y = THETA(2)\nIF (MIXNUM.EQ.2) Y = THETA(3)", before=mix))).model.trace()
    assert len(spec.shares) == 2
    assert results(run, X=2)["share"] == pytest.approx(1 / 5)
    assert [results(run, MIXNUM=k)["Y"] for k in (1, 2)] == [3, 5]


def test_a_simulation_block_gives_the_draw(read):
    code = "P = THETA(1)\nY = P*DV + (1 - P)*(1 - DV)\nIF (ICALL.EQ.4) THEN\n{}\nENDIF"
    more = "$THETA 0.3\n$OMEGA 1\n$SIM (1) (2 UNIFORM)\n$EST METHOD=1 LAPLACE LIKE"
    run = read(stream(code.format("CALL RANDOM(2, R)\nDV = 0\nIF (R.LT.P) DV = 1"), more))
    assert [results(run, random1=stats.norm.ppf(r))["draw"] for r in (0.29, 0.31)] == [1, 0]
    run = read(stream(code.format("CALL SIMETA(ETA)"), more), "1,0,1")
    with pytest.raises(InputError, match="line 9: CALL SIMETA is not supported"):
        pkpd.simulate_records(run.model, run.records)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("Y = THETA(4)", r"There is no THETA\(4\): \$THETA has 3"),
        ("Y = XX", "XX is not defined"),
        ("Y = FUNCA(X)", r"FUNCA\(\) with 1 argument\(s\) is not supported"),
        ('" Y = SYSTEM(1)', "Verbatim Fortran is not supported"),
        ("Y = DOSTIM", "DOSTIM is not supported"),
        ("X = 1", r"X is a column of \$INPUT"),
        ("I_SS = 1", "Assigning to I_SS is not supported"),
        ("DO WHILE (X.GT.0)\nENDDO", "The number of turns of a loop must follow from constants"),
        ("DO WHILE (1.GT.0)\nENDDO", "The code runs more than 20,000 statements"),
        ("IF (X.GT.0) THEN", "This IF has no ENDIF"),
        ("ENDIF", "This ENDIF closes nothing"),
        ("Y = 2 X", "Expected the end of the line, but found 'X'"),
        ("Y = " + "(" * 60 + "1" + ")" * 60, "This is nested more than 50 deep"),
        ("INCLUDE more.txt", "INCLUDE is not supported"),
        ("$AES", r"\$AES is not supported"),
        ("$SUBROUTINES PRED=own.f90", r"The routine PRED in \$SUBROUTINES is not supported"),
    ],
)
def test_refusals_name_the_line_and_the_construct(read, code, message):
    with pytest.raises(pkpd.ModelFileError, match=f"run1.ctl, line 6: {message}"):
        read(stream(code))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("YLO = 0", "A likelihood that YLO truncates"),
        ("$LEVEL X=(2[1])", r"Random effects above the individual \(\$LEVEL\)"),
        ("$PRIOR TNPRI", "A prior other than NWPRI"),
        ("$EST METHOD=BAYES", "METHOD=BAYES"),
        ("$EST METHOD=1 CENTERING", "A fit with CENTERING"),
        ("$NONPARAMETRIC", r"A fit with \$NONPARAMETRIC"),
    ],
)
def test_what_changes_only_the_fit_is_refused_there(read, line, message):
    run = read(stream(f"Y = X + ETA(1) + EPS(1)\n{line}" + "\n$EST" * ("$EST" not in line)), "1,0,1")
    with pytest.raises(InputError, match=f"line 7: {message} is not supported"):
        run.fit()
