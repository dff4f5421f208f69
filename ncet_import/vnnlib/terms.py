"""The meaning of VNN-LIB's arithmetic terms."""

import re
from collections.abc import Iterable, Mapping
from math import isfinite, prod
from typing import TypeAlias

from ncet_import.vnnlib.syntax import UNSIGNED, Expression, LineError

MAX_PRODUCTS = 100_000
ONE = -1
"""The column of a linear term's constant."""

_NUMBER = re.compile(rf"[+-]?{UNSIGNED}", re.ASCII)
_OPERATORS = ("+", "-", "*", "/")

Linear: TypeAlias = dict[int, float]
Factor: TypeAlias = tuple[tuple[int, float], ...]
"""The sorted items of a linear term."""
Product: TypeAlias = tuple[Factor, Factor]


class UnknownVariableError(KeyError):
    """A lookup's own reason why a word is no variable."""


class Terms:
    """Reads terms as linear in the variables, and in new columns that stand for products.

    Attributes:
        products: The column of each product. Its factors use only earlier columns.
    """

    def __init__(self, columns: Mapping[str, int], width: int, *, allow_products: bool) -> None:
        self.columns, self._variables, self._allow_products = columns, width, allow_products
        self.products: dict[Product, int] = {}

    @property
    def width(self) -> int:
        """The number of columns so far."""
        return self._variables + len(self.products)

    def linear(self, expression: Expression, line: int) -> Linear:
        if isinstance(expression, str):
            return self._word(expression, line)
        head, line = expression.head, expression.line
        if len(expression) == 1 and head not in _OPERATORS:
            return self._word(head, line)  # people write (-1.0) too
        if head not in _OPERATORS or len(expression) < (3 if head in "*/" else 2):
            raise LineError(line, f"expected +, -, * or / with its operands, not {head[:40]!r}")
        first, *others = (self.linear(part, line) for part in expression[1:])
        if head == "*":
            return self._product([first, *others], line)
        if head == "/":
            return _quotient(first, others, line)
        if head == "-" and not others:
            return scaled(first, -1.0)
        return _sum([first, *(others if head == "+" else (scaled(o, -1.0) for o in others))])

    def _word(self, word: str, line: int) -> Linear:
        if _NUMBER.fullmatch(word):
            return {ONE: finite(float(word), line)}
        try:
            return {self.columns[word]: 1.0}
        except UnknownVariableError as error:
            raise LineError(line, error.args[0]) from None
        except KeyError:
            raise LineError(line, f"{word[:40]!r} is not a number or a declared variable") from None

    def _product(self, factors: list[Linear], line: int) -> Linear:
        # Coefficients move to the front and equal factors meet, so that squares are seen as such.
        scale = finite(prod(v for f in factors if len(f) == 1 for v in f.values()), line)
        varying: list[Factor] = sorted(
            tuple(sorted(factor.items())) if len(factor) > 1 else ((min(factor), 1.0),)
            for factor in factors
            if factor.keys() != {ONE}
        )
        if len(varying) > 1 and not self._allow_products:
            raise LineError(line, "a product of variables is not linear, so it needs VNN-LIB 2")
        result, *others = varying or [((ONE, 1.0),)]
        for other in others:
            for _, value in (*result, *other):
                finite(value, line)
            result = ((self.products.setdefault((result, other), self.width), 1.0),)
            if len(self.products) > MAX_PRODUCTS:
                raise LineError(line, f"there are over {MAX_PRODUCTS:,} products, the limit")
        return scaled(dict(result), scale)


def finite(number: float, line: int) -> float:
    """The number, unless it has overflowed."""
    if not isfinite(number):
        raise LineError(line, "a number is too large for float64")
    return number


def scaled(term: Linear, factor: float) -> Linear:
    """The term times a number."""
    return {column: value * factor for column, value in term.items()}


def _quotient(first: Linear, others: list[Linear], line: int) -> Linear:
    if any(other.keys() != {ONE} for other in others):
        raise LineError(line, "a quotient of variables is not linear, and VNN-LIB has none")
    divisor = finite(prod(other[ONE] for other in others), line)
    if divisor == 0:
        raise LineError(line, "division by zero")
    return {column: value / divisor for column, value in first.items()}


def _sum(terms: Iterable[Linear]) -> Linear:
    total: Linear = {}
    for term in terms:
        for column, value in term.items():
            total[column] = total.get(column, 0.0) + value
    return total
