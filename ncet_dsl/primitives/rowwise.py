"""The primitive for functions of a whole row, whose bounds would be far looser in parts."""

from dataclasses import dataclass
from math import inf
from typing import Literal, TypeAlias, assert_never

import numpy as np
import scipy  # its submodules load on first use, which keeps them out of a mypy run

from ncet_dsl.arrays import Array, BoolArray, Interval
from ncet_dsl.primitives.base import PrimitiveBase, midpoints

RowKind: TypeAlias = Literal["softmax", "log_softmax", "normalize", "rms", "l1", "share", "ratio"]


@dataclass(frozen=True, eq=False)
class Rowwise(PrimitiveBase):
    """A function of each run of `width` elements.

    All but the two softmax kinds divide the row by `max(scale, floor) + offset`:

    | Kind | The scale of a row `x` |
    |---|---|
    | "rms" | `sqrt(mean(x ** 2) + eps)` |
    | "normalize" | The same, after the row's mean is taken from it, as in LayerNorm |
    | "l1" | `mean(abs(x))` |
    | "share" | Its last element, which must be the sum of the others |
    | "ratio" | Its last element, which must be a norm of the others, so at least the size of each |

    A sum is passed in, and not computed here, because its bounds are then tightened as a whole.
    `eps`, `floor` and `offset` are within `COEFFICIENT_ERROR` of the real ones, relatively.
    """

    operands: tuple[int]
    size: int
    width: int
    kind: RowKind
    eps: float = 0.0
    floor: float = -inf
    offset: float = 0.0

    has_exact_milp = False

    def divisor(self, scale: Array) -> Array:
        """What a row of this scale is divided by."""
        return np.maximum(scale, self.floor) + self.offset

    def centred(self, rows: Array) -> Array:
        """The rows that are divided: less their means for "normalize", and else as they are."""
        return rows - rows.mean(axis=-1, keepdims=True) if self.kind == "normalize" else rows

    def scale(self, rows: Array) -> tuple[Array, Array]:
        """The scale of rows that are already `centred`, and its gradient."""
        if self.kind in ("share", "ratio"):
            return rows[..., -1:], np.eye(1, self.width, self.width - 1)
        if self.kind == "l1":
            return np.abs(rows).mean(axis=-1, keepdims=True), np.sign(rows) / self.width
        scale = np.sqrt(np.square(rows).mean(axis=-1, keepdims=True) + self.eps)
        return scale, rows / np.where(scale > 0, scale * self.width, 1.0)

    def evaluate(self, *values: Array) -> Array:
        rows = self.centred(values[0].reshape(-1, self.width))
        if self.kind in ("softmax", "log_softmax"):
            result = getattr(scipy.special, self.kind)(rows, axis=1)
        else:
            result = rows / self.divisor(self.scale(rows)[0])
        return np.asarray(result).reshape(-1, self.size)

    def pull_back(self, gradient: Array, *values: Array) -> tuple[Array, ...]:
        y = self.evaluate(*values).reshape(-1, self.width)
        g = gradient.reshape(-1, self.width)
        match self.kind:
            case "softmax":
                pulled = y * (g - (g * y).sum(axis=1, keepdims=True))
            case "log_softmax":
                pulled = g - np.exp(y) * g.sum(axis=1, keepdims=True)
            case "normalize" | "rms" | "l1" | "share" | "ratio":
                scale, slopes = self.scale(self.centred(values[0].reshape(-1, self.width)))
                through_scale = (g * y).sum(axis=1, keepdims=True) * slopes * (scale >= self.floor)
                pulled = self.centred(g - through_scale) / self.divisor(scale)
            case _:
                assert_never(self.kind)
        return (pulled.reshape(gradient.shape),)

    def unstable(self, *bounds: Interval) -> BoolArray:
        lower, upper = bounds[0]
        varies = (lower < upper).reshape(-1, self.width).any(axis=1)
        return np.repeat(varies, self.width).reshape(lower.shape)

    def branch_points(self, operand: int, lower: Array, upper: Array) -> Array:
        return midpoints(lower, upper)
