"""rxode2's constants and mathematical functions, and a program that knows them."""

import functools
import math
import re
from collections import ChainMap
from collections.abc import Mapping

from dosekit._compiler import Expr
from pkpd._formats.program import Program, Worked
from pkpd._formats.rxode2.statements import parsed
from pkpd._formats.syntax import Apply, Call, Name, Number, Tree

CONSTANTS = {
    "pi": math.pi,
    "TRUE": 1.0,
    "FALSE": 0.0,
    "Inf": math.inf,
    "NA": math.nan,
    "NA_real_": math.nan,
    "NaN": math.nan,
    "M_E": math.e,
    "M_LOG2E": math.log2(math.e),
    "M_LOG10E": math.log10(math.e),
    "M_LOG10_2": math.log10(2),
    "M_LN2": math.log(2),
    "M_LN10": math.log(10),
    "M_PI": math.pi,
    "M_2PI": 2 * math.pi,
    "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4,
    "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
    "M_SQRT_3": math.sqrt(3),
    "M_SQRT_32": math.sqrt(32),
    "M_SQRT_PI": math.sqrt(math.pi),
    "M_SQRT_2dPI": math.sqrt(2 / math.pi),
    "M_1_SQRT_2PI": 1 / math.sqrt(2 * math.pi),
    "M_LN_SQRT_PI": math.log(math.pi) / 2,
    "M_LN_SQRT_2PI": math.log(2 * math.pi) / 2,
    "M_LN_SQRT_PId2": math.log(math.pi / 2) / 2,
}

_AS_IN_NUMPY = "exp expm1 log log1p log2 log10 sqrt sin cos tan sinh cosh tanh floor ceil trunc sign erf erfc"

# Each is a ufunc, by its name and its number of arguments.
_UFUNCS = {(name, 1): name for name in _AS_IN_NUMPY.split()} | {
    ("abs", 1): "absolute",
    ("asin", 1): "arcsin",
    ("acos", 1): "arccos",
    ("atan", 1): "arctan",
    ("atan2", 2): "arctan2",
    ("asinh", 1): "arcsinh",
    ("acosh", 1): "arccosh",
    ("atanh", 1): "arctanh",
    ("gamma", 1): "gamma",
    ("lgamma", 1): "gammaln",
    ("logit", 1): "logit",
    ("expit", 1): "expit",
    ("pnorm", 1): "ndtr",
    ("qnorm", 1): "ndtri",
    ("probit", 1): "ndtri",
    ("probitInv", 1): "ndtr",
    ("pow", 2): "power",
    ("logspace_add", 2): "logaddexp",
    ("is.na", 1): "isnan",
    ("is.finite", 1): "isfinite",
    ("is.infinite", 1): "isinf",
    ("ifelse", 3): "where",
}

_OF_ANY_NUMBER = {"max": "maximum", "min": "minimum", "sum": "add", "prod": "multiply"}

_SYNONYMS = {
    "fabs": "abs",
    "ftrunc": "trunc",
    "ceiling": "ceil",
    "gammafn": "gamma",
    "lgammafn": "lgamma",
    "loggamma": "lgamma",
    "invLogit": "expit",
    "logitInv": "expit",
    "phi": "pnorm",
    "normcdf": "pnorm",
    "norminv": "qnorm",
    "fmax2": "max",
    "fmin2": "min",
    "fround": "round",
    "softplus": "log1pexp",
    "is.nan": "is.na",
    **dict.fromkeys(("R_pow", "R_pow_di", "Rx_pow", "Rx_pow_di"), "pow"),
}

# The rest are formulas, by their calls. x is the observed value of a log-likelihood.
_FORMULAS = {
    "log(x, base)": "log(x) / log(base)",
    "logit(x, low=0, high=1)": "logit((x - low) / (high - low))",
    "expit(x, low=0, high=1)": "low + (high - low) * expit(x)",
    "probit(x, low=0, high=1)": "probit((x - low) / (high - low))",
    "probitInv(x, low=0, high=1)": "low + (high - low) * probitInv(x)",
    "pnorm(x, mean=0, sd=1)": "pnorm((x - mean) / sd)",
    "qnorm(x, mean=0, sd=1)": "mean + sd * qnorm(x)",
    "plogis(x, location=0, scale=1)": "expit((x - location) / scale)",
    "qlogis(x, location=0, scale=1)": "location + scale * logit(x)",
    "erfinv(x)": "qnorm((x + 1) / 2) / sqrt(2)",
    "cospi(x)": "cos(pi * x)",
    "sinpi(x)": "sin(pi * x)",
    "tanpi(x)": "tan(pi * x)",
    "factorial(x)": "gamma(x + 1)",
    "lfactorial(x)": "lgamma(x + 1)",
    "lgamma1p(x)": "lgamma(x + 1)",
    "lbeta(a, b)": "lgamma(a) + lgamma(b) - lgamma(a + b)",
    "beta(a, b)": "exp(lbeta(a, b))",
    "lchoose(n, k)": "lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)",
    "choose(n, k)": "exp(lchoose(n, k))",
    "log1pmx(x)": "log1p(x) - x",
    "log1pexp(x)": "logspace_add(0, x)",
    "logspace_sub(a, b)": "a + log(-expm1(b - a))",
    "fsign(x, y)": "ifelse(y < 0, -abs(x), abs(x))",
    "round(x, digits=0)": "sign(x) * floor(abs(x) * 10^digits + 0.5) / 10^digits",  # a half goes away from 0
    "ReLU(x)": "max(x, 0)",
    "lReLU(x)": "ifelse(x > 0, x, 0.01 * x)",
    "PReLU(x, alpha)": "ifelse(x > 0, x, alpha * x)",
    "ELU(x, alpha)": "ifelse(x > 0, x, alpha * expm1(x))",
    "GELU(x)": "x * pnorm(x)",
    "Swish(x)": "x * expit(x)",
    "xlogy(x, y)": "ifelse(x == 0, 0, x * log(y))",
    "llikNorm(x, mean, sd)": "-0.5 * ((x - mean) / sd)^2 - log(sd) - 0.5 * log(2 * pi)",
    "llikT(x, df, mean, sd)": (
        "lgamma((df + 1) / 2) - lgamma(df / 2) - 0.5 * log(df * pi) - log(sd)"
        " - (df + 1) / 2 * log1p(((x - mean) / sd)^2 / df)"
    ),
    "llikCauchy(x, location, scale)": "-log(pi * scale) - log1p(((x - location) / scale)^2)",
    "llikPois(x, lambda)": "xlogy(x, lambda) - lambda - lfactorial(x)",
    "llikBinom(x, size, prob)": "lchoose(size, x) + xlogy(x, prob) + xlogy(size - x, 1 - prob)",
    "llikNbinom(x, size, prob)": "lchoose(x + size - 1, x) + size * log(prob) + xlogy(x, 1 - prob)",
    "llikNbinomMu(x, size, mu)": "llikNbinom(x, size, size / (size + mu))",
    "llikGeom(x, prob)": "log(prob) + xlogy(x, 1 - prob)",
    "llikBeta(x, shape1, shape2)": (
        "(shape1 - 1) * log(x) + (shape2 - 1) * log1p(-x) - lbeta(shape1, shape2)"
    ),
    "llikGamma(x, shape, rate)": "shape * log(rate) + (shape - 1) * log(x) - rate * x - lgamma(shape)",
    "llikChisq(x, df)": "llikGamma(x, df / 2, 0.5)",
    "llikExp(x, rate)": "log(rate) - rate * x",
    "llikUnif(x, min, max)": "ifelse(x >= min && x <= max, -log(max - min), -Inf)",
    "llikWeibull(x, shape, scale)": "log(shape / scale) + (shape - 1) * log(x / scale) - (x / scale)^shape",
    "llikF(x, df1, df2)": (
        "df1 / 2 * log(df1 / df2) + (df1 / 2 - 1) * log(x) - (df1 + df2) / 2 * log1p(df1 * x / df2)"
        " - lbeta(df1 / 2, df2 / 2)"
    ),
}


_CALLS = {call.partition("(")[0]: call for call in _FORMULAS}
_RANDOM = re.compile(
    r"sim(eta|eps)|r[xi]?(normV?|n?binom(Mu)?|cauchy|chisq|exp|beta|gamma|geom|pois|unif|weibull|ord|f|t)"
)


class Calculator(Program):
    """Works out expressions that use them."""

    def unset(self, name: Name) -> Tree | Expr:
        return Number(CONSTANTS[name.name]) if name.name in CONSTANTS else super().unset(name)

    def call(self, call: Call) -> Tree | Expr | Worked:
        name = _SYNONYMS.get(call.name, call.name)
        if (name, len(call.arguments)) in _UFUNCS and not call.keywords:
            return Apply(_UFUNCS[name, len(call.arguments)], call.arguments, call.line)
        if name in _CALLS:
            head = parsed(_CALLS[name])
            assert isinstance(head, Call)
            names = [*(x.name for x in head.arguments if isinstance(x, Name)), *(x for x, _ in head.keywords)]
            values = self.in_order(call, names, dict(head.keywords))
            return self.written(_FORMULAS[_CALLS[name]], **dict(zip(names, values, strict=True)))
        if name in _OF_ANY_NUMBER and call.arguments and not call.keywords:
            function = _OF_ANY_NUMBER[name]
            operands = map(self.work, call.arguments)
            return functools.reduce(lambda a, b: self.step(self.formula(function, a, b)), operands)
        if name in _OF_ANY_NUMBER or any(name == known for known, _ in _UFUNCS):
            raise self.source.error(call.line, f"{call.name}() does not take these arguments.")
        if _RANDOM.fullmatch(name):
            advice = "Declare a random effect or a residual error in its place."
            raise self.source.unsupported(call.line, f"Drawing random numbers with {name}()", advice)
        return super().call(call)

    def in_order(
        self, call: Call, names: list[str], defaults: Mapping[str, Tree] | None = None
    ) -> list[Tree]:
        """The arguments of a call, matched with `names` as R does: by keyword, and then by position."""
        given = dict(call.keywords)
        if unknown := given.keys() - set(names):
            raise self.source.error(call.line, f"{call.name}() has no argument {min(unknown)}.")
        given |= zip([name for name in names if name not in given], call.arguments, strict=False)
        count = len(call.arguments) + len(call.keywords)
        values = {**(defaults or {}), **given}
        if count > len(given) or len(values) < len(names):
            wanted = f"{len(names)} argument" + ("" if len(names) == 1 else "s")
            raise self.source.error(call.line, f"{call.name}() takes {wanted}, not {count}.")
        return [values[name] for name in names]

    def remainder(self, probabilities: list[Worked]) -> Worked:
        rest = self.work(Number(1))
        for probability in probabilities:
            rest = self.step(self.formula("subtract", rest, probability))
        return rest

    def written(self, formula: str, /, **values: Tree | Expr | Worked) -> Worked:
        """A formula in rxode2's language, which sees these values and no variable of the model."""
        own = ChainMap({name: self.step(self.work(value)) for name, value in values.items()})
        self.variables, outer = own, self.variables
        worked = self.work(parsed(formula))
        self.variables = outer
        return worked
