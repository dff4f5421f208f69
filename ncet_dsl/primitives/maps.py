"""Structured linear maps between flat vectors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Literal, cast

import numpy as np
import scipy  # its submodules load on first use, which keeps them out of a mypy run

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.numerics.backends import alike, backend_of

_LARGE_MATRIX = 1 << 14
_SPARSE_SHARE = 0.02
"""With a smaller share of nonzeros, a sparse product beats BLAS."""


class LinearMap(ABC):
    """A matrix of shape `(rows, columns)` that need not be stored as one.

    It maps a batch in the place and the precision that the batch has.
    """

    shape: tuple[int, int]
    fan_in: int
    """An upper limit on the terms in one row, for rounding analysis."""

    @abstractmethod
    def apply(self, vectors: Array) -> Array:
        """Map a `(batch, columns)` array to `(batch, rows)`. The result may be a view."""

    @abstractmethod
    def apply_transposed(self, vectors: Array) -> Array:
        """Map a `(batch, rows)` array to `(batch, columns)`. The result may be a view."""

    @abstractmethod
    def sparse_rows(self, rows: IndexArray) -> scipy.sparse.csr_array:
        """The chosen rows of the matrix, without stored zeros."""

    @abstractmethod
    def _absolute(self) -> "LinearMap": ...

    @cached_property
    def absolute(self) -> "LinearMap":
        """The map of the coefficients' absolute values."""
        return self._absolute()

    def sparse(self) -> scipy.sparse.csr_array:
        """The whole matrix."""
        return self.sparse_rows(np.arange(self.shape[0]))


def rows_of(values: Array, columns: IndexArray, width: int) -> scipy.sparse.csr_array:
    """The matrix with `values[i, j]` at `(i, columns[i, j])`; negative columns are left out."""
    values, columns = np.broadcast_arrays(values, columns)
    kept = (columns >= 0) & (values != 0)
    starts = np.concatenate([[0], np.cumsum(kept.sum(axis=1))])
    return scipy.sparse.csr_array(
        (values[kept], columns[kept], starts), shape=(len(columns), width)
    )


class Identity(LinearMap):
    """Leaves a vector as it is."""

    def __init__(self, size: int) -> None:
        self.shape, self.fan_in = (size, size), 1

    def apply(self, vectors: Array) -> Array:
        return vectors

    def apply_transposed(self, vectors: Array) -> Array:
        return vectors

    def sparse_rows(self, rows: IndexArray) -> scipy.sparse.csr_array:
        return rows_of(np.ones(1), rows[:, None], self.shape[1])

    def _absolute(self) -> LinearMap:
        return self


class Diagonal(LinearMap):
    """Multiplies elementwise by `scale`."""

    def __init__(self, scale: Array) -> None:
        self.scale = scale
        self.shape, self.fan_in = (len(scale), len(scale)), 1

    def apply(self, vectors: Array) -> Array:
        return vectors * alike(self.scale, vectors)

    def apply_transposed(self, vectors: Array) -> Array:
        return vectors * alike(self.scale, vectors)

    def sparse_rows(self, rows: IndexArray) -> scipy.sparse.csr_array:
        return rows_of(self.scale[rows, None], rows[:, None], self.shape[1])

    def _absolute(self) -> LinearMap:
        return Diagonal(np.abs(self.scale))


class Dense(LinearMap):
    """Multiplies the middle axis of an `(outer, n, inner)` tensor by an `(m, n)` matrix."""

    def __init__(self, matrix: Array, outer: int = 1, inner: int = 1) -> None:
        self.matrix, self.outer, self.inner = matrix, outer, inner
        copies = outer * inner
        self.shape = (matrix.shape[0] * copies, matrix.shape[1] * copies)
        self.fan_in = matrix.shape[1]

    def _multiply(self, matrix: Array, vectors: Array) -> Array:
        if self.inner == 1:
            product = vectors.reshape(-1, matrix.shape[1]) @ matrix.T
        else:
            product = matrix @ vectors.reshape(-1, matrix.shape[1], self.inner)
        return product.reshape(len(vectors), self.outer * len(matrix) * self.inner)

    def apply(self, vectors: Array) -> Array:
        return self._multiply(alike(self.matrix, vectors), vectors)

    def apply_transposed(self, vectors: Array) -> Array:
        matrix, is_plain = alike(self.matrix, vectors), self.matrix.shape == self.shape
        if is_plain and self.matrix.size >= _LARGE_MATRIX and isinstance(vectors, np.ndarray):
            # Behind a ReLU, the units that are off leave whole columns of zeros.
            used = np.flatnonzero(vectors.any(axis=0))
            if len(used) < len(matrix) * (0.7 if len(vectors) > 8 else 0.3):
                return vectors[:, used] @ matrix[used]
        return self._multiply(matrix.T, vectors)

    def sparse_rows(self, rows: IndexArray) -> scipy.sparse.csr_array:
        height, width = self.matrix.shape
        outer, row, inner = np.unravel_index(rows, (self.outer, height, self.inner))
        columns = (outer[:, None] * width + np.arange(width)) * self.inner + inner[:, None]
        return rows_of(self.matrix[row], columns, self.shape[1])

    def _absolute(self) -> LinearMap:
        return Dense(np.abs(self.matrix), self.outer, self.inner)


class Sparse(LinearMap):
    """Any matrix with few entries: sums, averages, scaled broadcasts."""

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        self.matrix = matrix
        self.shape = (matrix.shape[0], matrix.shape[1])
        self.fan_in = int(np.diff(matrix.indptr).max(initial=1))

    def apply(self, vectors: Array) -> Array:
        return cast(Array, alike(self.matrix, vectors) @ vectors.T).T

    def apply_transposed(self, vectors: Array) -> Array:
        return cast(Array, alike(self._transposed, vectors) @ vectors.T).T

    @cached_property
    def _transposed(self) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array(self.matrix.T)

    def sparse_rows(self, rows: IndexArray) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array(self.matrix[rows])

    def _absolute(self) -> LinearMap:
        # SciPy sorts the entries in place, which other threads may be reading.
        return Sparse(abs(self.matrix.copy()))


def matrix_map(matrix: Array, outer: int = 1, inner: int = 1) -> LinearMap:
    """The map that `Dense` describes, kept sparse if it is one large matrix of mostly zeros."""
    is_large = outer * inner == 1 and matrix.size >= _LARGE_MATRIX
    if is_large and np.count_nonzero(is_set := matrix != 0) < _SPARSE_SHARE * matrix.size:
        order: Literal["C", "F"] = "F" if is_set.flags.f_contiguous else "C"  # spares a copy
        places = np.unravel_index(np.flatnonzero(is_set.ravel(order)), matrix.shape, order)
        return Sparse(scipy.sparse.csr_array((matrix[places], places), shape=matrix.shape))
    return Dense(matrix, outer, inner)


class Selection(LinearMap):
    """Another map, applied to some distinct `positions` of a vector of `width` elements."""

    def __init__(self, linear: LinearMap, positions: IndexArray, width: int) -> None:
        self.linear, self.positions = linear, positions
        self.shape, self.fan_in = (linear.shape[0], width), linear.fan_in

    def apply(self, vectors: Array) -> Array:
        return self.linear.apply(vectors[:, backend_of(vectors).moved(self.positions)])

    def apply_transposed(self, vectors: Array) -> Array:
        backend = backend_of(vectors)
        result = backend.zeros(len(vectors), self.shape[1])
        result[:, backend.moved(self.positions)] = self.linear.apply_transposed(vectors)
        return result

    def sparse_rows(self, rows: IndexArray) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array(
            self.linear.sparse_rows(rows) @ Gather(self.positions, self.shape[1]).matrix
        )

    def _absolute(self) -> LinearMap:
        return Selection(self.linear.absolute, self.positions, self.shape[1])


class Gather(Sparse):
    """Row `i` copies element `indices[i]`, or is zero where that is negative."""

    def __init__(self, indices: IndexArray, columns: int) -> None:
        super().__init__(rows_of(np.ones(1), indices[:, None], columns))
        self.indices = indices

    def _absolute(self) -> LinearMap:
        return self
