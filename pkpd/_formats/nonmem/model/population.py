"""The values of a run: thetas and variances with their names, what is fixed, and the priors."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dosekit.errors import InputError
from pkpd._formats.nonmem.code.tokens import Abbreviations
from pkpd._formats.nonmem.model.priors import PriorValues, split_priors
from pkpd._formats.nonmem.model.values import Theta, VarianceBlock, whole_matrix
from pkpd._formats.nonmem.stream import ControlStream
from pkpd._formats.source import ModelText
from pkpd._model.effects import EffectKey, Omega
from pkpd._model.estimation import Estimation, NormalPrior, Prior, WishartPrior

_ROUNDING = 1e-5
"""NONMEM's files have six digits, so a value may be this far off."""
_DIAGONAL_SHIFTS = (0.0, 1e-5, 1e-4, 1e-3, 1e-2)
"""NONMEM too raises the diagonal of a block that rounding has spoilt. People type three digits or more."""

_NUMBERING = re.compile(r"[\W_]*(?:(?:TH(?:ETA)?|ETA|OM(?:EGA)?|EPS|SIGMA)?[ (]?\d+\b[\W_]*)?", re.IGNORECASE)
_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


@dataclass(frozen=True)
class RunValues:
    source: ModelText
    thetas: list[Theta]
    omega: list[VarianceBlock]
    sigma: list[VarianceBlock]
    priors: PriorValues
    residual_matrix: str = "SIGMA"
    """NONMEM's name for `sigma`. With the data of one individual it is OMEGA, and there is no other."""

    @classmethod
    def of(cls, stream: ControlStream, single_subject: bool) -> "RunValues":
        thetas, omega, sigma, priors = split_priors(stream)
        if not thetas and not omega and (record := stream.first("MSFI")):
            advice = "It is a binary file. Put its values in $THETA, $OMEGA and $SIGMA."
            raise stream.source.unsupported(record.line, "Taking the values from $MSFI", advice)
        omega = [_definite(stream.source, block) for block in omega]
        sigma = [_definite(stream.source, block) for block in sigma]
        if single_subject:
            return cls(
                stream.source, thetas, [], omega, priors._replace(omega=[], sigma=priors.omega), "OMEGA"
            )
        return cls(stream.source, thetas, omega, sigma, priors)

    @property
    def theta_names(self) -> list[str]:
        return [f"THETA{k}" for k in range(1, len(self.thetas) + 1)]

    @property
    def eta_names(self) -> list[str]:
        return [f"ETA{k}" for k in range(1, sum(block.size for block in self.omega) + 1)]

    @property
    def eps_names(self) -> list[str]:
        return [f"EPS{k}" for k in range(1, sum(block.size for block in self.sigma) + 1)]

    @property
    def sigma_entries(self) -> dict[tuple[int, int], str]:
        """The parameter of each entry that is not always 0. Blocks that are the SAME share theirs."""
        entries: dict[tuple[int, int], str] = {}
        for start, own_start, block in _placed(self.sigma):
            for i, j in _not_zero(block):
                entries[start + i + 1, start + j + 1] = (
                    f"{self.residual_matrix}{own_start + i + 1}_{own_start + j + 1}"
                )
        return entries

    @property
    def omega_entries(self) -> dict[tuple[int, int], str]:
        """The same for the parameters that mirror an entry of OMEGA, for code that reads one."""
        places = [
            (start + i + 1, start + j + 1) for start, _, x in _placed(self.omega) for i, j in _not_zero(x)
        ]
        return {(i, j): f"OMEGA{i}_{j}" for i, j in places}

    def parameters(self, read: Collection[str]) -> dict[str, float]:
        """The thetas, the residual variances, and the entries of OMEGA that are among those `read`."""
        values = {name: theta.value for name, theta in zip(self.theta_names, self.thetas, strict=True)}
        sigma = whole_matrix(self.sigma)
        values |= {name: float(sigma[i - 1, j - 1]) for (i, j), name in self.sigma_entries.items()}
        omega = whole_matrix(self.omega)
        return values | {
            x: float(omega[i - 1, j - 1]) for (i, j), x in self.omega_entries.items() if x in read
        }

    def effects(self) -> Omega:
        return Omega(self.eta_names, whole_matrix(self.omega))

    def estimation(self, read: Collection[str]) -> Estimation:
        named = list(zip(self.theta_names, self.thetas, strict=True))
        fixed: list[EffectKey] = [name for name, theta in named if theta.fixed]
        same: dict[int, list[tuple[str, ...]]] = {}
        etas = self.eta_names
        for start, own_start, block in _placed(self.omega):
            own = etas[start : start + block.size]
            same.setdefault(own_start, []).append(tuple(own))
            if block.fixed:
                fixed += [own[i] if i == j else (own[j], own[i]) for i, j in _not_zero(block)]
        triangles = []
        entries = self.sigma_entries
        for start, _, block in _placed(self.sigma):
            if not block.same:
                rows = range(start + 1, start + block.size + 1)
                triangles.append(tuple(tuple(entries.get((i, j)) for j in rows if j <= i) for i in rows))
                fixed += [name for row in triangles[-1] for name in row if name and block.fixed]
        return Estimation(
            fixed=tuple(fixed),
            bounds={x: (theta.lower, theta.upper) for x, theta in named if _is_bounded(theta)},
            same=tuple(tuple(group) for group in same.values() if len(group) > 1),
            sigma=tuple(triangles),
            mirrors={x: (f"ETA{j}", f"ETA{i}") for (i, j), x in self.omega_entries.items() if x in read},
            priors=tuple(self._priors()),
        )

    def _priors(self) -> Iterator[Prior]:
        """NONMEM passes over the prior of what is fixed."""
        priors = self.priors
        try:
            free = [k for k, theta in enumerate(self.thetas[: len(priors.variance)]) if not theta.fixed]
            if free:
                names = [self.theta_names[k] for k in free]
                variance = Omega(names, priors.variance[np.ix_(free, free)], "The prior of the thetas")
                yield NormalPrior(
                    {name: priors.means[k] for name, k in zip(names, free, strict=True)}, variance
                )
            residuals = [self.sigma_entries[k, k] for k in range(1, len(self.eps_names) + 1)]
            for blocks, modes, names in (
                (self.omega, priors.omega, self.eta_names),
                (self.sigma, priors.sigma, residuals),
            ):
                for (start, _, block), (mode, freedom) in zip(_placed(blocks), modes, strict=False):
                    if not block.fixed and not block.same and freedom:
                        yield WishartPrior(
                            Omega(names[start : start + block.size], mode, "The prior's mode"), freedom
                        )
        except InputError as error:
            raise self.source.error(priors.line, str(error)) from None

    def without_priors(self) -> "RunValues":
        """Their means stay, since code may read them as thetas."""
        return replace(self, priors=PriorValues(self.priors.line, self.priors.means))

    def with_estimates(self, estimates: Mapping[str, float], file: str) -> "RunValues":
        """`estimates` are under NONMEM's names, such as THETA1 and OMEGA(2,1)."""

        def estimate(name: str, initial: float, fixed: bool) -> float:
            if name not in estimates:
                raise _of_another_run(file, f"it has no {name}")
            # The control stream may have more digits of a fixed value.
            return (
                initial
                if fixed and abs(estimates[name] - initial) <= _ROUNDING * abs(initial)
                else estimates[name]
            )

        thetas = []
        for name, theta in zip(self.theta_names, self.thetas, strict=True):
            value = estimate(name, theta.value, theta.fixed)
            within = value if theta.fixed else min(max(value, theta.lower), theta.upper)
            if abs(within - value) > _ROUNDING * abs(value):
                raise _of_another_run(file, f"its {name}, {value:g}, is outside the bounds")
            thetas.append(theta._replace(value=within))
        if f"THETA{len(thetas) + 1}" in estimates and not self.priors.line:
            raise _of_another_run(file, f"it has more than {len(thetas)} thetas")

        def updated(blocks: list[VarianceBlock], matrix_name: str) -> Iterator[VarianceBlock]:
            for _, start, block in _placed(blocks):
                matrix = np.zeros_like(block.matrix)
                for i, j in zip(*np.tril_indices(block.size), strict=True):
                    name = f"{matrix_name}({start + i + 1},{start + j + 1})"
                    matrix[i, j] = matrix[j, i] = estimate(name, block.matrix[i, j], block.fixed)
                yield _definite(ModelText(file, ""), block._replace(matrix=matrix, line=0))

        omega = list(updated(self.omega, "OMEGA"))
        return replace(
            self, thetas=thetas, omega=omega, sigma=list(updated(self.sigma, self.residual_matrix))
        )

    def subscripts(self) -> dict[tuple[str, str], int]:
        """The labels that code may use, from NAME=value in the records."""
        residuals = ("EPS", "ERR") if self.residual_matrix == "SIGMA" else ("ETA", "ERR")
        stated = {"THETA": [theta.name for theta in self.thetas], "ETA": _names(self.omega)}
        stated |= dict.fromkeys(residuals, _names(self.sigma))
        return {(array, x.upper()): k for array, names in stated.items() for k, x in enumerate(names, 1) if x}

    def labels(self, abbreviations: Abbreviations) -> dict[str, str]:
        """What the author calls each parameter and effect: by a label in the code, or else in a comment."""
        residuals = [self.sigma_entries[k, k] for k in range(1, len(self.eps_names) + 1)]
        arrays = {"THETA": self.theta_names, "ETA": self.eta_names, "EPS": residuals}
        comments = [theta.comment for theta in self.thetas]
        comments += [comment for block in (*self.omega, *self.sigma) for comment in block.comments]
        labels: dict[str, str] = {}
        for name, comment in zip((*self.theta_names, *self.eta_names, *residuals), comments, strict=True):
            if label := _label(comment):
                labels.setdefault(name, label)
        for (array, label), number in (abbreviations.subscripts | self.subscripts()).items():
            if 1 <= number <= len(arrays.get(array, ())):
                labels[arrays[array][number - 1]] = label
        return labels


def aliases_of(labels: Mapping[str, str], taken: Collection[str]) -> dict[str, str]:
    """A label's first word, or all its words, where that singles out one name. Thetas choose first."""
    aliases: dict[str, str] = {}
    for kind, prefix in (("THETA", ""), ("ETA", "ETA_"), ("", "SIGMA_")):
        own = {
            x: _WORD.findall(re.split(r"[(\[]", label)[0])
            for x, label in labels.items()
            if x.startswith(kind)
        }
        own = {name: words for name, words in own.items() if words and name not in aliases.values()}
        if not kind:
            own = {name: words for name, words in own.items() if not name.startswith(("THETA", "ETA"))}
        choices = {name: (words[0], "_".join(words)) for name, words in own.items()}
        counts = Counter(choice for pair in choices.values() for choice in set(pair))
        for name, pair in choices.items():
            for choice in (choice for choice in dict.fromkeys(pair) if counts[choice] == 1):
                free = [x for x in (choice, prefix + choice) if x not in taken and x not in aliases]
                if free and choice != name:
                    aliases[free[0]] = name
    return aliases


def _label(comment: str) -> str:
    """The first part of a comment that has words, without any number ahead of it."""
    for part in comment.split(";"):
        text = part.strip()
        if re.match(r"\[[PAFpaf]\]", text):  # a code for the kind of variance, as in [P]
            text = text[3:]
        numbering = _NUMBERING.match(text)
        text = text[numbering.end() :] if numbering else text
        if "]" in text and "[" not in text.partition("]")[0]:
            text = text.replace("]", "", 1)
        if _WORD.match(text):
            return "".join(character for character in text.strip() if character.isprintable())
    return ""


def _names(blocks: Sequence[VarianceBlock]) -> list[str]:
    return [name for block in blocks for name in block.names]


def _is_bounded(theta: Theta) -> bool:
    return not theta.fixed and bool(np.isfinite([theta.lower, theta.upper]).any())


def _placed(blocks: Sequence[VarianceBlock]) -> Iterator[tuple[int, int, VarianceBlock]]:
    """Each block, after where it starts and where the one starts that it is the SAME as."""
    start = 0
    own_start = 0
    for block in blocks:
        own_start = own_start if block.same else start
        yield start, own_start, block
        start += block.size


def _not_zero(block: VarianceBlock) -> list[tuple[int, int]]:
    """The places on the diagonal, and those of the covariances below it. One that starts at 0 stays 0."""
    return [(i, j) for i in range(block.size) for j in range(i + 1) if i == j or block.matrix[i, j]]


def _definite(source: ModelText, block: VarianceBlock) -> VarianceBlock:
    """With a little more on its diagonal, if rounding has left it short of being a covariance matrix."""
    for excess in _DIAGONAL_SHIFTS:
        matrix = block.matrix + excess * np.diag(block.matrix.diagonal())
        try:
            if (matrix.diagonal() >= 0).all():
                Omega([""] * block.size, matrix.copy())
                return block._replace(matrix=matrix)
        except InputError:
            continue
    raise source.error(block.line, "A block's covariances are too large for its variances.")


def _of_another_run(file: str, reason: str) -> InputError:
    advice = "To take the initial values instead, pass estimates=False."
    return ModelText(file, "").error(0, f"This is not of the control stream as it stands: {reason}. {advice}")
