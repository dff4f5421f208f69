"""The relaxation of a maximum."""

from weakref import WeakKeyDictionary

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, Interval
from ncet_dsl.bounding.intervals import magnitude
from ncet_dsl.bounding.regions import dot
from ncet_dsl.bounding.relaxations.base import Relaxation
from ncet_dsl.primitives.maps import Gather
from ncet_dsl.primitives.steps import Max

_LAYOUTS: WeakKeyDictionary[Max, Gather] = WeakKeyDictionary()


class MaxRelaxation(Relaxation):
    """Below, a mixture of the two likeliest members. Above, `t + sum(max(x - t, 0))` by chords.

    Alpha is the runner-up's share of the mixture, and moves `t` down from the second highest
    upper bound to the third. Members lie on axis 2 of `(boxes, rows, members, size)` arrays.
    """

    alpha: Array

    def __init__(self, step: Max, bounds: Interval, slack: Array, relative: float) -> None:
        members = step.groups.T
        if step not in _LAYOUTS:
            _LAYOUTS[step] = Gather(members.ravel(), bounds[0].shape[1])
        self.gather = _LAYOUTS[step]
        lower, upper = (end[:, members][:, None] for end in bounds)
        floor = lower.max(axis=2, keepdims=True)
        self.contends = step.contenders(*bounds).swapaxes(1, 2)[:, None]
        self.lower, self.upper = lower, upper
        tops = np.sort(np.where(self.contends, upper, floor), axis=2)
        lowest = np.maximum(floor, tops[:, :, -3:-2]) if len(members) > 2 else floor
        self.level, self.level_range = tops[:, :, -2:-1], lowest - tops[:, :, -2:-1]
        centres = np.where(self.contends, 0.5 * lower + 0.5 * upper, -np.inf)
        first = _highest(centres)
        second = _highest(np.where(first, -np.inf, centres)) & self.contends & ~first
        self.first = first.astype(np.float64)
        self.shift = second - self.first * second.any(axis=2, keepdims=True)
        self.alpha = np.zeros((len(lower), 1, step.size))
        owed = (slack + relative * magnitude(*bounds))[:, members]
        self.slack = 2 * np.where(self.contends[:, 0], owed, 0.0).sum(axis=1)

    def _planes(self, alpha: Array | None) -> tuple[Array, Array, Array]:
        """The slopes above, their intercept, and the slopes below."""
        share = (self.alpha if alpha is None else alpha)[:, :, None]
        excess = self.upper - (self.level + share * self.level_range)
        slopes = np.where(self.contends & (excess > 0), excess / (self.upper - self.lower), 0.0)
        slopes = np.fmin(slopes, 1.0)
        # For any slopes from 0 to 1, the gap is largest with one member high and the rest low.
        gaps = np.where(self.contends, self.upper - slopes * (self.upper - self.lower), -np.inf)
        intercept = gaps.max(axis=2) - (slopes * self.lower).sum(axis=2)
        return slopes, intercept, self.first + share * self.shift

    def backward(self, weights: Array, alpha: Array | None) -> tuple[tuple[Array, ...], Array]:
        above, intercept, below = self._planes(alpha)
        positive = np.maximum(weights, 0.0)
        spread = positive[:, :, None] * above + (weights - positive)[:, :, None] * below
        part = self.gather.apply_transposed(spread.reshape(-1, self.gather.shape[0]))
        offset = (positive * intercept).sum(axis=2) + dot(np.abs(weights), self.slack)
        return (part.reshape(*weights.shape[:2], -1),), offset

    def forward(
        self, weights: Array, alpha: Array | None, *points: Array
    ) -> tuple[Array, Array | None]:
        above, intercept, below = self._planes(alpha)
        members = self.gather.apply(points[0].reshape(-1, self.gather.shape[1]))
        members = members.reshape(*weights.shape[:2], -1, weights.shape[2])
        value = np.where(
            weights > 0, (above * members).sum(axis=2) + intercept, (below * members).sum(axis=2)
        )
        risen = np.where(above > 0, (members - self.lower) / (self.upper - self.lower), 0.0)
        lifting = self.level_range[:, :, 0] * (1 - risen.sum(axis=2))
        return value, weights * np.where(weights > 0, lifting, (self.shift * members).sum(axis=2))


def _highest(values: Array) -> BoolArray:
    """True at one highest member of each group."""
    return np.asarray(values.argmax(axis=2, keepdims=True) == np.arange(values.shape[2])[:, None])
