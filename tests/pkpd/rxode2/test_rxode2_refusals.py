"""A file gives a whole model or an error that points into it, whatever it holds."""

import random
import re

import pytest

import pkpd
from tests.pkpd.rxode2.samples import ORAL, PLAIN, function, read, rewritten

REFUSED = [
    ("a = 1\nb = 2^3^4", "line 2: A power of a power"),
    ("a = 1\n\nb = system('ls')", "line 3: The function system is not supported"),
    ("b = rxnorm(0, 1)", "line 1: Drawing random numbers with rxnorm"),
    ("b = lag(WT)", "Reading another record with lag"),
    ("linear(WT); b = WT", "Interpolating covariates with linear"),
    ("nocb(WT); d/dt(a) = WT * AGE", "Carrying some covariates forward"),
    ("i = 0\nwhile (i < N) i = i + 1", "line 2: The number of turns of a loop"),
    ("while (1 < 2) x = W", "more than 20,000 statements"),
    ("for (i in 1:3) x = i", "'for' inside a model"),
    ("d/dt(central) = 0; f(centre) = 1", "centre is not a compartment. Did you mean 'central'"),
    ("d/dt(a) = 0; a = W", "a is a compartment"),
    ("d/dt(a) = 0; d/dt(b) = 0\na(0) = b", "line 2: An initial value that uses a compartment"),
    ("cl = 1; v = 2; q = 3; cp = linCmt()", "linCmt.. cannot tell its structure"),
    ('y = (SEX == "F") + SEX', "SEX is used both as a text and as a number"),
    ("y = " + "(" * 60 + "x" + ")" * 60, "nested more than 50 deep"),
    ("y = x" + " + x" * 300, "more than 250 operations"),
    ("y = exp(x", "line 1: This '.' is not closed"),
    ("x <- read.csv('a')$b", "There is no model here"),
    (function("y <- a", "a <- c(1, 0, 2)"), "line 2: a is 0, outside its bounds"),
    (function("y <- a", "a <- 1; a ~ 1"), "a is already declared"),
    (function("y <- a", "a + b ~ c(1, 2, 1)"), "not variances and covariances"),
    (function("y <- a", "a + b ~ c(1, 2)"), "has 3 numbers, not 2"),
    (function("y <- a", "a ~ 1 | OCC; b ~ 1 | SITE"), "A second kind of occasion"),
    (function("y <- 1; y ~ add(a) + ar(a)", "a <- 1"), "line 3: ar.. in a residual error"),
    (function("y <- 1; if (W) y ~ add(a)", "a <- 1"), "An endpoint inside an `if`"),
    (function("y ~ add(a)", "a <- 1"), "The endpoint y is not set"),
    (ORAL + PLAIN, r"several models. Choose one with name= or --name: oral \(line 5\), mod"),
    (ORAL + "two <- oral %>% ini(v = 3)", "line 32: Editing a model with ini.*name='oral'"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_refusal_names_the_file_the_line_and_the_construct(tmp_path, text, message):
    with pytest.raises(pkpd.ModelFileError, match=f"model.R.*{message}"):
        read(tmp_path, text)


def test_a_model_that_the_script_edits_in_place_is_refused_even_by_name(tmp_path):
    assert read(tmp_path, ORAL + "two <- oral |> ini(v = 3)", "oral").parameters["v"] == 30
    for edit in ("oral <- oral |> ini(v = 3)", "oral <- model(oral, k <- 1)", "ini(oral) <- other"):
        with pytest.raises(pkpd.ModelFileError, match="Editing a model"):
            read(tmp_path, ORAL + edit, "oral")


PIECES = re.compile(r"[\w.]+|\s+|.")
STRANGERS = [
    *"(){}[]~|^\"'`#\\,;=!\n\x0c\u2028é",
    "1e999",
    "NA",
    "-",
    "else",
    "c()",
    "linCmt()",
    "d/dt(",
    "ll(",
    "::",
]


def mutated(text, rng):
    pieces = PIECES.findall(text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(pieces))
        kind = rng.random()
        if kind < 0.5:  # a word for a word, which often leaves a model
            at = rng.choice([k for k, piece in enumerate(pieces) if piece[0].isalnum()])
            pieces[at] = rng.choice([piece for piece in (*pieces, *STRANGERS) if piece[0].isalnum()])
        elif kind < 0.7:
            del pieces[at : at + rng.randint(1, 4)]
        else:
            pieces.insert(at, rng.choice(STRANGERS))
    return "".join(pieces)


@pytest.mark.parametrize("text", [ORAL, PLAIN], ids=["function", "plain"])
def test_mutations_are_refused_or_give_a_model_that_can_be_written(tmp_path, monkeypatch, text):
    monkeypatch.setattr("pkpd._formats.program.MAX_STATEMENTS", 200)  # many a mutation makes a loop endless
    rng = random.Random(0)
    models = []
    for _ in range(150):
        try:
            models.append(read(tmp_path, mutated(text, rng)))
        except pkpd.ModelFileError as error:
            assert "model.R" in str(error)
    assert len(models) > 15
    for model in models[:15]:
        assert rewritten(model).trace().inputs == model.trace().inputs
