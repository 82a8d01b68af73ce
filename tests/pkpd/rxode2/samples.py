"""Model files written for these tests, and a model's results at one point, which needs no compiling."""

import pkpd
from dosekit import _compiler as compiler

ORAL = """
library(nlmixr2)  # a "quote" in a comment, and one } brace
oral <- function() {
  description <- "An oral drug # that is no comment"
  ini({
    tka <- c(0.01, 0.9, 10)   # absorption
    lcl <- log(4); label("Clearance (L/h)")
    v <- fix(30)
    eta.cl + eta.ka ~ c(0.09,
                        0.02, 0.04)
    iov.cl ~ fixed(0.1^2) | visit
    add.sd <- 0.1; lambda <- 0.4
  })
  model({
    # Syrup is absorbed faster.
    if (FORM == "tablet") {
      ka <- tka
    } else if (FORM == 'syrup') ka <- 3 * tka else {
      ka <- tka / 2
    }
    cl <- exp(lcl + eta.cl + iov.cl) * (WT.kg / 70)^0.75  # allometry
    k ~ cl / v
    d/dt(depot) = -ka * exp(eta.ka) * depot
    d/dt(central) = ka * exp(eta.ka) * depot -
      k * central
    f(depot) <- 0.8
    cp <- central / v
    cp ~ add(add.sd) + boxCox(lambda) | plasma
  })
}
fit <- nlmixr2(oral, data[data$DV > 0, ], "focei")
"""

PLAIN = """
mod <- rxode2::rxode2({
  KA = 0.3; CL = 2
  V <- 10 * WT
  if (t > 2 && t < 5) { seen = t }
  i = 0; total = 0
  while (i < 3) { i = i + 1; total = total + i * V }
  cp = linCmt()
  alag(depot) = 0.5
  since = tad(depot)
  cmt(effect)
  d/dt(effect) = ifelse(cp > 1, cp, 0) - effect; effect(0) = 1
})
"""


def read(folder, text, name=None, file="model.R", **options):
    path = folder / file
    path.write_text(text, encoding="utf-8")
    return pkpd.read_rxode2(path, name, **options)


def function(model, ini=""):
    return f"m <- function() {{\nini({{{ini}}})\nmodel({{{model}}})\n}}\n"


def results_at(model, **values):
    """Each of a model's results by its label. An input that is not given has its default, or else is 0."""
    spec = model.trace().as_written()
    point = dict.fromkeys(spec.arguments, 0.0) | dict(spec.parameters) | values
    found = compiler.evaluate(spec.tape, {spec.tape_input(name): x for name, x in point.items()})
    return dict(zip(spec.results, found, strict=True))


def variables_at(model, **values):
    return {
        name: x for (name, part), x in results_at(model, **values).items() if part in ("output", "variable")
    }


def rewritten(model):
    defined = {}
    exec(model.to_python(), defined)
    return [value for value in defined.values() if isinstance(value, pkpd.Model)][-1]
