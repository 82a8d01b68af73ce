"""Variation between occasions as a change of specification: each occasion gets effects of its own."""

from dataclasses import replace

import numpy as np

from dosekit._compiler.tape import LEAVES, Entry
from pkpd._model.declaration import Declaration
from pkpd._model.effects import Omega
from pkpd._model.estimation import Estimation
from pkpd._model.specification import Specification

OCCASION = "(occasion)"
"""The covariate of an unrolled model that counts the occasions from 0. No function's argument is so named."""


def unrolled(spec: Specification, omega: Omega, iov: Omega, count: int) -> Specification:
    """`spec` with the effects of `iov` written out for `count` occasions, which `OCCASION` chooses among.

    The new `omega` is the given one, and then a copy of `iov` for each occasion. Effects of the model's `iov`
    that the given one leaves out stay as they are.
    """
    names = [on_occasion(name, k) for k in range(count) for name in iov.names]
    size = len(omega.names)
    matrix = np.zeros((size + len(names), size + len(names)))
    matrix[:size, :size] = omega.matrix
    matrix[size:, size:] = np.kron(np.eye(count), iov.matrix)
    declared = replace(
        Declaration.of_only(spec),
        covariates=(*spec.covariates, OCCASION),
        omega=Omega((*omega.names, *names), matrix),
        iov=spec.iov.among([name for name in spec.iov.names if name not in iov.names]),
        # These may name the effects that are written out.
        aliases={},
        estimation=Estimation(),
    )
    entries: list[Entry] = []

    def add(*entry: object) -> int:
        entries.append(entry)
        return len(entries) - 1

    def read(name: str) -> int:
        return add("input", *declared.tape_input(name))

    occasion = read(OCCASION)
    conditions = [add("eq", occasion, add("literal", float(k))) for k in range(count)]

    def of_this_occasion(name: str) -> int:
        value = add("literal", 0.0)
        for k, condition in enumerate(conditions):
            value = add("where", condition, read(on_occasion(name, k)), value)
        return value

    old_entries, old_results = spec.tape.key
    old_inputs = {("input", *spec.tape_input(name)): name for name in spec.inputs}
    moved: list[int] = []  # the new position of each old entry
    for entry in old_entries:
        operation, *operands = entry
        if operation not in LEAVES:
            moved.append(add(operation, *(moved[operand] for operand in operands)))
        elif entry not in old_inputs:
            moved.append(add(*entry))
        elif old_inputs[entry] in iov.names:
            moved.append(of_this_occasion(old_inputs[entry]))
        else:
            moved.append(read(old_inputs[entry]))
    tape = replace(spec.tape, key=(tuple(entries), tuple(moved[result] for result in old_results)))
    return Specification.of(declared, tape, spec.results)


def on_occasion(name: str, occasion: int) -> str:
    return f"{name} (occasion {occasion + 1})"
