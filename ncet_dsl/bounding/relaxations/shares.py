"""Bounds of a row that is divided by its last element, which is the others' sum or norm."""

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.intervals import magnitude
from ncet_dsl.bounding.relaxations.normalization import sum_of_others
from ncet_dsl.bounding.relaxations.planes import Box, Plane
from ncet_dsl.bounding.relaxations.smooth import check_domain as check_curve_domain
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff
from ncet_dsl.primitives.program import Origin
from ncet_dsl.primitives.rowwise import Rowwise
from ncet_dsl.primitives.smooth_curves import Reciprocal

_LARGEST_RATIO = 1 + 2.0**-40
"""The exponent `1 / p` of a norm is rounded, which moves no float's root by this much."""


def check_domain(step: Rowwise, origin: Origin, lower: Array, upper: Array) -> None:
    """Refuse rows whose divisor can be zero."""
    low, high = _divisors(step, lower[..., -1], upper[..., -1])
    check_curve_domain(Reciprocal(), origin, low, high)


def interval(step: Rowwise, lower: Array, upper: Array) -> Interval:
    """Bounds of each element, which is within 1 of zero unless a share's row can be negative."""
    divisors = _divisors(step, lower[..., -1:], upper[..., -1:])
    least, greatest = _quotients((lower, upper), divisors)
    if step.kind == "ratio":
        limit = np.where(np.isfinite(magnitude(lower, upper)), _LARGEST_RATIO, np.inf)
        return np.maximum(least, -limit), np.minimum(greatest, limit)
    own = lower[..., :-1], upper[..., :-1]
    error = roundoff(step.width)
    others = (
        sum_of_others(own[0]) - error * sum_of_others(np.abs(own[0])),
        sum_of_others(own[1]) + error * sum_of_others(np.abs(own[1])),
    )
    low, high = _on_corners(step, own, others)
    # The divisor exceeds an element by the others at least, even if their box allows a sum of 0.
    rest = others[0] + step.offset - error * (np.abs(others[0]) + abs(step.offset))
    capped = 1 - _quotients((rest, rest), divisors)[0]
    high = np.fmin(high, np.where(divisors[0] > 0, capped + error * (1 + np.abs(capped)), np.nan))
    least[..., :-1] = np.fmax(least[..., :-1], low)
    greatest[..., :-1] = np.fmin(greatest[..., :-1], high)
    return least, greatest


def planes(step: Rowwise, box: Box, lower: Array, upper: Array) -> tuple[Plane, Plane]:
    """Parallel planes below and above each element.

    With the divisor `d = d0 + k (sum - sum0) + e`, where the floor makes `e` lie in `[0, gap]` and
    `k` 0 or 1, `y = y0 + (x - x0 - y0 k (sum - sum0) - y0 e) / d` exactly.
    """
    error, (centre, radius) = 8 * roundoff(step.width), box
    total, reach = centre[..., -1:], radius[..., -1:]
    low, high = _divisors(step, lower[..., -1:], upper[..., -1:])
    middle, spread = Box.around(1 / high, 1 / low)
    value = centre / step.divisor(total)
    follows = value * (total >= step.floor)
    gap = np.maximum(reach - np.abs(total - step.floor), 0.0)
    # How far `x - y0 k sum` can move: by the bounds of the sum, or by those of its terms.
    terms = radius[..., :-1].sum(axis=-1, keepdims=True)
    terms = terms + np.abs(centre[..., :-1].sum(axis=-1, keepdims=True) - total)
    by_terms = np.abs(1 - follows) * radius + np.abs(follows) * (terms - radius)
    by_terms[..., -1 if step.kind == "share" else slice(None)] = np.inf
    swing = np.fmin(radius + np.abs(follows) * reach, by_terms)
    largest = np.abs(middle) + spread
    sizes = box.magnitude.sum(axis=-1, keepdims=True) + abs(step.offset) + magnitude(low, high)
    size = box.magnitude + np.abs(value) * sizes
    slack = spread * swing + largest * (np.abs(value) * gap + error * size) + UNDERFLOW
    slack = np.where((low > 0) | (high < 0), slack, np.inf)
    last = np.eye(1, step.width, step.width - 1)
    slopes = (np.eye(step.width) - follows[..., None] * last) * middle[..., None]
    return Plane(slopes, value - slack), Plane(slopes, value + slack)


def _divisors(step: Rowwise, lower: Array, upper: Array) -> Interval:
    ends = np.maximum(lower, step.floor), np.maximum(upper, step.floor)
    low, high = (roundoff(0) * (np.abs(end) + abs(step.offset)) for end in ends)
    return ends[0] + step.offset - low, ends[1] + step.offset + high


def _widened(values: list[Array]) -> Interval:
    """The range of some results of a few operations each. A NaN among them leaves it open."""
    least, greatest = np.min(values, axis=0), np.max(values, axis=0)
    return (
        np.fmax(least - (roundoff(0) * np.abs(least) + UNDERFLOW), -np.inf),
        np.fmin(greatest + (roundoff(0) * np.abs(greatest) + UNDERFLOW), np.inf),
    )


def _quotients(numerators: Interval, divisors: Interval) -> Interval:
    has_one_sign = (divisors[0] > 0) | (divisors[1] < 0)
    return _widened([np.where(has_one_sign, n / d, np.nan) for n in numerators for d in divisors])


def _on_corners(step: Rowwise, own: Interval, others: Interval) -> Interval:
    """The exact range of `x / divisor(x + others)`, where its divisor stays positive.

    It is monotone in the others, and in `x` on each side of where the floor is reached.
    """
    values = []
    for rest in others:
        at_floor = np.clip(step.floor - rest, *own)
        is_inside = (own[0] < at_floor) & (at_floor < own[1])
        for x, total in (
            *((end, end + rest) for end in own),
            (at_floor, np.where(is_inside, step.floor, at_floor + rest)),
        ):
            divisors = _divisors(step, total, total)
            values += [np.where(divisors[0] > 0, x / d, np.nan) for d in divisors]
    return _widened(values)
