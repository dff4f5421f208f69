"""Elementwise arithmetic, sums and means."""

from math import prod

import numpy as np

from ncet_dsl.arrays import IndexArray
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Operator, Tensor
from ncet_dsl.ops.tensors import aligned, batched_axis, namespace
from ncet_dsl.primitives.maps import Sparse, rows_of
from ncet_dsl.primitives.smooth_curves import Reciprocal, Square
from ncet_dsl.primitives.steps import Bilinear
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import Shape


class Binary(Operator):
    """An elementwise operator of two operands that broadcast."""

    arity = (2, 2)

    def shape(self, *shapes: Shape) -> Shape:
        return rules.broadcast(*shapes)


class Add(Binary, kind="add"):
    def evaluate(self, *values: Tensor) -> Tensor:
        left, right = aligned(*values)
        return left + right

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return target.affine([target.scaled(operand) for operand in operands])


class Sub(Binary, kind="sub"):
    def evaluate(self, *values: Tensor) -> Tensor:
        left, right = aligned(*values)
        return left - right

    def lower(self, target: Lowering, *operands: Operand) -> int:
        left, right = operands
        if right.value is not None:
            return target.affine([target.scaled(left)], target.spread(-right.value))
        return target.affine([target.scaled(left), target.scaled(right, -1.0)])


class Neg(Operator, kind="neg"):
    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def evaluate(self, *values: Tensor) -> Tensor:
        return -values[0]

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return target.negate(operands[0].slot)


class Mul(Binary, kind="mul"):
    def evaluate(self, *values: Tensor) -> Tensor:
        left, right = aligned(*values)
        return left * right

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return _product(target, *operands)


class Div(Binary, kind="div"):
    def evaluate(self, *values: Tensor) -> Tensor:
        left, right = aligned(*values)
        return left / right

    def lower(self, target: Lowering, *operands: Operand) -> int:
        left, right = operands
        if right.value is None:
            inverse = Operand(right.shape, target.curve(right.slot, Reciprocal()))
            return _product(target, left, inverse)
        if not right.value.all():
            raise ExactnessContractError("it divides by a constant that holds a zero")
        return target.affine([target.scaled(left, 1 / right.value)])


def _product(target: Lowering, left: Operand, right: Operand) -> int:
    if left.value is not None:
        return target.affine([target.scaled(right, left.value)])
    if right.value is not None:
        return target.affine([target.scaled(left, right.value)])
    first, second = (target.affine([target.scaled(operand)]) for operand in (left, right))
    if first == second:
        return target.curve(first, Square())
    return target.add(Bilinear((first, second), prod(target.shape)))


class Reduction(Operator):
    """An operator that combines the elements along `dims`."""

    dims: tuple[int, ...]
    keepdim: bool = False

    def shape(self, *shapes: Shape) -> Shape:
        return rules.reduce(shapes[0], self.dims, self.keepdim)

    def _reduce(self, function: str, value: Tensor) -> Tensor:
        if not self.dims:
            return value
        axes = tuple(map(batched_axis, self.dims))
        return getattr(namespace(value), function)(value, axis=axes, keepdims=self.keepdim)

    def members(self, shape: Shape) -> IndexArray:
        """One row of the operand's positions for each element of the result."""
        last = np.moveaxis(Operand(shape).positions, self.dims, range(-len(self.dims), 0))
        return last.reshape(-1, prod(shape[dim] for dim in self.dims))

    def _weighted_sum(self, target: Lowering, operand: Operand, weight: float) -> int:
        matrix = rows_of(np.array(weight), self.members(operand.shape), operand.size)
        return target.affine([(operand, Sparse(matrix))])


class Sum(Reduction, kind="sum"):
    def evaluate(self, *values: Tensor) -> Tensor:
        return self._reduce("sum", values[0])

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return self._weighted_sum(target, operands[0], 1.0)


class Mean(Reduction, kind="mean"):
    def evaluate(self, *values: Tensor) -> Tensor:
        return self._reduce("mean", values[0])

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return self._weighted_sum(target, operands[0], prod(target.shape) / operands[0].size)
