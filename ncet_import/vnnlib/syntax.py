"""S-expressions with line numbers."""

import re
from collections.abc import Iterator
from typing import TypeAlias

MAX_DEPTH = 200
MAX_TOKENS = 20_000_000

_TOO_LONG = f"the file is over the limit of {MAX_TOKENS:,} tokens"
# A short list of words is one match, which halves the time that a large file takes.
_TOKEN = re.compile(r"\([^();\n]{0,200}+\)|[()]|[^\s();]+|\n\s*|;[^\n]*")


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
    line, tokens = 1, 0
    if 2 * text.count("(") > MAX_TOKENS:  # known at once, without building millions of lists
        raise LineError(line, _TOO_LONG)
    for match in _TOKEN.finditer(text):
        token = match[0]
        tokens += 1
        if tokens > MAX_TOKENS:
            raise LineError(line, _TOO_LONG)
        if token[0] == "(":
            if len(open_forms) == MAX_DEPTH:
                raise LineError(line, f"parentheses nest deeper than the limit of {MAX_DEPTH}")
            form = Form(token[1:-1].split())
            form.line = line
            open_forms.append(form)
            tokens += len(form)
        elif token[0] in "\n;":
            line += token.count("\n")
            continue
        elif not open_forms:
            raise LineError(line, f"expected '(' but found {token[:40]!r}")
        elif token != ")":
            open_forms[-1].append(token)
        if token[-1] == ")":
            closed = open_forms.pop()
            if open_forms:
                open_forms[-1].append(closed)
            else:
                yield closed
    if open_forms:
        raise LineError(open_forms[0].line, "this '(' is never closed")
