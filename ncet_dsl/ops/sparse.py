"""The product with a constant sparse matrix."""

from __future__ import annotations

from functools import cached_property
from math import prod

import numpy as np
import scipy  # its submodules load on first use, which keeps them out of a mypy run

from ncet_dsl.arrays import Array, IndexArray, is_torch
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Operator, Tensor, check_finite
from ncet_dsl.ops.tensors import batched_axis
from ncet_dsl.primitives.maps import Sparse
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import Shape, differ


class SparseLinear(Operator, kind="sparse_linear"):
    """Multiplies each vector along axis `dim` by a matrix of `width` columns, in CSR form.

    Row `i` has `values[k]` in column `columns[k]`, for `starts[i] <= k < starts[i + 1]`.
    """

    values: Array
    columns: IndexArray
    starts: IndexArray
    width: int
    dim: int = -1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_finite(self.values, "a sparse matrix")
        # SciPy's kernels trust the indices, so a damaged archive could make them read anywhere.
        values, columns, starts = self.values, self.columns, self.starts
        if not (
            values.ndim == starts.ndim == 1
            and columns.shape == values.shape
            and len(starts) > 1
            and (starts[0], starts[-1]) == (0, len(values))
            and (starts[:-1] <= starts[1:]).all()
            and ((columns >= 0) & (columns < self.width)).all()
            and values.all()
            and self.matrix.has_canonical_format
        ):
            raise ArgumentError("a sparse matrix must be in CSR form, sorted and without zeros")

    @classmethod
    def of(cls, matrix: scipy.sparse.sparray, dim: int = -1) -> SparseLinear:
        """The operator of a copy of `matrix`."""
        rows = scipy.sparse.csr_array(matrix.astype(np.float64, copy=True))  # type: ignore[attr-defined]
        rows.sum_duplicates()
        rows.eliminate_zeros()
        indices = rows.indices.astype(np.intp), rows.indptr.astype(np.intp)
        return cls(rows.data, *indices, rows.shape[1], dim)

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.starts) - 1

    @cached_property
    def matrix(self) -> scipy.sparse.csr_array:
        """The matrix, over the operator's own read-only arrays."""
        parts = self.values, self.columns, self.starts
        return scipy.sparse.csr_array(parts, shape=(self.height, self.width))

    def shape(self, *shapes: Shape) -> Shape:
        axis = rules.axis_of(self.dim, len(shapes[0]))
        if differ(shapes[0][axis], self.width):
            raise ShapeError(f"the matrix takes {self.width} features, but got {shapes[0][axis]}")
        return rules.with_size(shapes[0], axis, self.height)

    def evaluate(self, *values: Tensor) -> Tensor:
        axis = batched_axis(self.dim)
        x = values[0].swapaxes(0, axis)
        matrix: Tensor = self.matrix
        if is_torch(x):
            import torch

            entries = self.matrix.tocoo()
            places, weights = torch.tensor(np.array(entries.coords)), x.new_tensor(self.values)
            matrix = torch.sparse_coo_tensor(
                places, weights, entries.shape, device=x.device, check_invariants=False
            )
        product = matrix @ x.reshape(self.width, prod(x.shape[1:]))
        return product.reshape(self.height, *x.shape[1:]).swapaxes(0, axis)

    def lower(self, target: Lowering, *operands: Operand) -> int:
        x = operands[0]
        axis = self.dim % len(x.shape)
        before, after = (
            scipy.sparse.eye_array(prod(sizes)) for sizes in (x.shape[:axis], x.shape[axis + 1 :])
        )
        # Without the format, kron may choose dense blocks, which store zeros.
        inner = scipy.sparse.kron(self.matrix, after, format="csr")
        whole = scipy.sparse.kron(before, inner, format="csr")
        return target.affine([(x, Sparse(scipy.sparse.csr_array(whole)))])
