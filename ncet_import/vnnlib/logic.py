"""The meaning of VNN-LIB's comparisons and connectives."""

from collections.abc import Iterable
from itertools import chain, islice, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.properties.formulas import MAX_CASES, AllOf, AnyOf, Formula, Rows, joined
from ncet_import.vnnlib.runs import SimpleBounds, bounds_in
from ncet_import.vnnlib.syntax import Expression, Form, LineError, Run
from ncet_import.vnnlib.terms import ONE, Linear, Terms, finite, scaled

MAX_COMPARISONS = 2_000_000
"""Outside runs."""

_COMPARISONS = ("<=", "<", ">=", ">", "=", "==", "!=")
_TOO_MANY = f"the property has more than the limit of {MAX_CASES:,} cases"


class Comparison(NamedTuple):
    """`term <= 0`, or `term < 0`."""

    term: Linear
    strict: bool


Conjuncts: TypeAlias = list[Comparison | SimpleBounds | Formula]
"""Comparisons stay loose for as long as possible, so that many of them make one matrix."""


class Logic:
    """Reads formulas. Their matrices are as wide as `terms` was when each was read."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._blocks = self._comparisons = 0

    def conjuncts(self, expression: Expression, line: int, *, holds: bool = True) -> Conjuncts:
        """What must all be true for the expression to hold, or else to fail."""
        if expression in ("true", "false"):
            return [] if (expression == "true") == holds else [AnyOf(())]
        if isinstance(expression, str):
            raise LineError(line, f"expected a comparison, not {expression[:40]!r}")
        if isinstance(expression, Run):
            return self._run(expression, holds)
        head, line, operands = expression.head, expression.line, expression[1:]
        if head in _COMPARISONS and len(operands) >= 2:
            found = self._compared(head, operands, line)
            if holds != (head == "!="):
                return list(found)
            return self._any(([Comparison(scaled(t, -1.0), not s)] for t, s in found), line)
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

    def formula(self, conjuncts: Conjuncts, line: int) -> Formula:
        """The conjuncts as one formula."""
        comparisons = [part for part in conjuncts if isinstance(part, Comparison)]
        bounds = [part for part in conjuncts if isinstance(part, SimpleBounds)]
        rest = [part for part in conjuncts if not isinstance(part, Comparison | SimpleBounds)]
        self._blocks += 1
        if self._blocks > 2 * MAX_CASES:
            raise LineError(line, _TOO_MANY)
        rows = [_rows_of_bounds(bounds, self._terms.width)] if bounds else []
        rows += [_rows_of_comparisons(comparisons, self._terms.width)] if comparisons else []
        return joined(AllOf, [*rows, *rest])

    def _run(self, run: Run, holds: bool) -> Conjuncts:
        if holds and (bounds := bounds_in(run, self._terms.columns)) is not None:
            return list(bounds)
        return self.conjuncts(Form(["and", *run.forms()]).at(run.line), run.line, holds=holds)

    def _compared(self, head: str, operands: list[Expression], line: int) -> list[Comparison]:
        """For `!=`, the comparisons of `==`."""
        if head == "!=" and len(operands) > 2:
            raise LineError(line, "!= compares two terms")
        self._comparisons += (len(operands) - 1) * (1 if head[0] in "<>" else 2)
        if self._comparisons > MAX_COMPARISONS:
            raise LineError(line, f"there are over {MAX_COMPARISONS:,} comparisons, the limit")
        terms = [self._terms.linear(part, line) for part in operands]
        pairs = [] if head[0] == ">" else list(pairwise(terms))
        pairs += [] if head[0] == "<" else list(pairwise(reversed(terms)))
        found = []
        for small, large in pairs:
            term = dict(small)
            for column, value in large.items():
                term[column] = term.get(column, 0.0) - value
            for value in term.values():
                finite(value, line)
            found.append(Comparison(term, head in ("<", ">")))
        return found

    def _any(self, choices: Iterable[Conjuncts], line: int) -> Conjuncts:
        listed = list(islice(choices, MAX_CASES + 1))
        if len(listed) > MAX_CASES:
            raise LineError(line, _TOO_MANY)
        if len(listed) == 1:
            return listed[0]
        return [joined(AnyOf, (self.formula(choice, line) for choice in listed))]


def _rows_of_bounds(bounds: list[SimpleBounds], width: int) -> Rows:
    columns, signs, limits, strict = map(np.concatenate, zip(*bounds, strict=True))
    count = len(columns)
    return Rows(csr_array((signs, columns, np.arange(count + 1)), (count, width)), limits, strict)


def _rows_of_comparisons(comparisons: list[Comparison], width: int) -> Rows:
    columns, values, starts = [], [], [0]
    for comparison in comparisons:
        for column, value in comparison.term.items():
            if column != ONE and value:
                columns.append(column)
                values.append(value)
        starts.append(len(columns))
    parts = np.array(values, dtype=np.float64), np.array(columns, dtype=np.intp), np.array(starts)
    limit = np.array([-comparison.term.get(ONE, 0.0) for comparison in comparisons])
    strict = np.array([comparison.strict for comparison in comparisons])
    return Rows(csr_array(parts, shape=(len(comparisons), width)), limit, strict)
