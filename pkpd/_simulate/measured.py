"""The measurement of simulated outputs: residual error and limits of quantification."""

import abc
import math

import numpy as np

from dosekit._runtime import checks
from dosekit._stats import draws
from dosekit.errors import InputError
from pkpd._design.subjects import Subjects
from pkpd._model.specification import Quantity, Specification


class Measured(abc.ABC):
    """Some patients' true values, and a source of noise for each."""

    _spec: Specification
    _subjects: Subjects

    @abc.abstractmethod
    def __getitem__(self, name: Quantity) -> np.ndarray:
        """A true value."""

    @abc.abstractmethod
    def _shaped(self, values: np.ndarray) -> np.ndarray:
        """The engine's values as users get them, after a first axis of quantities."""

    @abc.abstractmethod
    def _noise(self, key: int) -> np.ndarray:
        """A standard normal draw for each value, in the engine's shape."""

    def _error(self, output: str) -> dict[str, float | np.ndarray]:
        """The parts of an output's residual error, by name."""
        parts: dict[str, float | np.ndarray] = {}
        for label in self._spec.error_parts(output):
            _, part = label
            constant = self._spec.constant(label)
            if constant is not None:
                parts[part] = constant
                continue
            values = self[label]
            if (negative := values < 0).any():
                raise InputError(f"The model's {part} of {output} comes to {values[negative][0]:g}.")
            parts[part] = values
        return parts

    def _limit(self, output: str) -> float | np.ndarray:
        """The lower limit of quantification."""
        return self._error(output).get("lloq", -math.inf)

    def observed(self, output: str, *, below: str = "limit") -> np.ndarray:
        """The output with residual error, which is the same at every call.

        A value below the LLOQ becomes the "limit", as DV is in a censored record, or "nan", or is "kept".
        """
        checks.choice(below, "below", ("limit", "nan", "kept"))
        prediction = self[output]
        parts = self._error(output)
        noise = self._shaped(self._noise(draws.label(self._subjects.key, output))[None])[0]
        if "log_sd" in parts:
            noise *= parts["log_sd"]
            values = prediction * np.exp(noise, out=noise)
        else:
            spread = np.square(parts.get("proportional_sd", 0) * prediction)
            spread += np.square(parts.get("additive_sd", 0))
            noise *= np.sqrt(spread, out=spread)
            values = np.add(prediction, noise, out=noise)
        if below != "kept":
            limit = self._limit(output)
            np.copyto(values, limit if below == "limit" else np.nan, where=values < limit)
        return values

    def censored(self, output: str) -> np.ndarray:
        """Whether each `observed` value fell below the LLOQ."""
        return self.observed(output, below="kept") < self._limit(output)
