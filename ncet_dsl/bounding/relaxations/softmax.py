"""Bounds of softmax and log-softmax, along the last axis.

With `lead[i] = x[i] - logsumexp(the other x)`, softmax is `sigmoid(lead)` and log-softmax is
`-softplus(-lead)`. No element appears twice, so the intervals are exact.
"""

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, Interval
from ncet_dsl.bounding.relaxations import smooth
from ncet_dsl.bounding.relaxations.planes import Box, Plane, dot
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.smooth_curves import Sigmoid, Softplus


def interval(kind: str, lower: Array, upper: Array) -> Interval:
    """The range of each element."""
    if lower.shape[-1] == 1:
        only = np.full(lower.shape, float(kind == "softmax"))
        return only, only
    least, greatest = _lead_interval(lower, upper)
    if kind == "softmax":
        return smooth.interval(Sigmoid(), least, greatest)
    low, high = smooth.interval(Softplus(), -greatest, -least)
    return -high, -low


def planes(kind: str, box: Box, lower: Array, upper: Array, anchor: float) -> tuple[Plane, Plane]:
    """A plane below and a plane above each element: lines in `lead`, over planes of `lead`."""
    least, greatest = _lead_interval(lower, upper)
    leads = _lead_planes(box)
    if kind == "softmax":
        below, above = smooth.lines(Sigmoid(), least, greatest, anchor)
    else:
        low, high = smooth.lines(Softplus(), -greatest, -least, anchor)
        below, above = Plane(high.slopes, -high.height), Plane(low.slopes, -low.height)
    centre = Box.around(least, greatest).centre
    return (
        -_composed(-below, centre, leads[0], box, below.slopes[..., 0] >= 0),
        _composed(above, centre, leads[1], box, above.slopes[..., 0] >= 0),
    )


def _composed(line: Plane, centre: Array, inner: Plane, box: Box, valid: BoolArray) -> Plane:
    """The line, whose centre is `centre`, of the inner plane; raised for rounding."""
    slope = line.slopes[..., 0]
    size = np.abs(inner.height) + np.abs(centre) + dot(np.abs(inner.slopes), box.radius)
    error = roundoff(0) * (np.abs(line.height) + np.abs(slope) * size)
    height = line.height + slope * (inner.height - centre) + error
    return Plane(line.slopes * inner.slopes, np.where(valid, height, np.inf))


def _lead_interval(lower: Array, upper: Array) -> Interval:
    shift = np.nan_to_num(upper.max(axis=-1, keepdims=True), posinf=0.0)
    lower, upper = lower - shift, upper - shift
    most, fewest = _logsumexp_of_others(upper), _logsumexp_of_others(lower)
    error = 4 * roundoff(lower.shape[-1])
    return (
        np.fmax(lower - most - error * (1 + np.abs(lower) + np.abs(most)), -np.inf),
        np.fmin(upper - fewest + error * (1 + np.abs(upper) + np.abs(fewest)), np.inf),
    )


def _logsumexp_of_others(x: Array) -> Array:
    before, after = np.full(x.shape, -np.inf), np.full(x.shape, -np.inf)
    before[..., 1:] = np.logaddexp.accumulate(x[..., :-1], axis=-1)
    after[..., -2::-1] = np.logaddexp.accumulate(x[..., :0:-1], axis=-1)
    return np.asarray(np.logaddexp(before, after))


def _lead_planes(box: Box) -> tuple[Plane, Plane]:
    own = np.eye(box.centre.shape[-1], dtype=np.bool_)
    others = np.where(own, -np.inf, box.centre[..., None, :])
    radius = box.radius[..., None, :]
    tangent, chord = _tangent(others), _logsumexp_above(others, radius)
    scale = 1 + np.abs(box.centre) + box.radius.max(axis=-1, keepdims=True)
    error = 8 * roundoff(len(own)) * (scale + np.abs(tangent.height) + np.abs(chord.height))
    return (
        Plane(own - chord.slopes, box.centre - chord.height - error),
        Plane(own - tangent.slopes, box.centre - tangent.height + error),
    )


def _tangent(x: Array) -> Plane:
    """Logsumexp is convex, so this plane is below it."""
    top = x.max(axis=-1, keepdims=True)
    powers = np.exp(x - top)
    total = powers.sum(axis=-1, keepdims=True)
    return Plane(powers / total, (top + np.log(total))[..., 0])


def _chords(centre: Array, radius: Array) -> Plane:
    """Above logsumexp: each exponential lies under its chord, and the log under its tangent."""
    weights, height = _tangent(centre + (np.logaddexp(radius, -radius) - np.log(2)))
    return Plane(weights * np.where(radius > 0, np.tanh(radius) / radius, 1.0), height)


def _logsumexp_above(centre: Array, radius: Array) -> Plane:
    """The chords, or where it is lower `top + softplus(logsumexp(the rest) - top)`.

    The second keeps the largest term linear, which matters when it outweighs the others.
    """
    is_top = np.arange(centre.shape[-1]) == centre.argmax(axis=-1)[..., None]
    top = centre.max(axis=-1)
    if centre.shape[-1] <= 2:
        return Plane(is_top.astype(np.float64), top)
    plain, rest = _chords(centre, radius), _chords(np.where(is_top, -np.inf, centre), radius)
    behind, spread = rest.height - top, ((rest.slopes + is_top) * radius).sum(axis=-1)
    left, right = np.logaddexp(behind - spread, 0), np.logaddexp(behind + spread, 0)
    rate = np.clip((right - left) / (2 * spread), 0, 1)[..., None]
    height = top + (left + right) / 2
    better = height < plain.height
    return Plane(
        np.where(better[..., None], rate * rest.slopes + (1 - rate) * is_top, plain.slopes),
        np.where(better, height, plain.height),
    )
