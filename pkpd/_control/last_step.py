"""A cohort's last advance, which is run again for whoever asks what happened inside it."""

from typing import NamedTuple

import numpy as np

from dosekit import _engine as engine
from dosekit._engine import events
from pkpd._control.selection import Selection
from pkpd._model.specification import Specification

_NOBODY = -1


class LastStep(NamedTuple):
    """Looking inside steps costs several times as much as taking them, so no advance does it unasked."""

    job: engine.Job
    place: np.ndarray | None = None
    """Which of the job's patients each of the cohort's is, unless they are the same."""
    exposures: dict[str, np.ndarray] | None = None
    """By output, those found so far: (patient of the job, measure)."""

    def take(self, index: np.ndarray) -> "LastStep":
        """For some of the patients."""
        return self._replace(place=self._places()[index])

    def without(self, chosen: Selection) -> "LastStep":
        """The `chosen` have been reset since."""
        return self._replace(place=chosen.written(self._places(), _NOBODY))

    def knowing(self, spec: Specification, output: str, options: engine.Options) -> "LastStep":
        """With the exposure of one more output."""
        known = self.exposures or {}
        if output in known:
            return self
        job = self.job
        ends = events.marks(job.samples).divided(np.arange(job.patients + 1))
        watching = job._replace(
            events=events.joined([events.marks(events.NOW), job.events, ends], job.patients),
            request=job.request._replace(outputs=(), areas=spec.positions([output]), watched=True),
            order=engine.Order.AFTER,
            windows=1,
            keep=False,
        )
        exposure = engine.run(spec.system, watching, options).exposure
        assert exposure is not None
        return self._replace(exposures=known | {output: exposure[:, 0]})

    def measure(self, output: str, name: str, otherwise: np.ndarray) -> np.ndarray:
        """One of `engine.EXPOSURES` of a known output, or `otherwise` for whom no time has passed."""
        assert self.exposures is not None and self.job.resume is not None
        place = self._places()
        moved = self.job.samples * (1 - engine.TIE) > self.job.resume.time
        values = self.exposures[output][place, engine.EXPOSURES.index(name)]
        return np.where(moved[place] & (place != _NOBODY), values, otherwise)

    def _places(self) -> np.ndarray:
        return np.arange(self.job.patients) if self.place is None else self.place
