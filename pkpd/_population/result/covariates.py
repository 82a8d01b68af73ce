"""The columns of a fit's records that describe its patients."""

import contextlib
from collections.abc import Hashable, Sequence

import pandas as pd

from dosekit.errors import InputError, check_names
from pkpd._population.result.patients import FittedPatients
from pkpd._records.names import STANDARD
from pkpd._records.records import Records

MAX_COVARIATES = 12
"""The most that are plotted unless they are named."""
MAX_LEVELS = 6
"""A covariate with more distinct numbers than this is taken as continuous."""
_SERIAL = 0.8
"""A column is a second ID if it rises by 1 from this share of the patients to the next."""
MAX_TEXTS = 12
"""A column with more distinct texts than this holds remarks or names, and no covariate."""


def baselines(patients: FittedPatients, names: str | Sequence[str] | None) -> pd.DataFrame:
    """Columns of the records on each patient's first row that has a value, by ID.

    By default they are the model's covariates, and then the other columns that differ between the patients.
    """
    records = patients.records
    frame = records.frame.loc[:, ~records.frame.columns.duplicated()]
    headers = {str(header).lower(): header for header in frame.columns}
    if names is None:
        wanted = [name for name in (*patients.spec.columns, *headers) if name.lower() in headers]
    else:
        wanted = [names] if isinstance(names, str) else list(names)
        check_names([name for name in wanted if str(name).lower() not in headers], frame.columns, "column")
    chosen = frame[list(dict.fromkeys(headers[str(name).lower()] for name in wanted))]
    grouped = chosen if records.order is None else chosen.iloc[records.order]
    first = grouped.groupby(records.patient).first().set_axis(pd.Index(records.ids, name="ID"))
    first = pd.DataFrame({name: _as_covariate(column) for name, column in first.items()}, first.index)
    if names is None:
        usable = [
            name for name in first if _differs(first[name]) and is_study_data(records, name, frame[name])
        ]
        first = first[usable[:MAX_COVARIATES]]
    return first


def is_study_data(records: Records, header: Hashable, column: pd.Series) -> bool:
    """Whether a column holds numbers, or a few categories that most patients have and that some share."""
    if column.dtype.kind in "fiubmM":
        return column.dtype.kind != "M"
    with contextlib.suppress(InputError):
        records.optional(str(header))
        return True
    owners = pd.DataFrame({"ID": records.frame["ID"].to_numpy(), "text": pd.factorize(column)[0]})
    owners = owners[owners["text"] >= 0].drop_duplicates()
    texts = owners["text"].nunique()
    return texts <= MAX_TEXTS and 2 * texts <= len(owners) and 2 * owners["ID"].nunique() > len(records.ids)


def _as_covariate(column: pd.Series) -> pd.Series:
    """Floats if it is continuous, and else categories."""
    if column.dtype.kind not in "fiu":
        texts = column.astype(object).map(str, na_action="ignore")
        column = pd.to_numeric(texts, errors="coerce")
        if column.count() < texts.count():
            return texts.astype("category")
    numbers = column.astype(float)
    return numbers if numbers.nunique() > MAX_LEVELS else numbers.astype("category")


def _differs(column: pd.Series) -> bool:
    """Whether it differs between the patients, other than by numbering them."""
    is_serial = column.dtype.kind == "f" and column.diff().eq(1).mean() > _SERIAL
    return column.name not in STANDARD and column.nunique() > 1 and not is_serial
