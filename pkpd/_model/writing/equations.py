"""The `pkpd.Equations` that a function returns, from the labels of a specification's results."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields

from pkpd._model.endpoints import EndpointFamily, category_of, families_of, is_error_part
from pkpd._model.equations import Equations, Label
from pkpd._model.listing import Formula, Term
from pkpd._model.writing.formulas import FormulaWriter
from pkpd._model.writing.layout import (
    Commented,
    Grouped,
    Listed,
    Operation,
    Piece,
    Prefixed,
    call,
    literal,
    quoted,
)

_KEYWORDS = {"output": "outputs", "variable": "variables"}
"""Any other part has the name of its keyword."""
_PACKED = ("outputs", "variables")


def equations(results: Mapping[Label, Term], writer: FormulaWriter) -> Piece:
    entries: dict[str, list[Commented]] = defaultdict(list)
    errors: dict[str, dict[str, Term]] = defaultdict(dict)
    for (name, part), term in results.items():
        if is_error_part(part):
            errors[name][part] = term
        elif part == "transit_steps":
            mean_time = writer.value(results[name, "transit_time"])
            entries["transit"].append(
                _entry(name, call("pkpd.Transit", steps=writer.value(term), mean_time=mean_time))
            )
        elif part not in ("transit_time", "share") and (part, writer.body.written_out(term)) != (
            "initial",
            0,
        ):
            entry = _entry(name, writer.value(term), *writer.body.comments(term))
            entries[_KEYWORDS.get(part, part)].append(entry)
    entries["error"] = [_entry(name, _error(parts, writer)) for name, parts in errors.items()]
    given: dict[str, Piece] = {
        part.name: Listed("{", entries[part.name], "}", packed=part.name in _PACKED)
        for part in fields(Equations)
        if entries[part.name]
    }
    if shares := sorted((int(name), term) for (name, part), term in results.items() if part == "share"):
        given["shares"] = literal([writer.value(term) for _, term in shares])
    return call("pkpd.Equations", **given)


def _entry(name: str, value: Piece, comment: str = "", heading: list[str] | None = None) -> Commented:
    return Commented(Prefixed(f"{quoted(name)}: ", value), comment, [text for text in heading or () if text])


def _error(parts: Mapping[str, Term], writer: FormulaWriter) -> Piece:
    """Where the kind of error differs among an output's rows, a conditional expression chooses it."""
    first, *others = sorted(families_of(parts) or {EndpointFamily.NORMAL})
    chosen = _endpoint(first, parts, writer)
    for family in others:
        condition = writer.piece(Formula("equal", (parts["family"], float(family))))
        chosen = Grouped(Operation(_endpoint(family, parts, writer), [("if", condition), ("else", chosen)]))
    return chosen


def _endpoint(family: EndpointFamily, parts: Mapping[str, Term], writer: FormulaWriter) -> Piece:
    own = {part: writer.value(term) for part, term in parts.items() if families_of([part]) == {family}}
    draw = {"draw": writer.value(parts["draw"])} if "draw" in parts else {}
    match family:
        case EndpointFamily.NORMAL:
            for scale in ("logit", "probit"):
                if f"{scale}_low" in own:
                    own[scale] = literal((own.pop(f"{scale}_low"), own.pop(f"{scale}_high")))
            return call("pkpd.Error", **own, **draw)
        case EndpointFamily.LIKELIHOOD:
            return call("pkpd.Likelihood", log=own.pop("log_likelihood"), **own, **draw)
        case EndpointFamily.COUNT if writer.body.written_out(parts.get("dispersion", 0.0)) == 0:
            return call("pkpd.Poisson", own["count_mean"])
        case EndpointFamily.COUNT:
            return call("pkpd.NegativeBinomial", own["count_mean"], dispersion=own["dispersion"])
        case EndpointFamily.EVENT:
            options = {"cumulative": own["cumulative_hazard"]} if "cumulative_hazard" in own else {}
            if "repeated" in own:
                options["repeated"] = Piece("True")
            return call("pkpd.TimeToEvent", own["hazard"], **options)
    chances = {category: x for part, x in own.items() if (category := category_of(part)) is not None}
    listed = [chances.get(category, Piece("0")) for category in range(min(chances), max(chances) + 1)]
    return call("pkpd.Ordinal", probabilities=literal(listed), first=literal(min(chances)))
