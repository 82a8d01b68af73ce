"""Simulated studies in the shape of a real one: how long its patients are followed, and its record table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dosekit import _engine as engine
from dosekit._native import lib
from dosekit._runtime.lazy import cached_property
from pkpd._design.design import Design, Reading
from pkpd._design.schedules import in_given_order
from pkpd._design.subjects import Subjects, occasion_streams
from pkpd._records.columns.doses import is_dose
from pkpd._records.records import Records
from pkpd._simulate.observing.event_times import (
    EventTimes,
    Hazards,
    Occurrences,
    count_until,
    event_codes,
    event_seeds,
    is_repeated,
    with_ends,
)

_OF_A_DOSE = ("AMT", "RATE", "II", "ADDL", "SS")
_OF_AN_ENDPOINT = ("DVID", "CMT")


class FollowUp:
    """One output's simulated events. A run is a period of the records, replicate after replicate."""

    def __init__(
        self,
        periods: Design,
        records: Records,
        reading: Reading,
        subjects: Subjects,
        output: str,
        rows: np.ndarray,
        until: float | None,
        options: engine.Options,
        only_first: bool,
    ) -> None:
        """`rows` are the output's among the records. `RecordSimulation.events` explains `until`.

        With `only_first`, repeated events are simulated no further than the first.
        """
        spec = periods.spec
        self.periods = periods
        self._may_repeat = is_repeated(spec, output)
        self.repeated = self._may_repeat and not only_first
        self.copies = subjects.replicates or 1
        self._records = records
        self.rows = rows[records.measured[rows]] if records.measured[rows].any() else rows
        """Those that count."""
        self.period = self._period_of(self.rows)
        self.is_visited = bool((records.dv[self.rows] == lib.DK_EVENT_WITHIN).any())
        """Whether the real events are known only to the visit."""

        starts, _ = periods.spans()
        label = (output, "cumulative_hazard")
        if (
            not spec.integrates(label)
            and spec.uses(label).isdisjoint(spec.compartments)
            and (starts > 0).any()
        ):
            # A formula has been counting since time 0, and so may give an event ahead of the first record.
            periods = Design.of_records(spec, *_from_time_zero(records, reading), by_period=True)
            starts, _ = periods.spans()
        ends = np.maximum(self._ends(output) if until is None else until, starts)
        self.ends = np.tile(ends, self.copies)
        is_followed = np.isin(np.arange(len(ends)), self.period) | (until is not None or not len(rows))
        self._is_followed = np.tile(is_followed, self.copies)
        streams = subjects.streams[subjects.followers(periods)]
        later = np.tile(periods.period_numbers() - 1, self.copies)
        seeds = event_seeds(subjects.key, output, np.where(later, occasion_streams(streams, later), streams))
        hazards = Hazards(periods, subjects.inputs(periods), output, options, self.repeated)
        self.found = hazards.events(np.tile(starts, self.copies), self.ends, seeds)

    def _period_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.periods.record_starts, rows, "right") - 1

    def _ends(self, output: str) -> np.ndarray:
        """For each period. A real event cut the follow-up short, and a simulated patient need not have it."""
        records = self._records
        times = records.time[self.rows]
        _, ends = self.periods.spans()
        is_last_period = np.diff(self.periods.patients, append=-1) != 0
        ends = np.where(is_last_period, times.max() if len(times) else ends.max(), ends)
        is_last_row = np.diff(self.period, append=-1) != 0
        planned = is_last_row & (self._may_repeat | ~(records.dv[self.rows] > 0))
        if self._doses_stop_at_events(output, self.period[is_last_row & ~planned]):
            planned = is_last_row
        ends[self.period[planned]] = times[planned]
        return ends

    def _doses_stop_at_events(self, output: str, periods: np.ndarray) -> bool:
        """Whether others were dosed after the records of one of these ended, and doses may move the hazard.

        What that patient would have taken is then unknown, and going on without it would change their risk.
        """
        records = self._records
        spec = self.periods.spec
        dosed = is_dose(records.evid)
        if not dosed.any() or spec.uses((output, "hazard")).isdisjoint(spec.compartments):
            return False
        last_doses = np.where(dosed, records.time + records.addl * records.ii, -np.inf)
        own = np.maximum.reduceat(last_doses, self.periods.record_starts[:-1])[periods]
        known_until = np.maximum(own, self.periods.spans()[1][periods])
        return bool(((own > -np.inf) & (known_until < last_doses.max())).any())

    def codes(self) -> np.ndarray:
        """(replicate, record): what is seen on the output's rows, and NaN on the others."""
        records = self._records
        codes = np.full((self.copies, len(records)), np.nan)
        runs = self._runs(self.period)
        seen = event_codes(self.found, runs, np.tile(records.time[self.rows], self.copies), self.repeated)
        codes[:, self.rows] = seen.reshape(self.copies, -1)
        return codes

    def _runs(self, periods: np.ndarray) -> np.ndarray:
        return (np.arange(self.copies)[:, None] * len(self.periods.patients) + periods).ravel()

    def exact(self) -> Occurrences:
        """Each event, and each end of follow-up."""
        rows = with_ends(self.found, self.ends, self.repeated)
        return rows.take(self._is_followed[rows.run])

    @cached_property
    def seen(self) -> Occurrences:
        """The rows that the real study would have made of the events."""
        if not self.is_visited:
            return self.exact()
        period, time = self._visits()
        run = self._runs(period)
        time = np.tile(time, self.copies)
        value = event_codes(self.found, run, time, self.repeated)
        return Occurrences(run, time, value).take(~np.isnan(value))

    def _visits(self) -> tuple[np.ndarray, np.ndarray]:
        """The period and the time of each. Those after a real event go on at the study's usual interval."""
        time = self._records.time[self.rows]
        gaps = np.diff(time)[np.diff(self.period) == 0]
        interval = np.median(gaps[gaps > 0]) if (gaps > 0).any() else np.inf
        is_last = np.diff(self.period, append=-1) != 0
        period = self.period[is_last]
        left = self.ends[period] - time[is_last]
        more = np.maximum(np.ceil(left / interval - engine.TIE), left > 0).astype(int)
        number = np.arange(more.sum()) - (more.cumsum() - more).repeat(more) + 1
        later = np.minimum(time[is_last].repeat(more) + number * interval, self.ends[period].repeat(more))
        period = np.append(self.period, period.repeat(more))
        time = np.append(time, later)
        order = np.lexsort((time, period))
        return period[order], time[order]


def _grouped_frame(records: Records) -> pd.DataFrame:
    frame = records.frame if records.order is None else records.frame.iloc[records.order]
    return frame.reset_index(drop=True)


def _without_doses(rows: pd.DataFrame, evid: int) -> pd.DataFrame:
    return rows.assign(EVID=evid, **{name: 0 for name in _OF_A_DOSE if name in rows})


def _from_time_zero(records: Records, reading: Reading) -> tuple[Records, Reading]:
    """With a record at time 0 for each patient who starts later. It has the first one's covariates."""
    frame = _grouped_frame(records)
    first = records.offsets[:-1]
    late = first[(records.time[first] > 0) & (records.evid[first] < 3)]
    openings = _without_doses(frame.iloc[late], evid=2).assign(TIME=0.0)
    whole = pd.concat([openings, frame]).sort_index(kind="stable")
    occasions = None if reading.occasions is None else reading.occasions[whole.index]
    return Records.of(whole.reset_index(drop=True)), reading._replace(occasions=occasions)


class SimulatedStudies:
    """Record tables with simulated measurements in place of the real ones."""

    def __init__(self, records: Records, carry: str) -> None:
        self._records = records
        self._carry = carry
        self._values: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._events: list[FollowUp] = []

    def add_values(self, own: np.ndarray, values: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
        """One output's. `values` and `lower` are (replicate, row of the table); the others are grouped."""
        own = in_given_order(self._records, own)
        upper = in_given_order(self._records, upper)[own]
        values = values[:, own]
        lower = lower[:, own]
        side = (values < lower).astype(np.int64) - (values > upper)
        self._values.append((own, np.clip(values, lower, upper), side))

    def add_events(self, follow_up: FollowUp) -> None:
        self._events.append(follow_up)

    def table(self, replicate: int) -> pd.DataFrame:
        records = self._records
        value = np.full(len(records), np.nan)
        side = np.zeros(len(records), np.int64)
        for own, values, sides in self._values:
            value[own] = values[replicate]
            side[own] = sides[replicate]
        frame = records.frame.assign(DV=value)
        if side.any() or "CENS" in frame:
            frame["CENS"] = side
        if (header := records.clean.table.find("LIMIT")) in frame:
            frame[header] = frame[header].where(side == in_given_order(records, records.cens))
        if "MDV" in frame:
            frame["MDV"] = np.isnan(value).astype(np.int64)
        if not self._events:
            return frame
        frame = (frame if records.order is None else frame.iloc[records.order]).reset_index(drop=True)
        return self._with_events(frame, replicate, self._events)

    def _with_events(self, frame: pd.DataFrame, replicate: int, outputs: Sequence[FollowUp]) -> pd.DataFrame:
        """The real rows of events stay, as EVID 2, for their covariates. Each simulated one is a new row."""
        parts = [frame]
        places = [np.arange(len(frame), dtype=float)]
        for follow_up in outputs:
            count = len(follow_up.periods.patients)
            run, time, value = follow_up.seen
            own = slice(*np.searchsorted(run, [replicate * count, (replicate + 1) * count]))
            period = run[own] % count
            place, neighbour = self._places(follow_up.periods, period, time[own])
            rows = _without_doses(frame.iloc[neighbour], evid=0).assign(TIME=time[own], DV=value[own])
            endpoint = {name: frame.at[follow_up.rows[0], name] for name in _OF_AN_ENDPOINT if name in frame}
            parts.append(rows.assign(**endpoint, **{name: 0 for name in ("MDV", "CENS") if name in frame}))
            places.append(place)
            frame.loc[follow_up.rows, "EVID"] = 2
        whole = pd.concat(parts)
        return whole.iloc[np.lexsort((whole["TIME"], np.concatenate(places)))].reset_index(drop=True)

    def _places(self, periods: Design, period: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where new rows go among the records, after any at their time; and whose covariates they have."""
        first = periods.record_starts[period]
        last = periods.record_starts[period + 1] - 1
        whose = np.arange(len(periods.patients)).repeat(np.diff(periods.record_starts))
        every = EventTimes(whose, self._records.time, np.empty(0, bool))
        before = first + count_until(every, period, time) - 1
        is_tied = self._records.time[np.maximum(before, first)] == time
        neighbour = np.where(is_tied | (self._carry == "forward"), before, before + 1)
        return np.where(before < first, first - 0.25, before + 0.5), np.clip(neighbour, first, last)
