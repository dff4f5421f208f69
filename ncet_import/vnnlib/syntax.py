"""S-expressions with line numbers.

Nearly all of a large file is bounds on single variables. A stretch of them is matched whole, as a
`Run`, and is read in bulk. Any run can also be read form by form, which is how errors get a line.
"""

import re
from collections.abc import Iterator
from typing import Self, TypeAlias

MAX_DEPTH = 200
MAX_PARENTHESES = 15_000_000
MAX_TOKENS = 20_000_000
"""Outside runs."""

# Only single characters repeat possessively: before Python 3.11.5, groups that do can mismatch.
UNSIGNED = r"(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][+-]?\d++)?"
VARIABLE = r"[A-Za-z]\w*+(?:\[[\d, ]*+\])?"

_NUMBER = rf"(?:[+-]?{UNSIGNED}|\(-\s*+{UNSIGNED}\s*+\))"
_SIDES = rf"(?:{VARIABLE}\s++{_NUMBER}|{_NUMBER}\s++{VARIABLE}(?:\s++{_NUMBER})?)"
_BOUND = rf"(?>\(\s*+[<>=]=?\s++{_SIDES}\s*+\))"
_GAP = r"\s*+(?:;[^\n]*+\s*+){0,16}"
_COMMAND = (
    rf"\(\s*+(?:assert\s*+(?:{_BOUND}|\(\s*+and(?:\s*+{_BOUND}){{1,16}}\s*+\))"
    r"|declare-(?:const\s++\w++|fun\s++\w++\s*+\(\))\s++(?:Real|Int))\s*+\)"
)
# Shorter runs are not worth their arrays, and longer ones would take much memory to read.
_RUNS = "|".join(
    rf"(?P<{name}>(?a:(?>{item}{_GAP})){{8,4096}})"
    for name, item in (("commands", _COMMAND), ("bounds", _BOUND))
)
_TOKENS = "|".join(
    (
        r'\([^();\n"\[]{0,200}+\)',  # a short list of words is one match, to save time
        r'[^\s();"\[]++(?:\s*+\[[^\[\]();]*+\])?',  # a word, with its indices or its shape
        r'\n\s*|;[^\n]*|"[^"\n]*"|\S',
    )
)
_PLAIN, _WITH_RUNS = re.compile(_TOKENS), re.compile(f"{_RUNS}|{_TOKENS}")


class LineError(Exception):
    """What is wrong, and on which line; the reader adds the file."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"{line}: {reason}")


class Form(list["Expression"]):
    """A parenthesised list, and the line that it opens on."""

    __slots__ = ("line",)
    line: int

    def at(self, line: int) -> Self:
        """This form, placed on a line."""
        self.line = line
        return self

    @property
    def head(self) -> str:
        """The word that the form starts with."""
        if not self or not isinstance(self[0], str):
            raise LineError(self.line, "expected a word after '('")
        return self[0]


class Run(Form):
    """Unread text: either simple declarations and assertions, or bounds within an `and`."""

    __slots__ = ("text",)
    text: str

    def forms(self) -> Iterator[Form]:
        """The run, read form by form."""
        return _forms(_PLAIN, self.text, self.line)


Expression: TypeAlias = Form | str


def commands(text: str) -> Iterator[Form]:
    """The top-level forms and runs of `text`, one at a time."""
    if text.count("(") > MAX_PARENTHESES:
        raise LineError(1, f"the file is over the limit of {MAX_PARENTHESES:,} parentheses")
    return _forms(_WITH_RUNS, text, 1)


def _forms(pattern: re.Pattern[str], text: str, line: int) -> Iterator[Form]:
    top = Form()
    open_forms, tokens = [top], 0
    for match in pattern.finditer(text):
        token, inner = match[0], open_forms[-1]
        if match.lastgroup:
            run = Run().at(line)
            run.text = token
            fits = inner is top if match.lastgroup == "commands" else inner[:1] == ["and"]
            inner.extend([run] if fits else run.forms())
            tokens += 1 if fits else 4 * token.count("(")
        elif token[0] == "(":
            if len(open_forms) > MAX_DEPTH:
                raise LineError(line, f"parentheses nest deeper than the limit of {MAX_DEPTH}")
            form = Form(token[1:-1].split()).at(line)
            inner.append(form)
            if token == "(":
                open_forms.append(form)
            tokens += 1 + len(form)
        elif token[0] not in "\n;":
            if inner is top:
                raise LineError(line, f"expected '(' but found {token[:40]!r}")
            if token == ")":
                open_forms.pop()
            else:
                inner.append(token)
            tokens += 1
        if tokens > MAX_TOKENS:
            raise LineError(line, f"the file is over the limit of {MAX_TOKENS:,} tokens")
        line += token.count("\n")
        if top and len(open_forms) == 1:
            yield from (form for form in top if isinstance(form, Form))
            top.clear()
    if len(open_forms) > 1:
        raise LineError(open_forms[1].line, "this '(' is never closed")
