"""The modes that define the objective at a position, whatever path led there.

A subject may have several, as when absorption and elimination can swap. The rivals are the mode that a
descent from 0 finds, as in NONMEM, and the highest, which `estimate` seeks. The one with the lower objective
holds more of the posterior, and counts. A choice by height would make the objective jump.
"""

from dataclasses import replace

import numpy as np

from pkpd._estimate.modes import solve
from pkpd._estimate.problem import Problem
from pkpd._model.effects import Omega
from pkpd._population.conditional.members import Members, MemberScores
from pkpd._population.conditional.objective import Evaluation, Objective
from pkpd._population.population import Stratum
from pkpd._population.space.space import Position

APART = 0.05
"""Two modes are one unless an effect differs by this many posterior SDs."""
ROUGH_RTOL = 1e-3
"""For the search, which gives only leads. It leaves the reference fits' modes within 0.01 posterior SDs."""
UNLIKELY = 1e-4
"""No rival is sought in a class that has less of a subject's posterior probability."""


def afresh(objective: Objective, evaluation: Evaluation) -> Evaluation:
    """`evaluation` itself if it has the modes that count, or else one at its position that has."""
    if objective.is_first_order or not any(members.stratum.effects for members in objective.members):
        return evaluation
    position = evaluation.position
    fresh = evaluation if evaluation.is_from_zero else objective.at(position.coordinates)
    starts = []
    for members, scores in zip(objective.members, fresh.scores, strict=True):
        modes = _highest_modes(objective, members, fresh, scores)
        apart = _are_apart(modes, scores)
        starts.append(scores.standard.copy())
        if apart.any():
            starts[-1][apart] = modes[apart] @ np.linalg.pinv(members.stratum.factor_at(position)[0]).T
    if not all(np.array_equal(x, scores.standard) for x, scores in zip(starts, fresh.scores, strict=True)):
        fresh = _lower_of(objective, fresh, objective.at(position.coordinates, starts))
    pairs = zip(fresh.scores, evaluation.scores, strict=True)
    differs = any(_are_apart(new.modes, old).any() for new, old in pairs)
    return fresh if differs and fresh.value < np.inf else evaluation


def problem_of(objective: Objective, members: Members, position: Position, class_number: int = 1) -> Problem:
    """The posteriors of a stratum's subjects in one class, as `estimate` has them."""
    population = objective.population
    stratum = members.stratum
    spec = stratum.design.spec
    values = stratum.values_at(position)
    if spec.mixture:
        values[spec.inputs[spec.mixture]] = float(class_number)
    ids = population.records.ids
    omega, centre = prior_of(stratum, stratum.factor_at(position)[0], population.known, len(ids))
    return Problem(stratum.design, members.data, ids, values, omega, centre, members.options)


def prior_of(
    stratum: Stratum, factor: np.ndarray, known: dict[str, np.ndarray], patients: int
) -> tuple[Omega, np.ndarray | None]:
    """A `Problem`'s covariance and centre, in which the `known` effects come last and do not vary."""
    names = (*stratum.effects, *known)
    matrix = np.zeros((len(names), len(names)))
    matrix[: len(factor), : len(factor)] = factor @ factor.T
    centre = np.vstack([np.zeros((len(factor), patients)), *known.values()]) if known else None
    return Omega(names, matrix), centre


def _highest_modes(
    objective: Objective, members: Members, evaluation: Evaluation, scores: MemberScores
) -> np.ndarray:
    """(member, effect). NaN where none is found or sought.

    That search lets the residual SDs follow the effects. Without interaction, its modes are only leads.
    """
    subjects = members.stratum.subjects
    size = len(members.stratum.effects)
    modes = np.full((len(subjects), objective.population.classes, size), np.nan)
    for k, probabilities in enumerate(evaluation.subjects.classes[subjects].T):
        sought = ~(probabilities < UNLIKELY)
        problem = problem_of(objective, members, evaluation.position, 1 + k)
        options = replace(members.options, on_error="nan", rtol=max(members.options.rtol, ROUGH_RTOL))
        warm = None
        if problem.size == size and np.isfinite(scores.values).all():
            signs = np.sign(members.stratum.factor_at(evaluation.position)[0].diagonal())
            warm = (signs * scores.standard[k :: len(modes[0])])[sought]
        found = solve(replace(problem, options=options), subjects[sought], None, None, warm, thorough=False)
        modes[sought, k] = found.effects()[:, :size]
    return modes.reshape(len(members), size)


def _are_apart(modes: np.ndarray, scores: MemberScores) -> np.ndarray:
    return (abs(modes - scores.modes) > APART * np.sqrt(scores.variances)).any(axis=1)


def _lower_of(objective: Objective, held: Evaluation, rival: Evaluation) -> Evaluation:
    """An evaluation with each member's better mode. Fewer measurements that are ruled out come first."""
    starts = []
    any_wins = False
    for own, other in zip(held.scores, rival.scores, strict=True):
        is_lower = (other.impossible == own.impossible) & (other.values < own.values)
        wins = (is_lower | (other.impossible < own.impossible) | np.isinf(own.values)) & np.isfinite(
            other.values
        )
        wins &= _are_apart(other.modes, own) | np.isinf(own.values)
        any_wins |= wins.any()
        starts.append(np.where(wins[:, None], other.standard, own.standard))
    return objective.at(held.position.coordinates, starts) if any_wins else held
