"""What a relaxation is: a linear upper bound of `coefficients . value`, for any coefficients.

Coefficients are `(boxes, rows, size)`. Each relaxation has a number from 0 to 1 to choose for
each row and unit, the *alpha* of alpha-CROWN; every choice is sound. A relaxation is told the
`slack` that the backward pass owes for each unit of coefficient that it puts on an operand.
"""

from abc import ABC, abstractmethod
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.numerics.backends import DOUBLE, Backend


class Band(NamedTuple):
    """`lower <= y - slope * x <= upper` for each box and element, but for the ends' rounding."""

    slope: Array
    lower: Array
    upper: Array


class Relaxation(ABC):
    """The relaxation of one step. Its array attributes all have the boxes as their first axis."""

    alpha: Array | None = None
    """CROWN's choice, `(boxes, 1, size)`, or None if there is nothing to choose."""

    @abstractmethod
    def backward(self, weights: Array, alpha: Array | None) -> tuple[tuple[Array, ...], Array]:
        """The operands' coefficients and a `(boxes, rows)` offset, with all rounding paid."""

    @abstractmethod
    def forward(
        self, weights: Array, alpha: Array | None, *points: Array
    ) -> tuple[Array, Array | None]:
        """The relaxed value at the operands' points, and the bound's gradient in `alpha`."""

    def band(self) -> Band | None:
        """Parallel lines around an elementwise step, for forward bounds. None for other steps."""
        return None

    def on(self, backend: Backend) -> "Relaxation":
        """The relaxation for arrays of a backend. Its offsets and `alpha` stay in NumPy."""
        return self if backend == DOUBLE else _ThroughNumPy(self, backend)

    def take(self, boxes: IndexArray) -> Self:
        """The relaxation on some of the boxes."""
        part = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(part, name, value[boxes])
        return part


class _ThroughNumPy(Relaxation):
    """Takes the arrays of another backend to a relaxation that has no kernels for them."""

    def __init__(self, inner: Relaxation, backend: Backend) -> None:
        self._inner, self._backend, self.alpha = inner, backend, inner.alpha

    def backward(self, weights: Array, alpha: Array | None) -> tuple[tuple[Array, ...], Array]:
        parts, offset = self._inner.backward(DOUBLE.array(weights), _fetched(alpha))
        return tuple(map(self._backend.array, parts)), offset

    def forward(
        self, weights: Array, alpha: Array | None, *points: Array
    ) -> tuple[Array, Array | None]:
        value, gradient = self._inner.forward(
            DOUBLE.array(weights), _fetched(alpha), *map(DOUBLE.array, points)
        )
        put = self._backend.array
        return put(value), None if gradient is None else put(gradient)


def _fetched(alpha: Array | None) -> Array | None:
    return None if alpha is None else DOUBLE.array(alpha)
