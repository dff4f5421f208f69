"""The meaning of VNN-LIB's terms and formulas."""

import re
from collections.abc import Iterable
from itertools import pairwise
from math import isfinite
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.solving.formulas import MAX_CASES, AllOf, AnyOf, Formula, Rows, joined, negated
from ncet_import.vnnlib.syntax import Expression, Form, LineError

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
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
        self._blocks = 0

    def linear(self, expression: Expression, line: int) -> Linear:
        if isinstance(expression, str):
            if expression in self.columns:
                return {self.columns[expression]: 1.0}
            if _NUMBER.fullmatch(expression):
                return {_ONE: float(expression)}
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
        for other in others:
            if head == "*" and result.keys() == {_ONE}:
                result, other = other, result
            if other.keys() != {_ONE}:
                raise LineError(line, f"this {head} of variables is not linear")
            if head == "/" and other[_ONE] == 0:
                raise LineError(line, "division by zero")
            by = other[_ONE]
            result = _scaled(result, by) if head == "*" else {k: v / by for k, v in result.items()}
        return result

    def conjuncts(self, expression: Expression, line: int) -> Conjuncts:
        if expression in ("true", "false"):
            return [] if expression == "true" else [AnyOf(())]
        if isinstance(expression, str):
            raise LineError(line, f"expected a comparison, not {expression[:40]!r}")
        head, line, operands = head_of(expression), expression.line, expression[1:]
        if head in ("<=", "<", ">=", ">", "=") and len(operands) >= 2:
            return self._comparisons(head, [self.linear(part, line) for part in operands], line)
        if head == "and" and operands:
            return [found for part in operands for found in self.conjuncts(part, line)]
        if head not in ("or", "=>", "not") or not operands or (head == "not" and len(operands) > 1):
            raise LineError(
                line, f"expected and, or, not, => or a comparison with its operands: {head[:40]!r}"
            )
        parts = [self.formula(self.conjuncts(part, line), line) for part in operands]
        if head == "not":
            return [negated(parts[0])]
        return [joined(AnyOf, parts if head == "or" else [*map(negated, parts[:-1]), parts[-1]])]

    def _comparisons(self, head: str, terms: list[Linear], line: int) -> Conjuncts:
        pairs = [] if head[0] == ">" else list(pairwise(terms))
        pairs += [] if head[0] == "<" else list(pairwise(reversed(terms)))
        found: Conjuncts = []
        for small, large in pairs:
            term = _sum([small, _scaled(large, -1.0)])
            if not all(map(isfinite, term.values())):
                raise LineError(line, "a number is too large for float64")
            found.append(Comparison(term, head in ("<", ">")))
        return found

    def formula(self, conjuncts: Conjuncts, line: int) -> Formula:
        loose = [part for part in conjuncts if isinstance(part, Comparison)]
        rest = [part for part in conjuncts if not isinstance(part, Comparison)]
        self._blocks += 1
        if self._blocks > 2 * MAX_CASES:
            raise LineError(line, f"the property has more than the limit of {MAX_CASES:,} cases")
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


def _scaled(term: Linear, factor: float) -> Linear:
    return {column: value * factor for column, value in term.items()}


def _sum(terms: Iterable[Linear]) -> Linear:
    total: Linear = {}
    for term in terms:
        for column, value in term.items():
            total[column] = total.get(column, 0.0) + value
    return total
