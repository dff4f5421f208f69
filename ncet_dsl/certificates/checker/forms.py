"""Values as linear functions of variables that lie between -1 and 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, vstack

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.certificates.checker.arithmetic import (
    Matrix,
    by_column,
    by_row,
    entries,
    limb_bits,
    limb_product,
    limbs,
    row_scales,
    sum_up,
    up,
    with_entries,
)

RELATIVE_SLACK = 2.0**-48
"""Covers the last rounding of a product, and a weight that took up to 16 roundings to derive."""

_MOST_DENSE_ENTRIES = 1 << 24
_SPARSE_COST, _HALF_SPARSE_COST = 150, 12
"""The time of one term with two sparse factors and with one, if a dense term takes 1."""


@dataclass(frozen=True, eq=False)
class Forms:
    """Value `i` is within `error[i]` of `coefficients[i] @ v`, for the variables `v`.

    Variable 0 is the number 1. Variables past the last column have no coefficient.
    """

    coefficients: Matrix
    error: Array

    @classmethod
    def exact(cls, coefficients: Matrix) -> "Forms":
        return cls(csr_array(coefficients), np.zeros(coefficients.shape[0]))

    @classmethod
    def constant(cls, values: Array | float) -> "Forms":
        return cls.exact(np.reshape(values, (-1, 1)).astype(np.float64))

    @classmethod
    def stack(cls, parts: Sequence["Forms"]) -> "Forms":
        """The values of all the parts, one after another."""
        parts = parts or [cls.constant(np.empty(0))]
        width = max(part.width for part in parts)
        blocks = [part.widened(width) for part in parts]
        return cls(vstack(blocks, format="csr"), np.concatenate([part.error for part in parts]))

    def __len__(self) -> int:
        return len(self.error)

    @property
    def width(self) -> int:
        return int(self.coefficients.shape[1])

    def widened(self, width: int) -> Matrix:
        """The coefficients of the first `width` variables, which must be all that are read."""
        own = self.coefficients
        return csr_array((own.data, own.indices, own.indptr), shape=(len(self), width))

    def take(self, positions: IndexArray) -> "Forms":
        """Some of the values, in any order and with repeats."""
        return Forms(self.coefficients[positions.ravel()], self.error[positions.ravel()])

    @cached_property
    def size(self) -> Array:
        """An upper bound of the sum of each row's absolute coefficients."""
        return sum_up(with_entries(self.coefficients, np.abs(entries(self.coefficients))))

    @cached_property
    def slack(self) -> Array:
        """What a weight of 1 on each value adds to the error of a weighted sum."""
        return up(self.error + up(RELATIVE_SLACK * self.size))

    def mapped(self, weights: Matrix) -> "Forms":
        """The values `weights @ self`."""
        coefficients, error = Factor(self, weights).times(weights)
        return Forms(csr_array(coefficients), error)


class Factor:
    """Forms cut into integers, ready to be multiplied by weights like those of `example`.

    The example only decides which factors are held as dense arrays, which changes no result.
    """

    def __init__(self, forms: Forms, example: Matrix) -> None:
        self._slack, self._bits = forms.slack, limb_bits(len(forms))
        self._counts = np.diff(forms.coefficients.indptr).astype(np.float64)
        self._scales, height = row_scales(forms.coefficients), example.shape[0]
        half_sparse = _HALF_SPARSE_COST * entries(example).size * forms.width
        dense = height * len(forms) * forms.width
        is_dense = (
            min(half_sparse, dense) < _SPARSE_COST * self._terms(example).sum()
            and max(height, len(forms)) * forms.width <= _MOST_DENSE_ENTRIES
        )
        self._is_left_dense = (
            is_dense and dense < half_sparse and height * len(forms) <= _MOST_DENSE_ENTRIES
        )
        own = forms.coefficients.toarray() if is_dense else forms.coefficients
        self._limbs = limbs(own, self._scales, self._bits)

    def _terms(self, weights: Matrix) -> Array:
        """No fewer than the products that make up each row of the result."""
        if not isinstance(weights, csr_array):
            return np.full(len(weights), self._counts.sum())
        return np.asarray(with_entries(weights, np.ones(weights.nnz)) @ self._counts)

    def times(self, weights: Matrix) -> tuple[Matrix, Array]:
        """The coefficients and the errors of `weights @ forms`."""
        scaled = with_entries(weights, entries(weights) * by_column(weights, self._scales))
        if self._is_left_dense and isinstance(scaled, csr_array):
            scaled = scaled.toarray()
        scales = row_scales(scaled)
        product = limb_product(limbs(scaled, scales, self._bits), self._limbs, self._bits)
        product = with_entries(product, entries(product) * by_row(product, scales))
        inherited = np.abs(entries(weights)) * by_column(weights, self._slack)
        cut_off = 4 * 8.0**-self._bits * scales * self._terms(weights)
        return product, up(sum_up(with_entries(weights, inherited)) + cut_off)
