"""A run's table as we compute it, and how it differs from NONMEM's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pkpd._design.individual import EtaLike, known_effects
from pkpd._formats.nonmem.model.observations import OUTPUT, PREDICTION
from pkpd._formats.source import ModelFileError
from pkpd._model.specification import Specification
from pkpd._records.names import WRITTEN
from pkpd._records.records import Records
from pkpd._simulate.predict import predict

_FLOOR = 1e-3
"""A difference is relative to the value plus this share of the largest, since a value may be 0."""
_PRINTED = 1e-4
"""How far an ID in a table may be from the data's: tables have five digits."""


class PredComparison(NamedTuple):
    """How our PRED differs from that in one of NONMEM's tables, over the observations."""

    path: Path
    rows: int
    absolute: float
    """The largest difference."""
    relative: float
    """The largest difference over the sum of NONMEM's value and a thousandth of its largest."""
    at_same_values: bool
    """False if NONMEM estimated the values behind its table, and no .ext file says what they came to."""

    @classmethod
    def of(
        cls,
        spec: Specification,
        frame: pd.DataFrame,
        path: Path,
        theirs: Mapping[str, np.ndarray],
        at_same_values: bool,
    ) -> "PredComparison":
        """`theirs` has the table's PRED, and its ID if it has one."""
        records = Records.of(frame)
        count = len(records)
        printed = len(theirs["PRED"])
        if not printed or printed % count:  # each further simulation repeats the rows
            raise ModelFileError(f"{path} has {printed:,} rows, but the data have {count:,} records.")
        if "ID" in theirs and not np.allclose(theirs["ID"][:count], records.covariate("ID"), _PRINTED):
            raise ModelFileError(f"{path} is not of these data: its IDs differ.")
        rows = frame["MDV"].to_numpy() == 0 if (frame["MDV"] == 0).any() else np.ones(count, bool)
        wanted = theirs["PRED"][:count][rows]
        classes = [{spec.mixture: k} for k in range(1, len(spec.shares) + 1)] if spec.mixture else [None]
        ours = [predict(spec, frame, own, outputs=PREDICTION).to_numpy()[rows, 0] for own in classes]
        # In a mixture NONMEM's PRED is that of each individual's likeliest class, which is the nearest one.
        gaps = np.min(abs(np.array(ours) - wanted), axis=0)
        sizes = abs(wanted) + _FLOOR * abs(wanted).max() + np.finfo(float).tiny
        return cls(path, len(wanted), float(gaps.max()), float((gaps / sizes).max()), at_same_values)


def tabulated(
    spec: Specification,
    records: pd.DataFrame,
    eta: EtaLike,
    options: Mapping[str, Any],
    while_copying: Specification | None,
) -> pd.DataFrame:
    """What code assigns only `while_copying` is saved from the pass that computes PRED."""
    names = spec.as_written().variables
    values = predict(spec, records, eta, outputs=names, **options)
    known = known_effects(spec, Records.of(records), eta, ())
    classes = {spec.mixture: known[spec.mixture]} if spec.mixture in known else None
    typical = values if eta is None else predict(spec, records, classes, outputs=names, **options)
    columns = {name: records[name] for name in records if not name.startswith(WRITTEN)}
    columns |= {name.removeprefix(WRITTEN): records[name] for name in records if name.startswith(WRITTEN)}
    columns |= {"PRED": typical[PREDICTION], **values.rename(columns={PREDICTION: OUTPUT})}
    if while_copying is not None:
        saved = [name for name in while_copying.as_written().variables if name not in names]
        columns |= dict(
            predict(while_copying, records, classes, outputs=[PREDICTION, *saved], **options)[saved]
        )
    return pd.DataFrame(columns)
