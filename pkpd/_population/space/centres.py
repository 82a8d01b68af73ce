"""Mu-referencing, found on the model's graph.

A parameter is mu-referenced if the model sees it only through sums mu + eta, where mu depends on parameters
and on covariates that are constant within a subject. CL * WT * exp(eta) has such a sum, with ln CL in its mu.
The derivative by such a parameter follows from that by eta, so the engine need not compute it.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dosekit import _compiler as compiler
from dosekit._compiler import Expr
from pkpd._population.space.formulas import Formulas, ModelGraph


class Centres(NamedTuple):
    """Changing the `shifting` parameters is the same as adding the change of each mu to its effect."""

    shifting: frozenset[int]
    mu: Formulas
    """For each effect, the terms that those parameters move. It takes the logarithm of a factor's size."""


class _Term(NamedTuple):
    """A part of the sum that an effect is in."""

    node: Expr
    sign: int
    logged: bool
    """Whether it is a factor of the sum's exponential."""

    def value(self, signed: bool = False) -> Expr:
        """If `signed`, a negative factor gives NaN, but the right derivative."""
        if not self.logged:
            return self.sign * self.node
        return self.sign * (self.node if signed else abs(self.node)).apply("log")


class _Chain(NamedTuple):
    """A node that is plus or minus the sum of an effect and some terms, or the exponential of that."""

    effect: Expr
    sign: int
    exponential: bool
    terms: tuple[_Term, ...]


def centres_of(
    model: ModelGraph, effects: Sequence[int], steady: Collection[int], candidates: Collection[int]
) -> Centres:
    """Those of `effects`, among the parameters `candidates`. The `steady` inputs have one value a subject."""
    changing = model.timed | model.dependents([model.input(j) for j in model.used if j not in steady])
    chains = _chains(model, [model.input(j) for j in effects])
    ends = [x for x in chains if x in model.roots or any(user not in chains for user in model.users[x])]

    # An effect's mu is what all the places that use the effect have in common.
    common: dict[Expr, Counter[_Term]] = {}
    for end in ends:
        effect = chains[end].effect
        terms = Counter(term for term in chains[end].terms if term.node not in changing)
        common[effect] = common.get(effect, terms) & terms
    others = [term.node for end in ends for term in Counter(chains[end].terms) - common[chains[end].effect]]
    elsewhere = set(compiler.walk([*model.roots, *others], stop=chains.__contains__))

    shifting = {j: model.input(j) for j in candidates if model.input(j) not in elsewhere}
    moved = model.dependents([*shifting.values()])
    sums = [common.get(model.input(j), Counter()).elements() for j in effects]
    moving = [[term for term in terms if term.node in moved] for terms in sums]
    mu = [model.graph.sum(term.value() for term in terms) for terms in moving]
    alike = [model.graph.sum(term.value(signed=True) for term in terms) for terms in moving]
    return Centres(frozenset(shifting), Formulas(mu, shifting, alike))


def _chains(model: ModelGraph, effects: list[Expr]) -> dict[Expr, _Chain]:
    """Each node that has one effect in it, and has it in the way of a `_Chain`."""
    random = model.dependents(effects)
    chains = {effect: _Chain(effect, 1, False, ()) for effect in effects}
    for node in model.nodes:
        inside = [k for k, operand in enumerate(node.args) if operand in random]
        chain = chains.get(node.args[inside[0]]) if len(inside) == 1 else None
        if chain and (longer := _extended(chain, node, inside[0])):
            chains[node] = longer
    return chains


def _extended(chain: _Chain, node: Expr, place: int) -> _Chain | None:
    """The chain of `node`, whose operand at `place` has `chain`; or None if it ends there."""
    other = node.args[place - 1]
    if node.op == "neg":
        return chain if chain.exponential else chain._replace(sign=-chain.sign)
    if node.op == "exp" and not chain.exponential:
        return chain._replace(exponential=True)
    if node.op not in (("mul", "div") if chain.exponential else ("add", "sub")):
        return None
    inverts = node.op in ("div", "sub")
    sign = -chain.sign if inverts and place == 1 else chain.sign
    terms = _flattened(other, -sign if inverts and place == 0 else sign, chain.exponential)
    return chain._replace(sign=sign, terms=(*chain.terms, *terms))


def _flattened(node: Expr, sign: int, logged: bool) -> list[_Term]:
    """The terms of a sum or, if `logged`, the factors of a product."""
    terms = []
    pending = [_Term(node, sign, logged)]
    while pending:
        term = pending.pop()
        op = term.node.op
        operands = term.node.args
        if op in (("mul", "div") if term.logged else ("add", "sub")):
            pending.append(term._replace(node=operands[0]))
            pending.append(_Term(operands[1], -term.sign if op in ("div", "sub") else term.sign, term.logged))
        elif op == "exp" and term.logged:
            pending.append(_Term(operands[0], term.sign, False))
        elif op == "neg" and term.logged:
            pending.append(term._replace(node=operands[0]))
        else:
            terms.append(term)
    return terms
