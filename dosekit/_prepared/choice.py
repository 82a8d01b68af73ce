"""A prepared problem that is several, among which each member's own inputs choose."""

import math
from abc import abstractmethod
from typing import NamedTuple

from dosekit import _compiler as compiler
from dosekit._engine.answers import Answerer
from dosekit._engine.system import CData
from dosekit._native import ffi, lib
from dosekit._prepared.contract import NativeEntry, PreparedProblem
from dosekit._prepared.native import NativeCallable, address_of
from dosekit._runtime.parallel import VECTOR_WIDTH


class Choice(NamedTuple):
    """As in `dk_choice`."""

    rule: compiler.Trace
    """From the inputs ("p", j), the number of an option, or a negative one to refuse them."""
    hidden: int
    limit: float
    fallback: int


class ChoiceProblem(PreparedProblem):
    """An option is compiled when a member first needs it; that of the `defaults`, at once."""

    choice: Choice

    @abstractmethod
    def option(self, number: int) -> PreparedProblem:
        """It has the same inputs. Its values start with the hidden ones."""

    def entry(self, derivatives: bool) -> NativeEntry:
        options = _NativeChoice(self, derivatives)
        point = {("p", j): value for j, value in enumerate(self.defaults.tolist())}
        (usual,) = compiler.evaluate(self.choice.rule, point)
        native = options.compiled(int(usual))
        options.c.options[int(usual)] = native.c
        function = address_of(ffi.addressof(lib, "dk_choice_entry"))
        return NativeEntry(function, address_of(options.c), options, native.cost)


class _NativeChoice(Answerer):
    """A `dk_choice`, with all that it points to."""

    def __init__(self, problem: ChoiceProblem, derivatives: bool) -> None:
        self._problem = problem
        self._derivatives = derivatives
        self._options: dict[int, NativeCallable] = {}
        rule, hidden, limit, fallback = problem.choice
        inputs = len(problem.inputs)
        self._library = compiler.load((rule.key, inputs), VECTOR_WIDTH, _plan, rule, inputs)

        c = self.c = ffi.new("dk_choice *", {"hidden": hidden, "limit": limit, "fallback": fallback})
        c.choose = ffi.cast("dk_kernel", self._library.addresses["choose"])
        c.width = VECTOR_WIDTH
        c.number_count = len(rule.captured)
        c.numbers = self._numbers = ffi.new("double[]", rule.captured)
        c.inputs = inputs
        c.values = math.prod(problem.shape)
        self.take_questions(c.python)

    def compiled(self, number: int) -> NativeCallable:
        native = NativeCallable(self._problem.option(number), self._derivatives)
        return self._options.setdefault(number, native)  # another thread may have been first

    def answer(self, question: int, argument: int) -> CData:
        return self.compiled(argument).c


def _plan(rule: compiler.Trace, inputs: int) -> compiler.Plan:
    graph = compiler.Graph()
    plan = compiler.Plan(graph)
    numbers = [graph.input("captured", k) for k in range(len(rule.captured))]
    plan.read_in([*(graph.input("p", j) for j in range(inputs)), *numbers])
    plan.kernel("choose", graph.replay(rule))
    return plan
