"""The primitives. Each is one step of a program, and computes one flat vector.

A step names its operands by their positions in the program, their *slots*. `evaluate` and
`pull_back` take one `(batch, size)` array for each operand.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import scipy  # its submodules load on first use, which keeps them out of a mypy run

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.primitives.maps import LinearMap
from ncet_dsl.primitives.piecewise import PiecewiseCurve
from ncet_dsl.primitives.smooth import SmoothCurve


@dataclass(frozen=True, eq=False)
class Source:
    """An input of the program."""

    size: int
    operands: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Affine:
    """`sum(map @ operand) + offset`. With no operands it is a constant.

    Each coefficient is within `COEFFICIENT_ERROR` of the real one, relatively, and the offset is
    within `offset_error` of the real one. One slot may be an operand more than once.
    """

    operands: tuple[int, ...]
    maps: tuple[LinearMap, ...]
    offset: Array
    offset_error: Array

    @property
    def size(self) -> int:
        return len(self.offset)

    def evaluate(self, *values: Array) -> Array:
        result = self.offset[None]
        for linear, value in zip(self.maps, values, strict=True):
            result = result + linear.apply(value)
        return result

    def pull_back(self, gradient: Array, *values: Array) -> tuple[Array, ...]:
        return tuple(linear.apply_transposed(gradient) for linear in self.maps)


@dataclass(frozen=True, eq=False)
class Elementwise:
    """A curve on each element of one operand."""

    operands: tuple[int]
    size: int
    curve: PiecewiseCurve | SmoothCurve

    def evaluate(self, *values: Array) -> Array:
        return self.curve(values[0])

    def pull_back(self, gradient: Array, *values: Array) -> tuple[Array, ...]:
        return (gradient * self.curve.derivative(values[0]),)


@dataclass(frozen=True, eq=False)
class Piecewise(Elementwise):
    """A continuous piecewise-linear curve on each element."""

    curve: PiecewiseCurve


@dataclass(frozen=True, eq=False)
class Smooth(Elementwise):
    """A smooth curve on each element."""

    curve: SmoothCurve


@dataclass(frozen=True, eq=False)
class Max:
    """Element `i` is the largest of `operand[groups[i]]`. A short group repeats a member."""

    operands: tuple[int]
    groups: IndexArray

    @property
    def size(self) -> int:
        return len(self.groups)

    def evaluate(self, *values: Array) -> Array:
        return np.asarray(values[0][:, self.groups.T].max(axis=1))

    def pull_back(self, gradient: Array, *values: Array) -> tuple[Array, ...]:
        batch, width = values[0].shape
        winners = self.groups[np.arange(self.size), values[0][:, self.groups].argmax(axis=2)]
        targets = winners + width * np.arange(batch)[:, None]
        summed = np.bincount(targets.ravel(), gradient.ravel(), batch * width)
        return (summed.astype(np.float64, copy=False).reshape(batch, width),)


@dataclass(frozen=True, eq=False)
class Bilinear:
    """`count` matrix products, `(rows, inner) @ (inner, columns)`; elementwise if all are 1."""

    operands: tuple[int, int]
    count: int
    rows: int = 1
    inner: int = 1
    columns: int = 1

    @property
    def size(self) -> int:
        return self.count * self.rows * self.columns

    def matrices(self, left: Array, right: Array) -> tuple[Array, Array]:
        """The operands as `(batch, count, rows, inner)` and `(batch, count, inner, columns)`."""
        return (
            left.reshape(-1, self.count, self.rows, self.inner),
            right.reshape(-1, self.count, self.inner, self.columns),
        )

    def evaluate(self, *values: Array) -> Array:
        left, right = self.matrices(*values)
        return (left @ right).reshape(-1, self.size)

    def pull_back(self, gradient: Array, *values: Array) -> tuple[Array, ...]:
        left, right = self.matrices(*values)
        shaped = gradient.reshape(-1, self.count, self.rows, self.columns)
        pulled = shaped @ right.swapaxes(-1, -2), left.swapaxes(-1, -2) @ shaped
        return tuple(part.reshape(len(gradient), -1) for part in pulled)


@dataclass(frozen=True, eq=False)
class Rowwise:
    """A function of each run of `width` elements. "normalize" is LayerNorm without its affine."""

    operands: tuple[int]
    size: int
    width: int
    kind: Literal["softmax", "log_softmax", "normalize"]
    eps: float = 0.0

    def _deviation(self, rows: Array) -> Array:
        return np.asarray(np.sqrt(rows.var(axis=1, keepdims=True) + self.eps))

    def evaluate(self, *values: Array) -> Array:
        rows = values[0].reshape(-1, self.width)
        if self.kind == "normalize":
            result = (rows - rows.mean(axis=1, keepdims=True)) / self._deviation(rows)
        else:
            result = getattr(scipy.special, self.kind)(rows, axis=1)
        return np.asarray(result).reshape(-1, self.size)

    def pull_back(self, gradient: Array, *values: Array) -> tuple[Array, ...]:
        y = self.evaluate(*values).reshape(-1, self.width)
        g = gradient.reshape(-1, self.width)
        if self.kind == "softmax":
            pulled = y * (g - (g * y).sum(axis=1, keepdims=True))
        elif self.kind == "log_softmax":
            pulled = g - np.exp(y) * g.sum(axis=1, keepdims=True)
        else:
            centred = g - g.mean(axis=1, keepdims=True) - y * (g * y).mean(axis=1, keepdims=True)
            pulled = centred / self._deviation(values[0].reshape(-1, self.width))
        return (pulled.reshape(gradient.shape),)


Primitive: TypeAlias = Affine | Piecewise | Max | Smooth | Bilinear | Rowwise
Step: TypeAlias = Source | Primitive
