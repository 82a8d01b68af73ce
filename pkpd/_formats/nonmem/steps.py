"""$ESTIMATION, $COVARIANCE and $SIMULATION: what a run asks NONMEM to do."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from pkpd._formats.nonmem.stream import OF_THE_FIT, ControlStream, Option, in_full

LIKELIHOOD = 1
MINUS_TWICE_LOG = 2
"""What Y is, as values of F_FLAG. At 0 it is a prediction."""

_FLAGS = {
    "INTERACTION": ("INTERACTION", "1"),
    "NOINTERACTION": ("INTERACTION", "0"),
    "LAPLACIAN": ("LAPLACIAN", "1"),
    "LAPLACE": ("LAPLACIAN", "1"),
    "NOLAPLACIAN": ("LAPLACIAN", "0"),
    "NOLAPLACE": ("LAPLACIAN", "0"),
    "PREDICTION": ("Y", "0"),
    "LIKELIHOOD": ("Y", str(LIKELIHOOD)),
    "-2LOGLIKELIHOOD": ("Y", str(MINUS_TWICE_LOG)),
    "-2LLIKELIHOOD": ("Y", str(MINUS_TWICE_LOG)),
    "CENTERING": ("CENTERING", "1"),
    "NOCENTERING": ("CENTERING", "0"),
    "POSTHOC": ("POSTHOC", "1"),
    "STIELTJES": ("STIELTJES", "1"),
    "LNTWOPI": ("LNTWOPI", "1"),
    "OLNTWOPI": ("OLNTWOPI", "1"),
    "PRIORC": ("PRIORC", "1"),
    "OMITTED": ("MAXEVALS", "0"),
}
_VALUED = ("METHOD", "MAXEVALS", "EONLY", "NOPRIOR", "SEED", "FILE")
_CHANGE_THE_OBJECTIVE = (
    *("CENTERING", "STIELTJES", "LNTWOPI", "OLNTWOPI", "PRIORC", "ZERO", "BOOTDATA"),
    *("OLKJDF", "SLKJDF", "OVARF", "SVARF", "TTDF"),
)
"""All other options steer the search or its printing, and leave the minimum where it is."""

_METHODS = (
    "ZERO",
    "CONDITIONAL",
    "SAEM",
    "IMPORTANCE",
    "IMPMAP",
    "ITS",
    "BAYES",
    "NUTS",
    "DIRECT",
    "HYBRID",
    "CHAIN",
)
_SAMPLING = {"SAEM": "saem", "IMPORTANCE": "imp", "IMPMAP": "imp"}


class FitOptions(NamedTuple):
    """The keywords for `fit_population`, and whether the priors count."""

    keywords: dict[str, object]
    uses_priors: bool


@dataclass(frozen=True)
class Steps:
    stream: ControlStream
    estimations: list[dict[str, Option]]
    """The options in force at each $ESTIMATION. Those of one hold for the next."""

    @classmethod
    def of(cls, stream: ControlStream) -> "Steps":
        estimations: list[dict[str, Option]] = []
        for record in stream.named("ESTIMATION"):
            options = (
                dict(estimations[-1]) if estimations else {"METHOD": Option("METHOD", "ZERO", record.line)}
            )
            for option in record.options(_FLAGS, _VALUED):
                key, value = _FLAGS.get(option.key, (option.key, option.bare))
                if key == "METHOD":
                    value = {"0": "ZERO", "1": "CONDITIONAL"}.get(value, in_full(value.upper(), _METHODS))
                options[key] = Option(key, value, option.line)
            estimations.append(options)
        return cls(stream, estimations)

    def last(self, key: str) -> str:
        """An option's value at the last $ESTIMATION, or an empty text."""
        return _value(self.estimations[-1], key) if self.estimations else ""

    @property
    def kind_of_y(self) -> int:
        return int(self.last("Y")) if self.last("Y") in ("1", "2") else 0

    @property
    def moves_values(self) -> bool:
        return not all(map(_only_evaluates, self.estimations))

    @property
    def imply_a_population(self) -> bool:
        """Whether they make sense only if the etas are between individuals."""
        is_conditional = self.last("METHOD") not in ("", "ZERO") or self.last("POSTHOC")
        simulation = " ".join(record.text.upper() for record in self.stream.named("SIMULATION"))
        return bool(is_conditional or self.kind_of_y or "NOPRED" in simulation)

    @property
    def uniform_sources(self) -> list[bool]:
        """For each source of random numbers, whether it is uniform."""
        sources = [x for record in self.stream.named("SIMULATION") for x in record.options() if x.value]
        return [bool(re.search(r"\bUNI", x.bare.upper())) for x in sources if (x.value or "").startswith("(")]

    def fit_options(self, method_is_given: bool) -> FitOptions:
        """The last step that estimates gives the method. Those before it only find it a start."""
        source = self.stream.source
        for record in self.stream.named(*OF_THE_FIT):
            raise source.unsupported(record.line, f"A fit with ${record.name}")
        if not self.estimations:
            if method_is_given:
                return FitOptions({}, uses_priors=True)
            raise source.error(0, 'There is no $ESTIMATION. Add one, or give a method such as "focei".')
        searches = [options for options in self.estimations if not _only_evaluates(options)]
        options = (searches or self.estimations)[-1]
        for key in _CHANGE_THE_OBJECTIVE:
            if _value(options, key).strip("0.") or (key in options and key == "ZERO"):
                raise source.unsupported(options[key].line, f"A fit with {key}")
        keywords: dict[str, object] = {"covariance": self._covariance()}
        if not method_is_given:
            keywords["method"] = self._method(options)
            if keywords["method"] in _SAMPLING.values() and _value(options, "SEED").isdecimal():
                keywords["rng"] = int(_value(options, "SEED")[:18])
        if not searches:
            keywords["max_iterations"] = 0
        return FitOptions(keywords, uses_priors=_value(options, "NOPRIOR") != "1")

    def _method(self, options: dict[str, Option]) -> str:
        method = options["METHOD"]
        interacts = _value(options, "INTERACTION") == "1"
        if method.value in _SAMPLING and _value(options, "INTERACTION") != "0":
            return _SAMPLING[method.value]
        if method.value in ("ZERO", "CONDITIONAL") and _value(options, "LAPLACIAN") == "1":
            return "laplace" if interacts else "laplace_no_interaction"
        if method.value == "CONDITIONAL":
            return "focei" if interacts else "foce"
        if method.value == "ZERO" and not interacts:
            return "fo"
        ending = {"ZERO": " with INTERACTION", **dict.fromkeys(_SAMPLING, " with NOINTERACTION")}
        construct = f"METHOD={method.value!s:.40}{ending.get(method.value or '', '')}"
        raise self.stream.source.unsupported(method.line, construct, 'Give another, as in method="focei".')

    def _covariance(self) -> str | None:
        records = self.stream.named("COVARIANCE")
        options = {x.key: x for record in records for x in record.options(("OMITTED",), ("MATRIX",))}
        if not records or "OMITTED" in options:
            return None
        if "MATRIX" not in options:
            return "sandwich"
        matrix = options["MATRIX"].bare.upper()
        if matrix not in ("R", "S", "RSR"):
            raise self.stream.source.error(options["MATRIX"].line, "MATRIX is R or S.")
        return "sandwich" if matrix == "RSR" else matrix


def _value(options: dict[str, Option], key: str) -> str:
    return options[key].value or "" if key in options else ""


def _only_evaluates(options: dict[str, Option]) -> bool:
    if options["METHOD"].value in ("ZERO", "CONDITIONAL", "HYBRID"):
        return _value(options, "MAXEVALS") == "0"
    return _value(options, "EONLY") not in ("", "0") and options["METHOD"].value != "CHAIN"
