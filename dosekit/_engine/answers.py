"""How the C of `csrc/prepared` reaches Python, for the little that it cannot do itself."""

from abc import ABC, abstractmethod

from dosekit._engine.system import CData
from dosekit._native import ffi, lib
from dosekit._runtime import parallel


class Answerer(ABC):
    """The owner of a `dk_python`."""

    def take_questions(self, python: CData) -> None:
        """Fill in a `dk_python`, which is valid for as long as this object lives."""
        python.owner = self._handle = ffi.new_handle(self)
        python.ask = lib.dk_python_answer

    @abstractmethod
    def answer(self, question: int, argument: int) -> CData:
        """A pointer that stays valid. What this raises abandons the run, and its caller raises it."""


@ffi.def_extern("dk_python_answer", onerror=parallel.keep_error)
def _answer(owner: CData, question: int, argument: int) -> CData:
    return ffi.from_handle(owner).answer(question, argument)
