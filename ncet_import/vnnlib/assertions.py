"""All that a file asserts, and whether a point meets it."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, BoolArray
from ncet_dsl.properties.formulas import AllOf, Formula, Rows
from ncet_import.vnnlib.matching import Call
from ncet_import.vnnlib.terms import ONE, Product

_EQUATION_SLACK = 2e-12
"""How far a point may miss an equation between inputs, relative to the size of its terms."""


@dataclass(frozen=True, eq=False)
class Assertions:
    """The unsafe set, as the file states it.

    Attributes:
        calls: One for each network, in order.
        formula: Its columns are the inputs of all calls, their values, and then the products.
        is_integer: For each input, whether it must be a whole number.
    """

    calls: tuple[Call, ...]
    formula: Formula
    products: tuple[Product, ...]
    is_integer: BoolArray

    def are_met(self, inputs: Array, values: Array) -> bool:
        """Whether these flat inputs and values are unsafe.

        There is no tolerance, but for rounding in a comparison of several inputs alone: often no
        floats at all meet an equation such as `x + y == 0.3`.
        """
        known = len(inputs) + len(values)
        point = np.concatenate([inputs, values, np.zeros(len(self.products)), [1.0]])
        with np.errstate(all="ignore"):
            for column, factors in enumerate(self.products, known):
                left, right = (sum(point[c] * value for c, value in f) for f in factors)
                point[column] = left * right
        whole = inputs[self.is_integer]
        is_valid = np.isfinite(point).all() and np.array_equal(whole, np.round(whole))
        return bool(is_valid) and _is_true(self.formula, point[:ONE], len(inputs))


def _is_true(formula: Formula, point: Array, inputs: int) -> bool:
    if not isinstance(formula, Rows):
        parts = (_is_true(part, point, inputs) for part in formula.parts)
        return all(parts) if isinstance(formula, AllOf) else any(parts)
    matrix, limit, point = formula.matrix, formula.limit, point[: formula.matrix.shape[1]]
    left = matrix @ point
    is_met = np.where(formula.strict, left < limit, left <= limit)
    is_lenient = ~formula.strict & (np.diff(matrix.indptr) > 1)
    if is_met.all() or not (is_met | is_lenient).all():
        return bool(is_met.all())
    missed = matrix[np.flatnonzero(~is_met)]
    slack = _EQUATION_SLACK * (abs(missed) @ np.abs(point) + np.abs(limit[~is_met]))
    return bool((missed.indices < inputs).all() and ((left - limit)[~is_met] <= slack).all())
