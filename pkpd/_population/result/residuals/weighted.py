"""A fit's predictions and weighted residuals, by NONMEM's conventions."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dosekit._runtime.lazy import cached_property
from pkpd._estimate.measurements import Described
from pkpd._model.endpoints import EndpointFamily
from pkpd._population.result.patients import FittedPatients, Linearised
from pkpd._population.result.residuals.whitening import alike, whitened

_WITHOUT_INTERACTION = ("foce", "laplace_no_interaction")
"""The methods in which a residual variance stays at that of the typical patient."""
_PROBE = 1e-3
"""The step in the effects, in SDs, over which a curvature is taken. It is exact for the usual errors."""
_ALIKE = 0.05
"""How far the slopes over two such steps may differ, relatively, from their curvature alone."""
_BATCH = 20_000
"""About how many measurements are decorrelated at a time."""


class WeightedResiduals:
    """Each part is computed when it is first needed. Arrays have an entry for each measurement."""

    def __init__(self, patients: FittedPatients) -> None:
        self.patients = patients

    @cached_property
    def typical(self) -> Described:
        """With no random effects."""
        return self.patients.described(own=False)

    @cached_property
    def own(self) -> Described:
        """At each patient's estimates."""
        own = self.patients.described(own=True)
        if self.patients.found.question.method not in _WITHOUT_INTERACTION:
            return own
        with np.errstate(all="ignore"):
            ratio = np.where(own.family == EndpointFamily.NORMAL, own.sd / self.typical.sd, 1)
        residual = np.where(np.isfinite(ratio), own.residual * ratio, np.nan)
        return own._replace(residual=residual, sd=self.typical.sd, per_sd=own.per_sd * ratio)

    @cached_property
    def individual(self) -> pd.DataFrame:
        """The columns of `Fit.residuals`."""
        patients = self.patients
        records = patients.records
        data = patients.data
        columns = {
            "ID": records.ids[patients.owners],
            "TIME": records.time[data.rows],
            "output": np.array(patients.spec.outputs, object)[data.observed["output"]],
            "DV": self.own.value,
            "CENS": self.own.side.astype(int),
            "PRED": self.typical.prediction,
            "IPRED": self.own.prediction,
            "IWRES": self.own.residual,
        }
        return pd.DataFrame(
            columns, records.index[data.rows if records.order is None else records.order[data.rows]]
        )

    @cached_property
    def marginal(self) -> dict[str, np.ndarray]:
        """WRES and CWRES: the residuals of the model made linear at no effects, and at the estimates."""
        columns = {}
        for name, own, described in (("WRES", False, self.typical), ("CWRES", True, self.own)):
            columns[name] = np.full(len(described.value), np.nan)
            if (described.family == EndpointFamily.NORMAL).any():
                for stratum in self.patients.linearised(own):
                    self._decorrelate(stratum, described, 0.0 if own else self._interaction, columns[name])
        return columns

    def _decorrelate(
        self, stratum: Linearised, described: Described, interaction: ArrayLike, out: np.ndarray
    ) -> None:
        """Write C^(-1/2) (y - f + G eta), where C = G Omega G' + diag(v), on the scale of the residual error.

        Only rows with a normal error and a value take part. Each v gains `interaction` times its G Omega G'.
        """
        rows = stratum.rows
        sd = described.sd[rows]
        with np.errstate(all="ignore"):
            slopes = (stratum.slopes * (described.per_sd[rows] * sd)).T
            deviation = described.residual[rows] * sd + (slopes * stratum.effects).sum(axis=1)
        used = np.isfinite(deviation) & (sd * sd > 0) & (described.family[rows] == EndpointFamily.NORMAL)
        rows = rows[used]
        factor = slopes[used] @ stratum.factor
        variance = sd[used] ** 2 + np.broadcast_to(interaction, len(out))[rows] * np.square(factor).sum(
            axis=1
        )
        deviation = deviation[used]
        for batch in alike(np.bincount(self.patients.owners[rows]), _BATCH):
            out[rows[batch]] = whitened(variance[batch], factor[batch], deviation[batch, None])[..., 0]

    @cached_property
    def _interaction(self) -> np.ndarray:
        """How a residual variance curves with the prediction, as the square of a proportional SD does.

        Under a method with interaction, NONMEM's WRES has the mean of that variance over the random effects.
        """
        patients = self.patients
        typical = self.typical
        if patients.found.question.method in ("fo", *_WITHOUT_INTERACTION):
            return np.zeros(len(typical.sd))
        # Unequal weights keep two effects from cancelling, as they would in CL/V.
        weights = _PROBE * np.sqrt(2 + np.arange(len(patients.omega.names)))
        steps = (patients.omega.square_factor() @ x for x in (weights, -weights, weights[::-1]))
        probes = [patients.described(own=False, shift=step) for step in steps]
        moves = np.array([probe.prediction for probe in probes]) - typical.prediction
        sds = np.array([probe.sd for probe in probes])
        with np.errstate(all="ignore"):
            slopes = (sds - typical.sd) / moves
            up, down, _ = slopes * (sds + typical.sd)  # of the variance
            # The second is the larger where the SD is a power of the prediction, and is then what NONMEM has.
            curvature = np.maximum((up - down) / (moves[0] - moves[1]), slopes[0] * slopes[1])
            # Only an SD that follows the prediction alone has one slope along any step.
            follows = np.isclose(slopes[0], slopes[2], rtol=_ALIKE, atol=0)
            untransformed = np.isclose(typical.per_sd * typical.sd, 1)
        moved = abs(moves[0]) > _PROBE**2 * abs(typical.prediction)
        return np.where(follows & untransformed & moved & np.isfinite(curvature), curvature, 0)

    def shrinkage(self) -> pd.Series:
        """For each output with a normal error, 1 less the root mean square of IWRES."""
        rows = self.individual[self.own.family == EndpointFamily.NORMAL]
        return 1 - np.sqrt(np.square(rows["IWRES"]).groupby(rows["output"].to_numpy(), sort=False).mean())
