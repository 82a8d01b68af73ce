"""Variables that pass from record to record, against loops that do just that."""

import pickle
import random

import numpy as np
import pandas as pd
import pytest

import pkpd
from dosekit.errors import InputError

STREAM = """
$PROBLEM Every kind of memory
$INPUT ID TIME EVID AMT WT DV
$DATA data.csv
$SUBROUTINES ADVAN1
$PK
IF (NEWIND.NE.2) THEN
  DOSES = 0
  OLDWT = WT
ENDIF
IF (AMT.GT.0) THEN
  TDOS = TIME
  DOSES = DOSES + 1
  SIZE = THETA(2)*AMT
ENDIF
IF (WT.GT.70) HEAVY = EXP(ETA(1))
K = THETA(1)*EXP(ETA(1))*OLDWT/70
OLDWT = WT
BEFORE = A(1)
$ERROR
IF (NEWIND.NE.2) OLD = 0
IF (NEWIND.NE.2) CMAX = 0
IF (F.GT.CMAX) CMAX = F
TAD = TIME - TDOS
CHANGE = F - OLD
OLD = F
Y = CHANGE + SIZE*EXP(-TAD) + DOSES + EPS(1)
$THETA (0, 0.2) 0.5
$OMEGA 0.1
$SIGMA 1
"""
DATA = """
1,0,1,100,70,.
1,1,0,.,75,-20
1,2,1,50,60,.
1,2,0,.,60,30
1,5,0,.,80,-40
1,0,4,20,80,.
1,3,0,.,65,0
2,1,0,.,90,5
2,2,1,80,90,.
2,4,0,.,50,-25
"""


def by_hand(records, eta, k=0.2, size=0.5):
    rows = []
    stored = {"TDOS": 0.0, "SIZE": 0.0}  # these pass on to the next individual
    for patient, own in records.groupby("ID"):
        amount = old = peak = doses = 0.0
        now = own["TIME"].iloc[0]
        weight = own["WT"].iloc[0]
        for record in own.itertuples():
            before = amount = 0.0 if record.EVID == 4 else amount
            rate = k * np.exp(eta[patient - 1]) * weight / 70
            amount = amount * np.exp(-rate * (record.TIME - now)) + record.AMT
            now = record.TIME
            weight = record.WT
            if record.AMT:
                stored = {"TDOS": now, "SIZE": size * record.AMT}
                doses += 1
            peak = max(peak, amount)
            since = now - stored["TDOS"]
            value = amount - old + stored["SIZE"] * np.exp(-since) + doses
            heavy = np.exp(eta[patient - 1]) if weight > 70 else 0
            rows.append({**stored, "K": rate, "BEFORE": before, "CMAX": peak, "HEAVY": heavy, "Y": value})
            old = amount
    return pd.DataFrame(rows)


def test_tables_and_predictions(read):
    run = read(STREAM, DATA)
    expected = by_hand(run.records, [0.3, -0.2])
    table = run.table({"ETA1": [0.3, -0.2]})
    pd.testing.assert_frame_equal(table[expected.columns], expected, check_dtype=False, atol=1e-9)
    np.testing.assert_allclose(table["PRED"], by_hand(run.records, [0, 0])["Y"], atol=1e-9)
    model = pickle.loads(pickle.dumps(run.model))
    np.testing.assert_allclose(pkpd.predict(model, run.records, {"ETA1": [0.3, -0.2]})["Y"], expected["Y"])
    assert model.compartments == ("central", "previous_OLD")  # nothing is paid for CMAX and BEFORE


def test_an_individual_fit_follows_them(read):
    from scipy.optimize import minimize_scalar

    run = read(STREAM, DATA)
    records = run.records
    observed = (records["ID"] == 1) & (records["MDV"] == 0)

    def objective(eta):
        return ((by_hand(records, [eta, 0])["Y"] - records["DV"])[observed] ** 2).sum() + eta**2 / 0.1

    expected = minimize_scalar(objective, (-0.1, 0.1), tol=1e-10).x
    assert pkpd.estimate(run.model, records).eta["ETA1"].iloc[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_a_population_fit_follows_them(read):
    run = read(STREAM + "$ESTIMATION METHOD=0 MAXEVAL=0\n", DATA)
    records = run.records
    typical = by_hand(records, [0, 0])["Y"]
    slope = (by_hand(records, [1e-6] * 2)["Y"] - by_hand(records, [-1e-6] * 2)["Y"]) / 2e-6
    expected = 0
    for _, own in records[records["MDV"] == 0].groupby("ID"):
        spread = 0.1 * np.outer(slope[own.index], slope[own.index]) + np.eye(len(own))
        residual = own["DV"] - typical[own.index]
        expected += np.linalg.slogdet(spread)[1] + residual @ np.linalg.solve(spread, residual)
    assert run.fit().objective == pytest.approx(expected, rel=1e-7)


TRANSIT = """
$PROBLEM An input that is written with the time and the amount of the last dose
$INPUT ID TIME AMT CMT SEX DV
$DATA data.csv
$SUBROUTINES ADVAN13 TOL=9
$MODEL COMP=DEPOT COMP=CENTRAL
$PK
IF (AMT.GT.0.AND.CMT.EQ.1) TDOS = TIME
IF (AMT.GT.0.AND.CMT.EQ.1) PODO = AMT
IF (SEX.EQ.0) K = THETA(1)
IF (SEX.EQ.1) K = 2*THETA(1)
F1 = 0
$DES
DADT(2) = PODO*EXP(-(T - TDOS)) - K*A(2)
$ERROR
IF (NEWIND.NE.2) LAST = 0
GAP = TIME - LAST
LAST = TIME
Y = F + EPS(1)
$THETA 0.1
$SIGMA 1
"""


def test_a_regimen_takes_the_last_dose_from_its_clocks(read):
    model = read(TRANSIT).model
    regimen = pkpd.doses(1, 100, ii=30, addl=1) + pkpd.doses(2, 10, "central")
    times = np.array([0.5, 3, 33])
    run = pkpd.simulate(model, regimen, times, {"SEX": [0, 1]})
    for values, k in zip(run["Y"], (0.1, 0.2), strict=True):
        ages = np.maximum(times[:, None] - [1, 31], 0)
        absorbed = (100 / (1 - k) * (np.exp(-k * ages) - np.exp(-ages))).sum(axis=1)
        np.testing.assert_allclose(values, absorbed + (times > 2) * 10 * np.exp(-k * (times - 2)), rtol=1e-5)


@pytest.mark.slow
def test_a_forecast_goes_on_from_the_last_dose_of_the_records(read):
    stream = TRANSIT.replace("K = THETA(1)", "K = THETA(1)*EXP(ETA(1))") + "$OMEGA 1E-12\n"
    run = read(stream, "1,0,100,1,0,.\n1,0.5,10,2,0,.\n1,1,.,2,0,70")
    target = pkpd.Target("Y", "value", 2, low=0)
    advice = pkpd.recommend(pkpd.estimate(run.model, run.records), pkpd.doses(0, 0, "central"), target, rng=1)
    expected = 100 / 0.9 * (np.exp(-0.3) - np.exp(-3)) + 10 * np.exp(-0.25)
    assert advice.table["median"].iloc[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_a_fit_is_saved_and_written_as_python_with_its_memory(read, tmp_path):
    run = read(STREAM + "$ESTIMATION METHOD=1 MAXEVAL=0\n", DATA)
    run.fit().save(tmp_path / "fit.npz")
    names = {}
    exec(pkpd.PopulationFit.load(tmp_path / "fit.npz").model.to_python(), names)
    np.testing.assert_allclose(
        pkpd.predict(names["run1"], run.records)["Y"], by_hand(run.records, [0, 0])["Y"]
    )


def test_what_hangs_on_the_samples_is_refused_under_a_regimen(read):
    with pytest.raises(InputError, match=r"Y in run1 depends on the previous record's OLD, which a regimen"):
        pkpd.simulate(read(STREAM).model, pkpd.doses(0, 100), [1], {"WT": 70})


def test_a_python_model_carries_within_each_patient_only():
    @pkpd.model
    def running_total(*, SLOPE=2.0, DOSE, previous_total):
        total = previous_total + SLOPE * DOSE
        return pkpd.Equations(outputs={"total": total}, carried={"total": total})

    records = {"ID": [1, 1, 1, 2, 2], "TIME": [0, 1, 2, 0, 1], "AMT": 0, "DOSE": [1, 2, 3, 4, 5]}
    assert pkpd.predict(running_total, records)["total"].tolist() == [2, 6, 12, 8, 18]


def test_memory_between_the_solvers_steps_is_refused_where_it_matters(read):
    peak = TRANSIT.replace("$ERROR", "IF (A(2).GT.COM(1)) COM(1) = A(2)\n$ERROR")
    assert "line 14: Keeping COM(1) from one step" in read(peak)._left_out["COM(1)"]
    with pytest.raises(pkpd.ModelFileError, match=r"line 14: Keeping COM\(1\) from one step"):
        read(peak.replace("Y = F", "Y = COM(1)"))


def random_statements(rng):
    """Pairs of a condition and an assignment, in what both languages read alike."""
    names = ["B", "C", "D", "E"]
    conditions = ["1>0", "1>0", "AMT>0", "TIME>2", "WT<70", "NEWIND<2", "WT>P*140", "B>C", "D<1"]
    terms = [*names, *names, "TIME", "AMT/50", "WT/70", "P", "P*WT/70", "F/50", "1"]
    statements = []
    for name in [*names, *rng.choices(names, k=3)]:
        value = rng.choice([" + ", " - "]).join(rng.choices(terms, k=rng.choice([1, 1, 2])))
        statements.append((rng.choice(conditions), name, value))
    return rng.sample(statements, len(statements))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_random_code_against_running_it_record_by_record(read, seed):
    statements = random_statements(random.Random(seed))
    # The ELSE makes each recursion explicit, so that none is set to 0.
    code = "".join(f"IF ({test}) THEN\n{x}={value}\nELSE\n{x}={x}\nENDIF\n" for test, x, value in statements)
    head = STREAM.partition("$PK")[0]
    stream = f"{head}$PK\nK=.2\nP=THETA(1)\n$ERROR\nIF (WT<0) U=B+C+D+E\n{code}Y=B+C+D+E\n$THETA .5\n"
    table = read(stream, DATA.partition("\n2,")[0]).table()
    known = dict.fromkeys("BCDE", 0.0)
    for row, record in enumerate(table[["TIME", "AMT", "WT", "F", "P"]].to_dict("records")):
        known |= record | {"NEWIND": 2 * bool(row)}
        for test, name, value in statements:
            if eval(test, {}, known):
                known[name] = eval(value, {}, known)
        assert table.loc[row, list("BCDE")].tolist() == pytest.approx([known[name] for name in "BCDE"])
