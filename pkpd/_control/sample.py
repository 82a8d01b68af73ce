"""One measurement of each of some patients in a cohort."""

from collections.abc import Callable

import numpy as np

from dosekit._stats import draws
from pkpd._control.selection import Selection
from pkpd._design.subjects import Subjects, occasion_streams
from pkpd._model.specification import Quantity, Specification
from pkpd._simulate.measured import Measured


class BloodSample(Measured):
    """A draw belongs to its patient, and to how many samples they gave before, resets or not.

    So a patient's next episode has new noise, and a copy of the cohort meets the same.
    """

    def __init__(
        self,
        spec: Specification,
        subjects: Subjects,
        chosen: Selection,
        earlier: np.ndarray,
        read: Callable[[Quantity], np.ndarray],
    ) -> None:
        """`earlier` counts each patient's samples, and `read` gives each one's present value."""
        self._spec = spec
        self._subjects = subjects
        self._which = chosen.which
        self._streams = occasion_streams(subjects.streams[chosen.which], earlier[chosen.which])
        self._read = read

    def __getitem__(self, name: Quantity) -> np.ndarray:
        return self._read(name)[self._which]

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values

    def _noise(self, key: int) -> np.ndarray:
        return draws.normals(key, self._streams, [0]).ravel()
