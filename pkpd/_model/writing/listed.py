"""Source for a model that has no Python of its own: from its listing or, failing that, from its tape."""

from dosekit import _compiler as compiler
from pkpd._model.declaration import clocks_of
from pkpd._model.listing import Defined, Definition, Lister, Listing
from pkpd._model.specification import Specification
from pkpd._model.writing.body import FunctionBody
from pkpd._model.writing.decorator import decorator, with_imports
from pkpd._model.writing.equations import equations
from pkpd._model.writing.formulas import FormulaWriter
from pkpd._model.writing.layout import INDENT, Commented, Listed, Piece, Prefixed, comment_lines, tidied
from pkpd._model.writing.names import identifier


def listed_source(spec: Specification) -> str:
    arguments = (*spec.compartments, *spec.inputs)
    clocks = [name for name in clocks_of(spec.compartments) if name not in arguments]
    listing = spec.listing if isinstance(spec.listing, Listing) else _from_tape(spec, [*arguments, *clocks])
    body = FunctionBody(listing, [*arguments, *clocks])
    writer = FormulaWriter(body, spec.categories)
    keywords = [*spec.inputs, *(name for name in clocks if name in body.read)]
    renamed = {body.names[name]: name for name in (*spec.compartments, *keywords) if body.names[name] != name}

    def argument(name: str) -> Commented:
        default = f"={float(spec.parameters[name])!r}" if name in spec.parameters else ""
        return Commented(Piece(body.names[name] + default), listing.comments.get(name, ""))

    signature = [
        *map(argument, spec.compartments),
        *([Commented(Piece("*"))] if keywords else []),
        *map(argument, keywords),
    ]
    statements = []
    for position in body.statements:
        term = listing.definitions[position].term
        assignment = Prefixed(f"{body.names[Defined(position)]} = ", writer.piece(term))
        statements += Commented(assignment, *body.comments(term, position)).lines(INDENT)
    ending = equations(listing.results, writer).lines(INDENT, "return ")
    return with_imports(
        [
            *(line for text in listing.comments.get("", "").split("\n") for line in comment_lines(text, "")),
            *decorator(spec, renamed),
            *Listed(f"def {identifier(spec.name)}(", signature, ")", packed=True).lines(tail=":"),
            *tidied([*statements, "", *ending]),
        ]
    )


def _from_tape(spec: Specification, arguments: list[str]) -> Listing:
    """The only names that a tape has are those of its outputs and variables."""
    graph = compiler.Graph()
    numbers = {graph.input("captured", k): graph.literal(x) for k, x in enumerate(spec.tape.captured)}
    values = dict(zip(spec.results, compiler.substitute(graph.replay(spec.tape), numbers), strict=True))
    lister = Lister()
    lister.terms |= {graph.input(*spec.tape_input(name)): name for name in arguments}
    named = {
        value: name for (name, part), value in reversed(values.items()) if part in ("output", "variable")
    }
    for value in sorted(named, key=lambda node: node.index):
        if value.args:
            lister.add(Definition(named[value], lister.term(value)), value)
    results = {label: lister.term(value) for label, value in values.items()}
    return Listing(tuple(lister.definitions), results, {})
