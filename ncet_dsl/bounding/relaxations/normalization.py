"""Bounds of a row that is divided by its own norm, as in LayerNorm, along the last axis.

A row's *moment* is the mean of its squares, or for "l1" of its absolute values, after any centring.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.intervals import magnitude
from ncet_dsl.bounding.relaxations.planes import Box, Plane, dot
from ncet_dsl.errors import InvalidBoundsError
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff
from ncet_dsl.primitives.program import Origin
from ncet_dsl.primitives.rowwise import Rowwise

_LARGEST_SQUARED = 1e140
"""Rows with larger entries might overflow when squared, and get only the bound of any row."""


class Spread(NamedTuple):
    """A box after any centring, and what is known of the rows and their moment within it."""

    centre: Array
    radius: Array
    reach: Array
    """How far a centred row can be from `centre`."""
    least_moment: Array
    greatest_moment: Array


def check_domain(step: Rowwise, origin: Origin, lower: Array, upper: Array) -> None:
    """Refuse rows whose norm can be zero, unless something keeps the divisor from following it."""
    if max(step.eps, step.floor, step.offset) > 0:
        return
    highest, lowest = lower.max(axis=-1), upper.min(axis=-1)
    vanishes = highest <= lowest if step.kind == "normalize" else (highest <= 0) & (lowest >= 0)
    if vanishes.any():
        raise InvalidBoundsError(
            f"{origin} has eps=0 and divides by the "
            f"{'deviation' if step.kind == 'normalize' else 'norm'} of row "
            f"{np.argwhere(vanishes)[0][1]}, whose interval starts at 0. Give it a positive eps, "
            "or narrow the input bounds."
        )


def interval(step: Rowwise, lower: Array, upper: Array) -> Interval:
    """Bounds of each element, which are never beyond those of a row that has only that one."""
    if step.kind != "normalize":
        return -_greatest(step, -upper, -lower), _greatest(step, lower, upper)
    spread = spread_of(step, Box.around(lower, upper))
    mirrored = spread._replace(centre=-spread.centre)
    return -_greatest_centred(step, mirrored), _greatest_centred(step, spread)


def planes(step: Rowwise, box: Box) -> tuple[Plane, Plane]:
    """Parallel planes below and above each element.

    The divisor `d` is convex: it exceeds its tangent by some `e` in `[0, gap]`. With `y0`, `d0`
    and the Jacobian `J` at the centre, `y = y0 + (d0 / d) J (x - centre) - y0 e / d` exactly.
    """
    centre, radius, _, least, greatest = spread_of(step, box)
    width, error = step.width, 8 * roundoff(step.width)
    scale, rates = step.scale(centre)
    is_floored, divisor = scale < step.floor, step.divisor(scale)
    value, rates = centre / divisor, np.where(is_floored, 0.0, rates)
    jacobian = step.centred(np.eye(width)) - value[..., None] * rates[..., None, :]
    low, high = (1 / step.divisor(scale_of(step, moment)) for moment in (greatest, least))
    tangent = scale * (1 - error) - width * _mean(np.abs(rates) * radius) * (1 + error)
    if step.kind == "l1":
        gap = 2 * _mean(np.maximum(radius - np.abs(centre), 0.0))
    else:
        gap = np.hypot(tangent, np.sqrt(_mean(radius**2) + UNDERFLOW)) - tangent
    above_floor = np.maximum(scale_of(step, greatest) - step.floor, 0.0)
    gap = np.where(is_floored, above_floor, np.maximum(gap, step.floor - tangent))
    sag = -value * gap * high
    size = (1 + np.abs(value)) * (width + high * (divisor + gap + _mean(radius) * width))
    slack = (high - low) / 2 * dot(np.abs(jacobian), radius) + error * size
    slack = np.where(np.maximum(scale, step.floor) > 1 / _LARGEST_SQUARED, slack, np.inf)
    slopes = jacobian * ((low + high) / 2)[..., None]
    return (
        Plane(slopes, value + np.minimum(sag, 0) - slack),
        Plane(slopes, value + np.maximum(sag, 0) + slack),
    )


def scale_of(step: Rowwise, moment: Array) -> Array:
    """The scale of a row that has this moment."""
    return moment if step.kind == "l1" else np.sqrt(moment + step.eps)


def spread_of(step: Rowwise, box: Box) -> Spread:
    """What a box of rows says of their centred values and moment."""
    width, error = step.width, roundoff(step.width)
    largest = box.magnitude.max(axis=-1, keepdims=True)
    centre = np.where(largest < _LARGEST_SQUARED, step.centred(step.centred(box.centre)), np.nan)
    reach = radius = box.radius + (error * largest + UNDERFLOW)
    if step.kind == "normalize":
        reach = (radius * (1 - 2 / width) + _mean(radius)) * (1 + error)
    power = _power(step)
    least = _mean(_nearest(centre, reach) ** power)
    if power == 2:
        # The deviation is at least its tangent at the centre.
        plain = np.sqrt(_mean(centre**2) + UNDERFLOW)
        tangent = plain * (1 - 4 * error) - _mean(np.abs(centre) * radius) / plain * (1 + 4 * error)
        least = np.maximum(np.maximum(tangent, 0) ** 2, least)
    # A variance is at most the mean squared distance from any number.
    greatest = _mean((np.abs(centre) + radius) ** power)
    least = np.maximum(least * (1 - error) - 2 * UNDERFLOW, 0)
    return Spread(centre, radius, reach, least, greatest * (1 + error) + UNDERFLOW)


def sum_of_others(x: Array) -> Array:
    """The sum of the other elements of each row, without cancellation."""
    total = np.zeros_like(x)
    total[..., 1:] += np.cumsum(x[..., :-1], axis=-1)
    total[..., -2::-1] += np.cumsum(x[..., :0:-1], axis=-1)
    return total


def _power(step: Rowwise) -> int:
    return 1 if step.kind == "l1" else 2


def _mean(x: Array) -> Array:
    return np.asarray(x.mean(axis=-1, keepdims=True))


def _nearest(centre: Array, reach: Array) -> Array:
    return np.maximum(np.abs(centre) - reach, 0)


def _quotient(step: Rowwise, top: Array, fewest: Array, most: Array, limit: float) -> Array:
    """The most that `top` gives, in a row whose moment is from `fewest` to `most`."""
    error, moment = 2 * roundoff(step.width), np.where(top > 0, fewest, most)
    value = np.where(top == 0, 0.0, top / step.divisor(scale_of(step, moment)))
    return np.asarray(np.fmin(value + error * np.abs(value) + UNDERFLOW, limit * (1 + error)))


def _greatest(step: Rowwise, lower: Array, upper: Array) -> Array:
    """An element grows with itself, and its size falls with the others'. So this is attained."""
    power, far = _power(step), magnitude(lower, upper)
    near = np.maximum(np.maximum(lower, -upper), 0.0)
    own = np.where(far.max(axis=-1, keepdims=True) < _LARGEST_SQUARED, np.abs(upper), np.nan)
    fewest, most = ((own**power + sum_of_others(x**power)) / step.width for x in (near, far))
    fewest = np.maximum(fewest - UNDERFLOW, 0.0)
    return _quotient(step, upper, fewest, most + UNDERFLOW, step.width ** (1 / power))


def _greatest_centred(step: Rowwise, spread: Spread) -> Array:
    """An element grows with its own `x - mean`, though that is also part of the variance."""
    (centre, _, reach, least, greatest), width = spread, step.width
    if width == 1:
        return np.zeros_like(centre)
    top = centre + reach
    fewest = (top**2 + sum_of_others(_nearest(centre, reach) ** 2)) / width
    fewest = np.maximum(np.maximum(fewest, top**2 / (width - 1)) - UNDERFLOW, least)
    most = (top**2 + sum_of_others((np.abs(centre) + reach) ** 2)) / width + UNDERFLOW
    return _quotient(step, top, fewest, np.minimum(most, greatest), sqrt(width - 1))
