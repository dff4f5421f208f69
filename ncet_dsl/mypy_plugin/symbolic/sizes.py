"""Sizes that are not definite numbers: polynomials in names, and the unknown size."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

from ncet_dsl.shapes.dims import SymbolicSize

Size: TypeAlias = "int | Symbol"
Factor: TypeAlias = "str | Quotient"
Monomial: TypeAlias = tuple[Factor, ...]

DIFFER: ContextVar[Callable[[Size, Size], bool]] = ContextVar("DIFFER")
"""Answers a shape rule that needs two sizes to be equal, one of which has names."""


class Symbol(SymbolicSize):
    """Integer arithmetic on sizes. A question that has no certain answer raises `TypeError`."""

    def __add__(self, other: Size) -> Size:
        return _combine(_add, self, other)

    def __mul__(self, other: Size) -> Size:
        return _combine(_multiply, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _combine(_divide, self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _combine(_divide, other, self)

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is not a definite number")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int | float | Symbol):
            return False
        if isinstance(self, Polynomial) and repr(self) == repr(other):
            return True
        raise TypeError(f"whether {self} equals {other} is not known")

    def __hash__(self) -> int:
        return 0  # so that sets and dictionaries ask __eq__, and do not guess


class Unknown(Symbol):
    """A size that is known only at run time."""

    def __init__(self, label: str) -> None:
        self._label = label

    def differs_from(self, other: object) -> bool:
        return False

    def __repr__(self) -> str:
        return self._label


UNKNOWN = Unknown("_")


class Polynomial(Symbol):
    """A sum of products of names and quotients, with integer coefficients."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), str(term[0]))))
        self._text = "".join(_term_text(*term) for term in self.terms.items()).removeprefix("+")

    def differs_from(self, other: object) -> bool:
        return isinstance(other, int | Polynomial) and DIFFER.get()(self, other)

    def __repr__(self) -> str:
        return self._text


@dataclass(frozen=True, eq=False)
class Quotient:
    """A floor division that does not simplify."""

    numerator: Size
    divisor: Size

    def __repr__(self) -> str:
        return f"{_grouped(self.numerator)}//{_grouped(self.divisor)}"

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


def named(name: str) -> Polynomial:
    """The size that `name` stands for."""
    return Polynomial({(name,): 1})


def substitute(size: Size, value_of: Callable[[str], Size]) -> Size:
    """`size` with each name replaced by its value."""
    if not isinstance(size, Polynomial):
        return size

    def value(factor: Factor) -> Size:
        if isinstance(factor, str):
            return value_of(factor)
        return substitute(factor.numerator, value_of) // substitute(factor.divisor, value_of)

    total: Size = 0
    for factors, coefficient in size.terms.items():
        total = total + prod(map(value, factors), start=coefficient)
    return total


def names_in(size: Size) -> set[str]:
    """The names that `size` depends on."""
    names: set[str] = set()
    for factors in size.terms if isinstance(size, Polynomial) else ():
        for factor in factors:
            if isinstance(factor, str):
                names.add(factor)
            else:
                names |= names_in(factor.numerator) | names_in(factor.divisor)
    return names


def _combine(operation: Callable[[Size, Size], Size], left: object, right: object) -> Size:
    if not isinstance(left, int | Symbol) or not isinstance(right, int | Symbol):
        raise TypeError("a symbolic size combines with integers only")
    if isinstance(left, Unknown) or isinstance(right, Unknown):
        return UNKNOWN
    return operation(left, right)


def _terms(size: Size) -> Mapping[Monomial, int]:
    return {(): size} if isinstance(size, int) else size.terms  # type: ignore[attr-defined]


def _from_terms(terms: Mapping[Monomial, int]) -> Size:
    kept = {factors: coefficient for factors, coefficient in terms.items() if coefficient}
    return Polynomial(kept) if any(kept) else kept.get((), 0)


def _add(left: Size, right: Size) -> Size:
    total = Counter(_terms(left))
    total.update(_terms(right))
    return _from_terms(total)


def _multiply(left: Size, right: Size) -> Size:
    total: Counter[Monomial] = Counter()
    for first, a in _terms(left).items():
        for second, b in _terms(right).items():
            total[tuple(sorted(first + second, key=str))] += a * b
    return _from_terms(total)


def _divide(numerator: Size, divisor: Size) -> Size:
    """Take out the terms that a one-term divisor divides: `(2*h+3)//2` is `h+1`."""
    if repr(numerator) == repr(divisor):
        return 1
    (factors, scale), *others = _terms(divisor).items()
    whole: dict[Monomial, int] = {}
    for monomial, coefficient in _terms(numerator).items():
        divides = not others and Counter(factors) <= Counter(monomial)
        if divides and (coefficient % scale == 0 or not monomial):
            whole[tuple((Counter(monomial) - Counter(factors)).elements())] = coefficient // scale
    rest = numerator - _from_terms(whole) * divisor
    return _from_terms(whole) + _quotient(rest, divisor)


def _quotient(numerator: Size, divisor: Size) -> Size:
    if isinstance(numerator, int) and (numerator == 0 or isinstance(divisor, int)):
        return numerator and numerator // divisor
    match list(_terms(numerator).items()):
        case [((Quotient() as inner,), 1)]:
            return inner.numerator // (inner.divisor * divisor)
    return Polynomial({(Quotient(numerator, divisor),): 1})


def _term_text(factors: Monomial, coefficient: int) -> str:
    alone = len(factors) == 1 and coefficient == 1
    parts = [f"({f})" if isinstance(f, Quotient) and not alone else str(f) for f in factors]
    if abs(coefficient) != 1 or not factors:
        parts.insert(0, str(abs(coefficient)))
    return ("+" if coefficient > 0 else "-") + "*".join(parts)


def _grouped(size: Size) -> str:
    text = repr(size)
    return f"({text})" if re.search(r"[+*/]|(?<!\[)-", text) else text
