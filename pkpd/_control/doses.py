"""Doses as columns, for the parts of a cohort that keep track of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pkpd._design.regimen import Regimen, open_ended
from pkpd._design.schedules import states_of
from pkpd._model.specification import Specification


class DoseList(NamedTuple):
    """Each has one entry a dose, with the meaning that it has in a `Regimen`."""

    time: np.ndarray
    amt: np.ndarray
    state: np.ndarray
    """The compartment's position."""
    rate: np.ndarray
    duration: np.ndarray
    ii: np.ndarray
    addl: np.ndarray
    ss: np.ndarray
    open_ended: np.ndarray

    @classmethod
    def of(cls, spec: Specification, regimen: Regimen) -> "DoseList":
        return cls(
            time=regimen.time,
            amt=regimen.amt,
            state=np.array(states_of(spec, regimen), np.int64),
            rate=regimen.rate,
            duration=regimen.duration,
            ii=regimen.ii,
            addl=regimen.addl,
            ss=regimen.ss,
            open_ended=open_ended(regimen),
        )

    @classmethod
    def joined(cls, parts: Sequence["DoseList"]) -> "DoseList":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, index: np.ndarray) -> "DoseList":
        return DoseList(*(column[index] for column in self))

    def in_turn(self, owners: np.ndarray) -> Iterator[tuple[np.ndarray, "DoseList"]]:
        """Each patient's first dose, then their second, and so on, with whose they are. `owners` rises."""
        turn = np.arange(len(owners)) - owners.searchsorted(owners)
        for index in np.split(turn.argsort(kind="stable"), np.bincount(turn).cumsum()[:-1]):
            yield owners[index], self.take(index)
