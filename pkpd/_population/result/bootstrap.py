"""The bootstrap of a population fit: the same fit to patients who are drawn with replacement."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dosekit._runtime import checks
from dosekit._runtime.executors import Scheduler
from dosekit._stats import draws
from dosekit.errors import InputError
from pkpd._design.uncertainty import REPLICATE, HasUncertainty
from pkpd._population.population import StudyPopulation
from pkpd._population.question import Estimates
from pkpd._population.result import summary
from pkpd._population.result.covariates import baselines
from pkpd._population.result.estimates import FitNumbers
from pkpd._population.result.replicates import MAX_REPLICATES, Refit, found_by, in_parts, on_one_thread

_NAMED = 10
"""The most replicates that are listed for one problem."""


class Bootstrap(HasUncertainty):
    """The result of `bootstrap`. It and its `table` are valid as `uncertainty=`.

    A replicate is usable if its search reached a minimum, on a bound or not. Summaries are of those alone.
    """

    table: pd.DataFrame
    """A row for each replicate, from 1: the estimates, objective, converged, usable and problems."""

    def __init__(self, found: Estimates, refits: Sequence[Refit]) -> None:
        self._original = pd.Series(found.values, list(found.names))
        self._name = found.spec.name
        self._problems = [refit.problems for refit in refits]
        about = pd.DataFrame(
            {
                "objective": [refit.objective for refit in refits],
                "converged": [not refit.problems for refit in refits],
                "usable": [refit.usable for refit in refits],
                "problems": ["; ".join(refit.problems) for refit in refits],
            }
        )
        estimates = pd.DataFrame([refit.values for refit in refits], columns=list(found.names))
        self.table = pd.concat([estimates, about], axis=1).set_axis(
            pd.RangeIndex(1, len(refits) + 1, name=REPLICATE)
        )

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        lines = [f"Bootstrap of {self._name}: {len(self.estimates):,} of {len(self):,} replicates are usable"]
        lines += [f"  {line}" for line in self._problem_lines()]
        return "\n".join([*lines, "", summary.as_text(self.to_frame())])

    @property
    def estimates(self) -> pd.DataFrame:
        """Those of the usable replicates."""
        return self.table.loc[self.table["usable"], self._original.index]

    @property
    def failed(self) -> pd.Series:
        """The problems of each replicate that is not usable."""
        return self.table.loc[~self.table["usable"], "problems"]

    @property
    def standard_errors(self) -> dict[str, float]:
        """The SD of each estimate."""
        return dict(zip(self._original.index, self.estimates.std().tolist(), strict=True))

    def to_frame(self, level: float = 95) -> pd.DataFrame:
        """The fit's own estimate, the median, se and rse, and the percentiles that hold `level` percent."""
        estimates = self.estimates
        low, high = estimates.quantile(list(summary.tails_of(level))).to_numpy()
        errors = estimates.std()
        columns = {"estimate": self._original, "median": estimates.median(), "se": errors}
        return pd.DataFrame(
            {**columns, "rse": errors / abs(self._original), "low": low, "high": high}
        ).rename_axis("name")

    def _as_uncertainty(self) -> pd.DataFrame:
        return self.table

    def _problem_lines(self) -> list[str]:
        """Each problem, with how many replicates have it and the first of them."""
        lines = []
        for problem, count in Counter(x for own in self._problems for x in own).most_common(_NAMED):
            numbers = [str(k) for k, own in enumerate(self._problems, 1) if problem in own]
            listed = ", ".join(numbers[:_NAMED]) + (", ..." if count > _NAMED else "")
            lines.append(f"{count:,} {problem} (replicate {listed})")
        return lines


def bootstrap(
    fit: FitNumbers,
    replicates: int = 1000,
    *,
    stratify: str | Sequence[str] | None = None,
    rng: draws.RngLike = None,
    workers: int | None = None,
    executor: Scheduler | None = None,
    **unknown: object,
) -> Bootstrap:
    """Fit the model again to resamples of its patients, by the same method and from the fit's estimates.

    Args:
        fit: From `fit_population`.
        replicates: How many resamples.
        stratify: Columns of the records. Each group, by its patients' first values, keeps its size.
        rng: A seed or a generator. A replicate depends only on it and on the replicate's number.
        workers: The most threads.
        executor: A `concurrent.futures` executor or a Dask client, which shares out the replicates.
    """
    checks.keywords(unknown, (), bootstrap)
    found = found_by(fit, "fit")
    replicates = checks.count(replicates, "replicates", minimum=2, maximum=MAX_REPLICATES)
    task = _Resamples(on_one_thread(found), _strata(fit, stratify), draws.key(rng))
    return Bootstrap(found, in_parts(task, replicates, workers, executor, "Bootstrap"))


def _strata(fit: FitNumbers, stratify: str | Sequence[str] | None) -> list[np.ndarray]:
    """The positions of each group's patients."""
    if stratify is None or not len(stratify):
        groups = [np.arange(len(fit.ids))]
    else:
        codes = np.column_stack([pd.factorize(x)[0] for _, x in baselines(fit._patients, stratify).items()])
        group = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
        groups = np.split(np.argsort(group, kind="stable"), np.bincount(group).cumsum()[:-1])
    if 2 * sum(len(group) == 1 for group in groups) > len(fit.ids):
        advice = "Stratify by categories only." if len(fit.ids) > 1 else "A bootstrap needs several patients."
        raise InputError(
            f"Most patients would be alone in their group, so resamples would not differ. {advice}"
        )
    return groups


@dataclass(frozen=True)
class _Resamples:
    """What a worker needs to fit any of the replicates."""

    found: Estimates
    strata: list[np.ndarray]
    key: int

    def __call__(self, numbers: range) -> list[Refit]:
        population = StudyPopulation(self.found.question)
        return [Refit.of(population, self.found.spec, self.counts(k)) for k in numbers]

    def counts(self, replicate: int) -> np.ndarray:
        """How often each patient is drawn."""
        size = sum(map(len, self.strata))
        [uniform] = draws.uniforms([draws.label(self.key, "bootstrap", replicate)], 0, size)
        drawn = [group[(uniform[group] * len(group)).astype(int)] for group in self.strata]
        return np.bincount(np.concatenate(drawn), minlength=size).astype(float)
