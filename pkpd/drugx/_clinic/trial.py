"""Patients under treatment: the dynamics behind both the environment and `evaluate`."""

import copy
from typing import Self

import numpy as np

from pkpd.drugx._clinic.body import LEVEL, Body, baseline, through_interval
from pkpd.drugx._clinic.chart import Chart
from pkpd.drugx._clinic.columns import Truth
from pkpd.drugx._clinic.model import INTERVALS, VISITS
from pkpd.drugx._clinic.patients import Patients


class VirtualTrial:
    """Each patient is at a decision of their own. The trial takes `patients` over."""

    def __init__(self, patients: Patients, penalty: float) -> None:
        count = len(patients)
        body = Body(patients.arrays(), patients.ic50)
        truth = Truth(np.empty((count, VISITS)), np.empty(count), np.empty(count, bool))
        self._hold(patients, body, Chart.blank(patients, penalty), truth)
        self._admit(np.arange(count), body.inputs[:, LEVEL].copy())

    def readmit(self, lanes: np.ndarray) -> None:
        """Start afresh in some places, once new patients have been written into `columns`."""
        self._admit(lanes, baseline(self.columns.INF[lanes], self.columns.eta_base[lanes]))

    def copy(self, index: np.ndarray) -> Self:
        """Some of the patients. Repeats meet the same future draws, whatever is decided for each."""
        other = copy.copy(self)
        truth = Truth._make(array.take(index, 0) for array in self.truth)
        other._hold(self.patients[index], self.body.copy(index), self.chart[index], truth)
        return other

    @property
    def ended(self) -> np.ndarray:
        return self.truth.stopped | (self.chart.visit == INTERVALS)

    def step(self, actions: np.ndarray, running: np.ndarray) -> np.ndarray:
        """Take a decision for each patient who is `running`, and return the rewards: 0 for the others."""
        from pkpd.drugx._clinic import visits

        chart = self.chart_arrays
        patients = self.columns
        body = self.body.inputs
        rewards = np.empty(len(body))
        lanes = np.empty(len(body), np.intp)
        count = visits.decide(actions, running, chart.visit, self.truth.stopped, rewards, lanes)
        while count:
            lanes = lanes[:count]
            visits.order(lanes, actions, chart.visit, chart.ada, patients.kappa, patients.flare, body)
            ends = through_interval(body if count == len(body) else body.take(lanes, 0))
            penalty = self.chart.penalty
            count = visits.attend(lanes, ends, actions, penalty, patients, body, chart, self.truth, rewards)
        return rewards

    def _hold(self, patients: Patients, body: Body, chart: Chart, truth: Truth) -> None:
        self.patients = patients
        self.body = body
        self.chart = chart
        self.truth = truth
        # The same arrays, as kernels take them.
        self.columns = patients.columns()
        self.chart_arrays = chart.columns()

    def _admit(self, lanes: np.ndarray, biomarker: np.ndarray) -> None:
        from pkpd.drugx._clinic import visits

        visits.admit(lanes, biomarker, self.columns, self.body.inputs, self.chart_arrays, self.truth)
