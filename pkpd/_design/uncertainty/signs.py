"""Which parameters a draw must not take through 0: clearances, volumes and SDs, but not slopes."""

import math
from collections.abc import Mapping

from dosekit import _compiler as compiler
from dosekit._compiler import Expr
from pkpd._model.endpoints import SPREADS
from pkpd._model.specification import MODIFIERS, Specification

Bounds = Mapping[str, tuple[float, float]]

_NEVER_NEGATIVE = (*MODIFIERS, *SPREADS, "dispersion", "count_mean", "hazard")
_PRODUCTS = ("neg", "mul", "div")
_SUMS = ("neg", "add", "sub")
_OF_POSITIVES = ("sqrt", "log", "log2", "log10", "pow")


def bounds_of(spec: Specification, stated: Bounds) -> dict[str, tuple[float, float]]:
    """Each parameter's `stated` bounds, cut off at 0 if its sign is part of the model's form."""
    graph = compiler.Graph()
    results = dict(zip(spec.results, graph.replay(spec.tape), strict=True))
    one_signed = _parts(_one_signed(spec, graph, results), _PRODUCTS)
    parameters = {graph.input(*spec.tape_input(name)) for name in spec.parameters}
    for node in list(one_signed):
        terms = {term for term in _parts([node], ("add",)) if term.op != "add"}
        if terms <= parameters:  # as K10 + K12
            one_signed |= terms
    bounds = {}
    for name, value in spec.parameters.items():
        low, high = stated.get(name, (-math.inf, math.inf))
        if graph.input(*spec.tape_input(name)) in one_signed:
            low, high = (max(low, 0), high) if value >= 0 else (low, min(high, 0))
        bounds[name] = (low, high)
    return bounds


def _one_signed(
    spec: Specification, graph: compiler.Graph, results: Mapping[tuple[str, str], Expr]
) -> list[Expr]:
    """The expressions that have one sign in any sensible model."""
    roots = list(results.values())
    changing, random = (
        compiler.dependents(roots, [graph.input(*spec.tape_input(name)) for name in names])
        for names in (spec.compartments, spec.effects)
    )
    found = [node for (_, part), node in results.items() if part in _NEVER_NEGATIVE]
    flows = _parts([results[name, "ddt"] for name in spec.compartments], _SUMS)
    found += [node for node in flows if node in changing]
    for node in compiler.walk(roots):
        if node.op in _OF_POSITIVES and not (node.op == "pow" and node.args[1].is_literal(2)):
            found.append(node.args[0])
        elif node.op == "div" and node.args[1].op == "add" and node.args[1] in changing:
            found += node.args[1].args  # as KM + C
        elif node.op == "div":
            found.append(node.args[1])
        elif (
            node.op == "mul"
            and node not in changing
            and any(x.op == "exp" and x in random for x in node.args)
        ):
            found.append(node)  # a log-normal parameter
    return found


def _parts(nodes: list[Expr], operations: tuple[str, ...]) -> set[Expr]:
    """The nodes, and all that they are made of by these operations alone."""
    return set(compiler.walk(nodes, stop=lambda node: node.op not in operations))
