"""Bounds of `(x - mean) / sqrt(variance + eps)`, along the last axis."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.relaxations.planes import Box, Plane, dot
from ncet_dsl.errors import InvalidBoundsError
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff
from ncet_dsl.primitives.program import Origin

_LARGEST_SQUARED = 1e140
"""Rows with larger entries might overflow when squared, and get only the bound of any row."""


class Spread(NamedTuple):
    """A box moved to mean zero, and what is known of `x - mean` and the variance within it."""

    centre: Array
    radius: Array
    reach: Array
    """How far `x - mean` can be from `centre`."""
    least_variance: Array
    greatest_variance: Array


def check_domain(eps: float, origin: Origin, lower: Array, upper: Array) -> None:
    """Without an epsilon, refuse rows that can be constant."""
    constant = lower.max(axis=-1) <= upper.min(axis=-1)
    if eps == 0 and constant.any():
        raise InvalidBoundsError(
            f"{origin} has eps=0 and divides by the deviation of row {np.argwhere(constant)[0][1]}"
            ", whose interval starts at 0. Give it a positive eps, or narrow the input bounds."
        )


def interval(eps: float, lower: Array, upper: Array) -> Interval:
    """Bounds of each element, which are never beyond `sqrt(width - 1)`."""
    spread = spread_of(Box.around(lower, upper))
    return -_greatest(eps, spread._replace(centre=-spread.centre)), _greatest(eps, spread)


def planes(eps: float, box: Box) -> tuple[Plane, Plane]:
    """Parallel planes below and above each element.

    The deviation `s` is convex: it exceeds its tangent by some `e` in `[0, gap]`. With `y0`, `s0`
    and the Jacobian `J` at the centre, `y = y0 + (s0 / s) J (x - centre) - y0 e / s` exactly.
    """
    centre, radius, _, least, greatest = spread_of(box)
    width, error = centre.shape[-1], 8 * roundoff(centre.shape[-1])
    deviation = np.sqrt(_mean(centre**2) + eps)
    value = centre / deviation
    jacobian = np.eye(width) - (1 + value[..., None] * value[..., None, :]) / width
    low, high = 1 / np.sqrt(greatest + eps), 1 / np.sqrt(least + eps)
    tangent = deviation * (1 - error) - _mean(np.abs(value) * radius) * (1 + error)
    gap = np.hypot(tangent, np.sqrt(_mean(radius**2) + UNDERFLOW)) - tangent
    sag = -value * gap * high
    size = (1 + np.abs(value)) * (width + high * (deviation + gap + _mean(radius) * width))
    slack = (high - low) / 2 * dot(np.abs(jacobian), radius) + error * size
    slack = np.where(deviation > 1 / _LARGEST_SQUARED, slack, np.inf)
    slopes = jacobian * ((low + high) / 2)[..., None]
    return (
        Plane(slopes, value + np.minimum(sag, 0) - slack),
        Plane(slopes, value + np.maximum(sag, 0) + slack),
    )


def _mean(x: Array) -> Array:
    return np.asarray(x.mean(axis=-1, keepdims=True))


def spread_of(box: Box) -> Spread:
    """What a box of rows says of their centred values and variance."""
    width, error = box.centre.shape[-1], roundoff(box.centre.shape[-1])
    largest = box.magnitude.max(axis=-1, keepdims=True)
    centre = np.where(largest < _LARGEST_SQUARED, box.centre - _mean(box.centre), np.nan)
    centre = centre - _mean(centre)
    radius = box.radius + (error * largest + UNDERFLOW)
    reach = (radius * (1 - 2 / width) + _mean(radius)) * (1 + error)
    # The deviation is at least its tangent at the centre, and at most the distance from any mean.
    plain = np.sqrt(_mean(centre**2) + UNDERFLOW)
    tangent = plain * (1 - 4 * error) - _mean(np.abs(centre) * radius) / plain * (1 + 4 * error)
    least = np.maximum(np.maximum(tangent, 0) ** 2, _mean(_nearest(centre, reach) ** 2))
    greatest = _mean((np.abs(centre) + radius) ** 2)
    least = np.maximum(least * (1 - error) - 2 * UNDERFLOW, 0)
    return Spread(centre, radius, reach, least, greatest * (1 + error) + UNDERFLOW)


def _nearest(centre: Array, reach: Array) -> Array:
    return np.maximum(np.abs(centre) - reach, 0)


def _mean_of_others(x: Array) -> Array:
    """The sum of the other elements over the width, without cancellation."""
    total = np.zeros_like(x)
    total[..., 1:] += np.cumsum(x[..., :-1], axis=-1)
    total[..., -2::-1] += np.cumsum(x[..., :0:-1], axis=-1)
    return total / int(x.shape[-1])


def _greatest(eps: float, spread: Spread) -> Array:
    """An element grows with its own `x - mean`, though that is also part of the variance."""
    centre, _, reach, least, greatest = spread
    width, error = centre.shape[-1], 2 * roundoff(centre.shape[-1])
    if width == 1:
        return np.zeros_like(centre)
    top = centre + reach
    fewest = top**2 / width + _mean_of_others(_nearest(centre, reach) ** 2)
    fewest = np.maximum(np.maximum(fewest, top**2 / (width - 1)) - UNDERFLOW, least)
    most = top**2 / width + _mean_of_others((np.abs(centre) + reach) ** 2) + UNDERFLOW
    value = top / np.sqrt(np.where(top > 0, fewest, np.minimum(most, greatest)) + eps)
    raised: Array = value + error * np.abs(value) + UNDERFLOW
    return np.fmin(raised, sqrt(width - 1) * (1 + error))
