"""All that a file asserts, and whether a point meets it."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, BoolArray
from ncet_dsl.properties.formulas import AllOf, Formula, Rows
from ncet_import.vnnlib.matching import Call
from ncet_import.vnnlib.terms import ONE, Product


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
        """Whether these flat inputs and values are unsafe, with no tolerance."""
        known = len(inputs) + len(values)
        point = np.concatenate([inputs, values, np.zeros(len(self.products)), [1.0]])
        with np.errstate(all="ignore"):
            for column, factors in enumerate(self.products, known):
                left, right = (sum(point[c] * value for c, value in f) for f in factors)
                point[column] = left * right
        whole = inputs[self.is_integer]
        is_valid = np.isfinite(point).all() and np.array_equal(whole, np.round(whole))
        return bool(is_valid) and _is_true(self.formula, point[:ONE])


def _is_true(formula: Formula, point: Array) -> bool:
    if isinstance(formula, Rows):
        left = formula.matrix @ point[: formula.matrix.shape[1]]
        return bool(np.where(formula.strict, left < formula.limit, left <= formula.limit).all())
    parts = (_is_true(part, point) for part in formula.parts)
    return all(parts) if isinstance(formula, AllOf) else any(parts)
