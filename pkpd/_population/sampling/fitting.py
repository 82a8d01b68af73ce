"""A fit by SAEM or by importance sampling, from its start to its verdicts.

Both end alike: importance sampling gives the marginal likelihood, tests that it is at its maximum, and gives
the standard errors and each subject's conditional means.
"""

import math
from dataclasses import replace

import numpy as np

from dosekit._runtime.progress import Progress
from dosekit.errors import InputError, SolverError
from pkpd._model.specification import Specification
from pkpd._population.conditional.rivals import afresh
from pkpd._population.ending import Minimum, Posteriors, conclude, subject_estimates
from pkpd._population.minimum import STEEP
from pkpd._population.population import StudyPopulation
from pkpd._population.question import Estimates, Finding, Trouble
from pkpd._population.sampling import tasks
from pkpd._population.sampling.draws import GRAIN, REPLICATES
from pkpd._population.sampling.em import em
from pkpd._population.sampling.hessian import MOST_DRAWS
from pkpd._population.sampling.newton import NewtonSearch
from pkpd._population.sampling.sampler import Sampler, Seat
from pkpd._population.space.priors import penalty_at
from pkpd._population.space.units import Units
from pkpd._population.verdicts import named

SAMPLES = 1024
"""The default draws of each subject for the objective. Its Monte Carlo error is about 0.2 for 100 of them."""
OBJECTIVE_SHARE = 2
"""The derivatives take many runs of the model for a draw, so they have this many times fewer."""
TOO_ROUGH = 0.25
"""A standard error is not trusted if its Monte Carlo error is over this share of it."""
FEW_DRAWS = 10
"""A subject's integral is not trusted if its weighted draws are worth fewer than this."""


def sampled(
    population: StudyPopulation,
    start: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    is_refit: bool = False,
) -> Estimates:
    """From the coordinates `start`. A refit has no covariance and shows no progress."""
    question = population.question
    if not any(stratum.effects for stratum in population.strata):
        raise InputError(
            f'method="{question.method}" draws the random effects, but {population.spec.name} has none that '
            "vary. Leave out method=: without them, the default is exact."
        )
    sampler = Sampler(population, question.key, weights)
    count = GRAIN * math.ceil((question.samples or SAMPLES) / OBJECTIVE_SHARE / GRAIN)
    wants_errors = question.covariance is not None and not is_refit
    with Progress("Fitting", enabled=not is_refit) as bar:

        def report(value: float) -> None:
            bar.advance(1, f"Fitting: iteration {bar.done + 1:.0f}, objective {2 * value:.1f}")

        rough = em(sampler, start, question.max_iterations, question.method == "saem", report)
        search = NewtonSearch(sampler, rough, count, may_grow=question.samples is None)
        search.run(question.max_iterations - rough.iterations, wants_errors, report)
        return _concluded(sampler, search, rough.iterations + search.steps, wants_errors)


def resampled(
    population: StudyPopulation, start: Specification, weights: np.ndarray | None
) -> Estimates | None:
    """A refit from the values of `start`, or None if the model cannot be solved there."""
    try:
        return sampled(population, population.space.coordinates_of(start), weights, is_refit=True)
    except SolverError:
        return None


def _concluded(sampler: Sampler, search: NewtonSearch, iterations: int, wants_errors: bool) -> Estimates:
    population = sampler.population
    here = search.here
    position = here.position
    found = _integrals(sampler, search)
    by_replicate = sampler.gathered([each.values for each in found])
    by_class = math.log(REPLICATES) - np.logaddexp.reduce(-by_replicate, axis=2)
    values, classes = sampler.mixed(position, by_class)
    ratios = np.exp(values[:, None] - sampler.mixed(position, by_replicate)[0])
    variance = sampler.weights**2 @ ratios.var(axis=1, ddof=1) / REPLICATES

    is_fitted = not len(sampler.space) or (search.is_settled and iterations > 0)
    findings = [] if is_fitted else [_unfinished(sampler, search, iterations)]
    effective = sampler.gathered([each.effective for each in found])
    findings += _thinly_sampled(sampler, effective[np.arange(len(values)), classes.argmax(axis=1)])
    hessian = search.hessian if wants_errors else None
    if hessian is not None:
        findings += _too_rough(sampler, hessian.roughness(sampler, position, search.information))
    means = _conditional_means(sampler, here.beliefs, found)
    minimum = Minimum(
        method=str(population.question.method),
        position=position,
        value=sampler.weights @ values + penalty_at(population.spec, position).value,
        subjects=subject_estimates(population, position, 2 * values, classes, _modes(search) or means),
        gradients=here.gradients,
        information=search.information,
        hessian=None if hessian is None else hessian.matrix,
        iterations=iterations,
        findings=findings,
    )
    conditional = subject_estimates(population, position, 2 * values, classes, means)
    estimates = conclude(population, minimum)
    return replace(estimates, objective_error=2 * math.sqrt(variance), conditional=conditional)


def _integrals(sampler: Sampler, search: NewtonSearch) -> list[tasks.Integrals]:
    """From fresh draws, since the search has fitted the noise of its own."""
    seeds = sampler.seeds("objective")
    count = OBJECTIVE_SHARE * search.count
    if sampler.population.question.samples is None:
        count = min(count, MOST_DRAWS)

    def arguments(k: int, seat: Seat) -> tuple[object, ...]:
        return search.here.beliefs[k], seeds[seat.subjects, seat.class_index], count

    return sampler.each(tasks.integrated, arguments)


def _modes(search: NewtonSearch) -> list[Posteriors]:
    """Those that residuals are taken at. Empty if any subject has none."""
    found = afresh(search.linearised, search.at_modes)
    pairs = zip(search.linearised.members, found.scores, strict=True)
    modes = [Posteriors(members.stratum, scores.modes, scores.variances) for members, scores in pairs]
    return modes if found.value < np.inf else []


def _conditional_means(
    sampler: Sampler, beliefs: list[tasks.PanelBelief], found: list[tasks.Integrals]
) -> list[Posteriors]:
    classes = sampler.population.classes
    posteriors = []
    for number, stratum in enumerate(sampler.population.strata):
        moments = np.zeros((2, len(sampler.weights), classes, len(stratum.effects)))
        for seat, belief, own in zip(sampler.seats, beliefs, found, strict=True):
            if seat.stratum == number:
                factor = belief.here.factor
                moments[0, seat.subjects, seat.class_index] = own.mean @ factor.T
                moments[1, seat.subjects, seat.class_index] = (factor @ own.covariance * factor).sum(axis=2)
        posteriors.append(
            Posteriors(stratum, *moments[:, stratum.subjects].reshape(2, -1, len(stratum.effects)))
        )
    return posteriors


def _unfinished(sampler: Sampler, search: NewtonSearch, iterations: int) -> Finding:
    limit = sampler.population.question.max_iterations
    if limit == 0:
        return Finding(Trouble.NOT_FITTED, (), "With max_iterations=0, these are the model's own values.")
    here = search.here
    units = Units(sampler.space, here.position.coordinates, search.information)
    is_held = np.where(here.gradient > 0, *units.room()) == 0
    slopes = np.nan_to_num(abs(here.gradient) * np.minimum(units.errors, units.sizes)) * ~is_held
    names = named(sampler.space, slopes >= STEEP * slopes.max())
    advice = "Raise max_iterations" if iterations >= limit else "Raise samples"
    message = (
        f"The search stopped short after {iterations} iterations: the objective could fall by about "
        f"{2 * search.promised:.2g}, with a slope in {', '.join(names)}. {advice}, or fit again from these "
        "estimates."
    )
    return Finding(Trouble.STOPPED_SHORT, names, message)


def _too_rough(sampler: Sampler, roughness: np.ndarray) -> list[Finding]:
    if not (names := named(sampler.space, roughness > TOO_ROUGH)):
        return []
    message = (
        f"The draws' noise leaves the standard errors of {', '.join(names)} uncertain by more than "
        f"{TOO_ROUGH:.0%}, as where the data say little. Raise samples, or simplify the model."
    )
    return [Finding(Trouble.COVARIANCE_FAILED, names, message)]


def _thinly_sampled(sampler: Sampler, effective: np.ndarray) -> list[Finding]:
    population = sampler.population
    is_thin = (effective < FEW_DRAWS) & (sampler.weights > 0) & (population.data.counts > 0)
    return Finding.of_subjects(
        population.records.ids[is_thin],
        "A few draws carry all the weight for {}, so the objective is less certain than its Monte Carlo "
        "error says. Raise samples, and check those records.",
    )
