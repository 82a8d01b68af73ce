"""A fit by FO, FOCE, FOCE-I or Laplace's method, from its start to its verdicts."""

import numpy as np

from dosekit._native import lib
from dosekit._runtime.progress import Progress
from dosekit.errors import InputError, SolverError
from pkpd._model.specification import Specification
from pkpd._population.conditional.objective import TIGHT, Evaluation, Objective
from pkpd._population.conditional.rivals import afresh, problem_of
from pkpd._population.ending import Minimum, Posteriors, conclude, subject_estimates
from pkpd._population.minimum import SearchEnd, minimise
from pkpd._population.population import StudyPopulation
from pkpd._population.question import SAMPLING_METHODS, Estimates, Finding, Question
from pkpd._population.sampling.fitting import resampled, sampled
from pkpd._population.search import LOOSE, SINGULAR_WIDTH

OFF_ZERO = 1e-3
"""Of an effect's SD."""


def fitted(question: Question) -> Estimates:
    """Raises if the model cannot be solved at its own values."""
    population = StudyPopulation(question)
    if question.method in SAMPLING_METHODS:
        return sampled(population, population.space.start)
    objective = Objective(population, method_of(population))
    start = _first_evaluation(objective, population.space.start)
    if start.value == np.inf:
        _explain_failure(objective, start)
    with Progress("Fitting") as bar:

        def report(evaluation: Evaluation) -> None:
            bar.advance(1, f"Fitting: iteration {bar.done + 1:.0f}, objective {2 * evaluation.value:.3f}")

        end = minimise(objective, start, report, wants_hessian=question.covariance is not None)
    return _concluded(objective, end)


def refit(
    population: StudyPopulation, start: Specification, weights: np.ndarray | None = None
) -> Estimates | None:
    """From the values of `start`, with no covariance. None if the model cannot be solved there.

    `weights` says how often each subject counts. Those with 0 are left out.
    """
    if population.question.method in SAMPLING_METHODS:
        return resampled(population, start, weights)
    objective = Objective(population, method_of(population), weights)
    first = _first_evaluation(objective, population.space.coordinates_of(start))
    if first.value == np.inf:
        return None
    return _concluded(objective, minimise(objective, first, lambda _: None, wants_hessian=False))


def method_of(population: StudyPopulation) -> str:
    """The question's, or the default."""
    method = population.question.method
    if not population.needs_laplace():
        return method or "focei"
    if method in ("fo", "foce", "focei"):
        raise InputError(
            f'method="{method}" needs normal measurements, but these include censored values or likelihoods. '
            'Use method="laplace", which is the default for them.'
        )
    return method or "laplace"


def _first_evaluation(objective: Objective, coordinates: np.ndarray) -> Evaluation:
    is_fitted = objective.population.question.max_iterations > 0
    if is_fitted:  # an SD of exactly 0, as a correlation of 1 leaves, has no slope
        space = objective.space
        coordinates = np.where(space.even & (coordinates == 0), OFF_ZERO * space.pivots, coordinates)
    first = objective.at(coordinates, None, LOOSE if is_fitted else TIGHT)
    return first if first.value < np.inf else afresh(objective, first)


def _concluded(objective: Objective, end: SearchEnd) -> Estimates:
    population = objective.population
    here = end.evaluation
    findings = [end.unfinished] if end.unfinished else []
    findings += _subject_findings(objective, here)
    scores = here.scores
    if objective.is_first_order:  # it has no modes of its own
        conditional = Objective(population, "focei", objective.weights)
        scores = afresh(conditional, conditional.at(here.position.coordinates)).scores
    posteriors = [
        Posteriors(members.stratum, own.modes, own.variances)
        for members, own in zip(objective.members, scores, strict=True)
    ]
    pooled = here.subjects
    minimum = Minimum(
        method=objective.method,
        position=here.position,
        value=here.value,
        subjects=subject_estimates(population, here.position, 2 * pooled.values, pooled.classes, posteriors),
        gradients=end.gradients,
        information=end.information,
        hessian=end.hessian,
        iterations=end.iterations,
        findings=findings,
    )
    return conclude(population, minimum)


def _subject_findings(objective: Objective, here: Evaluation) -> list[Finding]:
    causes = (
        "The model rules out a measurement of {}, which was left out: drug where the prediction is 0 with no "
        "additive error, or a value of 0 or less with log_sd. Add additive_sd or lloq, or set MDV to 1.",
        "No mode was found for {}. Check their records, and keep the model's parameters in range.",
        "The Hessian is nearly singular for {}, where Laplace's objective falls without limit. "
        'The standard errors leave them out. Use method="imp" or "saem".',
    )
    population = objective.population
    affected = np.zeros((len(causes), len(population.records.ids)), bool)
    for members, scores in zip(objective.members, here.scores, strict=True):
        flags = np.array([scores.impossible > 0, scores.status != lib.DK_MODE_FOUND])
        affected[:2, members.stratum.subjects] = flags[:, members.stratum.likeliest(here.subjects.classes)]
    affected[2] = here.widths > SINGULAR_WIDTH
    findings = []
    for cause, chosen in zip(causes, affected, strict=True):
        findings += Finding.of_subjects(population.records.ids[chosen], cause)
    return findings


def _explain_failure(objective: Objective, start: Evaluation) -> None:
    """Raise the reason why the objective is not finite."""
    population = objective.population
    for members, scores in zip(objective.members, start.scores, strict=True):
        failed = ~np.isfinite(scores.values + scores.gradients.sum(axis=1))
        if failed.any():
            member = int(failed.argmax())
            problem = problem_of(objective, members, start.position, 1 + member % population.classes)
            try:
                problem.explain_failure(int(members.subjects[member]))
            except SolverError as error:
                raise SolverError(f"The fit cannot start from the model's values. {error}") from None
    raise InputError(
        "The fit cannot start from the model's values: a mixture's shares must be probabilities, and a block "
        "of variances that has a prior must be positive definite."
    )
