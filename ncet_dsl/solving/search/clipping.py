"""Shrinking boxes to where linear upper bounds leave room for the goal."""

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.numerics.rounding import UNIT_ROUNDOFF


def clip_boxes(
    lower: Array, upper: Array, slopes: Array, offsets: Array, threshold: float
) -> tuple[Array, Array, Array]:
    """Enclose the points of each box with `slopes . x + offsets >= threshold` in every row.

    Boxes are `(inputs, batch)`, slopes `(inputs, rows, batch)` and offsets `(rows, batch)`.

    Returns:
        The new ends, and a limit on the least row over the points kept. It is below the
        threshold where none is.
    """
    steepness, rising, rounding = np.abs(slopes), slopes > 0, _rounding(len(lower))
    offsets = padded(lower[:, None], upper[:, None], slopes, offsets)
    floor = threshold - rounding * abs(threshold)
    bound = np.full(lower.shape[1], np.inf)
    for _ in range(1 if len(offsets) == 1 else 3):
        tops = highest(lower[:, None], upper[:, None], slopes, offsets)
        bound = np.fmin(bound, np.fmin.reduce(tops, axis=0))
        room = np.maximum(tops - floor, 0) / steepness * (1 + rounding)
        from_above = np.fmin.reduce(np.where(rising, room, np.inf), axis=1)
        from_below = np.fmin.reduce(np.where(rising, np.inf, room), axis=1)
        lower, upper = np.fmax(lower, upper - from_above), np.fmin(upper, lower + from_below)
        bound[(lower > upper).any(axis=0)] = -np.inf
    return lower, upper, bound


def padded(lower: Array, upper: Array, slopes: Array, offsets: Array) -> Array:
    """Offsets raised by more than the rounding of `highest`, and of any end derived from it."""
    sizes = (np.abs(slopes) * np.maximum(-lower, upper)).sum(axis=0) + np.abs(offsets)
    return np.asarray(offsets + _rounding(len(slopes)) * sizes)


def highest(lower: Array, upper: Array, slopes: Array, offsets: Array) -> Array:
    """The maxima of linear functions over boxes. The first axis is the inputs."""
    return np.asarray(offsets + np.maximum(slopes * lower, slopes * upper).sum(axis=0))


def _rounding(terms: int) -> float:
    return 4 * (terms + 8) * UNIT_ROUNDOFF
