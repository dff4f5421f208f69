"""Average and max pools of any rank, over the last axes."""

from abc import abstractmethod
from functools import reduce
from math import prod

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.errors import ShapeError
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Operator, Tensor
from ncet_dsl.ops.tensors import like, namespace, take
from ncet_dsl.primitives.maps import Sparse, rows_of
from ncet_dsl.shapes.dims import Shape, is_definite
from ncet_dsl.shapes.windows import Padding, window_counts


class _Pool(Operator):
    @abstractmethod
    def windows(self, shape: Shape) -> list[IndexArray]:
        """For each pooled axis, one row of positions for each window; -1 fills the padding."""

    def members(self, shape: Shape) -> IndexArray:
        """One row of the operand's positions for each element of the result."""
        tables = self.windows(shape)
        groups = np.arange(prod(shape[: -len(tables)]))[:, None]
        for table, size in zip(tables, shape[-len(tables) :], strict=True):
            outer, inner = groups[:, None, :, None], table[None, :, None, :]
            joined = np.where((outer < 0) | (inner < 0), -1, outer * size + inner)
            groups = joined.reshape(len(groups) * len(table), -1)
        return groups


def _split(shape: Shape, rank: int) -> tuple[Shape, Shape]:
    if not 0 < rank <= len(shape):
        raise ShapeError(f"the input needs {rank} spatial axes")
    return shape[:-rank], shape[-rank:]


def _without_padding(groups: IndexArray) -> IndexArray:
    """Repeats a member in the place of the padding, which so never wins a maximum."""
    return np.where(groups < 0, groups.max(axis=1, keepdims=True), groups)


class _Sliding(_Pool):
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: Padding
    dilation: tuple[int, ...]
    ceil_mode: bool

    def _counts(self, image: Shape) -> Shape:
        return window_counts(
            image, self.kernel, self.stride, self.padding, self.dilation, self.ceil_mode
        )

    def shape(self, *shapes: Shape) -> Shape:
        leading, image = _split(shapes[0], len(self.kernel))
        counts = self._counts(image)
        # Only padding can leave a window empty, and the tables cost memory.
        checkable = is_definite(*counts, *self.kernel) and any(map(any, self.padding))
        if checkable and any((table < 0).all(axis=1).any() for table in self.windows(image)):
            raise ShapeError(f"with padding {self.padding}, a window holds nothing but padding")
        return (*leading, *counts)

    def _reach(self, image: Shape) -> list[IndexArray]:
        """The positions that each window covers, inside the image or not."""
        return [
            (np.arange(count) * self.stride[axis] - self.padding[axis][0])[:, None]
            + np.arange(self.kernel[axis]) * self.dilation[axis]
            for axis, count in enumerate(self._counts(image))
        ]

    def windows(self, shape: Shape) -> list[IndexArray]:
        image = shape[-len(self.kernel) :]
        return [
            np.where((reach >= 0) & (reach < size), reach, -1)
            for reach, size in zip(self._reach(image), image, strict=True)
        ]


class _Adaptive(_Pool):
    output_size: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        return (*_split(shapes[0], len(self.output_size))[0], *self.output_size)

    def windows(self, shape: Shape) -> list[IndexArray]:
        tables = []
        for size, count in zip(shape[-len(self.output_size) :], self.output_size, strict=True):
            number = np.arange(count)[:, None]
            start, stop = number * size // count, -(-(number + 1) * size // count)
            reach = start + np.arange((stop - start).max())
            tables.append(np.where(reach < stop, reach, -1))
        return tables


class LargestPool(_Pool):
    def evaluate(self, *values: Tensor) -> Tensor:
        x = values[0]
        tables = self.windows(tuple(x.shape[1:]))
        for axis, table in enumerate(tables, -len(tables)):
            x = namespace(x).max(take(x, _without_padding(table).T, axis), axis=axis - 1)
        return x

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return target.extreme(operands[0].slot, _without_padding(self.members(operands[0].shape)))


class AveragePool(_Pool):
    def divisors(self, shape: Shape) -> Array:
        """What the sum of each window is divided by."""
        return _outer([(table >= 0).sum(axis=1) for table in self.windows(shape)])

    def evaluate(self, *values: Tensor) -> Tensor:
        x, shape = values[0], tuple(values[0].shape[1:])
        tables = self.windows(shape)
        for axis, table in enumerate(tables, -len(tables)):
            inside = like((table >= 0).reshape(*table.shape, *(1,) * (-axis - 1)), x)
            x = namespace(x).sum(take(x, table, axis) * inside, axis=axis)
        return x / like(self.divisors(shape), x)

    def lower(self, target: Lowering, *operands: Operand) -> int:
        x = operands[0]
        weights = target.spread(1 / self.divisors(x.shape))[:, None]
        return target.affine([(x, Sparse(rows_of(weights, self.members(x.shape), x.size)))])


def _outer(counts: list[IndexArray]) -> Array:
    return np.asarray(reduce(np.multiply.outer, counts), dtype=np.float64)


class MaxPool(_Sliding, LargestPool, kind="max_pool"):
    pass


class AvgPool(_Sliding, AveragePool, kind="avg_pool"):
    count_include_pad: bool = True
    divisor_override: int | None = None

    def shape(self, *shapes: Shape) -> Shape:
        if self.divisor_override == 0:
            raise ShapeError("divisor_override must not be zero")
        return super().shape(*shapes)

    def divisors(self, shape: Shape) -> Array:
        if self.divisor_override is not None:
            return np.array(float(self.divisor_override))
        if not self.count_include_pad:
            return super().divisors(shape)
        # What ceil_mode adds beyond the padding is never counted.
        image = shape[-len(self.kernel) :]
        ends = [size + after for size, (_, after) in zip(image, self.padding, strict=True)]
        reaches = zip(self._reach(image), ends, strict=True)
        return _outer([(reach < end).sum(axis=1) for reach, end in reaches])


class AdaptiveMaxPool(_Adaptive, LargestPool, kind="adaptive_max_pool"):
    pass


class AdaptiveAvgPool(_Adaptive, AveragePool, kind="adaptive_avg_pool"):
    pass
