"""Affine forms and rows over the columns of a sparse model.

Coefficients are rounded, so forms and rows carry an `error`. For every input of the box there is a
column vector within the columns' bounds at which each form is within its error of the real value,
and each row is met to within its error. Proofs rest on that; solvers ignore it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, ArrayLike, IndexArray, Interval
from ncet_dsl.lp.sparse import row_sums, stacked, widened, with_entries
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.maps import rows_of


@dataclass(frozen=True, eq=False)
class Form:
    """The vector `matrix @ columns + offset`. Columns past the matrix's width count as zero.

    The operators keep the operands' errors but do not add their own rounding: `ModelBuilder.add`
    allows for a few of them.
    """

    matrix: csr_array
    offset: Array
    error: Array

    @classmethod
    def constant(cls, value: Array) -> "Form":
        """A form with no entries."""
        return cls(csr_array((len(value), 0)), value, np.zeros(len(value)))

    @classmethod
    def of_columns(cls, columns: IndexArray, scale: ArrayLike = 1.0) -> "Form":
        """`scale * columns`, elementwise; a negative column gives zero."""
        matrix = rows_of(
            np.asarray(scale, dtype=np.float64).reshape(-1, 1),
            columns[:, None],
            int(columns.max(initial=-1)) + 1,
        )
        return cls(matrix, np.zeros(len(columns)), np.zeros(len(columns)))

    @classmethod
    def join(cls, forms: Sequence["Form"]) -> "Form":
        """The elements of all the forms."""
        return cls(
            stacked([form.matrix for form in forms], max(f.matrix.shape[1] for f in forms)),
            np.concatenate([form.offset for form in forms]),
            np.concatenate([form.error for form in forms]),
        )

    def __len__(self) -> int:
        return len(self.offset)

    def __getitem__(self, rows: IndexArray) -> "Form":
        return Form(csr_array(self.matrix[rows]), self.offset[rows], self.error[rows])

    def __add__(self, other: "Form") -> "Form":
        width = max(self.matrix.shape[1], other.matrix.shape[1])
        left, right = widened(self.matrix, width), widened(other.matrix, width)
        matrix = left + right if left.nnz and right.nnz else left if left.nnz else right
        return Form(matrix, self.offset + other.offset, self.error + other.error)

    def __sub__(self, other: "Form") -> "Form":
        return self + other.times(-1.0)

    def times(self, factor: ArrayLike) -> "Form":
        """Each element times its factor."""
        factor = np.broadcast_to(factor, len(self))
        old = self.matrix
        data = old.data * np.repeat(factor, np.diff(old.indptr))
        matrix = csr_array((data, old.indices.copy(), old.indptr.copy()), shape=old.shape)
        matrix.eliminate_zeros()
        return Form(matrix, self.offset * factor, self.error * np.abs(factor))

    def plus(self, constant: ArrayLike, error: ArrayLike = 0.0) -> "Form":
        """Each element plus its constant, and with more error."""
        return Form(self.matrix, self.offset + constant, self.error + error)

    def summed(self, targets: IndexArray, count: int) -> "Form":
        """`count` elements; element `i` of this form is added to element `targets[i]`."""
        sums = csr_array(rows_of(np.ones(1), targets[:, None], count).T)
        return Form(sums @ self.matrix, sums @ self.offset, sums @ self.error)

    def at(self, columns: Array) -> Array:
        """The value at a column vector."""
        return np.asarray(self.matrix @ columns[: self.matrix.shape[1]] + self.offset)

    def magnitude(self, lower: Array, upper: Array) -> Array:
        """The largest sum of the terms' absolute values, for columns within these bounds."""
        used, width = self.matrix.indices, self.matrix.shape[1]
        if len(used) > width:
            sizes = with_entries(self.matrix, np.abs(self.matrix.data))
            return np.asarray(sizes @ np.maximum(-lower[:width], upper[:width]) + abs(self.offset))
        reach = np.maximum(-lower[used], upper[used]) * np.abs(self.matrix.data)
        return row_sums(self.matrix, reach) + np.abs(self.offset)

    def interval(self, lower: Array, upper: Array) -> Interval:
        """Proven bounds of the real value, for columns within these finite bounds."""
        data, used = self.matrix.data, self.matrix.indices
        ends = data * lower[used], data * upper[used]
        slack = self.error + roundoff(np.diff(self.matrix.indptr)) * self.magnitude(lower, upper)
        return (
            row_sums(self.matrix, np.minimum(*ends)) + self.offset - slack,
            row_sums(self.matrix, np.maximum(*ends)) + self.offset + slack,
        )


@dataclass(frozen=True, eq=False)
class Rows:
    """`lower <= matrix @ columns <= upper`; either end may be infinite."""

    matrix: csr_array
    lower: Array
    upper: Array
    error: Array

    @classmethod
    def of(cls, matrix: ArrayLike, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf) -> "Rows":
        """Rows that hold exactly, from a dense or sparse matrix."""
        sparse: Any = csr_array(matrix, dtype=np.float64)
        zeros = np.zeros(sparse.shape[0])
        return cls(sparse, zeros + lower, zeros + upper, zeros)

    @classmethod
    def join(cls, parts: Sequence["Rows"], width: int) -> "Rows":
        """All the rows, in `width` columns."""
        return cls(
            stacked([part.matrix for part in parts], width),
            np.concatenate([np.empty(0), *(part.lower for part in parts)]),
            np.concatenate([np.empty(0), *(part.upper for part in parts)]),
            np.concatenate([np.empty(0), *(part.error for part in parts)]),
        )

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, rows: IndexArray) -> "Rows":
        matrix = csr_array(self.matrix[rows])
        return Rows(matrix, self.lower[rows], self.upper[rows], self.error[rows])

    def over(self, form: Form, scale: Array | float = 1.0) -> "Rows":
        """These limits on the elements of `form`, which is the left side divided by `scale`."""
        ends = np.array([self.lower, self.upper]) / scale - form.offset
        size = np.abs(np.nan_to_num(ends, posinf=0.0, neginf=0.0)).max(axis=0)
        error = form.error + self.error / scale + roundoff(0) * size
        return Rows(form.matrix, ends[0], ends[1], error)
