"""The meaning of VNN-LIB's terms and formulas."""

import re
from collections.abc import Iterable
from itertools import chain, islice, pairwise
from math import isfinite, prod
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.properties.formulas import MAX_CASES, AllOf, AnyOf, Formula, Rows, joined
from ncet_import.vnnlib.syntax import Expression, Form, LineError

MAX_COMPARISONS = 2_000_000

_NUMBER = re.compile(r"[+-]?(\d++(\.\d*+)?|\.\d++)([eE][+-]?\d++)?", re.ASCII)
_TOO_MANY = f"the property has more than the limit of {MAX_CASES:,} cases"
_ONE = -1
"""The column of a linear term's constant."""

Linear: TypeAlias = dict[int, float]


class Comparison(NamedTuple):
    """`term <= 0`, or `term < 0`."""

    term: Linear
    strict: bool


Conjuncts: TypeAlias = list[Comparison | Formula]
"""Comparisons stay loose for as long as possible, so that many of them make one matrix."""


class Reading:
    """Reads expressions over the variables declared so far."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.columns: dict[str, int] = {}
        self._blocks = self._comparisons = 0

    def linear(self, expression: Expression, line: int) -> Linear:
        if isinstance(expression, str):
            if expression in self.columns:
                return {self.columns[expression]: 1.0}
            if _NUMBER.fullmatch(expression):
                return {_ONE: _finite(float(expression), line)}
            raise LineError(line, f"{expression[:40]!r} is not a number or a declared variable")
        head, line = head_of(expression), expression.line
        if len(expression) == 1 and head not in ("+", "-", "*", "/"):
            return self.linear(head, line)  # people write (-1.0) too
        if head not in ("+", "-", "*", "/") or len(expression) < (3 if head in "*/" else 2):
            raise LineError(line, f"expected +, -, * or / with its operands, not {head[:40]!r}")
        result, *others = (self.linear(part, line) for part in expression[1:])
        if head in "+-":
            if head == "-" and not others:
                return _scaled(result, -1.0)
            return _sum([result, *(others if head == "+" else (_scaled(o, -1.0) for o in others))])
        return _product(result, others, line) if head == "*" else _quotient(result, others, line)

    def conjuncts(self, expression: Expression, line: int, *, holds: bool = True) -> Conjuncts:
        """What must all be true for the expression to hold, or else to fail."""
        if expression in ("true", "false"):
            return [] if (expression == "true") == holds else [AnyOf(())]
        if isinstance(expression, str):
            raise LineError(line, f"expected a comparison, not {expression[:40]!r}")
        head, line, operands = head_of(expression), expression.line, expression[1:]
        if head in ("<=", "<", ">=", ">", "=") and len(operands) >= 2:
            self._comparisons += (len(operands) - 1) * (2 if head == "=" else 1)
            if self._comparisons > MAX_COMPARISONS:
                raise LineError(line, f"there are over {MAX_COMPARISONS:,} comparisons, the limit")
            found = _comparisons(head, [self.linear(part, line) for part in operands], line)
            if holds:
                return list(found)
            return self._any(([Comparison(_scaled(t, -1.0), not s)] for t, s in found), line)
        if head == "not" and len(operands) == 1:
            return self.conjuncts(operands[0], line, holds=not holds)
        if head not in ("and", "or", "=>") or len(operands) < (2 if head == "=>" else 1):
            raise LineError(
                line, f"expected and, or, not, => or a comparison with its operands: {head[:40]!r}"
            )
        premises = len(operands) - 1 if head == "=>" else 0
        parts = (
            self.conjuncts(part, line, holds=holds != (position < premises))
            for position, part in enumerate(operands)
        )
        is_conjunction = (head == "and") == holds
        return list(chain.from_iterable(parts)) if is_conjunction else self._any(parts, line)

    def _any(self, choices: Iterable[Conjuncts], line: int) -> Conjuncts:
        listed = list(islice(choices, MAX_CASES + 1))
        if len(listed) > MAX_CASES:
            raise LineError(line, _TOO_MANY)
        if len(listed) == 1:
            return listed[0]
        return [joined(AnyOf, (self.formula(choice, line) for choice in listed))]

    def formula(self, conjuncts: Conjuncts, line: int) -> Formula:
        loose = [part for part in conjuncts if isinstance(part, Comparison)]
        rest = [part for part in conjuncts if not isinstance(part, Comparison)]
        self._blocks += 1
        if self._blocks > 2 * MAX_CASES:
            raise LineError(line, _TOO_MANY)
        return joined(AllOf, [self._rows(loose), *rest] if loose else rest)

    def _rows(self, comparisons: list[Comparison]) -> Rows:
        columns, values, starts = [], [], [0]
        for comparison in comparisons:
            for column, value in comparison.term.items():
                if column != _ONE and value:
                    columns.append(column)
                    values.append(value)
            starts.append(len(columns))
        matrix = csr_array(
            (
                np.array(values, dtype=np.float64),
                np.array(columns, dtype=np.intp),
                np.array(starts),
            ),
            shape=(len(comparisons), self.width),
        )
        limit = np.array([-comparison.term.get(_ONE, 0.0) for comparison in comparisons])
        return Rows(matrix, limit, np.array([comparison.strict for comparison in comparisons]))


def head_of(form: Form) -> str:
    """The word that a form starts with."""
    if not form or not isinstance(form[0], str):
        raise LineError(form.line, "expected a word after '('")
    return form[0]


def _finite(number: float, line: int) -> float:
    if not isfinite(number):
        raise LineError(line, "a number is too large for float64")
    return number


def _comparisons(head: str, terms: list[Linear], line: int) -> list[Comparison]:
    pairs = [] if head[0] == ">" else list(pairwise(terms))
    pairs += [] if head[0] == "<" else list(pairwise(reversed(terms)))
    found = []
    for small, large in pairs:
        term = dict(small)
        for column, value in large.items():
            term[column] = term.get(column, 0.0) - value
        for value in term.values():
            _finite(value, line)
        found.append(Comparison(term, head in ("<", ">")))
    return found


def _product(first: Linear, others: list[Linear], line: int) -> Linear:
    *constants, term = sorted([first, *others], key=lambda factor: factor.keys() != {_ONE})
    return _scaled(term, _constant_product(constants, line))


def _quotient(first: Linear, others: list[Linear], line: int) -> Linear:
    divisor = _constant_product(others, line)
    if divisor == 0:
        raise LineError(line, "division by zero")
    return {column: value / divisor for column, value in first.items()}


def _constant_product(factors: list[Linear], line: int) -> float:
    if any(factor.keys() != {_ONE} for factor in factors):
        raise LineError(line, "a product or quotient of variables is not linear")
    return _finite(prod(factor[_ONE] for factor in factors), line)


def _scaled(term: Linear, factor: float) -> Linear:
    return {column: value * factor for column, value in term.items()}


def _sum(terms: Iterable[Linear]) -> Linear:
    total: Linear = {}
    for term in terms:
        for column, value in term.items():
            total[column] = total.get(column, 0.0) + value
    return total
