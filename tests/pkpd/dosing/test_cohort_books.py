"""A cohort's regimens, cancelled doses, extremes, measurements and history."""

import pickle

import numpy as np
import pytest
from scipy import stats

import pkpd
from dosekit.errors import InputError


@pkpd.model(omega={"eta": 0.09})
def oral(depot, central, urine, *, KA=1.2, CL=4.0, V=30.0, WT, eta):
    outflow = CL * WT / 70 * np.exp(eta) * central / V
    return pkpd.Equations(
        ddt={"depot": -KA * depot, "central": KA * depot - outflow, "urine": outflow},
        outputs={"cp": central / V, "excreted": urine},
        error={
            "cp": pkpd.Error(proportional_sd=0.1, additive_sd=WT / 7000, lloq=0.05),
            "excreted": pkpd.Error(log_sd=0.2),
        },
    )


PATIENTS = {"WT": np.array([50.0, 70.0, 95.0]), "eta": np.array([0.3, 0.0, -0.2])}
RATES = 4.0 * PATIENTS["WT"] / 70 * np.exp(PATIENTS["eta"]) / 30


def after_tablets(time, given, amount=100):
    """Bateman's function, summed over the doses."""
    ago = np.maximum(np.subtract.outer(time, np.asarray(given, float)), 0)[..., None]
    return (amount / 30 * 1.2 / (1.2 - RATES) * (np.exp(-RATES * ago) - np.exp(-1.2 * ago))).sum(-2)


def cohort(**options):
    return pkpd.Cohort(oral, PATIENTS, rng=1, **options)


def test_a_regimen_gives_what_simulate_gives_wherever_the_steps_fall():
    regimen = (
        pkpd.doses(0, 2, "central", per="WT")
        + pkpd.doses([0.3, 7, 12], 80, "central", duration=2)
        + pkpd.doses(9, 50, ii=3, addl=4)
        + pkpd.doses(30, 100, ii=12, ss=1, addl=1)
    )
    steps = [0.1, 0.2, 6.7, 0, 5, 3, 14, 14]
    stepped = cohort().advance(5).dose(regimen)
    assert stepped["cp"] == pytest.approx(2 * PATIENTS["WT"] / 30)
    values = [stepped.advance(step)["cp"] for step in steps]
    assert np.transpose(values) == pytest.approx(
        pkpd.simulate(oral, regimen, np.cumsum(steps), PATIENTS)["cp"]
    )


def test_regimens_of_different_patients_overlap_each_on_its_own_clock():
    stepped = cohort().dose(pkpd.doses([0, 8, 16], 100), where=[0, 1]).advance([4, 5, 6])
    stepped.dose(pkpd.doses([1, 10], 100), where=[1, 2]).advance(20)
    given = [[0, 8, 16], [0, 8, 16, 6, 15], [7, 16]]
    expected = [
        after_tablets(time, doses)[k] for k, (time, doses) in enumerate(zip([24, 25, 26], given, strict=True))
    ]
    assert stepped["cp"] == pytest.approx(expected)


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize(
    "regimen", [pkpd.doses(0, 100, ii=0.1, addl=9), pkpd.doses(0.1 * np.arange(10), 100)]
)
def test_a_dose_that_is_due_can_be_cancelled_after_another_patient_has_had_an_order(regimen, history):
    stepped = cohort(history=history).dose(regimen).advance(0.1).advance(0.2)
    stepped.dose(0, where=[0])["cp"]
    stepped.cancel(where=[0, 1]).advance(2)
    doses = [4, 3, 10]
    expected = [after_tablets(2.3, 0.1 * np.arange(count))[k] for k, count in enumerate(doses)]
    assert stepped["cp"] == pytest.approx(expected)
    if history:
        assert stepped.records().query("AMT > 0").groupby("ID").size().tolist() == doses


def test_cancelling_leaves_other_compartments_and_running_infusions():
    both = pkpd.doses([0, 6, 12], 100) + pkpd.doses([0, 9], 60, "central", duration=4, ii=5, addl=1)
    left = pkpd.doses([0, 6, 12], 100) + pkpd.doses(0, 60, "central", duration=4)
    stepped = cohort().dose(both).advance(2).cancel("central").advance(18)
    assert stepped["cp"] == pytest.approx(pkpd.simulate(oral, left, [20], PATIENTS)["cp"][:, 0])


def test_extremes_are_those_of_a_fine_grid():
    stepped = cohort().dose(pkpd.doses([0, 5, 11], 100)).advance(4).advance([8, 0, 3])
    grids = [np.arange(4, end + 1e-9, 2**-14) for end in (12, 4, 7)]
    fine = [after_tablets(grid, [0, 5, 11])[:, k] for k, grid in enumerate(grids)]
    assert stepped.cmax("cp") == pytest.approx([values.max() for values in fine], rel=1e-7)
    assert stepped.cmin("cp") == pytest.approx([values.min() for values in fine], rel=1e-7)
    assert stepped.cmax("depot")[0] == pytest.approx(100 * (1 + np.exp(-1.2 * 5)))


def test_extremes_follow_copies_and_resets_and_outlast_later_orders():
    stepped = cohort().dose(100).advance(24)
    peaks = after_tablets(np.log(1.2 / RATES) / (1.2 - RATES), [0]).diagonal()
    other = pickle.loads(pickle.dumps(stepped.dose(500, "central").set(WT=40))).copy([2, 2, 0]).reset([1])
    assert other.cmax("cp") == pytest.approx([peaks[2], 0, peaks[0]])
    assert cohort().dose(30, "central").cmin("cp") == pytest.approx([1, 1, 1])


def test_measurements_have_the_models_error_and_are_independent():
    stepped = pkpd.Cohort(oral, {"WT": np.linspace(40, 4000, 4000)}, rng=3).dose(100, "central")
    true = stepped["cp"]
    sd = np.hypot(0.1 * true, stepped["WT"] / 7000)
    twin = stepped.copy()
    first, second = ((stepped.measure("cp", below="kept") - true) / sd for _ in range(2))
    after_reset = (stepped.reset().dose(100, "central").measure("cp", below="kept") - true) / sd
    assert stats.kstest(np.concatenate([first, second, after_reset]), "norm").pvalue > 0.01
    assert abs(np.corrcoef([first, second, after_reset]) - np.eye(3)).max() < 0.05
    assert (twin.measure("cp", where=[7, 3], below="kept") - true[[7, 3]]) / sd[[7, 3]] == pytest.approx(
        first[[7, 3]]
    )
    assert cohort().measure("cp").tolist() == [0.05] * 3


@pytest.mark.parametrize("seed", range(12))
def test_predictions_from_the_history_are_the_values_that_were_measured(seed):
    rng = np.random.default_rng(seed)
    stepped = cohort(history=True)
    truth = [[] for _ in range(3)]
    for _ in range(40):
        where = np.flatnonzero(rng.random(3) < 0.7)
        amounts = rng.uniform(20, 100, len(where))
        match rng.integers(11):
            case 0:
                stepped.dose(amounts, "central", ii=0.1 * rng.integers(1, 6, len(where)), addl=4, where=where)
            case 1:
                stepped.dose(1, "central", per="WT", duration=0.4, where=where)
            case 2:
                stepped.dose(pkpd.doses([0, 0.3, 0.7], 40, [1, 2, 2], ii=0.2, addl=[0, 3, 1]), where=where)
            case 3:
                stepped.dose(pkpd.doses(rng.choice([0, 0.3]), 30, 2, ii=0.6, ss=1, addl=2), where=where)
            case 4:
                stepped.cancel([None, "central", "depot"][rng.integers(3)], where=where)
            case 5:
                stepped.set(WT=amounts, where=where).set(depot=0, where=where[:1])
            case 6 if rng.random() < 0.3:
                stepped.reset(where)
                truth = [[] if k in where else own for k, own in enumerate(truth)]
            case _:
                stepped.advance(0.1 * rng.integers(4, size=3))
        stepped.measure("cp")
        for own, value in zip(truth, stepped["cp"], strict=True):
            own.append(value)
    order = [2, 0, 0]
    records = stepped.copy(order).records()
    eta = {"ID": [1, 2, 3], "eta": PATIENTS["eta"][order]}
    for carry in ("backward", "forward"):
        predicted = pkpd.predict(oral, records, eta=eta, carry=carry)["cp"][records["EVID"] == 0]
        assert predicted.to_numpy() == pytest.approx(np.concatenate([truth[k] for k in order]), abs=1e-9)


def test_the_history_is_what_estimate_takes():
    stepped = pkpd.Cohort(oral, {"ID": ["a", "b", "c"], **PATIENTS}, rng=2, history=True).dose(100)
    for _ in range(40):
        stepped.advance(2).measure("cp")
        stepped.measure("excreted", where=[1])
    records = stepped.records()
    assert records["CENS"].sum() > 20
    fit = pkpd.estimate(oral, records)
    assert fit.eta["eta"].to_dict() == pytest.approx(dict(zip("abc", PATIENTS["eta"], strict=True)), abs=0.04)


def test_a_loop_of_episodes_does_not_pile_up_history():
    stepped = cohort(history=True).dose(100)
    sizes = []
    for _ in range(300):
        stepped.dose(100, where=[0]).advance(1).reset([0])
        sizes.append(len(pickle.dumps(stepped._books)))
    assert max(sizes[150:]) <= max(sizes[:50])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cohort().records(), "history=True"),
        (lambda: cohort(history=True).set(urine=5).records(), "urine set at 0"),
        (lambda: cohort().dose(pkpd.doses(-1, 100)), "from now"),
        (lambda: cohort().dose(pkpd.doses(0, 100), "central"), "its own cmt"),
        (lambda: cohort().dose(pkpd.doses(3, 0, "-urine")), "negative"),
        (lambda: cohort().dose(pkpd.doses(3, 1, per="BSA")), "BSA"),
        (
            lambda: cohort().dose(pkpd.doses(3, 100, ii=12, ss=1)).advance(40).cmax("cp"),
            "give that dose addl",
        ),
        (lambda: cohort().cancel("gut"), "gut"),
        (lambda: cohort().cmax("cq"), "cp"),
        (lambda: cohort().measure("central"), "output"),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
