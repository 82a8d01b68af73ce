"""The result of `fit_population`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from dosekit._app.storage import PathLike
from pkpd._design.uncertainty import UncertaintyLike
from pkpd._estimate.fit import Ids
from pkpd._population.result import saving
from pkpd._population.result.estimates import FitNumbers
from pkpd._population.result.series import chosen

if TYPE_CHECKING:  # plotly is slow to import, so the methods that draw import what they need
    from plotly.graph_objects import Figure


class PopulationFit(FitNumbers):
    """A fitted population. Printing it shows the estimates, and it is valid as `uncertainty=`.

    The estimates are named as parameters are, or like var(eta_cl) and cov(eta_cl,eta_v). An `output` is by
    default the first that is measured. One that a column switches between endpoints is like "Y, DVID = 2".
    """

    def save(self, path: PathLike) -> None:
        """Write an .npz file that holds the model, the estimates, and the records without free text."""
        saving.save_estimates(self._found, path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read what `save` wrote. It needs no other file, and runs no code."""
        return cls(saving.load_estimates(path))

    def plot(self, output: str | None = None, *, ids: Ids = None, log: bool = False) -> "Figure":
        """A plotly figure of the measurements, PRED and IPRED of the first 12 patients, or of `ids`."""
        from pkpd._population.result.drawing import figures

        return figures.profiles(self, output, ids, log)

    def plot_goodness(self, output: str | None = None, *, log: bool = False) -> "Figure":
        """Measurements against predictions, and residuals against both and time, each with its trend."""
        from pkpd._population.result.drawing import figures

        series = chosen(self._series, output)
        return figures.goodness(self, series, log, f"{self.model.name}: goodness of fit of {series.name}")

    def plot_effects(self, covariates: str | Sequence[str] | None = None) -> "Figure":
        """Each random effect against some columns of the records, as at each patient's start.

        By default they are the first 12 that differ between the patients, starting with the model's own.
        """
        from pkpd._population.result.drawing import figures

        return figures.effects(self, covariates, f"{self.model.name}: random effects against covariates")

    def plot_forest(self, **options: Any) -> "Figure":
        """A forest plot of `covariate_effects`, whose keywords it takes."""
        from pkpd._plots.diagnostics import forest_figure

        return forest_figure(self.covariate_effects(**options), f"{self.model.name}: effects of covariates")

    def report(self, path: PathLike, *, log: bool = False, uncertainty: UncertaintyLike = None) -> None:
        """Write the page that `dosekit pkpd fit` writes. `uncertainty` is as in `covariate_effects`."""
        from pkpd._population.result.drawing.page import fit_page

        fit_page(self, log=log, uncertainty=uncertainty).write(path)
