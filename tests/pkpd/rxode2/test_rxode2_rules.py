"""rxode2's rules on records, with numbers that can be worked out on paper."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pkpd
from pkpd._records.records import Records
from tests.pkpd.rxode2.samples import function, read, rewritten, variables_at

STEPPING = pd.DataFrame({"ID": 1, "TIME": [0, 1, 3], "AMT": [10, 0, 0], "K": [0.1, 0.5, 0.2]})


def test_equations_carry_covariates_forward_and_lincmt_backward(tmp_path):
    equations = read(tmp_path, "d/dt(central) = -K * central")
    solved = read(tmp_path, "v = 1; cp = linCmt(K, v)")
    forward, backward = 10 * np.exp([-0.1 - 1.0, -0.5 - 0.4])
    assert pkpd.predict(equations, STEPPING)["central"].iloc[-1] == pytest.approx(forward)
    assert pkpd.predict(rewritten(equations), STEPPING)["central"].iloc[-1] == pytest.approx(forward)
    assert pkpd.predict(equations, STEPPING, carry="backward")["central"].iloc[-1] == pytest.approx(backward)
    assert pkpd.predict(solved, STEPPING)["central"].iloc[-1] == pytest.approx(backward)
    timed = read(tmp_path, "v = 1; k = t / 10; cp = linCmt()")
    assert pkpd.predict(timed, STEPPING.drop(columns="K"))["cp"].iloc[-1] == pytest.approx(10 * np.exp(-0.7))


def test_clocks_start_after_the_lag_and_are_na_before_the_first_dose(tmp_path):
    code = """d/dt(a) = 0; d/dt(b) = 0; alag(a) = 0.5
        any = tad(); in_b = tad(b); zero = tad0(b); first = tafd(); n = dosenum(); amount = dose()"""
    records = pd.DataFrame(
        {"ID": 1, "TIME": [0, 0.2, 1, 2, 4.2, 5], "AMT": [10, 0, 0, 7, 0, 0], "CMT": [1, 1, 1, 2, 1, 1]}
    ).assign(II=[4, 0, 0, 0, 0, 0], ADDL=[1, 0, 0, 0, 0, 0])
    found = pkpd.predict(read(tmp_path, code), records).iloc[[1, 2, 4, 5]]
    expected = {
        "any": [np.nan, 0.5, 2.2, 0.5],
        "in_b": [np.nan, np.nan, 2.2, 3],
        "zero": [0, 0, 2.2, 3],
        "first": [np.nan, 0.5, 3.7, 4.5],
        "n": [0, 1, 2, 3],
        "amount": [np.nan, 10, 7, 10],
    }
    np.testing.assert_allclose(found[list(expected)], pd.DataFrame(expected))


def test_transit_follows_the_last_dose_from_the_end_of_its_lag(tmp_path):
    code = "LAG = 0.5; d/dt(a) = transit(2.5, 3, 0.8); f(a) = 0; alag(a) = LAG"
    records = pd.DataFrame({"ID": 1, "TIME": [0, 2, 4], "AMT": [10, 0, 10]})
    records.loc[3] = [1, 6, 0]
    model = read(tmp_path, code)
    arrival = stats.gamma(3.5, scale=3 / 3.5)
    expected = 8 * np.array([arrival.cdf(1.5), arrival.cdf(4) + arrival.cdf(1.5)])
    np.testing.assert_allclose(pkpd.predict(model, records)["a"][[1, 3]], expected, 1e-5)
    slopes = np.ravel(pkpd.sensitivities(model, records, by="LAG")["a", "LAG"])
    np.testing.assert_allclose(slopes[[1, 3]], -8 * arrival.pdf(1.5), 1e-4)


def test_a_variable_that_only_an_if_sets_is_na_and_then_keeps_its_last_records_value(tmp_path):
    code = "if (t > 1.5 && t < 4) seen = t; if (t < 3) slope = 2 + t; d/dt(a) = slope"
    records = pd.DataFrame({"ID": 1, "TIME": [0, 1, 2, 3.5, 5], "AMT": [0, 0, 0, 1, 0]})
    found = pkpd.predict(read(tmp_path, code), pd.concat([records, records.assign(ID=2)]))
    np.testing.assert_allclose(found["seen"], [np.nan, np.nan, 2, 3.5, 3.5] * 2)
    np.testing.assert_allclose(found["a"], [0, 2.5, 6, 13.5, 19.5] * 2)


def test_groups_without_an_else_run_under_a_regimen(tmp_path):
    code = "if (SEX == 1) rate1 = 0.1 * a; if (SEX == 2) rate1 = 0.2 * a; d/dt(a) = -rate1"
    run = pkpd.simulate(read(tmp_path, code), pkpd.doses(0, 1), [5], {"SEX": [1, 2]})
    np.testing.assert_allclose(run["a"][:, 0], np.exp([-0.5, -1]))


def test_what_starts_at_zero_is_the_machines_epsilon_under_a_division_or_a_logarithm(tmp_path):
    model = read(
        tmp_path, "d/dt(a) = 1; d/dt(b) = 1; b(0) = 2; share = a / (a + t); y = log(a / 3); z = a / b"
    )
    found = variables_at(model, b=2)
    assert (found["share"], found["y"]) == (0, np.log(np.finfo(float).eps))
    assert "z = a / b" in model.to_python()


def test_dvid_counts_endpoints_and_cmt_passes_over_one_that_is_a_compartment(tmp_path):
    code = "x <- 1 + a; y <- 2 + a; d/dt(a) <- 0; d/dt(e) <- 0; e ~ add(s); x ~ add(s); y ~ add(s) | pd"
    spec = read(tmp_path, function(code, "s <- 1")).trace()
    for column in ({"DVID": [1, 2, 3]}, {"DVID": ["e", "x", "pd"]}, {"CMT": [2, 3, 4]}):
        records = Records.of(pd.DataFrame({"ID": 1, "TIME": 1, "DV": 1} | column))
        assert list(records.measured_outputs(spec)) == [0, 1, 2]


def test_cmt_counts_no_peripheral_compartment_of_lincmt(tmp_path):
    code = "cp <- linCmt(cl, v, q, vp, ka); y <- 2 * cp; cp ~ add(s); y ~ add(s)"
    records = Records.of(pd.DataFrame({"ID": 1, "TIME": 1, "DV": 1, "CMT": [3, 4]}))
    assert list(records.measured_outputs(read(tmp_path, function(code, "s <- 1")).trace())) == [0, 1]


@pytest.mark.slow
def test_fifty_ifs_and_a_pole_on_the_side_that_is_not_taken(tmp_path):
    steps = "".join(f"if (W > {k}) k <- k * 1.01\n" for k in range(50))
    code = f"""k <- K; {steps}
        if (W < 0) {{ other <- log(W * 0) / (a - 5) + sqrt(-a) }} else {{ other <- 0 }}
        if (a < 1) {{ late <- 1 / (a - 7) }} else {{ late <- 0 }}
        d/dt(a) <- -k * a + other + late"""
    model = read(tmp_path, function(code, "K <- 0.1"))
    records = pd.DataFrame({"ID": 1, "TIME": [0, 10], "AMT": [10, 0], "W": 20})
    amount = 10 * np.exp(-(1.01**20))
    assert pkpd.predict(model, records)["a"][1] == pytest.approx(amount, 1e-5)
    slopes = np.ravel(pkpd.sensitivities(model, records, by="K")["a", "K"])
    assert slopes[1] == pytest.approx(-10 * 1.01**20 * amount, 1e-5)
