"""R's tokens. A model usually lies in a script, whose code must be told from its texts and comments."""

import re
from typing import NamedTuple

from pkpd._formats.parsing import Token
from pkpd._formats.source import ModelText

MAX_TOKENS = 200_000
"""The manual states this limit. It keeps any file to a few seconds."""

_TOKEN = re.compile(
    r"""
      (?P<space>\s+)
    | \#+'?(?P<comment>.*)
    | [rR](?P<quote>["'])(?P<dashes>-*)[(\[{](?P<raw>(?s:.*?))(?:[)\]}](?P=dashes)(?P=quote)|\Z)
    | "(?P<double>(?:[^"\\]|\\(?s:.))*+)"
    | '(?P<single>(?:[^'\\]|\\(?s:.))*+)'
    | `(?P<quoted>[^`\n]+)`
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)L?
    | (?P<name>(?:[^\W\d]|\.)[\w.]*)
    | (?P<symbol><<-|<-|->|<=|>=|==|!=|&&|\|\||\|>|\*\*|:::?|%[^%\s]{0,20}%|.)
    """,
    re.VERBOSE,
)


class Scanned(NamedTuple):
    tokens: list[Token]
    """Without the ends of lines, which rxode2 passes over."""
    comments: dict[int, str]
    """By line."""


def scan(source: ModelText, text: str, line: int = 1) -> Scanned:
    """`text` is a part of the source that starts on this line."""
    tokens = []
    comments = {}
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup
        written = match[kind or 0]
        if kind == "comment":
            comments[line] = written.strip().rstrip("#").rstrip()
        elif kind in ("raw", "double", "single"):
            tokens.append(Token("text", written, line))
        elif kind in ("name", "quoted"):
            tokens.append(Token("name", written, line))
        elif kind == "number":
            tokens.append(Token("number", written, line))
        elif written in ("'", '"'):
            raise source.error(line, "This quotation never ends.")
        elif kind == "symbol":
            tokens.append(Token("symbol", written, line))
        if len(tokens) + len(comments) > MAX_TOKENS:
            raise source.error(0, f"There are more than {MAX_TOKENS:,} names, numbers, signs and comments.")
        line += match[0].count("\n")
    return Scanned(tokens, comments)


def unescaped(text: str) -> str:
    """The code that a text holds. Its lines stay as they are in the file."""
    return re.sub(r"\\(.)", lambda match: {"n": " ", "t": " "}.get(match[1], match[1]), text)
