"""The kernels of the posterior sampler: sequential Monte Carlo, for many patients in step.

A patient's particles start as draws from a proposal q, built on the modes. They are carried to the
posterior p through q^(1 - beta) p^beta, by resampling and by Metropolis moves. A move is either independent,
a fresh draw from q, or follows the gap between two other particles, as in differential evolution.

The constants were chosen against quadrature, on posteriors that are skewed, curved or have two modes.
"""

import math
from typing import NamedTuple

import numpy as np

from dosekit._runtime.jit import lean_jit, subroutine

# The proposal.
WIDE = 0.18
WIDENING = 1.8
"""A share of each mode's normal approximation is made this many times as wide, to cover its tails."""

# Tempering.
EFFECTIVE = 0.5
"""A rise in beta keeps at least this share of the particles effective."""
BACKING_OFF = 0.7
"""The factor by which a rise that does not is cut."""

# Moves.
MAX_MOVES = 40
"""At one beta."""
MIXED = 2.0
"""The moves at one beta end when the particles have travelled this far in every dimension."""
GOOD_PROPOSAL = 0.4
"""Independent moves go on while this share of them is accepted."""
INDEPENDENT_EVERY = 4
"""Otherwise one move in so many is independent, so that particles still pass between modes."""
FIRST_STRIDE = 1.5
"""Over the root of the dimension: the share of the gap between two particles that a move follows."""
STRIDE_RANGE = (0.1, 1.9)
"""Each move takes a multiple of the stride between these, more often a small one."""
JITTER = 0.01
"""The noise added to such a move, in posterior SDs, so that copies of one particle can part."""
WANTED_ACCEPTANCE = 0.35
STRIDE_GAIN = 1.5
"""The stride's logarithm changes by this many times the excess of acceptance."""

_TINY = 1e-300


class Proposal(NamedTuple):
    """A mixture for each patient, along the first axis; the second is the modes."""

    weight: np.ndarray
    """They add up to 1, and the zeros come last."""
    log_height: np.ndarray
    """Of each mode's weighted density at its mean."""
    mean: np.ndarray
    root: np.ndarray
    """The lower Cholesky factor of the precision."""
    prior: float
    """The share that comes from the prior, and not from the modes."""


class Particles(NamedTuple):
    """Some points (patient, particle, dimension), and the logarithms of both densities there."""

    point: np.ndarray
    log_p: np.ndarray
    log_q: np.ndarray

    @classmethod
    def empty(cls, count: int, particles: int, size: int) -> "Particles":
        return cls(
            np.empty((count, particles, size)), np.empty((count, particles)), np.empty((count, particles))
        )


class Swarms(NamedTuple):
    """The particles of some patients, and how far they have come."""

    particles: Particles
    beta: np.ndarray
    moves: np.ndarray
    """Since the last resampling; -1 before the first draw."""
    travelled: np.ndarray
    """(patient, dimension): squared distance since then. A fresh, independent draw would add 1."""
    independent: np.ndarray
    """Whether the next move is."""
    stride: np.ndarray
    efficiency: np.ndarray
    """The effective share of the particles, had the last tempering gone straight to beta = 1."""

    @classmethod
    def empty(cls, count: int, particles: int, size: int) -> "Swarms":
        return cls(
            Particles.empty(count, particles, size),
            beta=np.zeros(count),
            moves=np.full(count, -1),
            travelled=np.zeros((count, size)),
            independent=np.ones(count, bool),
            stride=np.full(count, FIRST_STRIDE / math.sqrt(size)),
            efficiency=np.zeros(count),
        )


@subroutine
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@subroutine
def copy(vector: np.ndarray, out: np.ndarray) -> None:
    """Assigning one array to another takes Numba seconds to compile."""
    for i in range(len(out)):
        out[i] = vector[i]


@subroutine
def _uniform(normal: float) -> float:
    """Below 1, so that it can index."""
    return min(0.5 * math.erfc(normal / math.sqrt(2)), 1 - 1e-16)


@subroutine
def _offset(root: np.ndarray, width: float, noise: np.ndarray, out: np.ndarray) -> None:
    """Write `width` times a draw from the normal whose precision has this `root`."""
    for i in range(len(out) - 1, -1, -1):
        rest = width * noise[i]
        for j in range(i + 1, len(out)):
            rest -= root[j, i] * out[j]
        out[i] = rest / root[i, i]


@subroutine
def _draw_independent(q: Proposal, k: int, u: float, noise: np.ndarray, out: np.ndarray) -> None:
    """The uniform `u` picks the part of the mixture: a narrow mode, a wide one, or the prior."""
    if u >= 1 - q.prior:
        copy(noise, out)
        return
    narrow = (1 - q.prior) * (1 - WIDE)
    within = u / narrow if u < narrow else (u - narrow) / ((1 - q.prior) * WIDE)
    mode = 0
    while within > q.weight[k, mode] and mode + 1 < q.weight.shape[1] and q.weight[k, mode + 1] > 0:
        within -= q.weight[k, mode]
        mode += 1
    _offset(q.root[k, mode], 1.0 if u < narrow else WIDENING, noise, out)
    for i in range(len(out)):
        out[i] += q.mean[k, mode, i]


@subroutine
def _follow_gap(points: np.ndarray, own: int, stride: float, u: float, out: np.ndarray) -> None:
    """Add to `out` a move of particle `own`. The uniform `u` picks two others, and the length."""
    others = len(points) - 1
    pair = int(u * others**2)
    spare = u * others**2 - pair
    one = (own + 1 + pair // others) % len(points)
    other = (own + 1 + pair % others) % len(points)
    shortest, longest = STRIDE_RANGE
    length = stride * (shortest + (longest - shortest) * spare * spare)
    for i in range(len(out)):
        out[i] += points[own, i] + length * (points[one, i] - points[other, i])


@subroutine
def _log_density(q: Proposal, k: int, point: np.ndarray, wide: float) -> float:
    """ln q, less a constant. `wide` is the height of the wide part of a mode whose height is 1."""
    narrow = (1 - q.prior) * (1 - WIDE)
    # The density so far is total exp(top), with top the largest exponent, so that nothing underflows.
    top = -0.5 * dot(point, point)
    total = q.prior
    for mode in range(q.weight.shape[1]):
        if q.weight[k, mode] == 0:
            break
        squares = 0.0
        for i in range(len(point)):
            along = 0.0
            for j in range(i, len(point)):
                along += q.root[k, mode, j, i] * (point[j] - q.mean[k, mode, j])
            squares += along * along
        exponent = q.log_height[k, mode] - 0.5 * squares / WIDENING**2
        part = wide + narrow * math.exp(-0.5 * squares * (1 - 1 / WIDENING**2))
        if exponent > top:
            total = total * math.exp(top - exponent) + part
            top = exponent
        else:
            total += part * math.exp(exponent - top)
    return top + math.log(total)


@lean_jit
def propose(s: Swarms, q: Proposal, active: np.ndarray, noise: np.ndarray, trials: Particles) -> None:
    """Write a trial point for each particle of the `active` patients, and ln q there.

    `noise` is (patient, particle, dimension + 2): normals for the point, for this choice, and for `settle`.
    """
    size = trials.point.shape[2]
    wide = (1 - q.prior) * WIDE / WIDENING**size
    for place in range(len(active)):
        k = active[place]
        for n in range(trials.point.shape[1]):
            trial = trials.point[place, n]
            u = _uniform(noise[place, n, size])
            if s.independent[k]:
                _draw_independent(q, k, u, noise[place, n], trial)
            else:
                _offset(q.root[k, 0], JITTER, noise[place, n], trial)
                _follow_gap(s.particles.point[k], n, s.stride[k], u, trial)
            trials.log_q[place, n] = _log_density(q, k, trial, wide)


@subroutine
def _take(source: Particles, k: int, n: int, out: Particles, place: int, slot: int) -> None:
    """Copy particle `n` of row `k` to this `slot` in row `place` of `out`."""
    copy(source.point[k, n], out.point[place, slot])
    out.log_p[place, slot] = source.log_p[k, n]
    out.log_q[place, slot] = source.log_q[k, n]


@subroutine
def _weigh(log_p: np.ndarray, log_q: np.ndarray, rise: float, weights: np.ndarray) -> float:
    """Write the weights for a `rise` in beta, which add up to 1. Return their effective number."""
    top = -math.inf
    for n in range(len(weights)):
        top = max(top, log_p[n] - log_q[n])
    total = 0.0
    for n in range(len(weights)):
        weights[n] = math.exp(rise * (log_p[n] - log_q[n] - top))
        total += weights[n]
    for n in range(len(weights)):
        weights[n] /= total
    return 1 / dot(weights, weights)


@subroutine
def _temper(s: Swarms, k: int, parents: Particles, place: int, u: float, weights: np.ndarray) -> bool:
    """Raise beta as far as is safe, and resample the swarm from row `place` of `parents`.

    Returns whether any of them is possible. If none is, nothing changes.
    """
    log_p = parents.log_p[place]
    possible = 0
    for n in range(len(log_p)):
        possible += log_p[n] > -math.inf
    if not possible:
        return False
    rise = 1 - s.beta[k]
    effective = _weigh(log_p, parents.log_q[place], rise, weights)
    s.efficiency[k] = effective / len(weights)
    while effective < EFFECTIVE * possible and rise > _TINY:
        rise *= BACKING_OFF
        effective = _weigh(log_p, parents.log_q[place], rise, weights)
    s.beta[k] = 1.0 if rise == 1 - s.beta[k] else s.beta[k] + rise

    # Systematic resampling: evenly spaced marks along the cumulative weights, offset by the uniform `u`.
    last = len(weights) - 1
    while weights[last] == 0:
        last -= 1
    parent = 0
    reached = weights[0]
    for n in range(len(weights)):
        while reached <= (n + u) / len(weights) and parent < last:
            parent += 1
            reached += weights[parent]
        _take(parents, place, parent, s.particles, k, n)
    return True


@subroutine
def _variance(values: np.ndarray) -> float:
    mean = 0.0
    for n in range(len(values)):
        mean += values[n] / len(values)
    squares = 0.0
    for n in range(len(values)):
        squares += (values[n] - mean) ** 2
    return squares / len(values)


@subroutine
def _move(s: Swarms, k: int, trials: Particles, place: int, noise: np.ndarray, jumps: np.ndarray) -> bool:
    """Accept or refuse each trial, and choose the kind of the next move. Whether the swarm has mixed."""
    swarm = s.particles
    count, size = swarm.point.shape[1:]
    accepted = 0
    for i in range(size):
        jumps[i] = 0.0
    for n in range(count):
        gain_q = trials.log_q[place, n] - swarm.log_q[k, n]
        gain_p = trials.log_p[place, n] - swarm.log_p[k, n]
        # An independent trial's own density cancels the target's factor q.
        log_odds = s.beta[k] * (gain_p - gain_q) + (0.0 if s.independent[k] else gain_q)
        if log_odds >= 0 or _uniform(noise[n]) < math.exp(log_odds):
            accepted += 1
            for i in range(size):
                jumps[i] += (trials.point[place, n, i] - swarm.point[k, n, i]) ** 2
            _take(trials, place, n, swarm, k, n)

    mixed = True
    for i in range(size):
        s.travelled[k, i] += jumps[i] / (2 * count * _variance(swarm.point[k, :, i]) + _TINY)
        mixed &= s.travelled[k, i] > MIXED
    acceptance = accepted / count
    if not s.independent[k]:
        s.stride[k] *= math.exp(STRIDE_GAIN * min(acceptance - WANTED_ACCEPTANCE, WANTED_ACCEPTANCE))
    s.moves[k] += 1
    still_good = s.independent[k] and acceptance > GOOD_PROPOSAL
    s.independent[k] = still_good or s.moves[k] % INDEPENDENT_EVERY == 0
    return mixed or s.moves[k] >= MAX_MOVES


@lean_jit
def settle(
    s: Swarms,
    active: np.ndarray,
    trials: Particles,
    noise: np.ndarray,
    offsets: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Take in the `trials`. Unfinished patients move to the front of `active`, and their number is returned.

    `noise` has a normal for each trial, `offsets` a uniform for each patient, and `scratch` a swarm's length.
    """
    running = 0
    for place in range(len(active)):
        k = active[place]
        resample = s.moves[k] < 0  # the first trials are the swarm itself
        if not resample and _move(s, k, trials, place, noise[place], scratch):
            if s.beta[k] == 1:
                continue
            for n in range(len(scratch)):  # the trials are spent, so their row can hold the parents
                _take(s.particles, k, n, trials, place, n)
            resample = True
        if resample and _temper(s, k, trials, place, offsets[place], scratch):
            s.moves[k] = 0
            s.independent[k] = True
            for i in range(s.travelled.shape[1]):
                s.travelled[k, i] = 0.0
        active[running] = k
        running += 1
    return running
