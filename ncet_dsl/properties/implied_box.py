"""The box that linear rows imply, as `x >= 0` and `sum(x) <= 1` imply `x <= 1`."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff
from ncet_dsl.properties.unsafe import Conjunction, UnsafeRegion

_ROUNDS = 3
"""Rounds of propagation after the last one that made an end finite."""
_MOST_LP_INPUTS = 500


def with_implied_box(region: UnsafeRegion) -> UnsafeRegion:
    """The region within the hull of its cases' boxes. An end that nothing limits stays infinite."""
    if all(part.on_inputs is None for part in region.conjunctions):
        return region
    boxes: dict[bytes, Interval] = {}
    for matrix, limits in map(input_rows, region.conjunctions):
        if (key := matrix.tobytes() + limits.tobytes()) not in boxes:
            boxes[key] = implied_box(matrix, limits, region.lower, region.upper)
    filled = [box for box in boxes.values() if (box[0] <= box[1]).all()] or list(boxes.values())[:1]
    lower, upper = zip(*filled, strict=True)
    return replace(region, lower=np.min(lower, axis=0), upper=np.max(upper, axis=0))


def input_rows(part: Conjunction) -> tuple[Array, Array]:
    """The `matrix @ x <= limits` of a conjunction that read the inputs alone."""
    if part.on_inputs is None:
        return np.empty((0, 0)), np.empty(0)
    alone = ~part.on_outputs.any(axis=1)
    return part.on_inputs[alone], part.limit[alone]


def implied_box(matrix: Array, limits: Array, lower: Array, upper: Array) -> Interval:
    """Proven bounds of the points of a box with `matrix @ x <= limits`. Crossed for none."""
    if not len(limits):
        return lower, upper
    rounds = _ROUNDS
    with np.errstate(all="ignore"):
        while rounds and (lower <= upper).all():
            before = np.isinf([lower, upper]).sum()
            lower, upper = _propagated(matrix, limits, lower, upper)
            rounds -= int(np.isinf([lower, upper]).sum() == before)
    is_open = np.isinf([lower, upper]).any() and (lower <= upper).all()
    return _by_lp(matrix, limits, lower, upper) if is_open else (lower, upper)


def _propagated(matrix: Array, limits: Array, lower: Array, upper: Array) -> Interval:
    """Each term is at most the limit less the least of the other terms."""
    least = np.where(matrix == 0, 0.0, matrix * np.where(matrix > 0, lower, upper))
    is_open = ~np.isfinite(least)
    least[is_open] = 0.0
    sizes = np.abs(least).sum(axis=1) + np.abs(limits)
    room = limits - least.sum(axis=1) + (roundoff(len(lower)) * sizes + UNDERFLOW)
    ends = (room[:, None] + least) / matrix
    usable = (is_open.sum(axis=1, keepdims=True) == is_open) & np.isfinite(ends)
    highest = np.where(usable & (matrix > 0), np.nextafter(ends, np.inf), np.inf).min(axis=0)
    lowest = np.where(usable & (matrix < 0), np.nextafter(ends, -np.inf), -np.inf).max(axis=0)
    return np.maximum(lower, lowest), np.minimum(upper, highest)


def _by_lp(matrix: Array, limits: Array, lower: Array, upper: Array) -> Interval:
    """An LP's duals prove a bound only in a finite box, so one is guessed and then confirmed.

    The set is convex, so if its part in the guessed box touches no guessed face, that is all of it.
    """
    # HiGHS loads only when it is needed.
    from ncet_dsl.lp.forms import Form, Rows
    from ncet_dsl.lp.ranges import tighten_form
    from ncet_dsl.lp.session import LpSession, ProvenInfeasibleError

    is_open, rows = np.isinf([lower, upper]), [Rows.of(matrix, upper=limits)]
    if len(lower) > _MOST_LP_INPUTS:
        return lower, upper
    guessing, points = LpSession(), []
    guessing.extend(lower, upper, rows)
    for side, element in np.argwhere(is_open):
        direction = (2.0 * side - 1) * (np.arange(len(lower)) == element)
        if (point := guessing.maximize(direction, prove=False).point) is None:
            return lower, upper
        points.append(point)
    reach = 4 * np.abs(points).max() + 1
    guess = np.where(is_open, [[-reach], [reach]], [lower, upper])
    proving = LpSession()
    proving.extend(guess[0], guess[1], rows)
    try:
        found = tighten_form(proving, Form.of_columns(np.arange(len(lower))), (guess[0], guess[1]))
    except ProvenInfeasibleError:
        return lower, upper
    return found if (np.abs(found) < reach)[is_open].all() else (lower, upper)
