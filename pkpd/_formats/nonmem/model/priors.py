"""$PRIOR NWPRI, with its values in records of their own, or at the ends of $THETA, $OMEGA and $SIGMA."""

from typing import NamedTuple

import numpy as np

from pkpd._formats.nonmem.model.values import (
    MAX_THETAS,
    Theta,
    VarianceBlock,
    blocks_of,
    thetas_of,
    whole_matrix,
)
from pkpd._formats.nonmem.stream import ControlRecord, ControlStream

_SIZES = ("NTHETA", "NETA", "NEPS", "NTHP", "NETP", "NEPP", "NPEXP")
_OWN_RECORDS = ("THETAP", "THETAPV", "OMEGAP", "OMEGAPD", "SIGMAP", "SIGMAPD")

Wishart = tuple[np.ndarray, float]
"""A block's mode and its degrees of freedom."""


class PriorValues(NamedTuple):
    """They are for the first so many thetas and blocks."""

    line: int = 0
    means: list[float] = []
    variance: np.ndarray = np.empty((0, 0))
    omega: list[Wishart] = []
    sigma: list[Wishart] = []
    unsupported: str = ""
    """What keeps the prior from being read, if anything does. The model stands without it."""


def split_priors(
    stream: ControlStream,
) -> tuple[list[Theta], list[VarianceBlock], list[VarianceBlock], PriorValues]:
    """The model's own thetas, omegas and sigmas, and then the priors."""
    thetas = thetas_of(stream.named("THETA"))
    omega = blocks_of(stream.named("OMEGA"))
    sigma = blocks_of(stream.named("SIGMA"))
    record = stream.first("PRIOR")
    if record is None:
        return thetas, omega, sigma, PriorValues()
    options = {option.key: option for each in stream.named("PRIOR") for option in each.options((), _SIZES)}
    if "NWPRI" not in options:
        return thetas, omega, sigma, PriorValues(record.line, unsupported="A prior other than NWPRI")
    sizes = {name: record.whole(options[name], 0, MAX_THETAS) for name in _SIZES if name in options}
    if stream.named(*_OWN_RECORDS):
        means = _values(thetas_of(stream.named("THETAP")))
        variance, *modes = (whole_matrix(blocks_of(stream.named(x))) for x in ("THETAPV", "OMEGAP", "SIGMAP"))
        freedoms = [_values(thetas_of(stream.named(name))) for name in ("OMEGAPD", "SIGMAPD")]
    else:
        count = sizes.get("NTHETA", 0)
        means = _values(thetas[count:][: sizes.get("NTHP", 0)])
        rest = _values(thetas[count + len(means) :])
        thetas = thetas[:count]
        omega, trailing = _cut(record, omega, sizes.get("NETA", 0))
        variance = trailing[: len(means), : len(means)]
        modes = [trailing[len(means) :, len(means) :][: sizes.get("NETP", 0), : sizes.get("NETP", 0)]]
        if sizes.get("NEPP"):
            sigma, trailing = _cut(record, sigma, sizes.get("NEPS", 0))
            modes.append(trailing[: sizes["NEPP"], : sizes["NEPP"]])
        else:
            modes.append(np.empty((0, 0)))
        used = sum(not block.same for block in _covered(omega, len(modes[0])))
        freedoms = [rest[:used], rest[used:]]
    if len(variance) != len(means) or len(means) > len(thetas):
        message = f"The prior has {len(means)} means and {len(variance)} variances, for {len(thetas)} thetas."
        raise record.error(message)
    if sizes.get("NPEXP", 1) > 1:
        return thetas, omega, sigma, PriorValues(record.line, unsupported="A prior from several experiments")
    of_omega = _wisharts(record, omega, modes[0], freedoms[0])
    of_sigma = _wisharts(record, sigma, modes[1], freedoms[1])
    if any(freedom < 0 for _, freedom in (*of_omega, *of_sigma)):
        return thetas, omega, sigma, PriorValues(record.line, unsupported="Negative degrees of freedom")
    return thetas, omega, sigma, PriorValues(record.line, means, variance, of_omega, of_sigma)


def _values(thetas: list[Theta]) -> list[float]:
    return [theta.value for theta in thetas]


def _covered(blocks: list[VarianceBlock], size: int) -> list[VarianceBlock]:
    """Those that lie within the first so many effects."""
    return blocks[: np.searchsorted(np.cumsum([block.size for block in blocks]), size, side="right")]


def _cut(
    record: ControlRecord, blocks: list[VarianceBlock], size: int
) -> tuple[list[VarianceBlock], np.ndarray]:
    """The blocks of the first so many effects, and the matrix of the others."""
    own = _covered(blocks, size)
    if sum(block.size for block in own) != size:
        raise record.error(f"$PRIOR says that the model has {size} random effects, but no block ends there.")
    return own, whole_matrix(blocks[len(own) :])


def _wisharts(
    record: ControlRecord, blocks: list[VarianceBlock], mode: np.ndarray, freedoms: list[float]
) -> list[Wishart]:
    """Blocks that are the SAME share their degrees of freedom."""
    covered, _ = _cut(record, blocks, len(mode))
    needed = sum(not block.same for block in covered)
    if len(freedoms) == 1 and all(block.size == 1 for block in covered):  # one diagonal block
        freedoms = freedoms * needed
    if len(freedoms) < needed:
        raise record.error(f"The prior has {needed} blocks, but degrees of freedom for {len(freedoms)}.")
    found = []
    start = 0
    number = -1
    for block in covered:
        number += not block.same
        found.append((mode[start:, start:][: block.size, : block.size].copy(), freedoms[number]))
        start += block.size
    return found
