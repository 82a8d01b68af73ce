"""A question made ready for any method: its design, its measurements and the space of its parameters."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dosekit._runtime.lazy import cached_property
from dosekit.errors import InputError
from pkpd._design.design import Design, Inputs, Reading
from pkpd._design.individual import check_independent, known_effects
from pkpd._estimate.measurements import Measurements
from pkpd._estimate.occasions import Occasions
from pkpd._model.endpoints import SPREADS, is_error_part
from pkpd._model.specification import Label, Specification
from pkpd._model.unrolling import unrolled
from pkpd._population.question import Question
from pkpd._population.space.centres import Centres, centres_of
from pkpd._population.space.formulas import Formulas, ModelGraph
from pkpd._population.space.roles import Roles, roles_of
from pkpd._population.space.space import ParameterSpace, Position

MAX_EFFECTS = 64
"""Of one patient, with those of each occasion. The work grows as their fourth power. The manual states it."""
_MODELS_KEPT = 32
"""How many models' graphs stay in memory, so that a refit need not analyse its own again."""


@dataclass(frozen=True, eq=False)
class Stratum:
    """The subjects who have measurements and share one unrolled model. Without occasions, that is all."""

    subjects: np.ndarray
    """Their positions among the records' patients, and so among the design's schedules."""
    design: Design
    """Sampled at the measurements."""
    effects: tuple[str, ...]
    """Those that vary: of omega, and then of iov for each occasion in turn."""
    places: np.ndarray
    """Where each is among the effects of the model as it was given."""
    occasions: np.ndarray
    """The occasion of each, from 0; or -1 for one of omega."""

    def factor_at(self, position: Position) -> tuple[np.ndarray, np.ndarray]:
        """The Cholesky factor of the effects' covariance, and its derivatives (row, column, coordinate)."""
        if self._is_as_given and len(self.places) == len(position.factor):
            return position.factor, position.factor_slopes
        rows = self.places[:, None]
        together = self.occasions[:, None] == self.occasions
        factor = position.factor[rows, self.places] * together
        return factor, position.factor_slopes[rows, self.places] * together[:, :, None]

    @cached_property
    def _is_as_given(self) -> bool:
        return bool((self.occasions < 0).all())

    def likeliest(self, classes: np.ndarray) -> np.ndarray:
        """Each subject's most probable member, from the probabilities (subject of the records, class)."""
        return np.arange(len(self.subjects)) * classes.shape[1] + classes[self.subjects].argmax(axis=1)

    def values_at(self, position: Position) -> list[float]:
        """A number for each input of the design's model."""
        parameters = position.values.tolist()
        return parameters + self.design.spec.values()[len(parameters) :]


class _Analysis(NamedTuple):
    model: ModelGraph
    roles: Roles
    shares: Formulas


class StudyPopulation:
    """It is built once for a question, and never changes."""

    columns: dict[int, np.ndarray]
    """By position among the model's inputs, each subject's first value of those that are not parameters."""

    def __init__(self, question: Question) -> None:
        self.question = question
        spec = self.spec = question.spec
        records = self.records = question.records
        from_columns = question.individual
        check_independent(spec.iov, from_columns)
        self.known = known_effects(spec, records, None, from_columns)
        """The effects of omega that columns set."""
        _check_uncorrelated(spec, tuple(self.known))
        self.data = Measurements.of(spec, records)
        if not self.data.counts.any():
            raise InputError("The records have no measurements to fit. They go in DV, on rows with EVID 0.")

        varying = [
            name
            for level in (spec.omega, spec.iov)
            for name, variance in zip(level.names, level.matrix.diagonal(), strict=True)
            if variance > 0 and name not in from_columns
        ]
        self.between = tuple(name for name in varying if name in spec.omega.names)
        self.within = tuple(name for name in varying if name in spec.iov.names)
        self.occasions = (
            Occasions(spec.name, records, question.occasions or spec.occasions) if self.within else None
        )
        self._check_size()
        of_record = None if self.occasions is None else self.occasions.of_record
        self.reading = Reading(question.carry, from_columns, of_record)
        self.whole_design = Design.of_records(spec, records, self.reading)
        """Sampled at every record."""
        self.strata = self._strata(self.whole_design.only_at(self.data.rows, self.data.before))
        self.classes = len(spec.shares) or 1
        self.columns, self._steady = self._constants()

        self._labels = _needed(spec, self.data)
        self._analysis = _analysed(_GraphKey(spec, self._labels))
        self.space = ParameterSpace(spec, self._analysis.roles, from_columns)

    @property
    def interacts(self) -> bool:
        """Whether a residual SD depends on the random effects."""
        random = {*self.spec.compartments, *self.spec.effects}
        errors = [label for label in self._labels if is_error_part(label[1])]
        return any(label[1] == "proportional_sd" or random & self.spec.uses(label) for label in errors)

    @property
    def influential(self) -> list[int]:
        """The positions of the parameters that move, and on which a subject's likelihood depends."""
        return [j for j in self.space.moving if j in self._analysis.model.used]

    @property
    def plain_spreads(self) -> dict[int, list[int]]:
        """The parameters that are a residual SD or variance and nothing else, and which of the quantities."""
        model = self._analysis.model
        spreads = {}
        for j in self.influential:
            labels = [label for label, node in model.results.items() if node is model.input(j)]
            if not model.users.get(model.input(j)) and all(part in SPREADS for _, part in labels):
                spreads[j] = [self.data.quantities.index(label) for label in labels]
        return spreads

    def needs_laplace(self) -> bool:
        """Whether any measurement is censored or has a likelihood."""
        data = self.data
        if data.needs_laplace() or not any(label[1:] == ("lloq",) for label in data.quantities):
            return data.needs_laplace()
        ids = self.records.ids
        inputs = Inputs(len(ids), self.spec.values(), {}, lambda k: f"ID {ids[k]}")
        design = self.whole_design.only_at(data.rows, data.before)
        options = replace(self.question.options, executor=None, on_error="nan")
        return data.needs_laplace(design.sample(inputs, data.quantities, options).values)

    def timings(self) -> list[int]:
        """The coordinates of the factors in a lag, or in the rate or the duration of an infusion."""
        spec = self.spec
        used = {
            name
            for label in self._labels
            if label[1] in ("lag", "rate", "duration")
            for name in spec.uses(label)
        }
        return [k for k, name in enumerate(self.space.names) if name in used and self.space.multiplies[k]]

    def centres(self, wanted: bool = True) -> Centres:
        """The mu of each effect in `between`. Unless it is `wanted`, no parameter is mu-referenced."""
        model = self._analysis.model
        effects = tuple(self.spec.inputs[name] for name in self.between)
        names = tuple(self.spec.parameters)
        derived = self.space.derived
        candidates = frozenset(j for j in self.influential if wanted and names[j] not in derived)
        centres = _centres(model, effects, self._steady, candidates)
        values = np.array([*self.spec.parameters.values()], float)
        mu, _ = centres.mu.at(values, self.spec.tape.captured, self.columns, len(self.records.ids))
        # A factor of 0 has no logarithm.
        return centres if np.isfinite(mu).all() else _centres(model, effects, self._steady, frozenset())

    def log_shares(self, position: Position) -> tuple[np.ndarray, np.ndarray]:
        """The logarithm of each class's probability (subject, class), and its derivatives by the coordinates.

        It is NaN where the shares are no probabilities.
        """
        count = len(self.records.ids)
        shares, slopes = self._analysis.shares.at(
            position.values, self.spec.tape.captured, self.columns, count
        )
        slopes = slopes @ position.value_slopes
        with np.errstate(all="ignore"):
            return np.log(shares), np.where(shares[..., None] > 0, slopes / shares[..., None], 0.0)

    def _check_size(self) -> None:
        occasions = 0 if self.occasions is None else int(np.diff(self.occasions.start).max())
        if (count := len(self.between) + occasions * len(self.within)) > MAX_EFFECTS:
            raise InputError(
                f"A patient has {count} random effects, with those of each occasion, and a population fit "
                f"takes at most {MAX_EFFECTS}. Merge occasions, or set some variances to 0."
            )

    def _strata(self, design: Design) -> list[Stratum]:
        spec = self.spec
        sampled = self.data.counts > 0
        places = [spec.effects.index(name) for name in self.between]
        if self.occasions is None:
            once = np.full(len(places), -1)
            return [Stratum(np.flatnonzero(sampled), design, self.between, np.array(places, int), once)]
        strata = []
        for usual_room in np.unique(self.occasions.room[sampled]).tolist():
            subjects = np.flatnonzero(sampled & (self.occasions.room == usual_room))
            # The work grows as the fourth power of the effects, so there is no room to spare.
            room = int(np.diff(self.occasions.start)[subjects].max())
            wide = unrolled(spec, spec.omega, spec.iov.among(self.within), room)
            stratum = Stratum(
                subjects=subjects,
                design=design.under(wide),
                effects=(*self.between, *wide.omega.names[len(spec.omega.names) :]),
                places=np.array(places + room * [spec.effects.index(name) for name in self.within]),
                occasions=np.concatenate(
                    [np.full(len(places), -1), np.arange(room).repeat(len(self.within))]
                ),
            )
            strata.append(stratum)
        return strata

    def _constants(self) -> tuple[dict[int, np.ndarray], frozenset[int]]:
        """`columns`, and the positions of all inputs that keep one value within each subject."""
        spec = self.spec
        count = len(self.records.ids)
        defaults = spec.values()
        columns = {j: np.full(count, defaults[j]) for j in range(len(spec.parameters), len(defaults))}
        columns |= {spec.inputs[name]: column for name, column in self.known.items()}
        steady = set(spec.inputs.values()) - {spec.inputs[name] for name in (*self.between, *self.within)}
        rows = self.whole_design.covariates
        if rows is not None:
            first = rows.values[rows.starts[:-1]]
            changes = (rows.values != first.repeat(np.diff(rows.starts), axis=0)).any(axis=0)
            for k, name in enumerate(rows.names):
                columns[spec.inputs[name]] = first[:, k]
                if changes[k]:
                    steady.remove(spec.inputs[name])
        return columns, frozenset(steady)


def _check_uncorrelated(spec: Specification, known: tuple[str, ...]) -> None:
    for name in known:
        row = spec.omega.matrix[spec.omega.names.index(name)]
        for other, covariance in zip(spec.omega.names, row, strict=True):
            if covariance and other not in known:
                raise InputError(
                    f"individual sets {name}, which is correlated with {other}. List both, or set their "
                    "covariance to 0."
                )


def _needed(spec: Specification, data: Measurements) -> tuple[Label, ...]:
    """The results on which the likelihood of `data` depends."""
    measured = {name if isinstance(name, str) else name[0] for name in data.quantities}
    labels = []
    for name, part in spec.results:
        if part == "output" or is_error_part(part):
            if name in measured and part != "draw":
                labels.append((name, part))
        elif part not in ("variable", "share"):
            labels.append((name, part))
    return tuple(labels)


@dataclass(frozen=True)
class _GraphKey:
    """A model as a key: two are equal if their graphs are, whatever their numbers."""

    spec: Specification
    labels: tuple[Label, ...]

    def _key(self) -> tuple[object, ...]:
        return self.spec.tape.key, self.spec.results, len(self.spec.parameters), self.labels

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _GraphKey) and self._key() == other._key()


@functools.lru_cache(_MODELS_KEPT)
def _analysed(tape: _GraphKey) -> _Analysis:
    model = ModelGraph(tape.spec, tape.labels)
    shares = ModelGraph(tape.spec, tape.spec.shares)
    return _Analysis(model, roles_of(model), Formulas(shares.roots, dict(enumerate(shares.parameters))))


_centres = functools.lru_cache(_MODELS_KEPT)(centres_of)
