"""Expressions as lines of text that fit the page."""

import textwrap
from itertools import groupby

from ncet_dsl.export.python_source.syntax import (
    ATOM,
    Call,
    Code,
    Compound,
    Expr,
    Keyword,
    Listing,
    Number,
    Template,
    template,
)

WIDTH = 100
INDENT = "    "
_LEAST_REPEATS = 3


def flat(expr: Expr) -> str:
    """The expression on one line."""
    if isinstance(expr, Code | Number):
        return expr.text
    if isinstance(expr, Call | Listing):
        opening, items, closing = _bracketed(expr)
        comma = "," if isinstance(expr, Listing) and opening == "(" and len(items) == 1 else ""
        return opening + ", ".join(map(flat, items)) + comma + closing
    pieces, parts = _pieces(expr)
    return (
        "".join(piece + flat(part) for piece, part in zip(pieces, parts, strict=False)) + pieces[-1]
    )


def wrapped(expr: Expr, indent: str = "", before: str = "", after: str = "") -> list[str]:
    """The expression between two texts, broken within its brackets if it is too long."""
    line = indent + before + flat(expr) + after
    if len(line) <= WIDTH or not _has_brackets(expr):
        return [line]
    if isinstance(expr, Call | Listing):
        opening, items, closing = _bracketed(expr)
        inner, texts = indent + INDENT, [flat(item) for item in items]
        if len(inner + ", ".join(texts)) <= WIDTH and isinstance(expr, Call):
            lines = [inner + ", ".join(texts)]
        elif all(isinstance(item, Code) and item.text.lstrip("-")[:1].isdigit() for item in items):
            numbers = textwrap.wrap(
                ", ".join(texts) + ",", WIDTH - len(inner), break_on_hyphens=False
            )
            lines = [inner + text for text in numbers]
        else:
            lines = [text for item in items for text in wrapped(item, inner, after=",")]
        return [indent + before + opening, *lines, indent + closing + after]
    pieces, parts = _pieces(expr)
    texts = [flat(part) for part in parts]
    longest = max(range(len(parts)), key=lambda k: _has_brackets(parts[k]) * len(texts[k]))
    left = zip(pieces[:longest], texts[:longest], strict=True)
    right = zip(texts[longest + 1 :], pieces[longest + 2 :], strict=True)
    before += "".join(map("".join, left)) + pieces[longest]
    after = pieces[longest + 1] + "".join(map("".join, right)) + after
    return wrapped(parts[longest], indent, before, after)


def _has_brackets(expr: Expr) -> bool:
    if isinstance(expr, Call | Listing):
        return bool(_bracketed(expr)[1])
    return isinstance(expr, Compound) and any(map(_has_brackets, expr.parts))


def _bracketed(expr: Call | Listing) -> tuple[str, list[Expr], str]:
    """The text that opens the brackets, what they hold, and the text that closes them."""
    if isinstance(expr, Call):
        function, *items = expr.parts
        items = [k for k in items if not (isinstance(k, Keyword) and flat(k.parts[0]) == k.default)]
        is_sequence = flat(function) == "Sequential"
        return flat(function) + "(", _with_repeats(items) if is_sequence else items, ")"
    items = list(expr.parts)
    if expr.brackets == "[]" and all(isinstance(item, Call) and _is_class(item) for item in items):
        items = _with_repeats(items)
        if len(items) == 1 < len(expr.parts):
            return flat(items[0])[1:], [], ""
    return expr.brackets[0], items, expr.brackets[1]


def _is_class(call: Call) -> bool:
    return flat(call.parts[0]).rpartition(".")[2][:1].isupper()


def _with_repeats(items: list[Expr]) -> list[Expr]:
    """The items, with a starred comprehension for each run of equal ones."""
    result: list[Expr] = []
    for _, equal in groupby(items, flat):
        run = list(equal)
        many = template(f"*[{{}} for _ in range({len(run)})]", run[0])
        result += [many] if len(run) >= _LEAST_REPEATS else run
    return result


def _pieces(expr: Expr) -> tuple[list[str], tuple[Expr, ...]]:
    """The texts before, between and after the parts, with the parentheses that they need."""
    if isinstance(expr, Keyword):
        return [f"{expr.name}=", ""], expr.parts
    assert isinstance(expr, Template), f"{expr} has no name yet"
    pieces = expr.text.split("{}")
    for k, (part, needed) in enumerate(zip(expr.parts, expr.needs, strict=False)):
        if (part.binding if isinstance(part, Template) else ATOM) < needed:
            pieces[k], pieces[k + 1] = pieces[k] + "(", ")" + pieces[k + 1]
    return pieces, expr.parts
