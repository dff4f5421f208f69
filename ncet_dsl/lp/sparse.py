"""Small operations on sparse matrices in CSR format."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, vstack

from ncet_dsl.arrays import Array, IndexArray


def widened(matrix: csr_array, width: int) -> csr_array:
    """The same entries in a matrix of more columns."""
    if matrix.shape[1] == width:
        return matrix
    return csr_array((matrix.data, matrix.indices, matrix.indptr), shape=(matrix.shape[0], width))


def stacked(matrices: Sequence[csr_array], width: int) -> csr_array:
    """The rows of all the matrices, in `width` columns."""
    if not matrices:
        return csr_array((0, width))
    return csr_array(vstack([widened(matrix, width) for matrix in matrices], format="csr"))


def entry_rows(matrix: csr_array) -> IndexArray:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def with_entries(matrix: csr_array, data: Array) -> csr_array:
    """The matrix with other values in the same places."""
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def row_sums(matrix: csr_array, data: Array) -> Array:
    """The sum over each row of one number for each stored entry."""
    sums, starts = np.zeros(matrix.shape[0]), matrix.indptr[:-1]
    filled = starts < matrix.indptr[1:]
    sums[filled] = np.add.reduceat(data, starts[filled])
    return sums


def row_maxima(matrix: csr_array, data: Array) -> Array:
    """The largest in each row of one number for each stored entry. It is zero for an empty row."""
    largest, starts = np.zeros(matrix.shape[0]), matrix.indptr[:-1]
    filled = starts < matrix.indptr[1:]
    largest[filled] = np.maximum.reduceat(data, starts[filled])
    return largest
