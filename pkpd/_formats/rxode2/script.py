"""Finds the models in an R script, in the chunks of an R Markdown file, or in a file of bare statements.

The rest of a script is passed over, unless it goes on to change the model.
"""

import re
from dataclasses import dataclass, field
from pathlib import PurePath

from dosekit.errors import suggestion
from pkpd._formats.parsing import Token
from pkpd._formats.rxode2.statements import RParser
from pkpd._formats.rxode2.tokens import Scanned, scan, unescaped
from pkpd._formats.source import ModelText
from pkpd._formats.syntax import Statement

_COMPILERS = ("rxode2", "rxode", "RxODE")
_PIPES = ("%>%", "|>", "%<>%")
_ASSIGNMENTS = ("<-", "=", "<<-")
_CLOSING = {"(": ")", "{": "}", "[": "]"}

_WITH_CHUNKS = (".rmd", ".qmd")
_CHUNK_START = re.compile(r"\s*```+\s*\{?r\b", re.IGNORECASE)
_NOTES = ("description", "reference")


@dataclass
class ScriptModel:
    """One model of a script, not yet parsed."""

    name: str
    line: int
    is_function: bool
    """Whether it has the form of `ini` and `model`, and not that of a plain block."""
    blocks: dict[str, Scanned] = field(default_factory=dict)
    """Its "model" and any "ini"."""
    texts: dict[str, Token] = field(default_factory=dict)
    """What the function sets to a text outside those, such as its description."""

    def statements(self, source: ModelText, block: str) -> tuple[Statement, ...]:
        return RParser(source, self.blocks[block]).statements() if block in self.blocks else ()

    @property
    def description(self) -> str:
        return "\n".join(self.texts[name].text for name in _NOTES if name in self.texts)


def find_model(source: ModelText, name: str | None) -> ScriptModel:
    """The one that is assigned to `name`, or else the only one."""
    script = _Script(source)
    models = script.models()
    if name is not None:
        names = [model.name for model in models]
        models = [model for model in models if model.name == name]
        if not models:
            raise source.error(0, f"There is no model named {name!r:.60}. {suggestion(name, names)}")
    if len(models) > 1:
        listed = ", ".join(f"{model.name} (line {model.line})" for model in models[:20])
        distinct = len({model.name for model in models}) > 1
        advice = "Choose one with name= or --name" if distinct else "Give each a name of its own"
        raise source.error(0, f"There are several models. {advice}: {listed}.")
    script.check_unchanged(models[0].name, chosen=name is not None)
    return models[0]


def _code_of(source: ModelText) -> str:
    """With the prose of R Markdown blanked, so that lines keep their numbers."""
    if PurePath(source.name).suffix.lower() not in _WITH_CHUNKS:
        return source.text
    lines = []
    in_chunk = False
    for line in source.text.split("\n"):
        is_fence = line.lstrip().startswith("```")
        lines.append(line if in_chunk and not is_fence else "")
        if is_fence:
            in_chunk = bool(_CHUNK_START.match(line))
    return "\n".join(lines)


class _Script:
    def __init__(self, source: ModelText) -> None:
        self.source = source
        self.tokens, self.comments = scan(source, _code_of(source))
        self.words = ["" if token.kind == "text" else token.text for token in self.tokens]
        self.closing: dict[int, int] = {}
        """By the position of each opening bracket."""
        self.inside: list[int] = []
        """For each token, the position of the bracket around it, or -1."""
        self._match_brackets()

    def _match_brackets(self) -> None:
        opened = [-1]
        for position, (kind, text, line) in enumerate(self.tokens):
            self.inside.append(opened[-1])
            if kind == "symbol" and text in _CLOSING:
                opened.append(position)
            elif kind == "symbol" and text in _CLOSING.values():
                start = opened.pop()
                if start < 0:
                    raise self.source.error(line, f"This {text!r} closes nothing.")
                if _CLOSING[self.words[start]] != text:
                    raise self.source.error(
                        self.tokens[start].line, f"This {self.words[start]!r} is not closed."
                    )
                self.closing[start] = position
        if opened[-1] >= 0:
            _, text, line = self.tokens[opened[-1]]
            raise self.source.error(line, f"This {text!r} is not closed.")

    def word(self, position: int) -> str:
        """A name or a symbol, and empty for a text or past either end."""
        return self.words[position] if 0 <= position < len(self.words) else ""

    def before(self, position: int) -> int:
        """The position ahead of a function's name and of its package."""
        return position - 3 if self.word(position - 1) == "::" else position - 1

    def models(self) -> list[ScriptModel]:
        functions: dict[int, ScriptModel] = {}
        plain: list[ScriptModel] = []
        texts: dict[int, dict[str, Token]] = {}  # by the bracket around it, each name's latest text
        position = 0
        while position < len(self.tokens):
            word = self.word(position)
            around = self.inside[position]
            if self._is_block(position):
                self._add_block(functions.setdefault(around, self._function(around)), position)
                functions[around].texts = texts.setdefault(around, {})
                position = self.closing[position + 1]
            elif word in _COMPILERS and self.word(position + 1) == "(":
                plain += self._compiled(position, texts.get(around) or texts.get(-1, {}))
            elif self.tokens[position].kind == "text" and self.word(position - 1) in _ASSIGNMENTS:
                texts.setdefault(around, {})[self.word(position - 2)] = self.tokens[position]
            position += 1
        for model in functions.values():
            if "model" not in model.blocks:
                raise self.source.error(model.line, "This has an ini({}) block, but no model({}) block.")
        return sorted([*functions.values(), *plain], key=lambda model: model.line) or [self._bare(texts)]

    def _is_block(self, position: int) -> bool:
        return (
            self.words[position : position + 3] in (["ini", "(", "{"], ["model", "(", "{"])
            and self.word(self.before(position)) not in (*_PIPES, "$")
            and self.word(self.closing[position + 2] + 1) == ")"
        )

    def _add_block(self, model: ScriptModel, position: int) -> None:
        _, word, line = self.tokens[position]
        if word in model.blocks:
            raise self.source.error(line, f"This is a second {word}({{}}) block of one model.")
        model.line = model.line or line
        model.blocks[word] = self._block(position + 2)

    def _block(self, opening: int) -> Scanned:
        closing = self.closing[opening]
        lines = range(self.tokens[opening].line, self.tokens[closing].line + 1)
        comments = {line: self.comments[line] for line in lines if line in self.comments}
        return Scanned(self.tokens[opening + 1 : closing], comments)

    def _function(self, body: int) -> ScriptModel:
        """One whose body opens here, as in `name <- function() {`."""
        start = self.inside[body - 1] - 1 if self.word(body - 1) == ")" else body
        return ScriptModel(self._name_at(start), 0, is_function=True)

    def _name_at(self, position: int) -> str:
        """That to which the expression at this position is assigned, even by way of a call on it."""
        sign = self.before(position)
        if self.word(sign) == "(":
            sign = self.before(sign - 1)
        named = self.word(sign) in _ASSIGNMENTS and self.word(sign - 1)
        return named or PurePath(self.source.name).stem

    def _compiled(self, position: int, texts: dict[str, Token]) -> list[ScriptModel]:
        """The plain model in a call of rxode2(), if it holds one or names a text."""
        start = position + 2
        if self.words[start : start + 2] == ["model", "="]:
            start += 2
        is_whole = self.word(start + 1) in (")", ",")
        if self.word(start) == "{":
            code = self._block(start)
        elif is_whole and (text := texts.get(self.word(start), self.tokens[start])).kind == "text":
            code = scan(self.source, unescaped(text.text), text.line)
        else:
            return []
        return [ScriptModel(self._name_at(position), self.tokens[position].line, False, {"model": code})]

    def _bare(self, texts: dict[int, dict[str, Token]]) -> ScriptModel:
        """A file that is the model's statements, or that sets one name to them as a text."""
        name = PurePath(self.source.name).stem
        if not self.tokens or {"function", "library", "$"}.intersection(self.words):
            raise self.source.error(
                0, "There is no model here: no function with a model({}) block, and no rxode2({}) block."
            )
        if len(self.tokens) == 3 and -1 in texts:
            [(name, text)] = texts[-1].items()
            return ScriptModel(name, 1, False, {"model": scan(self.source, unescaped(text.text), text.line)})
        return ScriptModel(name, 1, False, {"model": Scanned(self.tokens, self.comments)})

    def check_unchanged(self, name: str, chosen: bool) -> None:
        """Refuse a script that edits a model, unless the user has `chosen` one that stays as it is."""
        edits = [position for position in range(len(self.words)) if self._is_edit(position, name)]
        if not edits:
            return
        in_place = any(self._is_set_again(position, name) for position in range(len(self.words)))
        if in_place or not chosen:
            _, word, line = self.tokens[edits[0]]
            advice = "Write the changes into the model's own blocks."
            if not in_place:
                advice += f" To read {name} without them, give name={name!r}."
            raise self.source.unsupported(line, f"Editing a model with {word}()", advice)

    def _is_edit(self, position: int, name: str) -> bool:
        """Whether ini() or model() is piped into here, or takes the model as its argument."""
        if self.word(position) not in ("ini", "model") or self.word(position + 1) != "(":
            return False
        return self.word(self.before(position)) in _PIPES or self.word(position + 2) == name

    def _is_set_again(self, position: int, name: str) -> bool:
        """Whether this is `name <- name %>%`, `name <- ini(name`, `name %<>%` or `ini(name) <-`."""
        if self.word(position) != name:
            return False
        sign, first, second, third = (self.word(position + k) for k in range(1, 5))
        from_itself = first == name or (first in ("ini", "model") and (second, third) == ("(", name))
        return (sign in _ASSIGNMENTS and from_itself) or sign == "%<>%" or (sign, first) == (")", "<-")
