"""Arithmetic, sums and matrix products."""

import warnings
from math import prod

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.arguments import Dims, dims_of, number
from ncet_dsl.dsl.emit import emit, names_user_line
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.dsl.sparse import sparse_constant
from ncet_dsl.errors import BroadcastWarning
from ncet_dsl.ir.node import result_shape
from ncet_dsl.ir.operator import Operator
from ncet_dsl.ops import affine, arithmetic
from ncet_dsl.shapes.dims import exceeds
from ncet_dsl.source import user_stack_level


def broadcasting(operator: Operator, input: ArrayLike, other: ArrayLike) -> Ref:
    """Apply an elementwise operator, with a warning if both operands grow."""
    left, right = as_ref(input), as_ref(other)
    shape = result_shape(operator, [left.shape, right.shape])
    if all(exceeds(prod(shape), prod(ref.shape)) for ref in (left, right)):
        warnings.warn(
            f"{operator.kind} of {left.shape} and {right.shape} grows both to {shape}. If that "
            "is meant, nd.expand one of them first.",
            BroadcastWarning,
            stacklevel=user_stack_level(),
        )
    return emit(operator, left, right)


def _times(other: ArrayLike, alpha: float) -> ArrayLike:
    return other if number(alpha, "alpha") == 1 else mul(other, alpha)


@names_user_line
def add(input: ArrayLike, other: ArrayLike, *, alpha: float = 1) -> Ref:
    """`input + alpha * other`, with broadcasting."""
    return broadcasting(arithmetic.Add(), input, _times(other, alpha))


@names_user_line
def sub(input: ArrayLike, other: ArrayLike, *, alpha: float = 1) -> Ref:
    """`input - alpha * other`, with broadcasting."""
    return broadcasting(arithmetic.Sub(), input, _times(other, alpha))


@names_user_line
def mul(input: ArrayLike, other: ArrayLike) -> Ref:
    """`input * other`, with broadcasting. It has an exact MILP if either is a constant."""
    return broadcasting(arithmetic.Mul(), input, other)


@names_user_line
def div(input: ArrayLike, other: ArrayLike) -> Ref:
    """`input / other`, with broadcasting. It has an exact MILP if `other` is a constant."""
    return broadcasting(arithmetic.Div(), input, other)


@names_user_line
def neg(input: ArrayLike) -> Ref:
    """`-input`."""
    return emit(arithmetic.Neg(), input)


@names_user_line
def sum(input: ArrayLike, dim: Dims = None, keepdim: bool = False) -> Ref:
    """The sum over the axes `dim`, by default all."""
    return emit(arithmetic.Sum(dims_of(dim, as_ref(input).ndim), bool(keepdim)), input)


@names_user_line
def mean(input: ArrayLike, dim: Dims = None, keepdim: bool = False) -> Ref:
    """The mean over the axes `dim`, by default all."""
    return emit(arithmetic.Mean(dims_of(dim, as_ref(input).ndim), bool(keepdim)), input)


@names_user_line
def matmul(input: ArrayLike, other: ArrayLike) -> Ref:
    """`input @ other`. It has an exact MILP if either is a constant.

    A sparse matrix of SciPy or torch stays sparse.
    """
    if (right := sparse_constant(other)) is not None:
        result_shape(affine.MatMul(), [as_ref(input).shape, right.shape])
        return right.T.applied_to(input, -1)
    if (left := sparse_constant(input)) is not None:
        columns = as_ref(other)
        result_shape(affine.MatMul(), [left.shape, columns.shape])
        return left.applied_to(columns, -2 if columns.ndim > 1 else -1)
    return emit(affine.MatMul(), input, other)


@names_user_line
def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike = None) -> Ref:
    """`input @ weight.T + bias`, for a weight of shape `(out, in)`. A sparse one stays sparse."""
    biases = [] if bias is None else [as_ref(bias)]
    if (matrix := sparse_constant(weight)) is None:
        return emit(affine.Linear(), input, weight, *biases)
    result_shape(affine.Linear(), [ref.shape for ref in (as_ref(input), matrix, *biases)])
    product = matrix.applied_to(input, -1)
    return add(product, *biases) if biases else product
