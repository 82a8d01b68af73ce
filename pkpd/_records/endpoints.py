"""Which of a model's outputs each observation measures. Arrays are in the table's order."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pkpd._records import names
from pkpd._records.columns.clean import CleanColumns
from pkpd._records.labels import Label, LabelColumn, index_of, numbered, position, unsigned
from pkpd._records.table import RecordError, RecordTable, renaming


@dataclass(frozen=True)
class Endpoints:
    """What a model offers to be measured."""

    outputs: Sequence[str]
    with_error: Sequence[int]
    """The outputs that have a residual error. The others are derived, and no candidates unless none has."""
    compartments: Sequence[str]
    reads: Callable[[], Sequence[Collection[str]]]
    """Gives the compartments that each output uses, which takes a walk of the model."""
    covariates: Collection[str]
    output_cmt: Mapping[str, int]

    @property
    def candidates(self) -> Sequence[int]:
        return self.with_error or range(len(self.outputs))

    def measured_by(self, columns: CleanColumns, measured: np.ndarray) -> np.ndarray:
        """Each row's output from 0, or -1 if it has none. That is an error on the `measured` rows."""
        followed = self._followed(columns.table)
        if followed and _tell_apart(followed, columns, measured):
            output = np.full(len(measured), self.candidates[0])
        elif "DVID" in columns.labels:
            output = self._by_dvid(columns, measured)
        elif "CMT" in columns.labels:
            output = self._by_cmt(columns.labels["CMT"], measured)
        else:
            output = np.full(len(measured), self.candidates[0])
        self._refuse_mixtures(columns, output, measured, followed)
        if not columns.labels and len(self.candidates) > 1 and measured.any():
            raise RecordError(
                f"{columns.table.name} needs a DVID column to say which output each observation measures: "
                f"{numbered(self.outputs)}."
            )
        return output

    def _followed(self, table: RecordTable) -> list[np.ndarray]:
        """The codes of each covariate by which the model's one output may follow the endpoint."""
        if len(self.candidates) > 1:
            return []
        headers = table.named(("DVID", "CMT", *names.ENDPOINTS, *names.VAGUE_ENDPOINTS))
        taken = [table.find(name) or table.read_as(name) for name in self.covariates]
        return [table.labels(header)[0] for header in headers if header in taken]

    def _by_dvid(self, columns: CleanColumns, measured: np.ndarray) -> np.ndarray:
        column = columns.labels["DVID"]
        used = column.on(measured)
        # ADPPK names the analyte in DVID, and numbers it in DVIDN.
        unknown = [
            label for label in used if isinstance(label, str) and index_of(label, self.outputs) is None
        ]
        if unknown and columns.table.find("DVIDN") is not None:
            column = LabelColumn.of(columns.table, "DVIDN")
            used = column.on(measured)

        def output(label: Label) -> int:
            try:
                return position(label, self.outputs, "output")
            except ValueError as reason:
                if len(self.candidates) == 1 and (not label or used == [label]):
                    return self.candidates[0]
                raise ValueError(
                    f"{reason} Write each endpoint as its output's name or number, and leave out the rows of "
                    "one that the model lacks."
                ) from None

        return column.resolve(output, measured)

    def _by_cmt(self, column: LabelColumn, measured: np.ndarray) -> np.ndarray:
        used = list(dict.fromkeys(unsigned(label) for label in column.on(measured) if label))
        if len(self.outputs) == 1 and len(used) <= 1:
            return np.zeros(len(measured), np.int64)
        reads = functools.cache(self.reads)

        def output(label: Label) -> int:
            label = unsigned(label)
            try:
                return self._of_compartment(label, reads())
            except ValueError as reason:
                if len(self.candidates) == 1 and (not label or used == [label]):
                    return self.candidates[0]
                raise ValueError(
                    f"{reason} Add a DVID column that names the output ({', '.join(self.outputs)}), and "
                    "leave out the rows of an endpoint that the model lacks."
                ) from None

        found = column.resolve(output, measured)
        self._refuse_shared_output(column, used, output)
        return found

    def _of_compartment(self, label: Label, reads: Sequence[Collection[str]]) -> int:
        """The output that an observation's CMT selects."""
        if (found := index_of(label, self.outputs)) is not None:
            return found
        count = len(self.compartments)
        numbers = {count + k: name for k, name in enumerate(self.outputs, 1) if name not in self.output_cmt}
        numbers |= {number: name for name, number in self.output_cmt.items()}
        if isinstance(label, int) and label in numbers:
            return self.outputs.index(numbers[label])
        name = self.compartments[position(label, self.compartments, "compartment")]
        readers = [k for k, used in enumerate(reads) if name in used]
        readers = [k for k in readers if k in self.with_error] or readers
        namesake = index_of(name, self.outputs)
        if namesake is not None and (namesake in self.candidates or not set(readers) & set(self.with_error)):
            return namesake
        readers = [k for k in readers if len(reads[k]) == 1] or readers
        if len(readers) != 1:
            raise ValueError(f"is {label} ({name}), which does not single out one of the model's outputs.")
        return readers[0]

    def _refuse_shared_output(
        self, column: LabelColumn, used: list[Label], output: Callable[[Label], int]
    ) -> None:
        """Two numbers in CMT are two endpoints, even if the model could be read as giving both one output."""
        seen: dict[int, Label] = {}
        for label in used:
            if isinstance(label, int) and (other := seen.setdefault(output(label), label)) != label:
                name = self.outputs[output(label)]
                row = int(column.where(functools.partial(_is, label)).argmax())
                raise column.table.fault(
                    row,
                    "CMT",
                    f"CMT is {other} on some observations and {label} on others, but both would be compared "
                    f"with {name}. Leave out the rows of an endpoint that the model lacks. If they all "
                    f"measure {name}, add a DVID column that says so.",
                )

    def _refuse_mixtures(
        self, columns: CleanColumns, output: np.ndarray, measured: np.ndarray, followed: list[np.ndarray]
    ) -> None:
        """Refuse a column that tells apart measurements which would be compared with one output."""
        table = columns.table
        endpoints = table.named(names.ENDPOINTS, besides=self.covariates)
        vague = (
            [] if "DVID" in columns.labels else table.named(names.VAGUE_ENDPOINTS, besides=self.covariates)
        )
        for header in (*endpoints, *vague, *table.named(names.UNIT_COLUMNS["DV"])):
            codes, cells = table.labels(header)
            rows = np.flatnonzero(measured & np.array([bool(cell) for cell in cells])[codes])
            groups = [column[rows] for column in (output, *followed)]
            if header in vague:  # it counts only where it tells apart two values of one sample
                groups += [columns.patients.column[rows], columns.values["TIME"][rows]]
            first = pd.Series(codes[rows]).groupby(groups).transform("first").to_numpy()
            if not (differs := codes[rows] != first).any():
                continue
            at = int(differs.argmax())
            row = int(rows[at])
            written = table.written(header)
            if header in (*endpoints, *vague):
                advice = (
                    f"Leave out the rows of an endpoint that the model lacks. If {written} names or numbers "
                    f"the outputs ({numbered(self.outputs)}), use {renaming({written: 'DVID'})}. If the "
                    f"rows measure one thing, use {renaming({written: None})}."
                )
            else:
                advice = f"Convert DV to one unit, and then use {renaming({written: None})}."
            raise table.fault(
                row,
                header,
                f"{header} is {cells[codes[row]]!r} here and {cells[first[at]]!r} above, but both would be "
                f"compared with {self.outputs[output[row]]}. {advice}",
            )


def _tell_apart(followed: list[np.ndarray], columns: CleanColumns, measured: np.ndarray) -> bool:
    """Whether these covariates settle DVID, or else CMT. A TYPE of patient does not."""
    stated = columns.labels.get("DVID") or columns.labels.get("CMT")
    if stated is None:
        return True
    endpoints = pd.Series(stated.codes[measured]).groupby([codes[measured] for codes in followed])
    return bool((endpoints.nunique() == 1).all())


def _is(wanted: Label, label: Label) -> bool:
    return unsigned(label) == wanted
