"""Operators that only move, copy or drop elements."""

import numpy as np

from ncet_dsl.arrays import BoolArray, IndexArray
from ncet_dsl.errors import ShapeError
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Operator, Tensor
from ncet_dsl.ops.tensors import aligned, batched_axis, namespace, take, with_rank
from ncet_dsl.primitives.maps import Gather
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import Shape, differ, exceeds, shapes_differ
from ncet_dsl.shapes.windows import Padding


class Rearrangement(Operator):
    """Finds its gathers by evaluating itself on arrays of positions."""

    def lower(self, target: Lowering, *operands: Operand) -> int:
        fixed = [np.zeros((1, *o.shape)) if o.value is None else o.value[None] for o in operands]
        offset = self.evaluate(*fixed).ravel()
        starts = np.cumsum([1] + [operand.size for operand in operands])
        numbered = [
            (o.positions + float(start))[None] if o.value is None else blank
            for o, start, blank in zip(operands, starts, fixed, strict=False)
        ]
        numbers = (self.evaluate(*numbered).ravel() - offset).astype(np.intp)
        terms = [
            (
                o,
                Gather(
                    np.where((start <= numbers) & (numbers < stop), numbers - start, -1), o.size
                ),
            )
            for o, start, stop in zip(operands, starts, starts[1:], strict=False)
            if o.value is None
        ]
        if len(terms) == 1 and not offset.any():
            return target.gather(terms[0][0], terms[0][1].indices)
        return target.affine(terms, offset)


class Identity(Operator, kind="identity"):
    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def evaluate(self, *values: Tensor) -> Tensor:
        return values[0]

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return operands[0].slot


class Reshape(Operator, kind="reshape"):
    sizes: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        return rules.reshape(shapes[0], self.sizes)

    def evaluate(self, *values: Tensor) -> Tensor:
        return values[0].reshape((values[0].shape[0], *self.sizes))

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return operands[0].slot


class Permute(Rearrangement, kind="permute"):
    dims: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        if len(self.dims) != len(shapes[0]):
            raise ShapeError(f"{self.dims} does not list each of the {len(shapes[0])} axes")
        return tuple(shapes[0][axis] for axis in rules.axes_of(self.dims, len(self.dims)))

    def evaluate(self, *values: Tensor) -> Tensor:
        return namespace(values[0]).permute_dims(values[0], (0, *map(batched_axis, self.dims)))


class Expand(Rearrangement, kind="expand"):
    sizes: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        if shapes_differ(rules.broadcast(shapes[0], self.sizes), self.sizes):
            raise ShapeError(f"it cannot grow to {self.sizes}")
        return self.sizes

    def evaluate(self, *values: Tensor) -> Tensor:
        x = with_rank(values[0], len(self.sizes))
        return namespace(x).broadcast_to(x, (x.shape[0], *self.sizes))


class Concat(Rearrangement, kind="concat"):
    dim: int = 0

    arity = (1, None)

    def shape(self, *shapes: Shape) -> Shape:
        first = shapes[0]
        axis = rules.axis_of(self.dim, len(first))
        for other in shapes[1:]:
            if len(other) != len(first):
                raise ShapeError("the operands have different numbers of axes")
            for position, (left, right) in enumerate(zip(first, other, strict=True)):
                if position != axis and differ(left, right):
                    raise ShapeError(
                        f"sizes {left} and {right} differ at axis {position}, and only axis "
                        f"{axis} may differ"
                    )
        return rules.with_size(first, axis, sum(shape[axis] for shape in shapes))

    def evaluate(self, *values: Tensor) -> Tensor:
        xp, batch = namespace(values[0]), max(value.shape[0] for value in values)
        parts = [xp.broadcast_to(value, (batch, *value.shape[1:])) for value in values]
        return xp.concat(parts, axis=batched_axis(self.dim))


class Slice(Rearrangement, kind="slice"):
    """Takes `count` elements along `dim`: `start`, `start + step` and so on."""

    dim: int
    start: int
    count: int
    step: int = 1

    def shape(self, *shapes: Shape) -> Shape:
        axis = rules.axis_of(self.dim, len(shapes[0]))
        if exceeds(1, self.count):
            raise ShapeError(f"it selects nothing along axis {axis}")
        for end in (self.start, self.start + (self.count - 1) * self.step):
            if exceeds(0, end) or exceeds(end + 1, shapes[0][axis]):
                raise ShapeError(f"index {end} is out of range for axis {axis}")
        return rules.with_size(shapes[0], axis, self.count)

    def evaluate(self, *values: Tensor) -> Tensor:
        positions = self.start + self.step * np.arange(self.count)
        return take(values[0], positions, batched_axis(self.dim))


class Take(Rearrangement, kind="take"):
    """Replaces axis `dim` by the axes of constant `indices`; negative ones count from the end."""

    dim: int
    indices: IndexArray

    def shape(self, *shapes: Shape) -> Shape:
        axis = rules.axis_of(self.dim, len(shapes[0]))
        size = shapes[0][axis]
        for index in (int(self.indices.min(initial=0)), int(self.indices.max(initial=0))):
            if exceeds(index + 1, size) or exceeds(-index, size):
                raise ShapeError(f"index {index} is out of range for axis {axis} of size {size}")
        return rules.with_size(shapes[0], axis, *self.indices.shape)

    def evaluate(self, *values: Tensor) -> Tensor:
        return take(values[0], self.indices, batched_axis(self.dim))


class Pad(Rearrangement, kind="pad"):
    """Surrounds the last axes with a constant."""

    padding: Padding
    value: float = 0.0

    def shape(self, *shapes: Shape) -> Shape:
        kept = len(shapes[0]) - len(self.padding)
        if kept < 0 or any(exceeds(0, side) for pair in self.padding for side in pair):
            raise ShapeError(f"the padding {self.padding} does not fit")
        padded = zip(shapes[0][kept:], self.padding, strict=True)
        return (*shapes[0][:kept], *(size + sum(pair) for size, pair in padded))

    def evaluate(self, *values: Tensor) -> Tensor:
        x = values[0]
        shape = (x.shape[0], *self.shape(tuple(x.shape[1:])))
        padded = namespace(x).full(shape, self.value, dtype=x.dtype)
        padded[..., *(slice(before, -after or None) for before, after in self.padding)] = x
        return padded


class Select(Rearrangement, kind="where"):
    """The first operand where the constant `mask` is true, and the second elsewhere."""

    mask: BoolArray

    arity = (2, 2)

    def shape(self, *shapes: Shape) -> Shape:
        return rules.broadcast(self.mask.shape, *shapes)

    def evaluate(self, *values: Tensor) -> Tensor:
        xp = namespace(values[0])
        return xp.where(*aligned(xp.asarray(self.mask[None].copy()), *values))
