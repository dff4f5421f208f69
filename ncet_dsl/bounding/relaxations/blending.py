"""Slopes for alpha-CROWN to choose: any mixture of sound planes is sound."""

from collections.abc import Callable
from functools import cache
from typing import Self

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.relaxations.base import Relaxation
from ncet_dsl.bounding.relaxations.planes import CENTRE, Sandwich, weighted_sum
from ncet_dsl.numerics.rounding import roundoff

ANCHORS = (0.1, 0.3, CENTRE, 0.7, 0.9)
"""How far along each interval the planes are closest to the curve, as alpha goes from 0 to 1."""
_CELLS = len(ANCHORS) - 1


class BlendedRelaxation(Relaxation):
    """Each row and element mixes the planes of two neighbouring anchors, made when first needed."""

    def __init__(
        self, anchored: Callable[[float], Sandwich], slack: Array, *, tunable: bool = True
    ) -> None:
        self._anchored = cache(np.errstate(all="ignore")(anchored))
        self._central, self._slack = self._anchored(CENTRE), slack
        self.alpha = np.full(self._central.magnitude[:, None].shape, 0.5) if tunable else None

    def take(self, boxes: IndexArray) -> Self:
        part = super().take(boxes)
        part._anchored = cache(lambda share: self._anchored(share).take(boxes))
        part._central = part._anchored(CENTRE)
        return part

    @np.errstate(all="ignore")
    def backward(self, weights: Array, alpha: Array | None) -> tuple[tuple[Array, ...], Array]:
        if alpha is None:
            slopes, offset = self._central.backward(weights)
        else:
            parts = [
                self._anchored(share).backward(weights * weight)
                for share, weight in zip(ANCHORS, _shares(alpha), strict=True)
            ]
            slopes, offset = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
            offset += roundoff(_CELLS) * weighted_sum(np.abs(weights), self._central.magnitude)
        return (slopes,), offset + weighted_sum(np.abs(slopes), self._slack)

    def forward(
        self, weights: Array, alpha: Array | None, *points: Array
    ) -> tuple[Array, Array | None]:
        if self.alpha is None:
            return self._central.at(weights, points[0]), None
        values = [self._anchored(share).at(weights, points[0]) for share in ANCHORS]
        position = _CELLS * (self.alpha if alpha is None else alpha)
        cell = np.minimum(position.astype(np.intp), _CELLS - 1)
        start = np.choose(cell, values[:-1])
        rise = np.choose(cell, values[1:]) - start
        return start + (position - cell) * rise, _CELLS * weights * rise


def _shares(alpha: Array) -> list[Array]:
    return [np.maximum(1 - np.abs(_CELLS * alpha - k), 0.0) for k in range(len(ANCHORS))]
