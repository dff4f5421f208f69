"""S-expressions with line numbers."""

import re
from collections.abc import Iterator
from typing import TypeAlias

MAX_DEPTH = 200
MAX_TOKENS = 20_000_000

_TOO_LONG = f"the file is over the limit of {MAX_TOKENS:,} tokens"
_TOKEN = re.compile(r"[()]|[^\s();]+|\n\s*|;[^\n]*")


class LineError(Exception):
    """What is wrong, and on which line; the reader adds the file."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"{line}: {reason}")


class Form(list["Expression"]):
    """A parenthesised list, and the line that it opens on."""

    __slots__ = ("line",)
    line: int


Expression: TypeAlias = Form | str


def commands(text: str) -> Iterator[Form]:
    """The top-level forms of `text`, one at a time."""
    open_forms: list[Form] = []
    line = 1
    if 2 * text.count("(") > MAX_TOKENS:  # known at once, without building millions of lists
        raise LineError(line, _TOO_LONG)
    for count, match in enumerate(_TOKEN.finditer(text)):
        token = match[0]
        if count > MAX_TOKENS:
            raise LineError(line, _TOO_LONG)
        if token == "(":
            if len(open_forms) == MAX_DEPTH:
                raise LineError(line, f"parentheses nest deeper than the limit of {MAX_DEPTH}")
            open_forms.append(Form())
            open_forms[-1].line = line
        elif token[0] == "\n":
            line += token.count("\n")
        elif token[0] == ";":
            continue
        elif not open_forms:
            raise LineError(line, f"expected '(' but found {token[:40]!r}")
        elif token != ")":
            open_forms[-1].append(token)
        elif len(open_forms) == 1:
            yield open_forms.pop()
        else:
            open_forms[-2].append(open_forms[-1])
            open_forms.pop()
    if open_forms:
        raise LineError(open_forms[0].line, "this '(' is never closed")
