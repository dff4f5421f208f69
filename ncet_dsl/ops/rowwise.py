"""Softmax, log-softmax and LayerNorm."""

from math import inf, prod
from typing import Literal

import numpy as np
import scipy  # its submodules load on first use, which keeps them out of a mypy run

from ncet_dsl.arrays import BoolArray, is_torch
from ncet_dsl.errors import ArgumentError, ExactnessContractError, ShapeError
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Operator, Tensor
from ncet_dsl.ops.tensors import aligned, batched_axis, like, namespace
from ncet_dsl.primitives.maps import Gather
from ncet_dsl.primitives.steps import Rowwise
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import Shape, shapes_differ


class _AlongAxis(Operator):
    dim: int

    def shape(self, *shapes: Shape) -> Shape:
        rules.axis_of(self.dim, len(shapes[0]))
        return shapes[0]

    def _lower_rows(
        self,
        target: Lowering,
        x: Operand,
        kind: Literal["softmax", "log_softmax"],
        mask: BoolArray | None = None,
    ) -> int:
        """One step for the rows of each length. Elements outside the mask are zero."""
        rows = np.moveaxis(x.positions, self.dim, -1).reshape(-1, x.shape[self.dim])
        kept = np.broadcast_to(True if mask is None else mask, x.shape).ravel()[rows]
        lengths = kept.sum(axis=1)
        terms = []
        for width in np.unique(lengths).tolist():
            positions = rows[kept & (lengths == width)[:, None]]
            slot = target.add(Rowwise((target.gather(x, positions),), len(positions), width, kind))
            sources = np.full(x.size, -1)
            sources[positions] = np.arange(len(positions))
            if np.array_equal(sources, np.arange(x.size)):
                return slot
            terms.append((target.flat(slot), Gather(sources, len(positions))))
        return target.affine(terms)


class Softmax(_AlongAxis, kind="softmax"):
    """Softmax over the elements that `mask` keeps, which broadcasts. The others are zero."""

    mask: BoolArray | None = None

    def shape(self, *shapes: Shape) -> Shape:
        shape = super().shape(*shapes)
        if self.mask is None:
            return shape
        if shapes_differ(rules.broadcast(shape, self.mask.shape), shape):
            raise ShapeError(f"a mask of shape {self.mask.shape} does not broadcast to the input")
        full_rank = self.mask.reshape((1,) * (len(shape) - self.mask.ndim) + self.mask.shape)
        if not full_rank.any(axis=self.dim).all():
            raise ExactnessContractError(
                "softmax: the mask hides a whole row, whose softmax is 0 / 0. True keeps an "
                "element: keep at least one in each row."
            )
        return shape

    def evaluate(self, *values: Tensor) -> Tensor:
        x, axis = values[0], batched_axis(self.dim)
        if self.mask is not None:
            x = namespace(x).where(like(self.mask.copy(), x) != 0, x, -inf)
        return x.softmax(axis) if is_torch(x) else scipy.special.softmax(x, axis)

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return self._lower_rows(target, operands[0], "softmax", self.mask)


class LogSoftmax(_AlongAxis, kind="log_softmax"):
    def evaluate(self, *values: Tensor) -> Tensor:
        x, axis = values[0], batched_axis(self.dim)
        return x.log_softmax(axis) if is_torch(x) else scipy.special.log_softmax(x, axis)

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return self._lower_rows(target, operands[0], "log_softmax")


class LayerNorm(Operator, kind="layer_norm"):
    """LayerNorm over the last axes, of `(x[, weight[, bias]])`."""

    normalized_shape: Shape
    eps: float = 1e-5

    arity = (1, 3)
    constant_operands = ((1, "weight"), (2, "bias"))

    def __post_init__(self) -> None:
        if not 0 <= self.eps < inf:
            raise ArgumentError(f"layer_norm: eps must be finite and at least 0, not {self.eps}")

    def shape(self, *shapes: Shape) -> Shape:
        x, wanted = shapes[0], self.normalized_shape
        if not wanted or shapes_differ(x[-len(wanted) :], wanted):
            raise ShapeError(f"the input's shape must end in the normalized shape {wanted}")
        for (_, role), shape in zip(self.constant_operands, shapes[1:], strict=False):
            if shapes_differ(shape, wanted):
                raise ShapeError(f"the {role} must have shape {wanted}, not {shape}")
        return x

    def evaluate(self, *values: Tensor) -> Tensor:
        x, *affine = aligned(*values)
        library, axes = namespace(x), tuple(range(-len(self.normalized_shape), 0))
        centred = x - library.mean(x, axis=axes, keepdims=True)
        y = centred / library.sqrt(library.mean(centred**2, axis=axes, keepdims=True) + self.eps)
        y = y * affine[0] if affine else y
        return y + affine[1] if len(affine) == 2 else y

    def lower(self, target: Lowering, *operands: Operand) -> int:
        x, *affine = operands
        width = prod(self.normalized_shape)
        slot = target.add(Rowwise((x.slot,), x.size, width, "normalize", self.eps))
        scaled = target.scaled(Operand(x.shape, slot), affine[0].value if affine else None)
        return target.affine([scaled, *map(target.scaled, affine[1:])])
