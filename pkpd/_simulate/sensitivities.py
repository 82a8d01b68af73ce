"""Exact derivatives of the predictions for a record table."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from dosekit import _engine as engine
from dosekit.errors import InputError, check_names
from dosekit.tables import TableSource
from pkpd._design.individual import EtaLike
from pkpd._design.schedules import in_given_order
from pkpd._model.effects import OmegaLike
from pkpd._model.model import ModelLike, specification_of
from pkpd._model.specification import Specification
from pkpd._records.records import Records
from pkpd._simulate.predict import design_and_inputs


def sensitivities(
    model: ModelLike,
    records: TableSource,
    eta: EtaLike = None,
    *,
    by: str | Sequence[str] | None = None,
    parameters: Mapping[str, float] | None = None,
    omega: OmegaLike | None = None,
    individual: str | Sequence[str] | None = None,
    outputs: str | Sequence[str] | None = None,
    carry: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The derivatives of what `predict` gives, found with the solution and not by differences.

    Args:
        by: The random effects and parameters to differentiate by. By default, the effects in `omega`, or
            the parameters if there are none.
        model, records, eta, parameters, omega, individual, outputs, carry, **options: As in `predict`.

    Returns:
        One row for each record, and a column for each output and name: `result["cp", "eta_cl"]`, or
        `result["cp"]` for all of one output's.
    """
    settings = engine.Options.of(options, sensitivities)
    spec = specification_of(model, outputs)
    names = spec.selected(outputs)
    spec.variability(omega)
    directions = _directions(spec, by)
    table = Records.of(records)
    design, inputs = design_and_inputs(spec, table, eta, parameters, individual, carry)
    own_names = [spec.own_name(name) for name in directions]
    # The engine gives the outputs, and then their derivatives in one direction after another.
    values = design.sample(inputs, names, settings, directions=own_names).values
    by_direction = values[len(names) :].reshape(len(directions), len(names), len(table))
    by_output = by_direction.swapaxes(0, 1).reshape(-1, len(table))
    columns = pd.MultiIndex.from_product([names, directions], names=["output", "by"])
    return pd.DataFrame(in_given_order(table, by_output).T, table.index, columns, copy=False)


def _directions(spec: Specification, by: str | Sequence[str] | None) -> tuple[str, ...]:
    if by is None:
        by = spec.omega.names or tuple(spec.parameters)
    directions = (by,) if isinstance(by, str) else tuple(dict.fromkeys(by))
    if not directions:
        raise InputError("by is empty. Name a parameter or a random effect to differentiate by.")
    for name in directions:
        if name in spec.covariates:
            raise InputError(f"{name} is a covariate. by takes parameters and random effects.")
    check_names(directions, (*spec.parameters, *spec.effects, *spec.aliases), "parameter or random effect")
    return directions
