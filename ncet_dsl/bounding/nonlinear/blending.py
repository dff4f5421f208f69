"""Slopes for alpha-CROWN to choose: any mixture of sound planes is sound."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.nonlinear.planes import CENTRE, Sandwich, weighted_sum
from ncet_dsl.numerics.rounding import roundoff

ANCHORS = (0.1, 0.3, CENTRE, 0.7, 0.9)
"""How far along each interval the planes are closest to the curve, as alpha goes from 0 to 1."""
_CELLS = len(ANCHORS) - 1


class Blend:
    """Each row and element mixes the planes of two neighbouring anchors, made when first needed."""

    def __init__(self, anchored: Callable[[float], Sandwich], *, tunable: bool = True) -> None:
        self._anchored = cache(anchored)
        self._central = self._anchored(CENTRE)
        self.alpha = np.full(self._central.magnitude[:, None].shape, 0.5) if tunable else None

    def take(self, boxes: IndexArray) -> "Blend":
        return Blend(
            lambda share: self._anchored(share).take(boxes), tunable=self.alpha is not None
        )

    def backward(
        self, coefficients: Array, alpha: Array | None = None
    ) -> tuple[tuple[Array, ...], Array]:
        with np.errstate(all="ignore"):
            if alpha is None:
                slopes, offset = self._central.backward(coefficients)
                return (slopes,), offset
            parts = [
                self._anchored(share).backward(coefficients * weight)
                for share, weight in zip(ANCHORS, _weights(alpha), strict=True)
            ]
            split = roundoff(_CELLS) * weighted_sum(np.abs(coefficients), self._central.magnitude)
            slopes, offset = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
            return (slopes,), offset + split

    def forward(
        self, coefficients: Array, alpha: Array | None, *points: Array
    ) -> tuple[Array, Array | None]:
        if self.alpha is None:
            return self._central.at(coefficients, points[0]), None
        values = [self._anchored(share).at(coefficients, points[0]) for share in ANCHORS]
        position = _CELLS * (self.alpha if alpha is None else alpha)
        cell = np.minimum(position.astype(np.intp), _CELLS - 1)
        start = np.choose(cell, values[:-1])
        rise = np.choose(cell, values[1:]) - start
        return start + (position - cell) * rise, _CELLS * coefficients * rise


def _weights(alpha: Array) -> list[Array]:
    return [np.maximum(1 - np.abs(_CELLS * alpha - k), 0.0) for k in range(len(ANCHORS))]
