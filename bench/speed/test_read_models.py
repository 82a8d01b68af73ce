"""Models that were read from rxode2 files, beside the same ones written by hand."""

import numpy as np
import pytest

import pkpd
from bench import measure

DAILY = pkpd.doses(0, 100, ii=24, addl=6)
TIMES = np.linspace(1, 168, 50)
OMEGA = {"eta": 0.09}

FILE = """m <- function() {
  ini({KA <- 1; CL <- 4; V <- 30; Q <- 6; VP <- 60; KM <- 2; S <- 0.1; eta ~ 0.09})
  model({
    clearance <- CL * (WT / 70)^0.75 * exp(eta)
    if (WT > 80) { clearance <- clearance * 0.9 }
    %s
    cp ~ prop(S)
  })
}"""
SOLVED = "cl <- clearance; cp <- linCmt(cl); alag(depot) <- 0.5; since <- tad()"
SATURABLE = """cp <- central / V; share <- central / (depot + central)
    d/dt(depot) <- -KA * depot; d/dt(central) <- KA * depot - clearance * KM * cp / (KM + cp)"""


def clearance_of(typical, weight, eta):
    clearance = typical * (weight / 70) ** 0.75 * np.exp(eta)
    return np.where(weight > 80, clearance * 0.9, clearance)


@pkpd.model(omega=OMEGA)
def solved(depot, central, peripheral, *, KA=1.0, CL=4.0, V=30.0, Q=6.0, VP=60.0, WT, eta):
    cp = central / V
    exchange = Q * (cp - peripheral / VP)
    inflow = KA * depot
    ddt = {
        "depot": -inflow,
        "central": inflow - clearance_of(CL, WT, eta) * cp - exchange,
        "peripheral": exchange,
    }
    return pkpd.Equations(ddt, outputs={"cp": cp}, lag={"depot": 0.5})


@pkpd.model(omega=OMEGA)
def saturable(depot, central, *, KA=1.0, CL=4.0, V=30.0, KM=2.0, WT, eta):
    cp = central / V
    ddt = {"depot": -KA * depot, "central": KA * depot - clearance_of(CL, WT, eta) * KM * cp / (KM + cp)}
    return pkpd.Equations(ddt, outputs={"cp": cp})


@pytest.mark.parametrize("count", [1, 10_000])
@pytest.mark.parametrize(
    ("code", "by_hand"), [(SOLVED, solved), (SATURABLE, saturable)], ids=["solved", "ode"]
)
def test_a_model_from_rxode2(record, tmp_path, code, by_hand, count):
    path = tmp_path / "model.R"
    path.write_text(FILE % code, encoding="utf-8")
    patients = {"WT": np.linspace(50, 100, count)}

    def simulation(model):
        return lambda: pkpd.simulate(model, DAILY, TIMES, patients, rng=1, workers=1)["cp"]

    expected = simulation(by_hand)()
    ours = measure(
        "read", simulation(pkpd.read_rxode2(path)), error=lambda found: abs(found / expected - 1).max()
    )
    record(
        f"rxode2 file, {by_hand.name}, {count:,}", ours, measure("by hand", simulation(by_hand)), at_most=1.1
    )
