"""The right side of `endpoint ~ ...`: a residual error or a distribution, as the parts of a specification."""

import math
from typing import NamedTuple

from pkpd._formats.program import Worked
from pkpd._formats.rxode2.functions import Calculator
from pkpd._formats.rxode2.statements import terms_of
from pkpd._formats.syntax import Call, Name, Number, Tree
from pkpd._model.endpoints import OBSERVED, probability_part

NOISE = ("residual.z", "residual.z2")
"""The standard normal inputs from which a likelihood's observations are simulated."""

MAX_TRIALS = 50
"""A binomial with a constant number of trials up to this becomes categories, which cost less."""

_SYNONYMS = {
    **dict.fromkeys(("dlnorm", "logn", "dlogn"), "lnorm"),
    **{name: "d" + name for name in ("norm", "t", "cauchy", "pois", "binom", "bern", "nbinom", "nbinomMu")},
    **{name: "d" + name for name in ("geom", "beta", "chisq", "unif", "weibull")},
    "tbs": "boxCox",
    "tbsYj": "yeoJohnson",
    "comb1": "combined1",
    "comb2": "combined2",
}
_ALSO_FUNCTIONS = ("pow", "beta")

# The arguments of each term of a normal, t or Cauchy error. a is the additive SD, and b multiplies a power c
# of the prediction, of the transformed prediction (T), or of a variable (F).
_TERMS = {
    "add": ["a"],
    "prop": ["b"],
    "propT": ["b"],
    "propF": ["b", "f"],
    "pow": ["b", "c"],
    "powT": ["b", "c"],
    "powF": ["b", "c", "f"],
    "lnorm": ["a"],
    "logitNorm": ["a", "low", "high"],
    "probitNorm": ["a", "low", "high"],
    "boxCox": ["lambda"],
    "yeoJohnson": ["lambda"],
    "dt": ["df"],
    **{name: [] for name in ("dnorm", "dcauchy", "combined1", "combined2", "var", "dv")},
}


class _Transform(NamedTuple):
    """Formulas of x."""

    forward: str
    log_slope: str
    inverse: str


_TRANSFORMS = {
    "lnorm": _Transform("log(x)", "-log(x)", "exp(x)"),
    "logitNorm": _Transform(
        "logit(x, low, high)", "log((high - low) / ((x - low) * (high - x)))", "expit(x, low, high)"
    ),
    "probitNorm": _Transform(
        "probit(x, low, high)",
        "-llikNorm(probit(x, low, high), 0, 1) - log(high - low)",
        "probitInv(x, low, high)",
    ),
    "boxCox": _Transform(
        "ifelse(lambda == 0, log(x), (x^lambda - 1) / lambda)",
        "(lambda - 1) * log(x)",
        "ifelse(lambda == 0, exp(x), max(1 + lambda * x, 0)^(1 / lambda))",
    ),
    "yeoJohnson": _Transform(
        "ifelse(x >= 0, ifelse(lambda == 0, log1p(x), ((1 + x)^lambda - 1) / lambda),"
        " ifelse(lambda == 2, -log1p(-x), (1 - (1 - x)^(2 - lambda)) / (2 - lambda)))",
        "sign(x) * (lambda - 1) * log1p(abs(x))",
        "ifelse(x >= 0, ifelse(lambda == 0, expm1(x), (1 + lambda * x)^(1 / lambda) - 1),"
        " ifelse(lambda == 2, -expm1(-x), 1 - (1 - (2 - lambda) * x)^(1 / (2 - lambda))))",
    ),
}
"""Where an error has two, they apply in this order."""

_TRANSFORM_PARTS = {
    "logitNorm": {"logit_low": "low", "logit_high": "high"},
    "probitNorm": {"probit_low": "low", "probit_high": "high"},
    "boxCox": {"box_cox": "lambda"},
    "yeoJohnson": {"yeo_johnson": "lambda"},
}

# The log density of x about the prediction h with scale sd, and a standard draw: for t, Bailey's (1994).
_SHAPES = {
    "dnorm": ("llikNorm(x, h, sd)", "z"),
    "dt": ("llikT(x, df, h, sd)", "sqrt(df * (pnorm(z)^(-2 / df) - 1)) * cos(2 * pi * pnorm(z2))"),
    "dcauchy": ("llikCauchy(x, h, sd)", "z / z2"),
}


def _counts(mean: str, dispersion: str) -> dict[str, str]:
    return {"output": mean, "count_mean": mean, "dispersion": dispersion}


def _density(mean: str, log_likelihood: str, draw: str = "") -> dict[str, str]:
    return {"output": mean, "log_likelihood": log_likelihood} | ({"draw": draw} if draw else {})


# The arguments of each, and its parts. The prediction is the mean, x is the observed value, and z is noise.
_DISTRIBUTIONS = {
    "dpois": (["lambda"], _counts("lambda", "0")),
    "dgeom": (["prob"], _counts("(1 - prob) / prob", "1")),
    "dnbinom": (["size", "prob"], _counts("size * (1 - prob) / prob", "1 / size")),
    "dnbinomMu": (["size", "mu"], _counts("mu", "1 / size")),
    "dbern": (["prob"], {"output": "prob", probability_part(0): "1 - prob", probability_part(1): "prob"}),
    "dbinom": (
        ["size", "prob"],
        _density("size * prob", "ifelse(x <= size, llikBinom(x, size, prob), -Inf)") | {"first": "0"},
    ),
    "dbeta": (["shape1", "shape2"], _density("shape1 / (shape1 + shape2)", "llikBeta(x, shape1, shape2)")),
    "dgamma": (["shape", "rate"], _density("shape / rate", "llikGamma(x, shape, rate)")),
    "dchisq": (["df"], _density("df", "llikChisq(x, df)")),
    "df": (["df1", "df2"], _density("df2 / (df2 - 2)", "llikF(x, df1, df2)")),
    "dexp": (["rate"], _density("1 / rate", "llikExp(x, rate)", "-log(pnorm(z)) / rate")),
    "dunif": (
        ["min", "max"],
        _density("(min + max) / 2", "llikUnif(x, min, max)", "min + (max - min) * pnorm(z)"),
    ),
    "dweibull": (
        ["shape", "scale"],
        _density(
            "scale * gamma(1 + 1 / shape)",
            "llikWeibull(x, shape, scale)",
            "scale * (-log(pnorm(z)))^(1 / shape)",
        ),
    ),
}
_KNOWN = {*_TERMS, *_DISTRIBUTIONS, *_SYNONYMS, "c", "ar"}


def is_residual(tree: Tree, in_function: bool) -> bool:
    """Whether the right side of a ~ is one, and not a value. A plain model's pow(a, b) is a power."""
    names = [term.name if isinstance(term, Call) else "" for term in terms_of(tree)]
    telling = _KNOWN if in_function and _KNOWN.issuperset(names) else _KNOWN.difference(_ALSO_FUNCTIONS)
    return not telling.isdisjoint(names)


class Residual:
    """That of one endpoint."""

    def __init__(self, program: Calculator, tree: Tree) -> None:
        self.program = program
        self.line = tree.line
        self.calls: dict[str, Call] = {}
        for term in terms_of(tree):
            if not isinstance(term, Call):
                raise program.source.error(
                    term.line, "Each term of a residual error is a call, as add(sd) is."
                )
            name = _SYNONYMS.get(term.name, term.name)
            if name not in (*_TERMS, *_DISTRIBUTIONS, "c"):
                raise program.source.unsupported(term.line, f"{term.name}() in a residual error")
            if name in self.calls:
                raise program.source.error(term.line, f"This residual error has {name}() twice.")
            self.calls[name] = term
        self.values: dict[str, Worked] = {}
        """What the formulas of this module may use."""
        self.deviations: list[str] = []
        """The inputs that are SDs or variances, and so have a lower bound of 0."""

    @property
    def needs_prediction(self) -> bool:
        return self.calls.keys() <= _TERMS.keys()

    def distribution(self) -> dict[str, Worked]:
        """The parts of an endpoint that has no variable, with its "output"."""
        (name, call), *others = self.calls.items()
        if others:
            raise self.program.source.error(self.line, "A distribution cannot be added to another term.")
        if name == "c":
            return self._ordinal(call)
        if name == "dbinom" and len(call.arguments) + len(call.keywords) == 1:
            name = "dbern"
        names, parts = _DISTRIBUTIONS[name]
        self._take(call, names)
        if name == "dbinom" and (trials := self.values["size"].value.value) in range(1, MAX_TRIALS + 1):
            n = int(trials)
            chances = {k: f"{math.comb(n, k)} * prob^{k} * (1 - prob)^{n - k}" for k in range(n + 1)}
            parts = {"output": parts["output"]} | {probability_part(k): x for k, x in chances.items()}
        return {part: self._of(formula) for part, formula in parts.items()}

    def _ordinal(self, call: Call) -> dict[str, Worked]:
        """c(p1, p2) has the categories 1, 2 and 3, and c(p0 = 0, p1 = 1, 2) says what they are."""
        program = self.program
        if call.keywords and len(call.arguments) == 1:
            trees: list[Tree] = [Name(name, call.line) for name, _ in call.keywords]
            coded = [*(code for _, code in call.keywords), *call.arguments]
            codes = [program.constant(code, "A category") for code in coded]
        else:
            trees = list(call.arguments)
            codes = list(range(1, len(trees) + 2))
        if not trees or len(set(codes)) != len(trees) + 1 or len(trees) < len(call.keywords):
            raise program.source.error(self.line, "Write categories as c(p1, p2) or c(p0 = 0, p1 = 1, 2).")
        chances = [program.step(program.work(tree)) for tree in trees]
        chances.append(program.remainder(chances))
        by_code = dict(sorted(zip(codes, chances, strict=True), key=lambda pair: pair[0]))
        mean = likelihood = program.work(Number(0))
        for code, chance in by_code.items():
            self.values = {"code": program.work(Number(code)), "p": chance, "so_far": mean}
            mean = self._of("so_far + code * p")
        if all(float(code).is_integer() and abs(code) <= MAX_TRIALS for code in codes):
            return {"output": mean} | {probability_part(int(code)): x for code, x in by_code.items()}
        for code, chance in by_code.items():
            self.values = {"code": program.work(Number(code)), "p": chance, "so_far": likelihood}
            likelihood = self._of("ifelse(x == code, p, so_far)")
        return {"output": mean, "log_likelihood": program.formula("log", likelihood)}

    def around(self, prediction: Worked) -> dict[str, Worked]:
        """The parts of a normal, t or Cauchy error, with its "output"."""
        self._take_terms()
        transforms = [name for name in _TRANSFORMS if name in self.calls]
        shapes = [name for name in _SHAPES if name in self.calls] or ["dnorm"]
        if len(shapes) > 1 or (len(transforms) > 1 and transforms[1:] != ["yeoJohnson"]):
            raise self.program.source.error(self.line, "These terms of a residual error exclude each other.")
        self.values["h"] = prediction
        for name in transforms:
            self.values["h"] = self._of(_TRANSFORMS[name].forward, x=self.values["h"])
        is_of_transformed = "propT" in self.calls or "powT" in self.calls
        self.values.setdefault("f", self.values["h"] if is_of_transformed else prediction)
        if shapes != ["dnorm"] or len(transforms) > 1:
            return {"output": prediction} | self._likelihood(transforms, shapes[0])
        parts = self._spread(plain=not transforms and self.values["f"] is prediction)
        if transforms == ["lnorm"]:
            parts = {"log_sd": self._deviation()}
        elif transforms:
            parts |= _TRANSFORM_PARTS[transforms[0]]
        return {"output": prediction} | {part: self._of(formula) for part, formula in parts.items()}

    def _take_terms(self) -> None:
        for name, call in self.calls.items():
            self._take(call, _TERMS[name])
        if "a" not in self.values and "b" not in self.values:
            raise self.program.source.error(self.line, "This error has no size: add add(), prop() or pow().")
        sizes = [self.values[name].value for name in "ab" if name in self.values]
        self.deviations = [self.program.inputs[size] for size in sizes if size in self.program.inputs]

    def _take(self, call: Call, names: list[str]) -> None:
        defaults = {"low": Number(0), "high": Number(1)} if "low" in names else {}
        for name, tree in zip(names, self.program.in_order(call, names, defaults), strict=True):
            if name == "a" and tree == Name("NA"):  # lnorm(NA) is the transformation alone
                continue
            if name in self.values:
                raise self.program.source.error(call.line, f"{call.name}() repeats a part of this error.")
            self.values[name] = self.program.step(self.program.work(tree))

    def _spread(self, plain: bool) -> dict[str, str]:
        """Formulas for the parts of `pkpd.Error`. If `plain`, its proportional part is rxode2's."""
        in_variances = "var" in self.calls
        a = "sqrt(a)" if in_variances else "a"
        b = "sqrt(b)" if in_variances else "b"
        if "b" not in self.values:
            return {"additive_sd": a}
        growing = f"{b} * f^c" if "c" in self.values else f"{b} * f"
        additive = {"additive_sd": a} if "a" in self.values else {}
        if additive and "combined1" in self.calls:
            return {"variance": f"({a} + {growing})^2"}
        if plain and "c" not in self.values:
            return {"proportional_sd": b} | additive
        return {"variance": f"({growing})^2"} | additive

    def _deviation(self) -> str:
        """A formula for the whole SD."""
        parts = self._spread(plain=False)
        if "variance" not in parts:
            return parts["additive_sd"]
        return f"sqrt({' + '.join(x if part == 'variance' else f'{x}^2' for part, x in parts.items())})"

    def _likelihood(self, transforms: list[str], shape: str) -> dict[str, Worked]:
        """For an error that `pkpd.Error` cannot express."""
        density, standard_draw = _SHAPES[shape]
        self.values["sd"] = self._of(self._deviation())
        x = self.program.work(self.program.input(OBSERVED))
        slopes = []
        for name in transforms:
            slopes.append(self._of(_TRANSFORMS[name].log_slope, x=x))
            x = self._of(_TRANSFORMS[name].forward, x=x)
        total = self._of(density, x=x)
        for slope in slopes:
            total = self.program.formula("add", total, slope)
        draw = self._of(f"h + sd * ({standard_draw})")
        for name in reversed(transforms):
            draw = self._of(_TRANSFORMS[name].inverse, x=draw)
        return {"log_likelihood": total, "draw": draw}

    def _of(self, formula: str, x: Worked | None = None) -> Worked:
        program = self.program
        z, z2 = map(program.input, NOISE)
        worked = program.written(formula, x=x or program.input(OBSERVED), z=z, z2=z2, **self.values)
        return program.step(worked)
