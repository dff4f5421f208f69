"""Constant sparse matrices as operands."""

from dataclasses import replace
from functools import cached_property

from ncet_dsl.arrays import ArrayLike, as_sparse, is_sparse
from ncet_dsl.dsl.emit import emit
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ShapeError
from ncet_dsl.ops.sparse import SparseLinear
from ncet_dsl.shapes.rules import axis_of, check_shape


class SparseConstant(Ref):
    """A copy of a sparse matrix. Products keep it sparse, and other operators take it dense."""

    def __init__(self, matrix: ArrayLike) -> None:
        if len(matrix.shape) != 2:
            raise ShapeError(f"a sparse constant has two axes, not shape {tuple(matrix.shape)}")
        self._shape = check_shape(tuple(map(int, matrix.shape)))
        self._operator = SparseLinear.of(as_sparse(matrix, "a sparse matrix"))

    @property
    def is_constant(self) -> bool:
        return True

    @cached_property
    def T(self) -> "SparseConstant":
        return SparseConstant(self._operator.matrix.T)

    def transpose(self, dim0: int, dim1: int) -> Ref:
        return self if axis_of(dim0, 2) == axis_of(dim1, 2) else self.T

    def applied_to(self, x: ArrayLike, dim: int) -> Ref:
        """The matrix times each vector along axis `dim` of `x`."""
        return emit(replace(self._operator, dim=dim), x)

    def _resolved(self) -> Ref:
        return as_ref(self._operator.matrix)

    def __reduce__(self) -> tuple[object, ...]:
        return SparseConstant, (self._operator.matrix,)

    def __repr__(self) -> str:
        return f"<sparse Ref {self._shape} with {len(self._operator.values):,} entries>"


def sparse_constant(value: ArrayLike) -> SparseConstant | None:
    """`value` as a sparse constant, if it is a sparse matrix."""
    if isinstance(value, SparseConstant):
        return value
    return SparseConstant(value) if is_sparse(value) and value.ndim == 2 else None
