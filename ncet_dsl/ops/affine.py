"""Matrix products and BatchNorm."""

from math import prod

import numpy as np

from ncet_dsl.arrays import IndexArray
from ncet_dsl.errors import ExactnessContractError, ShapeError
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Operator, Tensor, check_quotient
from ncet_dsl.numerics.rounding import UNIT_ROUNDOFF
from ncet_dsl.ops.tensors import aligned, with_rank
from ncet_dsl.primitives.maps import LinearMap, Sparse, matrix_map, rows_of
from ncet_dsl.primitives.steps import Bilinear
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import Shape, differ, shapes_differ


def check_bias(biases: list[Shape], width: int) -> None:
    """Check that the bias, if there is one, has one entry for each output."""
    if biases and shapes_differ(biases[0], (width,)):
        raise ShapeError(f"the bias must have shape {(width,)}, not {biases[0]}")


class Linear(Operator, kind="linear"):
    """`x @ weight.T + bias`, of the operands `(x, weight[, bias])`."""

    arity = (2, 3)

    def shape(self, *shapes: Shape) -> Shape:
        x, weight, *bias = shapes
        if len(weight) != 2 or not x:
            raise ShapeError("it takes an input (..., in) and a weight (out, in)")
        if differ(x[-1], weight[1]):
            hint = ""
            if not differ(x[-1], weight[0]):
                hint = "; is the weight transposed?"
            elif not differ(prod(x), weight[1]):
                hint = "; is a flatten missing?"
            raise ShapeError(f"the weight takes {weight[1]} features, but got {x[-1]}{hint}")
        check_bias(bias, weight[0])
        return (*x[:-1], weight[0])

    def evaluate(self, *values: Tensor) -> Tensor:
        x, weight, *bias = values
        rows = x.reshape(x.shape[0], -1, x.shape[-1])
        if weight.shape[0] == 1:
            y = rows.reshape(-1, x.shape[-1]) @ weight[0].T
            y = y.reshape(*x.shape[:-1], -1)
        else:
            y = (rows @ weight.swapaxes(-1, -2)).reshape(weight.shape[0], *x.shape[1:-1], -1)
        return y + with_rank(bias[0], y.ndim - 1) if bias else y

    def lower(self, target: Lowering, *operands: Operand) -> int:
        x, weight, *bias = operands
        if weight.value is None:
            term = product_term(target, x, np.atleast_2d(x.positions), weight, weight.positions.T)
        else:
            term = x, matrix_map(weight.value, x.size // x.shape[-1])
        return target.affine([term, *map(target.scaled, bias)])


class MatMul(Operator, kind="matmul"):
    arity = (2, 2)

    def shape(self, *shapes: Shape) -> Shape:
        return rules.matmul(*shapes)

    def evaluate(self, *values: Tensor) -> Tensor:
        left, right = values
        shape = rules.matmul(tuple(left.shape[1:]), tuple(right.shape[1:]))
        right = right[..., None] if right.ndim == 2 else right
        if right.ndim == 3 and right.shape[0] == 1:
            return (left.reshape(-1, left.shape[-1]) @ right[0]).reshape(-1, *shape)
        left, right = aligned(left, right)
        return (left @ right).reshape(-1, *shape)

    def lower(self, target: Lowering, *operands: Operand) -> int:
        left, right = operands
        *stack, inner, width = (*right.shape, 1) if len(right.shape) == 1 else right.shape
        term: tuple[Operand, LinearMap]
        if right.value is not None and right.size == inner * width:
            term = left, matrix_map(right.value.reshape(inner, width).T, left.size // inner)
        elif left.value is not None and left.size == prod(left.shape[-2:]):
            term = right, matrix_map(left.value.reshape(-1, inner), prod(stack), width)
        else:
            columns = right.positions.reshape(*stack, inner, width)
            term = product_term(target, left, np.atleast_2d(left.positions), right, columns)
        return target.affine([term])


def product_term(
    target: Lowering, left: Operand, rows: IndexArray, right: Operand, columns: IndexArray
) -> tuple[Operand, LinearMap]:
    """The term for `left[rows] @ right[columns]`, which index flat positions; -1 reads zero."""
    stack = np.broadcast_shapes(rows.shape[:-2], columns.shape[:-2])
    rows = np.broadcast_to(rows, stack + rows.shape[-2:])
    columns = np.broadcast_to(columns, stack + columns.shape[-2:])
    (height, inner), width = rows.shape[-2:], columns.shape[-1]
    for constant, variable in ((left, right), (right, left)):
        if constant.value is not None:
            pairs = np.broadcast_arrays(
                rows[..., None, :], columns.swapaxes(-1, -2)[..., None, :, :]
            )
            fixed, free = pairs if constant is left else pairs[::-1]
            weights = np.append(constant.value, 0.0)[fixed.reshape(-1, inner)]
            return variable, Sparse(rows_of(weights, free.reshape(-1, inner), variable.size))
    slots = target.gather(left, rows), target.gather(right, columns)
    return target.copied(target.add(Bilinear(slots, prod(stack), height, inner, width)))


class BatchNorm(Operator, kind="batch_norm"):
    """Eval-mode BatchNorm along axis `dim`, of `(x, mean, variance, weight, bias)`."""

    eps: float = 1e-5
    dim: int = 0
    momentum: float | None = 0.1
    """How fast training moves the statistics. None averages over all batches."""

    arity = (5, 5)
    constant_operands = ((1, "mean"), (2, "variance"), (3, "weight"), (4, "bias"))

    def shape(self, *shapes: Shape) -> Shape:
        x = shapes[0]
        channels = x[rules.axis_of(self.dim, len(x))]
        for position, role in self.constant_operands:
            if shapes_differ(shapes[position], (channels,)):
                raise ShapeError(
                    f"the {role} must have shape {(channels,)}, not {shapes[position]}"
                )
        return x

    def _per_channel(self, rank: int) -> Shape:
        return (-1, *(1,) * (rank - 1 - self.dim % rank))

    def evaluate(self, *values: Tensor) -> Tensor:
        x = values[0]
        mean, variance, weight, bias = (
            v.reshape(self._per_channel(x.ndim - 1)) for v in values[1:]
        )
        return (x - mean) / (variance + self.eps) ** 0.5 * weight + bias

    def lower(self, target: Lowering, *operands: Operand) -> int:
        x = operands[0]
        layout = self._per_channel(len(x.shape))
        mean, variance, weight, bias = (np.asarray(o.value).reshape(layout) for o in operands[1:])
        if not (variance + self.eps > 0).all():
            raise ExactnessContractError("its running variance plus eps is not positive")
        scale = weight / np.sqrt(variance + self.eps)
        check_quotient(scale, weight, "its weight over its deviation")
        error = 16 * UNIT_ROUNDOFF * (np.abs(bias) + np.abs(mean * scale))
        offset = target.spread(bias - mean * scale)
        return target.affine([target.scaled(x, scale)], offset, target.spread(error))
