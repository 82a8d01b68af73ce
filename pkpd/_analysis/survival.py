"""The predictive check of a time to event: Kaplan-Meier curves of the real study and of simulated ones."""

from typing import NamedTuple

import numpy as np

from dosekit.errors import InputError
from pkpd._records.records import Records
from pkpd._simulate.observing.studies import FollowUp

MOST_TIMES = 400
"""At which the curves are given. A plot shows no more steps than these."""


class FirstEvents(NamedTuple):
    """Each period's first event, in the real study, which comes first, and in the simulated ones."""

    rows: np.ndarray
    """The first of each one's rows among the records, in grouped order."""
    time: np.ndarray
    """(study, period): of the event, or else of the end of follow-up."""
    happened: np.ndarray
    """(study, period)."""

    @classmethod
    def of(cls, follow_up: FollowUp, records: Records) -> "FirstEvents":
        rows = follow_up.rows
        periods, first_rows = np.unique(follow_up.period, return_index=True)
        count = len(follow_up.periods.patients)
        real = _firsts(follow_up.period, records.time[rows], records.dv[rows], count)
        simulated = _firsts(*follow_up.seen, count * follow_up.copies)
        solved = np.append(True, ~follow_up.found.failed.reshape(-1, count).any(1))
        if np.count_nonzero(solved) < 3:
            raise InputError("Fewer than two replicates were simulated without a failed patient.")
        both = (np.append(*pair).reshape(-1, count) for pair in zip(real, simulated, strict=True))
        return cls(rows[first_rows], *(whole[solved][:, periods] for whole in both))

    def curves(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For some periods: times, how many real ones are at risk then, and the survival (study, time)."""
        time = self.time[:, members]
        happened = self.happened[:, members]
        grid = np.linspace(min(0.0, time.min()), time[0].max(), MOST_TIMES // 2)
        steps = np.unique(time[0, happened[0]])
        grid = np.union1d(grid, steps[:: -(-2 * len(steps) // MOST_TIMES) or 1])

        order = np.lexsort((~happened, time))  # one who is censored at an event's time was at risk of it
        time = np.take_along_axis(time, order, 1)
        at_risk = np.arange(len(members), 0, -1)
        survival = np.cumprod(1 - np.take_along_axis(happened, order, 1) / at_risk, axis=1)
        survival = np.column_stack([np.ones(len(survival)), survival])
        on_grid = [
            own[np.searchsorted(times, grid, "right")] for own, times in zip(survival, time, strict=True)
        ]
        return grid, len(members) - np.searchsorted(time[0], grid), np.array(on_grid)


def _firsts(run: np.ndarray, time: np.ndarray, value: np.ndarray, runs: int) -> tuple[np.ndarray, np.ndarray]:
    """Each run's first event or else its last time, and whether it has an event, from rows in order."""
    until = np.full(runs, -np.inf)
    np.maximum.at(until, run, time)
    is_event = value > 0
    np.minimum.at(until, run[is_event], time[is_event])
    return until, np.bincount(run[is_event], minlength=runs) > 0
