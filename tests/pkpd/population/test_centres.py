"""Mu-referencing is found on the graph, and never where it does not hold."""

import numpy as np
import pytest

import pkpd
from dosekit import _compiler as compiler
from pkpd._population.space.centres import centres_of
from pkpd._population.space.formulas import ModelGraph

# A rate from parameters A and B, a steady covariate W, a changing one C, and two effects.
RATES = {
    "product": (lambda a, b, w, c, e, f: a * w**b * np.exp(e), "AB"),
    "sum": (lambda a, b, w, c, e, f: np.exp(a + b * np.log(w) + e), "AB"),
    "signs": (lambda a, b, w, c, e, f: a / np.exp(e - b) / -w, "AB"),
    "logit": (lambda a, b, w, c, e, f: b / (1 + np.exp(-(a + e))), "A"),
    "branch": (lambda a, b, w, c, e, f: (a * (1 + b) if w > 1 else a) * np.exp(e), "AB"),
    "changing covariate": (lambda a, b, w, c, e, f: a * c**b * np.exp(e), "A"),
    "two effects": (lambda a, b, w, c, e, f: a * np.exp(e) / (b * np.exp(f)), "AB"),
    "used elsewhere": (lambda a, b, w, c, e, f: a * b * np.exp(e) + a, "B"),
    "shared effect": (lambda a, b, w, c, e, f: a * np.exp(e) + b * np.exp(e), ""),
    "scaled effect": (lambda a, b, w, c, e, f: a * np.exp(b * e), ""),
    "added effects": (lambda a, b, w, c, e, f: a * np.exp(b + e + f), "B"),
}


@pytest.mark.parametrize("name", RATES)
def test_moving_a_referenced_parameter_is_shifting_its_effect(name):
    rate, expected = RATES[name]

    @pkpd.model(omega={"e": 1, "f": 1})
    def decay(y, *, A=0.7, B=0.4, W, C, e, f):
        return pkpd.Equations({"y": -rate(A, B, W, C, e, f) * y})

    spec = decay.trace()
    shifting, mu = centres_of(ModelGraph(spec, spec.results), (4, 5), {0, 1, 2}, {0, 1})
    assert "".join("AB"[j] for j in sorted(shifting)) == expected

    def slope(parameters, effects):
        inputs = {("p", j): x for j, x in enumerate([*parameters, 1.3, 2.0, *effects])}
        return compiler.evaluate(spec.tape, inputs | {("y", 0): 1.0})[0]

    def centres(parameters):
        return mu.at(parameters, spec.tape.captured, {2: np.array([1.3])}, 1)[0][0]

    start = np.array([0.7, 0.4])
    moved = start + [0.3 * (j in shifting) for j in range(2)]
    effects = np.array([0.2, -0.1])
    assert slope(moved, effects) == pytest.approx(slope(start, effects + centres(moved) - centres(start)))
