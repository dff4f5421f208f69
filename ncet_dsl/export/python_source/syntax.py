"""Python expressions as trees, which can be compared and rewritten before they become text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

Path: TypeAlias = tuple[str, ...]
"""A dotted name, split."""

COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(1, 6)
"""How tightly each kind of expression binds."""
_BINDING = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "//": PRODUCT, "@": PRODUCT}


@dataclass(frozen=True)
class Expr:
    """An expression."""


@dataclass(frozen=True)
class Code(Expr):
    """Text that is written as it is. The user's text gets here only through `names`."""

    text: str


@dataclass(frozen=True)
class Number(Expr):
    """A literal that may become an argument of a class, which `role` then names."""

    text: str
    role: str


@dataclass(frozen=True)
class Value(Expr):
    """A computed value, before it has a variable."""

    name: str


@dataclass(frozen=True)
class Member(Expr):
    """A layer, module or parameter, before it has an attribute."""

    path: Path
    is_parameter: bool = False


@dataclass(frozen=True)
class Compound(Expr):
    parts: tuple[Expr, ...]


@dataclass(frozen=True)
class Call(Compound):
    """The first part, called with the others."""


@dataclass(frozen=True)
class Listing(Compound):
    """Parts with commas between them."""

    brackets: str = "()"


@dataclass(frozen=True)
class Keyword(Compound):
    """`name=part` in a call, which is left out if it reads as `default`."""

    name: str
    default: str | None = None


@dataclass(frozen=True)
class Template(Compound):
    """Text with a `{}` for each part. A part that binds less than `needs` says gets parentheses."""

    text: str
    binding: int = ATOM
    needs: tuple[int, ...] = ()


def call(function: str | Expr, *arguments: Expr) -> Call:
    return Call((Code(function) if isinstance(function, str) else function, *arguments))


def template(text: str, *parts: Expr) -> Template:
    return Template(parts, text)


def suffixed(base: Expr, text: str, *parts: Expr) -> Template:
    """`base`, followed by an index or a method's call."""
    return Template((base, *parts), "{}" + text, ATOM, (ATOM,))


def infix(left: Expr, symbol: str, right: Expr) -> Template:
    binding = _BINDING.get(symbol, COMPARISON)
    is_chained = binding == COMPARISON
    return Template(
        (left, right), f"{{}} {symbol} {{}}", binding, (binding + is_chained, binding + 1)
    )


def leaves(expr: Expr) -> Iterator[Expr]:
    """The parts that have no parts, from left to right."""
    if isinstance(expr, Compound):
        for part in expr.parts:
            yield from leaves(part)
    else:
        yield expr


def rewritten(expr: Expr, rewrite: Callable[[Expr], Expr]) -> Expr:
    """`expr` with each leaf rewritten, from left to right."""
    if isinstance(expr, Compound):
        return replace(expr, parts=tuple(rewritten(part, rewrite) for part in expr.parts))
    return rewrite(expr)
