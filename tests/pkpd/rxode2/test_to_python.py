"""`to_python` gives the same model, in its author's words."""

import ast
import math
import pickle

import numpy as np
import pytest
from scipy.special import expit

import pkpd
from tests.pkpd.rxode2.samples import ORAL, PLAIN, function, read, results_at, rewritten

DECLARED = ("compartments", "parameters", "covariates", "omega", "iov", "estimation", "carry", "tad_from")


def assert_same(model, **fixed):
    copy = rewritten(model)
    old, new = model.trace().as_written(), copy.trace().as_written()
    assert [getattr(new, name) for name in DECLARED] == [getattr(old, name) for name in DECLARED]
    rng = np.random.default_rng(0)
    for _ in range(5):
        point = {name: rng.uniform(0.1, 3) for name in sorted(old.arguments - set(old.parameters))} | fixed
        theirs = results_at(model, **point)
        ours = results_at(copy, **point)
        assert {label for label in theirs if label[1] != "initial"} <= set(ours)
        np.testing.assert_allclose([ours.get(label, 0) for label in theirs], list(theirs.values()), 1e-13)


def test_a_file_keeps_its_names_order_and_comments(tmp_path):
    model = read(tmp_path, ORAL)
    lines = [line.strip() for line in model.to_python().splitlines()]
    first = lines.index("# Syrup is absorbed faster.")
    assert lines[first + 1 : first + 5] == [
        'ka = np.where(FORM == "tablet", tka, np.where(FORM == "syrup", 3 * tka, tka / 2))',
        "cl = np.exp(lcl + eta_cl + iov_cl) * (WT_kg / 70) ** 0.75  # allometry",
        "k = cl / v",
        "cp = central / v",
    ]
    assert "tka=0.9,  # absorption" in lines
    for code in range(3):
        assert_same(model, FORM=code)
    assert_same(read(tmp_path, PLAIN))


def test_names_that_python_forbids_or_that_collide(tmp_path):
    code = """a.b = 2 * a_b; np = a.b + lambda; pkpd = np * `x y`; special = expit(pkpd); def = special + None
        d/dt(class) = -def * class * tad0(class); old = a.b; a.b = a.b * 3; both = old + a.b; é = both"""
    assert_same(read(tmp_path, code))


def test_text_in_a_file_stays_text(tmp_path):
    attack = "\x0c\x0b\x1c\x85\u2028import os\\"
    code = f"y <- (S == 'a\"b\\\\{attack}c') * `k\";import os#`  # {attack}"
    ini = f"`k\";import os#` <- 1; label('\n{attack}x\r\n')"
    model = read(
        tmp_path, function(code + "\n", ini).replace("{\n", '{\ndescription <- \'"""\nimport os\'\n', 1)
    )
    tree = ast.parse(model.to_python())
    assert {alias.name for x in ast.walk(tree) if isinstance(x, ast.Import) for alias in x.names} == {"pkpd"}
    assert rewritten(model).categories["S"].texts == model.categories["S"].texts
    assert_same(model, S=0)


def test_brackets_conditions_and_long_chains(tmp_path):
    cases = " else ".join(f"if (x < {k / 100}) z = {k} * y" for k in range(300))
    code = f"""a = x - (y - x) / (x * y) - -x^2 + (-x)^2 + (x^y)^2 - -(x * y) / -(x / y)
        b = (x > 1) + (y > 1) - !(x > y) + (x && y - 1) * (x < y) * (y < 2)
        c = 0 * log(-x) + (1 / 0 > y) + ifelse(x > 1, 2, 3)^-1
        deep = {"logit(" * 45}x{" + x" * 200}{", -9, 900)" * 45}
        {cases} else z = x
        d/dt(s) = x{" + y * x" * 200}"""
    model = read(tmp_path, code)
    assert_same(model)
    assert max(len(line.strip()) for line in model.to_python().splitlines()) <= 100


@pytest.mark.parametrize(
    "error",
    ["add(a) + dt(4)", "c(a = 0, b = 2, 5)", "dnbinomMu(a, b)", "dbinom(N, b)", "probitNorm(a, 0, 9)"],
)
def test_endpoints(tmp_path, error):
    model = read(tmp_path, function(f"y <- a * t; y ~ {error}", "a <- 0.2; b <- 0.3"))
    assert_same(model)


WEIGHTS = np.array([0.2, 0.8])
STANDARD = 70


def allometric(weight):
    return (weight / STANDARD) ** 0.75


@pkpd.model(
    omega={"eta": 0.1},
    mixture="GROUP",
    fixed=["V"],
    bounds={"CL": (0, 9)},
    priors=[pkpd.NormalPrior({"CL": 2}, {"CL": 0.5}), pkpd.WishartPrior({"eta": 0.1}, 5)],
)
def by_hand(body, *, CL=math.e, V=10.0, WT, DV, eta, GROUP):
    # The second group is slower.
    cl = CL * allometric(WT) * np.exp(eta)
    if GROUP == 2:
        cl *= WEIGHTS[0]
    cp = body / V
    return pkpd.Equations(
        {"body": -cl * cp},
        outputs={"cp": cp},
        error={
            "cp": pkpd.Error(log_sd=0.2),
            "hit": pkpd.Likelihood(expit(cp * DV)),
            "end": pkpd.TimeToEvent(cp),
        },
        transit={"body": pkpd.Transit(2, V)},
        shares=WEIGHTS,
    )


def test_a_python_function_keeps_its_text_and_takes_the_present_values():
    fitted = by_hand.with_values({"CL": 3.25}, {"eta": 0.4})
    source = fitted.to_python()
    assert "def by_hand(body, *, CL=3.25, V=10.0, WT, DV, eta, GROUP):\n    # The second group" in source
    assert "def allometric" in source
    assert_same(fitted, GROUP=2)


def test_without_its_text_a_model_is_written_from_its_tape(monkeypatch):
    fitted = by_hand.with_values({"CL": 3.25})
    travelled = pickle.loads(pickle.dumps(fitted))
    assert "cp = body / V" in travelled.to_python()
    assert_same(travelled, GROUP=2)
    monkeypatch.setitem(globals(), "STANDARD", 35)  # the function is no longer the fitted model
    assert "WT / 70" in fitted.to_python()


@pytest.mark.parametrize("name", pkpd.library.__all__)
def test_the_library(name):
    model = getattr(pkpd.library, name)
    assert model.__doc__.splitlines()[0] in model.to_python()
    assert_same(model)
