"""Mixtures, against the same model with the class as a covariate; and what a model says of its estimation."""

import pickle

import numpy as np
import pandas as pd
import pytest

import pkpd
from dosekit.errors import InputError

TABLE = pd.DataFrame(
    {
        "ID": np.repeat([1, 2, 3], 2),
        "TIME": [0, 6] * 3,
        "AMT": [100, 0] * 3,
        "DV": [None, 60, None, 33, None, 10],
        "SEX": np.repeat([0, 1, 1], 2),
    }
)


def equations(central, K, eta, GROUP, **more):
    rate = K * np.exp(eta) * (1 if GROUP == 1 else 3)
    return pkpd.Equations(
        {"central": -rate * central}, {"cp": central}, {"cp": pkpd.Error(log_sd=0.2)}, **more
    )


@pkpd.model(
    omega={"eta": 0.09}, mixture="GROUP", aliases={"RATE1": "K", "IIV": "eta"}, bounds={"RATE1": (0, None)}
)
def mixed(central, *, K=0.1, P=0.7, SEX, eta, GROUP):
    return equations(central, K, eta, GROUP, shares=[P - 0.3 * SEX, 1 - P + 0.3 * SEX])


@pkpd.model(omega={"eta": 0.09})
def known(central, *, K=0.1, eta, GROUP):
    return equations(central, K, eta, GROUP)


def test_classes_are_drawn_by_their_shares():
    run = pkpd.simulate(mixed, pkpd.doses(0, 100), [6], {"SEX": [0, 1] * 5000}, rng=1)
    assert (run.subjects["GROUP"] == 1).groupby(run.subjects["SEX"]).mean().tolist() == pytest.approx(
        [0.7, 0.4], abs=0.02
    )
    same = pkpd.simulate(known, pkpd.doses(0, 100), [6], run.subjects[["eta", "GROUP"]])
    np.testing.assert_allclose(run["cp"], same["cp"])
    again = pkpd.simulate_records(mixed, TABLE, replicates=4000, rng=1).subjects
    assert (again["GROUP"] == 1).groupby(again["ID"]).mean().tolist() == pytest.approx(
        [0.7, 0.4, 0.4], abs=0.03
    )
    typical = pkpd.predict(mixed, TABLE)["cp"][1::2]
    np.testing.assert_allclose(typical, 100 * np.exp([-0.6, -1.8, -1.8]))


def test_an_estimate_weighs_the_classes():
    fit = pkpd.estimate(mixed, TABLE)
    each = [pkpd.estimate(known, TABLE.assign(GROUP=k)) for k in (1, 2)]
    terms = np.array([[0.7, 0.4, 0.4], [0.3, 0.6, 0.6]]) * np.exp([-own.objective / 2 for own in each])
    np.testing.assert_allclose(fit.objective, -2 * np.log(terms.sum(0)))
    np.testing.assert_allclose(fit.classes, (terms / terms.sum(0)).T)
    best = terms.argmax(0)
    assert fit.eta["GROUP"].tolist() == (best + 1).tolist()
    np.testing.assert_allclose(fit.eta["eta"], np.choose(best, [own.eta["eta"] for own in each]))
    np.testing.assert_allclose(pkpd.predict(mixed, TABLE, fit.eta), fit.predict())
    given = pkpd.estimate(mixed, TABLE.assign(GROUP=2), individual="GROUP")
    np.testing.assert_allclose(given.objective, each[1].objective)

    draws = fit.draws(2000, rng=1)
    np.testing.assert_allclose((draws[..., 1] == 1).mean(1), fit.classes[1], atol=0.04)
    target = pkpd.Target("cp", "trough", 6, low=35)
    regimen = pkpd.doses(0, 50)
    chances = [
        pkpd.recommend(x, [regimen], target, draws=2000, rng=1).table["attainment"] for x in (fit, *each)
    ]
    np.testing.assert_allclose(chances[0], (fit.classes.to_numpy().T * chances[1:]).sum(0), atol=0.04)


def test_a_model_with_other_values_needs_no_function():
    model = pickle.loads(pickle.dumps(mixed.with_values({"RATE1": 0.2}, {"IIV": 0.04})))
    assert (model.function, model.parameters["RATE1"], model.omega["IIV"]) == (None, 0.2, 0.04)
    direct = pkpd.estimate(mixed, TABLE, parameters={"K": 0.2}, omega={"eta": 0.04})
    np.testing.assert_array_equal(pkpd.estimate(model, TABLE).objective, direct.objective)


def with_options(**options):
    return pkpd.model(omega={"eta": 0.09, "GROUP": 0.04}, **options)(known.function)


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("sum to 1", lambda: pkpd.predict(mixed, TABLE, parameters={"P": 1.2})),
        ("from 1 to 2", lambda: pkpd.predict(mixed, TABLE, {"GROUP": 0})),
        ("given twice", lambda: pkpd.predict(mixed, TABLE, parameters={"K": 1, "RATE1": 2})),
        ("outside its bounds", lambda: mixed.with_values({"K": -1})),
        ("shares=", lambda: pkpd.model(mixture="GROUP")(known.function).trace()),
        ("in fixed", lambda: with_options(fixed=["k"])),
        ("variances differ", lambda: with_options(same=[["eta", "GROUP"]])),
        ("lower triangle", lambda: with_options(sigma=[["K", "K"]])),
        ("two priors", lambda: with_options(priors=[pkpd.NormalPrior({"K": 1}, {"K": 1})] * 2)),
        ("positive definite", lambda: pkpd.WishartPrior({"eta": 0}, 3)),
        (
            "with_values",
            lambda: pkpd.simulate(with_options(mirrors={"K": "eta"}), None, [1], omega={"eta": 1}),
        ),
    ],
)
def test_a_mistake_is_named(message, mistake):
    with pytest.raises(InputError, match=message):
        mistake()
