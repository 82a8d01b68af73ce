"""Simulated times to events, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pkpd
from dosekit.errors import InputError


@pkpd.model(omega={"eta": 0.0})
def weibull(*, t, SCALE=20.0, SHAPE=0.7, eta):
    cumulative = (t / (SCALE * np.exp(eta))) ** SHAPE
    return pkpd.Equations(error={"death": pkpd.TimeToEvent(SHAPE * cumulative / t, cumulative)})


@pkpd.model(omega={"eta": 0.1})
def driven(central, *, K=0.2, SLOPE=0.01, eta):
    hazard = SLOPE * central * np.exp(eta)
    error = {
        "cp": pkpd.Error(additive_sd=1),
        "fit": pkpd.TimeToEvent(hazard, repeated=True),
        "first": pkpd.TimeToEvent(hazard),
    }
    return pkpd.Equations({"central": -K * central}, {"cp": central}, error)


def test_times_are_exact_whatever_the_grid():
    events = pkpd.simulate(weibull, None, [30], 5000, rng=1).events("death")
    assert (events["TIME"][events["DV"] == 0] == 30).all()
    later = pkpd.simulate(weibull, None, [1, 1e4], 5000, rng=1).events("death")
    np.testing.assert_allclose(np.minimum(later["TIME"], 30), events["TIME"], atol=1e-6)
    assert stats.kstest(later["TIME"], stats.weibull_min(0.7, scale=20).cdf).pvalue > 0.01
    # The same draws under another shape have the same cumulative hazard.
    other = pkpd.simulate(weibull, None, [1e4], 5000, rng=1, parameters={"SHAPE": 3}).events("death")
    np.testing.assert_allclose((other["TIME"] / 20) ** 3, (later["TIME"] / 20) ** 0.7, atol=1e-5)


def test_repeated_events_are_a_poisson_process():
    run = pkpd.simulate(driven, pkpd.doses(2, 100), [5, 12], {"eta": np.zeros(3000)}, rng=1)
    events = run.events("fit").query("DV == 1")
    counts = np.bincount(events["ID"] - 1, minlength=3000)
    total = 5 * -np.expm1(-2)
    assert (counts.mean(), counts.var()) == pytest.approx((total, total), rel=0.06)
    assert stats.kstest(5 * -np.expm1(-0.2 * (events["TIME"] - 2)) / total, "uniform").pvalue > 0.01
    late = np.isin(np.arange(1, 3001), events.query("TIME > 5")["ID"])
    np.testing.assert_array_equal(run.observed("fit")[:, 1], 2 * late)
    first = run.observed("first")
    np.testing.assert_array_equal(np.isnan(first[:, 1]), first[:, 0] == 2)


def test_a_check_has_the_kaplan_meier_curve_of_a_study_with_one_row_a_patient():
    table = pkpd.simulate(weibull, None, [40], 300, rng=1).events("death")
    table.loc[::7, "DV"] = 0
    check = pkpd.vpc(weibull, table, replicates=200, rng=2)
    curve = stats.ecdf(stats.CensoredData.right_censored(table["TIME"], table["DV"] == 0)).sf
    np.testing.assert_allclose(check.table["observed"], curve.evaluate(check.table["x"]))
    np.testing.assert_allclose(check.table["median"], np.exp(-((check.table["x"] / 20) ** 0.7)), atol=0.012)
    assert len(check.plot().data) == 3


@pytest.mark.parametrize("seen", [0, 2])
def test_a_simulated_study_can_be_fitted(seen):
    """With a real DV of 2, events are known only to the visit."""
    rows = {
        "TIME": [0, 1, 4, 8],
        "AMT": [100, 0, 0, 0],
        "DVID": [None, "cp", "fit", "fit"],
        "DV": [None, 80, seen, 0],
    }
    table = pd.concat(pd.DataFrame(rows).assign(ID=k) for k in range(200))
    run = pkpd.simulate_records(driven, table, rng=1, replicates=2)
    study = run.as_records(1)
    events = run.events("fit").query("REP == 2 and DV == 1")
    own = study[(study["DVID"] == "fit") & (study["EVID"] == 0)]
    if seen:
        np.testing.assert_array_equal(own["DV"], run.observed("fit")[1, table["DVID"] == "fit"])
    else:
        np.testing.assert_array_equal(own.query("DV == 1")[["ID", "TIME"]], events[["ID", "TIME"]])
    truth = run.subjects.query("REP == 2")["eta"]
    assert np.corrcoef(pkpd.estimate(driven, study).eta["eta"], truth)[0, 1] > (0.15 if seen else 0.4)


def test_the_hazard_starts_again_at_a_reset():
    rows = {
        "ID": 1,
        "TIME": [0, 3, 0, 3],
        "EVID": [1, 0, 4, 0],
        "AMT": [100, 0] * 2,
        "DVID": "fit",
        "DV": [None, 1] * 2,
    }
    fit = pkpd.estimate(driven, pd.DataFrame(rows), omega={"eta": 0})
    assert fit.objective[0] == pytest.approx(4 * (0.6 + 5 * -np.expm1(-0.6)), rel=1e-5)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="negative hazard"):
        pkpd.simulate(driven, pkpd.doses(0, 100), [5], parameters={"SLOPE": -1}).events("fit")
    with pytest.raises(InputError, match="cp has no events"):
        pkpd.simulate(driven, pkpd.doses(0, 100), [5]).events("cp")
    with pytest.raises(pkpd.RecordError, match="repeated=True"):
        pkpd.estimate(weibull, {"ID": [1, 1], "TIME": [1, 2], "DV": [1, 0]})


@pytest.mark.parametrize(("amounts", "end"), [([100, 0, 100, 0, 0], 20), ([100, 0, 100, 100, 0], 4)])
def test_follow_up_goes_past_a_real_event_only_if_the_doses_are_known(amounts, end):
    table = pd.DataFrame({"ID": [1, 1, 2, 2, 2], "TIME": [0, 4, 0, 12, 20], "AMT": amounts, "DVID": "first"})
    table["DV"] = [None, 1, None, None, 0]
    events = pkpd.simulate_records(driven, table, parameters={"SLOPE": 0}).events("first")
    assert events["TIME"].tolist() == [end, 20]
