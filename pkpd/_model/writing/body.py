"""Which of a listing's definitions become statements, and under which names."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pkpd._model.equations import Label
from pkpd._model.listing import CONDITION_FUNCTIONS, Defined, Formula, Listing, Term
from pkpd._model.writing.names import Identifiers

_SHORT = 2
"""An unnamed step of this many operations is written out at each use: that reads better than a name."""
_DEEPEST = 40
"""An unnamed step that nests this deep gets a statement. Python reads at most 200 nested brackets."""


class FunctionBody:
    """A definition that is not a statement is written out where it is used.

    That is so for a step without a name, one side of an `if`, and a part of the result such as d/dt(depot),
    if each is used once.
    """

    def __init__(self, listing: Listing, arguments: Sequence[str]) -> None:
        self.definitions = listing.definitions
        self._results = list(listing.results.values())
        self.statements = self._choose_statements()
        """Their positions among the definitions."""
        self._stated = set(self.statements)
        self._last_use: dict[str | Defined, int] = {}
        uses = [(position, self.definitions[position].term) for position in self.statements]
        for position, term in (*uses, *((len(self.definitions), result) for result in self._results)):
            self._last_use |= dict.fromkeys(self._references(term), position)
        self.read = {name for name in self._last_use if isinstance(name, str)}
        """The arguments that it uses."""
        own = (self.definitions[position].name for position in self.statements)
        self.identifiers = Identifiers([*arguments, *filter(None, own)])
        self.names: dict[str | Defined, str] = {name: self.identifiers[name] for name in arguments}
        """Of the arguments and the statements."""
        self._name_statements(arguments, listing.results)

    def _choose_statements(self) -> list[int]:
        uses = Counter(x for result in self._results for x in _leaves(result) if isinstance(x, Defined))
        repeatable = self._repeatable()
        whole_results = {result for result in self._results if isinstance(result, Defined)}
        for position in reversed(range(len(self.definitions))):
            term = self.definitions[position].term
            times = uses[Defined(position)] if position in repeatable else min(uses[Defined(position)], 1)
            for leaf in _leaves(term):
                if isinstance(leaf, Defined):
                    uses[leaf] += times
        statements = []
        depths: dict[Term, int] = {}
        for position, (name, term, _, _, conditional) in enumerate(self.definitions):
            defined = Defined(position)
            if not uses[defined]:
                continue
            depth = _depth(term, depths)
            is_part = "(" in name and defined in whole_results
            is_passing = not name or conditional or is_part
            if position in repeatable or (is_passing and uses[defined] == 1 and depth < _DEEPEST):
                depths[defined] = depth
            else:
                statements.append(position)
        return statements

    def _repeatable(self) -> set[int]:
        """The definitions that are written out however often they are used."""
        sizes: dict[Term, int] = {}
        found = set()
        for position, (name, term, _, _, conditional) in enumerate(self.definitions):
            if name and not conditional:
                continue
            size = sizes[Defined(position)] = _size(term, sizes)
            if not isinstance(term, Formula) or (not name and size <= _SHORT and term.function != "where"):
                found.add(position)
        return found

    def _name_statements(self, arguments: Sequence[str], results: Mapping[Label, Term]) -> None:
        """A variable keeps its name as it is set again, unless its earlier value is still needed."""
        holders: dict[str, str | Defined] = {name: name for name in arguments}
        reported = {
            self.written_out(term): name
            for (name, part), term in reversed(list(results.items()))
            if part in ("output", "variable")
        }
        for position in self.statements:
            name, term, _, _, conditional = self.definitions[position]
            defined = Defined(position)
            is_free = name not in holders or self._last_use.get(holders[name], 0) <= position
            if name and is_free and not conditional:
                holders[name] = defined
                self.names[defined] = self.identifiers[name]
            else:
                by_kind = reported.get(defined, "condition" if self.is_condition(term) else "term")
                self.names[defined] = self.identifiers.fresh(f"{name}_if" if conditional else name or by_kind)

    def written_out(self, term: Term) -> Term:
        """What stands in the source for a term."""
        while isinstance(term, Defined) and term.position not in self._stated:
            term = self.definitions[term.position].term
        return term

    def meaning(self, term: Term) -> Term:
        """The number, the argument or the formula behind any names."""
        while isinstance(term, Defined):
            term = self.definitions[term.position].term
        return term

    def is_condition(self, term: Term) -> bool:
        meaning = self.meaning(term)
        return isinstance(meaning, Formula) and meaning.function in CONDITION_FUNCTIONS

    def _references(self, term: Term) -> Iterator[str | Defined]:
        """The arguments and statements that a term shows."""
        for leaf in self._within(term):
            if isinstance(leaf, str) or (isinstance(leaf, Defined) and leaf.position in self._stated):
                yield leaf

    def _within(self, term: Term) -> list[Term]:
        """Its leaves, and those of the definitions that are written out in it."""
        found = _leaves(term)
        for leaf in found:
            if isinstance(leaf, Defined) and leaf.position not in self._stated:
                found += _leaves(self.definitions[leaf.position].term)
        return found

    def comments(self, term: Term, position: int | None = None) -> tuple[str, list[str]]:
        """The comment on a statement or a result, and those above it, with all that is written out in it."""
        inside = {x.position for x in self._within(term) if isinstance(x, Defined)} - self._stated
        ordered = [self.definitions[k] for k in (*sorted(inside), *([] if position is None else [position]))]
        remarks = dict.fromkeys(definition.comment for definition in ordered if definition.comment)
        return "; ".join(remarks), [text for definition in ordered for text in definition.heading]


def _leaves(term: Term) -> list[Term]:
    leaves: list[Term] = []
    pending = [term]
    while pending:
        each = pending.pop()
        if isinstance(each, Formula):
            pending += each.operands
        else:
            leaves.append(each)
    return leaves


def _depth(term: Term, of_definitions: dict[Term, int]) -> int:
    if isinstance(term, Formula):
        return 1 + max(_depth(operand, of_definitions) for operand in term.operands)
    return of_definitions.get(term, 0)


def _size(term: Term, of_definitions: dict[Term, int]) -> int:
    if isinstance(term, Formula):
        return 1 + sum(_size(operand, of_definitions) for operand in term.operands)
    return of_definitions.get(term, 0)
