"""The files that NONMEM writes: estimates, their covariance, and tables."""

import math
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dosekit.tables import read_text
from pkpd._formats.nonmem.stream import ControlStream, number
from pkpd._formats.source import ModelFileError

_FINAL = "-1000000000"
"""In the column ITERATION of an .ext file."""
_ROUNDING = 1e-5
"""How far a correlation may be off, since these files have six digits."""
_CELL = re.compile(r"""(?:[^\s,;()"]|\([^()]*\))+""")


class OutputTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[tuple[int, str]]
    """Each line, after its number."""


def tables_in(path: str | os.PathLike[str]) -> list[OutputTable]:
    """A long table repeats its title and its header, and still counts as one."""
    tables: list[OutputTable] = []
    for count, line in enumerate(read_text(path, ModelFileError).split("\n"), 1):
        text = line.strip(' \t,;"')
        if text.upper().startswith("TABLE NO"):
            if not tables or text != tables[-1].title:
                tables.append(OutputTable(text, [], []))
        elif text and not text.startswith("#"):
            if not tables:
                tables.append(OutputTable("", [], []))
            table = tables[-1]
            if not text[0].isalpha() or (table.header and _CELL.findall(text.upper()) != table.header):
                table.rows.append((count, text))
            elif not table.header:
                table.header.extend(_CELL.findall(text.upper()))
    return tables


def _numbers(
    path: str | os.PathLike[str], table: OutputTable, row: tuple[int, str], skip: int = 0
) -> list[float]:
    count, text = row
    cells = _CELL.findall(text)
    if len(cells) != len(table.header):
        raise ModelFileError(
            f"{path}, line {count}: There are {len(cells)} values under {len(table.header)} names."
        )
    try:
        return [
            math.nan if cell.upper().lstrip("+-").startswith(("NAN", "INF")) else number(cell)
            for cell in cells[skip:]
        ]
    except ValueError as cell:
        raise ModelFileError(f"{path}, line {count}: {str(cell)!r:.40} is not a number.") from None


def _last_of_problem(path: str | os.PathLike[str], problem: int) -> OutputTable | None:
    tables = [table for table in tables_in(path) if table.header]
    stated = [re.search(r"\bProblem=(\d{1,9})", table.title) for table in tables]
    own = [
        table for table, found in zip(tables, stated, strict=True) if not found or int(found[1]) == problem
    ]
    return own[-1] if own else None


def final_estimates(path: str | os.PathLike[str], problem: int) -> dict[str, float] | None:
    """Those of the problem's last step, under NONMEM's names. None if the file has no such step."""
    table = _last_of_problem(path, problem)
    if table is None or not table.rows:  # a run that estimates nothing leaves only a header
        return None
    advice = "To take the initial values instead, pass estimates=False."
    if table.header[0] != "ITERATION":
        raise ModelFileError(
            f"{path} is not an .ext file: its header does not start with ITERATION. {advice}"
        )
    finals = [row for row in table.rows if _CELL.findall(row[1][: 2 * len(_FINAL)])[:1] == [_FINAL]]
    if not finals:
        raise ModelFileError(
            f"{path} has no final estimates (the row {_FINAL}): the run did not end. {advice}"
        )
    if len(set(table.header)) < len(table.header):
        raise ModelFileError(f"{path} has two columns of one name. {advice}")
    estimates = dict(zip(table.header, _numbers(path, table, finals[-1]), strict=True))
    estimates = {re.sub(r"THETA\((\d+)\)", r"THETA\1", name): x for name, x in estimates.items()}
    for name, value in estimates.items():
        if not math.isfinite(value) and name.startswith(("THETA", "OMEGA", "SIGMA")):
            raise ModelFileError(f"{path}, line {finals[-1][0]}: {name} is not a finite number. {advice}")
    return estimates


def covariance_in(path: str | os.PathLike[str], problem: int) -> pd.DataFrame | None:
    """That of the problem's last step that has one, under NONMEM's names."""
    table = _last_of_problem(path, problem)
    if table is None:
        return None
    names = table.header[1:]
    if [name for _, text in table.rows for name in _CELL.findall(text.upper())[:1]] != names:
        raise ModelFileError(f"{path} is not a .cov file: its rows are not named as its columns are.")
    return pd.DataFrame([_numbers(path, table, row, skip=1) for row in table.rows], names, names)


def without_rounding(covariance: pd.DataFrame) -> pd.DataFrame:
    """With a little more on its diagonal, if its six digits have left it indefinite."""
    variances = np.diag(covariance)
    if not (len(variances) and np.isfinite(covariance.to_numpy()).all() and (variances > 0).all()):
        return covariance
    sizes = np.sqrt(variances)
    shortfall = -np.linalg.eigvalsh(covariance.to_numpy() / sizes / sizes[:, None])[0]
    if not 0 < shortfall <= _ROUNDING * len(variances):
        return covariance
    return covariance + np.diag(2 * shortfall * variances)


def table_files(stream: ControlStream) -> list[Path]:
    """Those of $TABLE that have a row for each record, whether or not they exist."""
    folder = Path(stream.source.name).parent
    files = []
    for record in stream.named("TABLE"):
        options = {x.key: x for x in record.options(valued=("FILE",))}
        is_whole = not any(re.fullmatch(r"(FIRST|LAST)\w*ONLY|FIRST|BY|EXCLUDE_BY", key) for key in options)
        if "FILE" in options and is_whole:
            files.append(beside(folder, options["FILE"].bare))
    return files


def beside(folder: Path, name: str) -> Path:
    """A file that a control stream names, which may have been written on Windows."""
    return folder / name.replace("\\", "/")


def table_columns(path: Path, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Those of `names` that the file's first table has."""
    tables = tables_in(path)
    if not tables or names[0] not in tables[0].header:
        return {}
    table = tables[0]
    values = np.array([_numbers(path, table, row) for row in table.rows]).reshape(-1, len(table.header))
    return {name: values[:, table.header.index(name)] for name in names if name in table.header}
