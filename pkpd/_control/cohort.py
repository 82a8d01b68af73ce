"""Patients who are dosed and advanced step by step."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dosekit import _engine as engine
from dosekit._engine import events
from dosekit._runtime import checks
from dosekit._stats import draws
from dosekit.errors import InputError, check_names
from pkpd._control.orders import Orders, Trains, own_doses, unit_dose
from pkpd._control.selection import Selection, WhereLike
from pkpd._design.regimen import Compartment, open_ended
from pkpd._design.roster import SubjectsLike, read_roster
from pkpd._design.schedules import regimen_doses
from pkpd._design.subjects import Subjects
from pkpd._model.effects import OmegaLike
from pkpd._model.model import ModelLike, specification_of

_SHAPE = ("rate", "duration", "ii", "addl", "ss")
_NO_ORDERS = Orders()


class Cohort:
    """A population that keeps its state, for dosing that depends on what has happened so far.

    Each patient has their own clock. Wherever `where` is taken, it is a mask, indices or a slice, and the
    values that go with it are scalars or have one entry for each chosen patient. A call that fails changes
    nothing. The model is read once, here.

    Args:
        model, subjects, parameters, omega, rng, **options: As in `simulate`.
        auc: The outputs whose integrals are kept. By default, those that are linear in the compartments.
    """

    # Its arrays are replaced and never written to, so copies share them and users may keep them.

    def __init__(
        self,
        model: ModelLike,
        subjects: SubjectsLike = None,
        *,
        parameters: Mapping[str, ArrayLike] | None = None,
        omega: OmegaLike | None = None,
        rng: draws.RngLike = None,
        auc: str | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        self._options = engine.Options.of(options, Cohort)
        spec = specification_of(model)
        self._spec = spec
        self.outputs = spec.outputs
        roster = read_roster(spec, subjects).with_parameters(spec, parameters)
        self._subjects = Subjects.draw(spec, roster, omega, draws.key(rng))
        self._original = self._subjects
        """What `reset` goes back to."""
        self._everyone = Selection.of(None, len(self))
        self._one_sample_each = np.arange(len(self) + 1)
        if auc is None:
            self._integrated = spec.linear_outputs
        else:
            self._integrated = spec.selected(auc) if len(auc) else ()
        self._request = engine.Request(spec.positions(self.outputs), areas=spec.positions(self._integrated))
        self._orders = _NO_ORDERS
        self._trains: Trains | None = None
        self._stale = False
        """Whether `set` has changed an input since the outputs were computed."""
        self._state, self._values, self.status = self._start(self._subjects)
        self._last_auc = np.zeros((len(self._integrated), len(self)))
        self._total_auc = self._last_auc

    def __len__(self) -> int:
        return self._subjects.count

    def __repr__(self) -> str:
        return f"<Cohort of {len(self):,} patients on {self._spec.name}>"

    @property
    def time(self) -> np.ndarray:
        """Each patient's clock."""
        return self._state.time.copy()

    def __getitem__(self, name: str) -> np.ndarray:
        """An output, a compartment, or a parameter, covariate or random effect now, for each patient.

        After `advance`, a dose that is due at that very time has not arrived yet. After `dose`, it has.
        """
        compartments = self._spec.compartments
        if name not in self.outputs and name not in compartments:
            check_names([name], (*self.outputs, *compartments, *self._spec.inputs), "name")
            return self._subjects.shown(name).copy()
        if self._orders.parts or self._stale:
            self._run(0.0)
        if name in self.outputs:
            return self._values[self.outputs.index(name)].copy()
        return self._state.states(len(compartments))[:, compartments.index(name)].copy()

    def auc(self, output: str, *, total: bool = False) -> np.ndarray:
        """The output's integral over the last `advance`, or with `total` since the start or a reset.

        If time has passed beyond the interval of a dose with `ss`, that dose needs `addl`, even if 0.
        """
        if output not in self._integrated:
            self._spec.positions([output])
            raise InputError(f"The AUC of {output} is not kept. Make the cohort with auc=[{output!r}].")
        if self._trains is not None:
            self._trains.check(self._state.time)
        return (self._total_auc if total else self._last_auc)[self._integrated.index(output)].copy()

    def dose(
        self,
        amt: ArrayLike,
        cmt: Compartment = 1,
        *,
        per: str | None = None,
        where: WhereLike = None,
        **shape: Any,
    ) -> Self:
        """Give a dose now. `per` and `shape` (`rate`, `duration`, `ii`, `addl`, `ss`) are as in `pkpd.doses`.

        `amt` and each of `shape` may differ between patients.
        """
        if not isinstance(cmt, str | int | np.integer):
            raise InputError("cmt must be one compartment's name or number. Dose each in turn, with where=.")
        if shape:
            checks.keywords(shape, _SHAPE, Cohort.dose)
        chosen = self._chosen(where)
        amounts = chosen.fitted(checks.floats(amt, "amt", minimum=0), "amt")
        if per is not None:
            amounts = amounts * self._subjects.scale(per)[chosen.which]
        regimen = None
        if not shape or _is_one_kind(shape):
            given = unit_dose(self._spec, cmt, *shape.items())
            orders = self._orders.with_amounts(given.events, amounts, chosen, len(self))
        else:  # these need a check and an event each
            for name, value in shape.items():
                chosen.fitted(np.asarray(value), name)
            regimen = own_doses(np.broadcast_to(amounts, chosen.size), cmt, shape)
            given = regimen_doses(self._spec, regimen)
            orders = self._orders.with_part(given.events.only_for(chosen.which, len(self)).at(events.NOW))
        request = self._request
        if given.infused and given.infused[0] not in request.infused:
            request = request._replace(infused=tuple(sorted({*request.infused, *given.infused})))
        # A plain dose cannot fail or depend on a covariate, so it can wait for the next run.
        if self._spec.system.layout.modifiers or "ss" in shape:
            self._run(0.0, orders, request)
        else:
            self._orders = orders
            self._request = request
        if self._trains is not None or (regimen is not None and open_ended(regimen).any()):
            trains = self._trains or Trains.none(len(self))
            self._trains = trains.after_doses(chosen, self._state.time, regimen)
        return self

    def advance(self, interval: ArrayLike) -> Self:
        """Let time pass: the same interval for all, or one for each patient, which may be 0."""
        intervals = self._everyone.fitted(checks.floats(interval, "interval", minimum=0), "interval")
        self._last_auc = self._run(intervals)
        self._total_auc = self._total_auc + self._last_auc
        return self

    def set(self, values: SubjectsLike = None, /, *, where: WhereLike = None, **named: ArrayLike) -> Self:
        """Change covariates, parameters or random effects from now on: `set(WT=72)`, or with a table.

        A compartment's name sets its amount, so `set(urine=0)` empties it. Doses under way go on.
        """
        spec = self._spec
        chosen = self._chosen(where)
        columns: dict[str, np.ndarray] = {}
        for source in (values, named):
            columns.update(read_roster(spec, source, spec.compartments).columns)
        orders = self._orders
        for state, name in enumerate(spec.compartments):
            if name in columns:
                amounts = chosen.fitted(columns.pop(name), name)
                orders = orders.with_amounts(
                    events.amounts(events.NOW, state, 1.0), amounts, chosen, len(self)
                )
        self._subjects = _changed(self._subjects, chosen, columns)
        self._orders = orders
        self._stale = True
        return self

    def reset(self, where: WhereLike = None, subjects: SubjectsLike = None) -> Self:
        """Put patients back to time 0, with no doses, and with the values that they started with.

        `subjects` gives other starting values, so that a new patient can take each place.
        """
        chosen = self._chosen(where)
        if not chosen.size:
            return self
        index = np.arange(len(self))[chosen.which]
        original = _changed(self._original, chosen, read_roster(self._spec, subjects).columns)
        newcomers = original.take(index)
        state, values, status = self._start(newcomers)
        if self._orders.parts:
            self._run(0.0)
        differing = {**self._subjects.columns, **newcomers.columns}
        self._subjects = _changed(self._subjects, chosen, {name: newcomers[name] for name in differing})
        self._original = original
        self._state = self._state.replaced(index, state)
        self._values = chosen.written(self._values, values)
        self.status = chosen.written(self.status, status)
        self._last_auc = chosen.written(self._last_auc, 0)
        self._total_auc = chosen.written(self._total_auc, 0)
        if self._trains is not None:
            self._trains = Trains(self._trains.given, chosen.written(self._trains.due, np.inf))
        return self

    def copy(self, where: WhereLike = None) -> Self:
        """An independent cohort of all the patients or some. Indices may repeat, to try several futures."""
        other = copy.copy(self)
        if where is None:
            return other
        index = np.arange(len(self))[Selection.of(where, len(self), repeats=True).which]
        if not len(index):
            raise InputError("where chooses no patient, and a cohort needs at least one.")
        other._subjects = self._subjects.take(index)
        other._original = self._original.take(index)
        other._everyone = Selection.of(None, len(index))
        other._one_sample_each = np.arange(len(index) + 1)
        other._orders = self._orders.take(index)
        other._state = self._state.take(index)
        other._values = self._values[:, index]
        other.status = self.status[index]
        other._last_auc = self._last_auc[:, index]
        other._total_auc = self._total_auc[:, index]
        if self._trains is not None:
            other._trains = Trains(self._trains.given[index], self._trains.due[index])
        return other

    def _chosen(self, where: WhereLike) -> Selection:
        return self._everyone if where is None else Selection.of(where, len(self))

    def _start(self, subjects: Subjects) -> tuple[engine.Suspended, np.ndarray, np.ndarray]:
        """Patients at time 0: their state, their outputs and their status."""
        job = engine.Job(
            subjects.count,
            subjects.shared,
            events.START,
            np.zeros(1),
            self._request,
            varying=subjects.varying,
            keep=True,
            name_of=subjects.name_of,
        )
        result = engine.run(self._spec.system, job, self._options)
        assert result.suspended is not None
        return result.suspended, result.values[: len(self.outputs), :, 0], result.status

    def _run(
        self,
        interval: float | np.ndarray,
        orders: Orders | None = None,
        request: engine.Request | None = None,
    ) -> np.ndarray:
        """Carry out the orders and advance. Returns the integrals.

        By default the orders and the request are the cohort's own. If the run fails, nothing changes.
        """
        parts, scales = orders or self._orders
        request = request or self._request
        subjects = self._subjects
        job = engine.Job(
            subjects.count,
            subjects.shared,
            events.side_by_side(parts),
            self._state.time + interval,
            request,
            varying=subjects.varying,
            scales=np.array(scales) if scales else None,
            sample_start=self._one_sample_each,
            keep=True,
            resume=self._state,
            name_of=subjects.name_of,
        )
        result = engine.run(self._spec.system, job, self._options)
        assert result.suspended is not None
        if np.count_nonzero(result.status):
            self.status = np.where(self.status, self.status, result.status)
        self._state = result.suspended
        self._values = result.values[: len(self.outputs)]
        self._request = request
        self._orders = _NO_ORDERS
        self._stale = False
        return result.values[len(self.outputs) :]


def _is_one_kind(shape: Mapping[str, object]) -> bool:
    """Whether doses of this shape are the same for all patients, and valid whatever their amounts."""
    return all(type(value) in (int, float) for value in shape.values()) and not shape.get("ss")


def _changed(subjects: Subjects, chosen: Selection, columns: Mapping[str, np.ndarray]) -> Subjects:
    """With new values of some inputs for the `chosen`."""
    changed = {
        name: chosen.written(subjects[name], chosen.fitted(values, name)) for name, values in columns.items()
    }
    return replace(subjects, columns={**subjects.columns, **changed})
