"""Intervals, and their images under affine steps with rounding. Arrays are `(boxes, size)`."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff
from ncet_dsl.primitives.maps import Diagonal, Gather, Identity, LinearMap, Sparse
from ncet_dsl.primitives.steps import Affine


def magnitude(lower: Array, upper: Array) -> Array:
    """The largest absolute value in each interval."""
    return np.maximum(-lower, upper)


def centre_and_radius(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Intervals that hold the given ones. A single point has a radius of zero."""
    centre = np.clip(lower / 2 + upper / 2, lower, upper)
    reach = np.maximum(upper - centre, centre - lower)
    return centre, np.where(reach == 0, 0.0, np.nextafter(reach, np.inf))


def meet(first: Interval, second: Interval) -> Interval:
    """The intersection of two proven bounds."""
    return np.fmax(first[0], second[0]), np.fmin(first[1], second[1])


def finite_or(values: Array, fallback: float) -> Array:
    """`values`, with `fallback` wherever they overflowed: after that, even the sign is unknown."""
    finite = np.isfinite(values)
    return values if finite.all() else np.where(finite, values, fallback)


def affine_interval(step: Affine, operands: Sequence[Interval]) -> Interval:
    """Bounds of an affine step from those of its operands. A constant's have one row."""
    if step not in _ROUNDINGS:
        _ROUNDINGS[step] = _rounding(step)
    relative, lower, upper = _ROUNDINGS[step]
    for linear, operand in zip(step.maps, operands, strict=True):
        low, high = _term(linear, *operand, relative) if relative else map(linear.apply, operand)
        lower, upper = lower + low, upper + high
    return finite_or(lower, -np.inf), finite_or(upper, np.inf)


_ROUNDINGS: WeakKeyDictionary[Affine, tuple[float, Array, Array]] = WeakKeyDictionary()


def _rounding(step: Affine) -> tuple[float, Array, Array]:
    """The relative error of the step's terms, and bounds of its offset."""
    offset = step.offset[None]
    if _only_copies(step):
        return 0.0, offset, offset
    relative = roundoff(len(step.maps) + max((linear.fan_in for linear in step.maps), default=1))
    error = step.offset_allowance + relative * np.abs(offset) + UNDERFLOW
    return relative, offset - error, offset + error


def _only_copies(step: Affine) -> bool:
    """Whether each element is one operand's element or an exact constant, so nothing rounds."""
    if not all(isinstance(linear, Identity | Gather) for linear in step.maps):
        return False
    terms = (step.offset != 0).astype(np.intp)
    for linear in step.maps:
        terms += linear.indices >= 0 if isinstance(linear, Gather) else 1
    return bool(terms.max(initial=0) <= 1 and not step.offset_error.any())


def _term(linear: LinearMap, lower: Array, upper: Array, relative: float) -> Interval:
    # Each end is widened by its own size where it can be, so that a small end stays accurate.
    if isinstance(linear, Identity | Diagonal) or (
        isinstance(linear, Sparse) and linear.matrix.data.min(initial=0.0) >= 0
    ):
        # A subnormal end cannot be widened relatively, yet a large scale makes its product round.
        low = linear.apply(lower - (relative * np.abs(lower) + UNDERFLOW))
        high = linear.apply(upper + (relative * np.abs(upper) + UNDERFLOW))
        return np.minimum(low, high), np.maximum(low, high)
    middle = 0.5 * lower + 0.5 * upper
    spread = (upper - middle) + (relative * magnitude(lower, upper) + UNDERFLOW)
    centre, radius = linear.apply(middle), linear.absolute.apply(spread)
    return centre - radius, centre + radius
