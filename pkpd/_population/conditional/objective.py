"""The population's objective, with its gradient and Hessian, from the members' shares.

Values and derivatives are those of half the objective, which is minus the logarithm of the likelihood.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from dosekit._native import lib
from dosekit._runtime import executors, parallel
from pkpd._population.conditional.members import Earlier, Members, MemberScores
from pkpd._population.population import Stratum, StudyPopulation
from pkpd._population.space.factor import product_slopes
from pkpd._population.space.priors import Penalty, penalty_at
from pkpd._population.space.space import Position

Result = TypeVar("Result")

_APPROXIMATIONS = {
    "fo": (lib.DK_FIRST_ORDER, False),
    "foce": (lib.DK_CONDITIONAL, False),
    "focei": (lib.DK_CONDITIONAL, True),
    "laplace": (lib.DK_LAPLACE, True),
    "laplace_no_interaction": (lib.DK_LAPLACE, False),
}
"""By method, with whether the residual SDs follow the random effects."""

TIGHT = 1e-3
"""How near each mode must be, in posterior SDs. A member's value is then good to about 1e-7."""

CHUNK_NUMBERS = 400_000
"""About how many numbers the members of one call work on: 3 MB, which stays in a processor's cache."""
FULL_LANES = 16
"""A call with fewer members leaves the engine's lanes empty."""
THREAD_NANOSECONDS = 500_000
"""A thread pays for its start and for its share of the interpreter once it has this much work."""

HESSIAN_STEP = 1e-5
"""In standard errors. The gradient is differenced with no run of the engine, so only rounding limits it."""


class Pooled(NamedTuple):
    """The subjects' shares, with their classes summed. Subjects without measurements have 0."""

    values: np.ndarray
    gradients: np.ndarray
    classes: np.ndarray
    """(subject, class): the posterior probabilities."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The objective at one position. If its `value` is infinite, the derivatives mean nothing."""

    position: Position
    tolerance: float
    is_from_zero: bool
    """Whether its modes were sought from 0, and tightly."""
    scores: list[MemberScores]
    """By stratum."""
    subjects: Pooled
    penalty: Penalty
    value: float
    impossible: float
    """How many measurements the model rules out here. They are left out, so fewer is better at any value."""
    gradient: np.ndarray
    widths: np.ndarray
    """By subject, the largest ratio of an effect's posterior variance to its prior's. 0 but under Laplace."""


class Objective:
    """One method's objective. `weights` says how often each subject counts, as in a bootstrap."""

    def __init__(self, population: StudyPopulation, method: str, weights: np.ndarray | None = None) -> None:
        self.population = population
        self.method = method
        self.space = population.space
        self.approximation, interaction = _APPROXIMATIONS[method]
        self.is_first_order = self.approximation == lib.DK_FIRST_ORDER
        self.is_laplace = self.approximation == lib.DK_LAPLACE
        self.interaction = interaction or not (self.is_first_order or population.interacts)
        self.weights = np.ones(len(population.records.ids)) if weights is None else np.asarray(weights, float)
        # Without interaction, the point where the effects are 0 stays put, so a mu is no shift of its effect.
        self._centres = population.centres(self.interaction)
        self._parameters = [j for j in population.influential if j not in self._centres.shifting]
        self._options = population.question.options
        strata = [
            replace(each, subjects=each.subjects[self.weights[each.subjects] > 0])
            for each in population.strata
        ]
        self.members = [self._members_of(stratum) for stratum in strata if len(stratum.subjects)]
        self.size = float(sum(self.weights[each.stratum.subjects].sum() for each in self.members))
        """How many subjects count."""
        self.noise = math.sqrt(self.size) * max(each.noise for each in self.members)
        """How far the engine's errors may move the value."""
        self.has_corners = any(each.has_corners for each in self.members)
        self._spans = [self._spans_of(each) for each in self.members]

    def at(
        self,
        coordinates: np.ndarray,
        start: Evaluation | Sequence[np.ndarray] | None = None,
        tolerance: float = TIGHT,
    ) -> Evaluation:
        """The modes are sought from those that another evaluation predicts, from z by stratum, or from 0."""
        position = self.space.at(coordinates)
        if self.has_corners:  # what is left of the way to a mode may cross one
            tolerance = min(tolerance, TIGHT)
        scores = []
        for k in range(len(self.members)):

            def arguments(span: slice, k: int = k) -> tuple[object, ...]:
                if isinstance(start, Evaluation):
                    return position, tolerance, Earlier(start.position.values, start.scores[k].part(span))
                return position, tolerance, None if start is None else start[k][span]

            parts = self._each_span(k, Members.scored, arguments)
            scores.append(
                parts[0] if len(parts) == 1 else MemberScores(*map(np.concatenate, zip(*parts, strict=True)))
            )
        counts = [each.impossible for each in scores]
        subjects = self._pooled(
            position, [each.values for each in scores], [each.gradients for each in scores], counts
        )
        penalty = penalty_at(self.space.spec, position)
        value = float(np.add.reduce(self.weights * subjects.values)) + penalty.value
        gradient = (self.weights[:, None] * subjects.gradients).sum(axis=0) + penalty.gradient
        impossible = sum(count.reshape(-1, self.population.classes).min(axis=1).sum() for count in counts)
        if not math.isfinite(value + gradient.sum()):
            value = impossible = math.inf
        widths = self._widths(position, scores, subjects)
        is_from_zero = start is None and tolerance == TIGHT
        return Evaluation(
            position, tolerance, is_from_zero, scores, subjects, penalty, value, impossible, gradient, widths
        )

    def information(self, evaluation: Evaluation) -> np.ndarray:
        """Fisher's, for the model made linear about the modes. It stands in for the Hessian in a search."""
        position = evaluation.position
        total = evaluation.penalty.information.copy()
        for members, scores, spans in zip(self.members, evaluation.scores, self._fixed_spans, strict=True):
            subjects = members.stratum.subjects
            weights = (self.weights[subjects, None] * evaluation.subjects.classes[subjects]).ravel()
            changes = product_slopes(*members.stratum.factor_at(position))
            for span in spans:
                parameter_slopes = position.value_slopes[members.parameters]
                total += _information(scores.part(span), weights[span], parameter_slopes, changes)
        if self.population.classes > 1:
            logarithms, slopes = self.population.log_shares(position)
            total += np.einsum("s,sc,sca,scb->ab", self.weights, np.exp(logarithms), slopes, slopes)
        return total

    def hessian(self, evaluation: Evaluation, units: np.ndarray) -> np.ndarray:
        """The true one, with the modes following. `units` are changes that are small for each coordinate."""
        here = evaluation.position
        steps = HESSIAN_STEP * units
        positions = [here, *(self.space.at(here.coordinates + step) for step in np.diag(steps))]
        values = []
        gradients = []
        for k, scores in enumerate(evaluation.scores):
            reaches = self._reaches(here, self.members[k], scores)

            def arguments(
                span: slice, scores: MemberScores = scores, reaches: np.ndarray = reaches
            ) -> tuple[object, ...]:
                return scores.part(span), positions, reaches

            parts = self._each_span(k, Members.nearby, arguments)
            values.append(np.concatenate([own for own, _ in parts]))
            gradients.append(np.concatenate([own for _, own in parts]))
        counts = [each.impossible for each in evaluation.scores]
        totals = np.empty((len(positions), len(steps)))
        for k, position in enumerate(positions):
            pooled = self._pooled(position, [x[:, k] for x in values], [x[:, k] for x in gradients], counts)
            totals[k] = (self.weights[:, None] * pooled.gradients).sum(axis=0)
            totals[k] += penalty_at(self.space.spec, position).gradient
        hessian = (totals[1:] - totals[0]) / steps[:, None]
        return (hessian + hessian.T) / 2

    def _members_of(self, stratum: Stratum) -> Members:
        population = self.population
        spec = population.spec
        subjects = stratum.subjects.repeat(population.classes)
        constants = {name: column[subjects] for name, column in population.known.items()}
        columns = {
            j: population.columns[j][subjects] for j in self._centres.mu.reads if j in population.columns
        }
        if spec.mixture:
            constants[spec.mixture] = np.tile(np.arange(1.0, population.classes + 1), len(stratum.subjects))
            columns[spec.inputs[spec.mixture]] = constants[spec.mixture]
        return Members(
            stratum=stratum,
            data=population.data,
            subjects=subjects,
            constants=constants,
            columns=columns,
            mu=self._centres.mu,
            parameters=self._parameters,
            approximation=self.approximation,
            interaction=self.interaction,
            options=replace(self._options, executor=None),
        )

    def _spans_of(self, members: Members, threads: int | None = None) -> list[slice]:
        """The members of each call. Their results do not depend on the division."""
        n = len(members.stratum.effects)
        points = 1 + n * (n + 1 if self.is_laplace else 1)
        samples = members.data.counts[members.subjects].mean()
        numbers = points * samples * members.frozen.outputs + members.size * (n + len(members.parameters))
        count = len(members)
        fewest = FULL_LANES if members.size < CHUNK_NUMBERS / FULL_LANES**2 else 1
        if threads is None and self._options.executor is not None:
            threads = min(executors.capacity(self._options.executor), count)
        elif threads is None:
            grain = max(THREAD_NANOSECONDS / (points * members.frozen.cost), FULL_LANES)
            threads = parallel.thread_count(self._options.workers, count, grain)
        calls = math.ceil(count / max(CHUNK_NUMBERS / numbers, fewest) / threads) * threads
        size = math.ceil(count / calls)
        return [slice(first, min(first + size, count)) for first in range(0, count, size)]

    @functools.cached_property
    def _fixed_spans(self) -> list[list[slice]]:
        """A division that is the same for any number of workers, for sums whose rounding depends on it."""
        return [self._spans_of(each, threads=1) for each in self.members]

    @functools.cached_property
    def _excerpts(self) -> list[list[Members]]:
        return [[*map(each.excerpt, spans)] for each, spans in zip(self.members, self._spans, strict=True)]

    def _each_span(
        self, stratum: int, method: Callable[..., Result], arguments: Callable[[slice], tuple[object, ...]]
    ) -> list[Result]:
        """A method of `Members` for each span, on threads or on the executor."""
        members = self.members[stratum]
        spans = self._spans[stratum]
        if (executor := self._options.executor) is not None:
            parts = zip(self._excerpts[stratum], spans, strict=True)
            items = ((part, slice(0, len(part)), *arguments(span)) for part, span in parts)
            return list(executors.imap(functools.partial(_call, method), items, executor, "Fitting"))
        if len(spans) == 1:
            return [method(members, spans[0], *arguments(spans[0]))]
        workers = self._options.workers
        return parallel.map_threads(lambda span: method(members, span, *arguments(span)), spans, workers)

    def _pooled(
        self,
        position: Position,
        values: Sequence[np.ndarray],
        gradients: Sequence[np.ndarray],
        impossible: Sequence[np.ndarray],
    ) -> Pooled:
        """From the members' values, gradients and counts of measurements that are ruled out, by stratum."""
        count = len(self.weights)
        classes = self.population.classes
        size = len(position.coordinates)
        pooled = Pooled(np.zeros(count), np.zeros((count, size)), np.ones((count, classes)))
        if classes > 1:
            log_shares, share_slopes = self.population.log_shares(position)
            pooled.classes[:] = np.exp(log_shares)
        for members, value, gradient, ruled_out in zip(
            self.members, values, gradients, impossible, strict=True
        ):
            own = members.stratum.subjects
            if classes == 1:
                pooled.values[own] = value
                pooled.gradients[own] = gradient
                continue
            ruled_out = ruled_out.reshape(-1, classes)
            terms = log_shares[own] - value.reshape(-1, classes)
            terms[ruled_out > ruled_out.min(axis=1, keepdims=True)] = -np.inf
            with np.errstate(invalid="ignore"):
                total = np.logaddexp.reduce(terms, axis=1)
                posterior = np.exp(terms - total[:, None])
            by_class = gradient.reshape(len(own), classes, size) - share_slopes[own]
            pooled.values[own] = -total
            pooled.gradients[own] = (posterior[:, :, None] * by_class).sum(axis=1)
            pooled.classes[own] = posterior
        return pooled

    def _widths(self, position: Position, scores: list[MemberScores], subjects: Pooled) -> np.ndarray:
        widths = np.zeros(len(self.weights))
        if self.is_laplace:
            prior = (position.factor**2).sum(axis=1) + np.finfo(float).tiny
            for members, own in zip(self.members, scores, strict=True):
                stratum = members.stratum
                variances = own.variances[stratum.likeliest(subjects.classes)]
                widths[stratum.subjects] = (variances / prior[stratum.places]).max(axis=1, initial=0)
        return widths

    def _reaches(self, position: Position, members: Members, scores: MemberScores) -> np.ndarray:
        """For `Members.nearby`: a fraction of what one subject leaves open of each parameter."""
        n = len(members.stratum.effects)
        lower, upper = self.space.parameter_limits()
        values = position.values[members.parameters]
        information = scores.data_information.mean(axis=0).diagonal()[n:]
        with np.errstate(divide="ignore"):
            reach = np.fmin(information**-0.5, np.maximum(abs(values), 1)) * members.spacing.outer
        down = np.minimum(reach, (values - lower[members.parameters]) / 2)
        up = np.minimum(reach, (upper[members.parameters] - values) / 2)
        return np.column_stack([down, up])


def _information(
    scores: MemberScores, weights: np.ndarray, parameter_slopes: np.ndarray, changes: np.ndarray
) -> np.ndarray:
    """That of normal data, whose mean moves with the directions and whose covariance moves with omega.

    `changes` are omega's derivatives (row, column, coordinate).
    """
    count, n, size = scores.centre_slopes.shape
    slopes = np.empty((count, n + len(parameter_slopes), size))
    slopes[:, :n] = scores.centre_slopes
    slopes[:, n:] = parameter_slopes
    weighted = (weights[:, None, None] * scores.information) @ slopes
    rows = count * slopes.shape[1]
    total = slopes.reshape(rows, size).T @ weighted.reshape(rows, size)

    moving = np.nonzero(changes.any(axis=(0, 1)))[0]
    if len(moving):
        # Half the trace of K dA K dB, where K is a member's information about its effects' means.
        own = np.sqrt(weights / 2)[:, None, None] * scores.information[:, :n, :n]
        products = (own.reshape(-1, n) @ changes[:, :, moving].reshape(n, -1)).reshape(count, n, n, -1)
        swapped = products.transpose(0, 2, 1, 3).reshape(-1, len(moving))
        total[moving[:, None], moving] += products.reshape(-1, len(moving)).T @ swapped
    return total


def _call(method: Callable[..., Result], arguments: tuple[object, ...]) -> Result:
    return method(*arguments)
