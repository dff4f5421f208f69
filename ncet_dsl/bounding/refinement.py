"""Tightening the bounds of one slot by backward passes, in chunks."""

from collections.abc import Iterator

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.bounding.descent import Effort, descend
from ncet_dsl.bounding.enclosure import Enclosure, Objective
from ncet_dsl.bounding.plan import Plan
from ncet_dsl.primitives.maps import Dense
from ncet_dsl.primitives.piecewise import PiecewiseCurve
from ncet_dsl.primitives.steps import Affine, Max

CHUNK_ELEMENTS = 1 << 22
"""The most coefficients that a backward pass holds on one slot, unless one row has more."""
MOST_WORK = 2e11
"""A slot that would take more operations for one box keeps the bounds that it has."""

_CACHED_ELEMENTS = 1 << 15
_BLAS_ROWS = 32
_CHEAP_WORK = 2e6


def rows_per_chunk(plan: Plan, slot: int) -> int:
    """How many rows to take at once: enough for BLAS, and few enough for the cache."""
    widest = max(s.groups.size if isinstance(s, Max) else s.size for s in plan.steps[: slot + 1])
    return max(1, min(max(_BLAS_ROWS, _CACHED_ELEMENTS // widest), CHUNK_ELEMENTS // widest))


def undecided(curves: list[PiecewiseCurve] | None, lower: Array, upper: Array) -> BoolArray:
    """The units that straddle a knot of the curves; with None, all that are not constant."""
    if curves is None:
        return lower < upper
    straddling = np.zeros(lower.shape, dtype=bool)
    for curve in curves:
        for knot in curve.knots:
            straddling |= (lower < knot) & (knot < upper)
    return straddling


def refine(
    enclosure: Enclosure, slot: int, curves: list[PiecewiseCurve] | None, effort: Effort
) -> None:
    """Narrow the undecided units of a slot."""
    lower, upper = enclosure.interval(slot)
    wanted = undecided(curves, lower, upper)
    work = 2 * int(wanted.sum()) * enclosure.plan.work[slot]
    if not work or work * (1 + 2 * effort.iterations) > MOST_WORK * enclosure.boxes:
        return
    if curves is None or work < _CHEAP_WORK:
        _narrow(enclosure, slot, np.hstack([wanted, wanted]), effort)
        return
    # The end that is nearer to zero goes first: if it settles the unit, the other is not needed.
    top = upper < -lower
    _narrow(enclosure, slot, np.hstack([wanted & top, wanted & ~top]), effort)
    wanted &= undecided(curves, *enclosure.interval(slot))
    _narrow(enclosure, slot, np.hstack([wanted & ~top, wanted & top]), effort)


def _narrow(enclosure: Enclosure, slot: int, wanted: BoolArray, effort: Effort) -> None:
    """Bound the wanted ones of the units followed by their negatives, `(boxes, 2 * size)`."""
    size = wanted.shape[1] // 2
    found = np.full(wanted.shape, np.inf)
    for boxes, ends in _chunks(wanted, rows_per_chunk(enclosure.plan, slot)):
        if effort.expired:
            break
        objective = _units(enclosure, slot, boxes, ends % size, np.where(ends < size, 1.0, -1.0))
        part = boxes if enclosure.boxes > 1 else None
        found[boxes[:, None], ends] = descend(enclosure, objective, part, effort).upper
    enclosure.narrow(slot, -found[:, size:], found[:, :size])


def _chunks(wanted: BoolArray, limit: int) -> Iterator[tuple[IndexArray, IndexArray]]:
    """Boxes, and the `(boxes, rows)` ends to bound in each. Boxes of like counts go together."""
    counts = wanted.sum(axis=1)
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    ends = np.argsort(~wanted, axis=1, kind="stable")
    start = 0
    while start < len(order):
        most = int(counts[order[start]])
        boxes = order[start : start + max(1, limit // most)]
        for first in range(0, most, limit):
            yield boxes, ends[boxes, first : min(most, first + limit)]
        start += len(boxes)


def _units(
    enclosure: Enclosure, slot: int, boxes: IndexArray, units: IndexArray, signs: Array
) -> Objective:
    step = enclosure.plan.steps[slot]
    owed = enclosure.slack(slot)[boxes[:, None], units]
    if isinstance(step, Affine) and len(step.maps) == 1:
        (linear,) = step.maps
        if isinstance(linear, Dense) and linear.matrix.shape == linear.shape:
            rows = linear.matrix[units]
            rows *= signs[:, :, None]
            return Objective({step.operands[0]: rows}, signs * step.offset[units] + owed)
    weights = np.zeros((*units.shape, step.size))
    np.put_along_axis(weights, units[:, :, None], signs[:, :, None], axis=2)
    return Objective({slot: weights}, owed)
