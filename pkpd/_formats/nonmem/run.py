"""A NONMEM run: its model, its records, and what can be done with the two."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from dosekit._runtime.lazy import cached_property
from dosekit.errors import InputError, check_names
from pkpd._design.individual import EtaLike
from pkpd._design.uncertainty import entry_name
from pkpd._formats.nonmem import outputs
from pkpd._formats.nonmem.data.cells import DataCells
from pkpd._formats.nonmem.data.records import record_columns
from pkpd._formats.nonmem.model.building import ModelBuilder, ParsedStream
from pkpd._formats.nonmem.model.passes import mentions
from pkpd._formats.nonmem.model.population import RunValues
from pkpd._formats.nonmem.stream import ControlStream
from pkpd._formats.nonmem.tabulation import PredComparison, tabulated
from pkpd._formats.source import ModelFileError, ModelText
from pkpd._model.model import Model
from pkpd._model.specification import Specification
from pkpd._records.columns.clean import CleanColumns
from pkpd._records.records import handed_out

if TYPE_CHECKING:
    from pkpd._population.result.fit import PopulationFit

DataLike: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def read_nonmem(
    path: str | os.PathLike[str],
    data: DataLike | None = None,
    estimates: str | os.PathLike[str] | bool | None = None,
    **unknown: object,
) -> "NonmemRun":
    """Read a NONMEM control stream. What is not supported raises `ModelFileError`, with its line.

    Args:
        path: The control stream. Nothing in it is executed.
        data: A file or a frame in place of the file of $DATA. $INPUT names its columns by position, and the
            filters of $DATA apply. The data are read when they are first needed.
        estimates: An .ext file with the values to take, or False for the initial ones. By default, the .ext
            file beside the control stream if there is one.
    """
    check_names(unknown, ("path", "data", "estimates"), "keyword")
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be that of a control stream, not {type(path).__name__}.")
    if not isinstance(data, str | os.PathLike | pd.DataFrame | None):
        raise InputError(f"data must be a path or a DataFrame, not {type(data).__name__}.")
    if not isinstance(estimates, str | os.PathLike | bool | None):
        raise InputError(f"estimates must be the path of an .ext file, or False, not {estimates!r:.60}.")
    return NonmemRun(ParsedStream.of(ControlStream.of(ModelText.read(path))), data, estimates)


class NonmemRun:
    """What `read_nonmem` returns."""

    path: Path
    model: Model
    """Its parameters are THETA1, ... and SIGMA1_1, ...; its effects ETA1, ...; and its output Y."""
    estimates_file: Path | None
    """Where the model's values are from. None if they are the initial ones."""
    labels: Mapping[str, str]
    """What the control stream calls each parameter and effect, where it does."""

    def __init__(
        self, parsed: ParsedStream, data: DataLike | None, estimates: str | os.PathLike[str] | bool | None
    ) -> None:
        self.path = Path(parsed.stream.source.name)
        self._parsed = parsed
        self._data = data
        self._values, self.estimates_file = self._values_from(estimates)
        self.labels = self._values.labels(parsed.abbreviations)
        builder = self._builder(self._values)
        self.model = Model.of(builder.specification())
        self._left_out = builder.left_out

    def __repr__(self) -> str:
        values = (
            "its initial values"
            if self.estimates_file is None
            else f"the values of {self.estimates_file.name}"
        )
        return f"<NONMEM run {self.path.name}, with {values}>"

    def _values_from(self, estimates: str | os.PathLike[str] | bool | None) -> tuple[RunValues, Path | None]:
        parsed = self._parsed
        if estimates is False:
            return parsed.initial, None
        file = self._own_estimates() if estimates in (None, True) else Path(estimates)
        if not file.is_file() and estimates is not None:
            raise ModelFileError(f"There is no file {file} to take the estimates from.")
        found = outputs.final_estimates(file, parsed.stream.problem) if file.is_file() else None
        if found is None and estimates is not None:
            raise ModelFileError(f"{file} has no estimates of problem {parsed.stream.problem}.")
        return (
            (parsed.initial, None)
            if found is None
            else (parsed.initial.with_estimates(found, str(file)), file)
        )

    def _own_estimates(self) -> Path:
        named = self._parsed.steps.last("FILE")
        file = outputs.beside(self.path.parent, named)
        return file if named and _exists(file) else self.path.with_suffix(".ext")

    def _builder(self, values: RunValues, comact: int = 0) -> ModelBuilder:
        return ModelBuilder(self._parsed, values, self._parsed.code(values, self._data_use_output), comact)

    def _data_use_output(self) -> bool:
        """Only the data may show that the output compartment is used. If they cannot be read, it is not."""
        if "CMT" not in self._parsed.layout.names:
            return False
        try:
            clean = self._columns
        except InputError:
            return False
        named = [
            abs(label)
            for label in clean.labels["CMT"].on(clean.values["EVID"] == 2)
            if isinstance(label, int)
        ]
        return self._parsed.structure.count + 1 in named

    @property
    def data_file(self) -> Path | None:
        """None if the data are a frame, or if the control stream names no file."""
        if self._data is not None:
            return None if isinstance(self._data, pd.DataFrame) else Path(self._data)
        file = self._parsed.layout.file
        return outputs.beside(self.path.parent, file) if file else None

    @property
    def files(self) -> list[Path]:
        """The run's files that exist: the control stream, its data, and what NONMEM wrote."""
        written = [self.estimates_file or self._own_estimates(), self._covariance_file]
        paths = [self.path, self.data_file, *written, *outputs.table_files(self._parsed.stream)]
        return [path for path in paths if path is not None and _exists(path)]

    @cached_property
    def _columns(self) -> CleanColumns:
        parsed = self._parsed
        file = self.data_file
        if isinstance(self._data, pd.DataFrame):
            cells = DataCells.of_frame(self._data, parsed.layout)
        elif file is not None and _exists(file):
            cells = DataCells.of_file(file, parsed.layout, is_other=self._data is not None)
        elif self._data is not None:
            raise InputError(f"There is no data file {file}.")
        else:
            problem = "There is no $DATA" if file is None else f"There is no data file {file}"
            raise parsed.stream.source.error(
                parsed.layout.line,
                f"{problem}. Give one with data=, or after the control stream in a command.",
            )
        return record_columns(cells.filtered(), parsed.structure.count, parsed.is_single_subject)

    @cached_property
    def records(self) -> pd.DataFrame:
        """A row for each line of the data that passes the filters, under the names of $INPUT."""
        return handed_out(self._columns)

    @property
    def _covariance_file(self) -> Path:
        return (self.estimates_file or self._own_estimates()).with_suffix(".cov")

    @cached_property
    def covariance(self) -> pd.DataFrame | None:
        """That of the estimates, from the .cov file beside the .ext file, for `uncertainty=`."""
        file = self._covariance_file
        if self.estimates_file is None or not _exists(file):
            return None
        matrix = outputs.covariance_in(file, self._parsed.stream.problem)
        if matrix is None:
            return None
        values = self._values
        names = {name: name for name in values.theta_names}
        for (i, j), name in reversed(values.sigma_entries.items()):
            names = {x: own for x, own in names.items() if own != name} | {
                f"{values.residual_matrix}({i},{j})": name
            }
        repeats = {
            name for group in self.model.trace().estimation.same for block in group[1:] for name in block
        }
        for i, j in values.omega_entries:
            if f"ETA{i}" not in repeats:
                names[f"OMEGA({i},{j})"] = entry_name(f"ETA{i}" if i == j else (f"ETA{j}", f"ETA{i}"))
        free = [name for name in matrix.index if name in names and matrix.loc[name, name] != 0]
        return outputs.without_rounding(matrix.loc[free, free].rename(index=names, columns=names))

    def table(self, eta: EtaLike = None, **options: Any) -> pd.DataFrame:
        """A row for each record: its data, PRED, and each variable of the code at the given random effects.

        PRED is Y with every ETA and EPS at 0. The variables, Y among them, have the EPS at 0.

        Args:
            eta: As in `predict`: a table by ID, a dict, or an array with a row for each individual.
            **options: Solver settings, as in `simulate`.
        """
        table = tabulated(self._for_table, self.records, eta, options, self._while_copying)
        table.attrs = {"left_out": dict(self._left_out)}
        return table

    @cached_property
    def _for_table(self) -> Specification:
        return self._builder(self._values).specification(for_table=True)

    @cached_property
    def _while_copying(self) -> Specification | None:
        """The model under COMACT 1, if its code asks for that."""
        if not mentions(self._parsed.blocks, "COMACT"):
            return None
        return self._builder(self._values, comact=1).specification(for_table=True)

    def compare_pred(self, model: Model | None = None) -> PredComparison | None:
        """With the first of the run's tables that lies beside it and has PRED. None if there is none.

        It takes the values of the run's .ext file. If the run estimates but has none, it takes `model`'s.
        """
        files = filter(_exists, outputs.table_files(self._parsed.stream))
        tables = ((file, outputs.table_columns(file, ("PRED", "ID"))) for file in files)
        file, theirs = next(((file, columns) for file, columns in tables if columns), (None, {}))
        if file is None:
            return None
        values, ext = self._values_from(self.estimates_file)
        spec = self._for_table if ext == self.estimates_file else self._builder(values).specification(True)
        is_estimated = self._parsed.steps.moves_values
        if ext is None and is_estimated and model is not None:
            spec = spec.with_values(model.parameters, model.omega)
        return PredComparison.of(spec, self.records, file, theirs, ext is not None or not is_estimated)

    def fit(self, **options: Any) -> "PopulationFit":
        """Fit the model from its initial values, by its $ESTIMATION and $COVARIANCE.

        Args:
            **options: Those of `fit_population`. They go before what the control stream says.
        """
        from pkpd._population.fit import fit_population

        if options.get("method") is None:
            options.pop("method", None)
        model, keywords = self._to_fit("method" in options)
        return fit_population(model, self.records, **(keywords | options))

    def _to_fit(self, method_is_given: bool) -> tuple[Model, dict[str, Any]]:
        """The model at its initial values, and the keywords for `fit_population`."""
        keywords, uses_priors = self._parsed.steps.fit_options(method_is_given)
        values = self._parsed.initial if uses_priors else self._parsed.initial.without_priors()
        spec = self.model.trace() if values is self._values else self._builder(values).specification()
        spec.check_use("fits")
        return Model.of(spec), keywords


def _exists(path: Path) -> bool:
    """A name in a control stream may be any text."""
    return os.path.isfile(path)
