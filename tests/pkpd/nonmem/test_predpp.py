"""Each ADVAN and TRANS against its matrix of rates, and the rules of PREDPP against closed forms."""

import numpy as np
import pytest

import pkpd
from dosekit import _compiler as compiler


def stream(routines, pk, error="Y = F + EPS(1)", columns="ID TIME AMT DV", more=""):
    lines = "\n".join(pk.split(";"))
    return (
        f"$PROBLEM\n$INPUT {columns}\n$DATA data.csv\n$SUBROUTINES {routines}\n{more}\n"
        f"$PK\n{lines}\n$ERROR\n{error}\n$THETA 1\n$SIGMA 1\n"
    )


def rates(model):
    """The matrix A of d(amounts)/dt = A amounts."""
    spec = model.trace()
    size = len(spec.compartments)
    columns = []
    for amounts in np.eye(size):
        inputs = {("y", i): x for i, x in enumerate(amounts)} | {
            ("p", j): x for j, x in enumerate(spec.values())
        }
        results = dict(zip(spec.results, compiler.evaluate(spec.tape, inputs), strict=True))
        columns.append([results[name, "ddt"] for name in spec.compartments])
    return np.transpose(columns)


def behind_depot(matrix):
    whole = np.pad(matrix, (1, 0))
    whole[:2, 0] = -1.5, 1.5
    return whole


# CL 2 and V 10; Q 3 and VP 20; and a second Q of 1 with a VP of 50.
ONE = np.array([[-0.2]])
TWO = np.array([[-0.5, 0.15], [0.3, -0.15]])
THREE = np.array([[-0.6, 0.15, 0.02], [0.3, -0.15, 0], [0.1, 0, -0.02]])
FAST, SLOW = sorted(-np.linalg.eigvals(TWO), reverse=True)
OF_TWO = f"ALPHA={FAST};BETA={SLOW}"
OF_THREE = "ALPHA={};BETA={};GAMMA={}".format(*-np.linalg.eigvals(THREE))
AOB = (FAST - 0.15) / (0.15 - SLOW)


@pytest.mark.parametrize(
    ("routines", "pk", "expected"),
    [
        ("ADVAN1", "K=.2", ONE),
        ("ADVAN1 TRANS2", "CL=2;V=10", ONE),
        ("ADVAN2", "K=.2;KA=1.5", behind_depot(ONE)),
        ("ADVAN=ADVAN2, TRANS=2", "CL=2;V=10;KA=1.5", behind_depot(ONE)),
        ("ADVAN3", "K=.2;K12=.3;K21=.15", TWO),
        ("ADVAN3 TRANS3", "CL=2;V=10;Q=3;VSS=30", TWO),
        ("ADVAN3 TRANS4", "CL=2;V1=10;Q=3;V2=20", TWO),
        ("ADVAN3 TRANS5", f"{OF_TWO};AOB={AOB}", TWO),
        ("ADVAN3 TRANS6", f"{OF_TWO};K21=.15", TWO),
        ("ADVAN4", "K=.2;K23=.3;K32=.15;KA=1.5", behind_depot(TWO)),
        ("ADVAN4 TRANS3", "CL=2;V=10;Q=3;VSS=30;KA=1.5", behind_depot(TWO)),
        ("ADVAN4 TRANS4", "CL=2;V2=10;Q=3;V3=20;KA=1.5", behind_depot(TWO)),
        ("ADVAN4 TRANS5", f"{OF_TWO};AOB={AOB};KA=1.5", behind_depot(TWO)),
        ("ADVAN4 TRANS6", f"{OF_TWO};K32=.15;KA=1.5", behind_depot(TWO)),
        ("ADVAN10", "VM=2;KM=9", ONE),
        ("ADVAN11", "K=.2;K12=.3;K21=.15;K13=.1;K31=.02", THREE),
        ("ADVAN11 TRANS4", "CL=2;V1=10;Q2=3;V2=20;Q3=1;V3=50", THREE),
        ("ADVAN11 TRANS6", f"{OF_THREE};K21=.15;K31=.02", THREE),
        ("ADVAN12", "K=.2;K23=.3;K32=.15;K24=.1;K42=.02;KA=1.5", behind_depot(THREE)),
        ("ADVAN12 TRANS4", "CL=2;V2=10;Q3=3;V3=20;Q4=1;V4=50;KA=1.5", behind_depot(THREE)),
        ("ADVAN12 TRANS6", f"{OF_THREE};K32=.15;K42=.02;KA=1.5", behind_depot(THREE)),
        ("ADVAN5\n$MODEL NCOMP=2", "K10=.2;K12=.3;K2T1=.15", TWO),
        ("ADVAN7\n$MODEL COMP=A COMP (B) COMP=('C')", "K14=.2;K12=.3;K21=.15;K13=.1;K31=.02", THREE),
    ],
)
def test_each_routine_has_its_rates(read, routines, pk, expected):
    np.testing.assert_allclose(rates(read(stream(routines, pk)).model), expected, atol=1e-12)


def test_a_rate_constant_with_two_readings_is_refused(read):
    with pytest.raises(pkpd.ModelFileError, match=r"line 8: K112 has two readings. Write K1T12 or K11T2"):
        read(stream("ADVAN5\n$MODEL NCOMP=12", "K112=1"))


def test_doses_scales_and_the_default_compartments(read):
    run = read(
        stream(
            "ADVAN13 TOL=9",
            "K=THETA(1)/10;S3=4;F2=.5;ALAG2=1;D2=2;A_0(1)=7",
            columns="ID TIME AMT RATE CMT DV",
            more="$MODEL COMP=(EFFECT) COMP=(GUT, DEFDOSE) COMP=(CENTRAL)\n"
            "$DES\nDADT(GUT) = -K*A(GUT)\nDADT(3) = K*A(2)",
        ),
        "1,0,100,0,0,.\n1,5,.,.,0,1\n1,5,.,.,2,1\n1,5,.,.,1,1\n2,0,100,-2,2,.\n2,3,.,.,2,1",
    )
    gut = 50 * np.exp(-0.4)
    expected = [(50 - gut) / 4, gut, 7, 25 * (1 - np.exp(-0.2)) / 0.1]
    np.testing.assert_allclose(run.table().query("MDV == 0")["PRED"], expected)
    # Without a cmt a regimen doses the default compartment too, and an equal one with cmt=1 does not.
    assert pkpd.simulate(run.model, pkpd.doses(0, 100), [5], method="exact")["Y"] == pytest.approx(
        expected[0]
    )
    assert pkpd.simulate(run.model, pkpd.doses(0, 100, cmt=1), [5], method="exact")["Y"] == 0
    assert pkpd.Cohort(run.model).dose(100).advance(5)["gut"] == pytest.approx(gut)


def test_the_output_compartment_collects_only_while_it_is_on(read):
    run = read(
        stream("ADVAN1", "K=.2;F0=.5;S2=UVOL", columns="ID TIME EVID AMT CMT UVOL DV"),
        "1,0,1,100,1,1,.\n1,1,2,.,2,1,.\n1,3,0,.,-2,4,1\n1,4,2,.,100,1,.\n1,5,0,.,2,2,1\n1,6,0,.,-100,5,1",
    )

    def collected(start, end):
        return 50 * (np.exp(-0.2 * start) - np.exp(-0.2 * end))

    expected = [collected(1, 3) / 4, collected(4, 5) / 2, collected(4, 6) / 5]
    np.testing.assert_allclose(run.table().query("MDV == 0")["PRED"], expected)


def test_a_model_time_switches_between_the_records(read):
    run = read(stream("ADVAN1", "K=.1+.2*MPAST(1);MTIME(1)=2*THETA(1)"), "1,0,100,.\n1,1,.,1\n1,5,.,1")
    np.testing.assert_allclose(run.table()["PRED"], 100 * np.exp([0, -0.1, -0.2 - 0.9]))


def test_ss_2_sums_the_amounts_of_a_nonlinear_model(read):
    trains = ["{},0,50,12,1,.\n", "{},0,30,12,1,.\n", "{0},0,50,12,1,.\n{0},0,30,12,2,.\n"]
    data = "".join(train.format(number) for number, train in enumerate(trains, 1))
    run = read(stream("ADVAN10", "VM=10;KM=20", columns="ID TIME AMT II SS DV"), data)
    first, second, _, both = run.table()["PRED"]
    assert both == pytest.approx(first + second, rel=1e-5)


def test_covariates_govern_the_interval_before_them_unless_pk_is_called_once(read):
    data = "1,0,100,1,.\n1,2,.,3,1\n2,0,100,2,.\n2,2,.,5,1"
    for calls, rate in (("", [3, 5]), ("CALLFL=1", [1, 2])):
        run = read(stream("ADVAN1", f"{calls};K=THETA(1)*WT/10", columns="ID TIME AMT WT DV"), data)
        np.testing.assert_allclose(run.table()["PRED"][1::2], 100 * np.exp(-0.2 * np.array(rate)))


def test_callfl_holds_variables_on_the_records_that_it_passes_over(read):
    error = "(OBSERVATIONS ONLY)\nIF (NEWIND.EQ.0) SEEN = 0\nSEEN = SEEN + 1\nY = SEEN"
    run = read(
        stream("ADVAN1", "(NEW TIME);K=THETA(1)*WT", error, columns="ID TIME AMT WT DV"),
        "1,0,.,1,1\n1,0,5,2,.\n1,1,5,3,.\n1,1,.,4,1",
    )
    table = run.table()
    assert table["K"].tolist() == [1, 1, 3, 3]
    assert table.query("MDV == 0")["PRED"].tolist() == [1, 2]


def test_a_compartment_that_starts_off_fills_from_when_it_is_named(read):
    more = "$MODEL COMP=CENTRAL COMP=(URINE INITIALOFF NODOSE)"
    run = read(
        stream("ADVAN5", "K12=THETA(1)", columns="ID TIME EVID AMT CMT DV", more=more),
        "1,0,1,100,1,.\n1,1,2,.,2,.\n1,3,0,.,2,1",
    )
    assert run.table()["PRED"].iloc[-1] == pytest.approx(100 * (np.exp(-1) - np.exp(-3)))
