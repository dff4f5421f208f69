"""Tightening the bounds of one slot by backward passes, in chunks."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray, Interval
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.intervals import meet
from ncet_dsl.bounding.program.alpha_crown import Effort, descend
from ncet_dsl.bounding.program.enclosure import Enclosure, Objective
from ncet_dsl.bounding.program.memory import rows_per_chunk
from ncet_dsl.bounding.program.receptive_fields import (
    ReceptiveField,
    ReceptiveFieldBounds,
    neighbourhoods,
    places,
)
from ncet_dsl.bounding.relaxations import step_interval
from ncet_dsl.errors import InvalidBoundsError
from ncet_dsl.primitives.maps import Dense
from ncet_dsl.primitives.steps import Affine, Piecewise, Staircase


def _unstable(readers: list[Piecewise | Staircase] | None, bounds: Interval) -> BoolArray:
    """The units that leave a reader of theirs unstable; with None, all that are not constant."""
    if readers is None:
        return bounds[0] < bounds[1]
    return np.asarray(np.logical_or.reduce([step.unstable(bounds) for step in readers]))


def refined(
    enclosure: Enclosure,
    slot: int,
    readers: list[Piecewise | Staircase] | None,
    effort: Effort,
    among: BoolArray | np.bool_ = np.True_,
) -> Interval:
    """The bounds of a slot, with its unstable units narrowed, or those `among` some."""
    lower, upper = bounds = enclosure.interval(slot)
    wanted = among & _unstable(readers, bounds)
    if not wanted.any():
        return bounds
    passes = 2 * int(wanted.sum()) * (1 + 2 * effort.iterations)
    where, work = _route(enclosure, slot, wanted, passes)
    for layers in tuning.SHORTER_REACHES:
        if passes * work > tuning.MOST_SLOT_WORK * enclosure.boxes:
            enclosure = enclosure.reaching(layers)
            where, work = _route(enclosure, slot, wanted, passes)
    if passes * work > tuning.MOST_SLOT_WORK * enclosure.boxes:
        return bounds
    narrowed = partial(_narrowed, enclosure, slot, where, effort)
    if readers is None or 2 * wanted.sum() * work < tuning.CHEAP_SLOT_WORK:
        return meet(bounds, narrowed(np.hstack([wanted, wanted])))
    # The end that is nearer to zero goes first: if it settles the unit, the other is not needed.
    top = upper < -lower
    bounds = meet(bounds, narrowed(np.hstack([wanted & top, wanted & ~top])))
    wanted &= _unstable(readers, bounds)
    return meet(bounds, narrowed(np.hstack([wanted & ~top, wanted & top])))


def slots_to_damp(intervals: Enclosure) -> list[int]:
    """Where short passes should hold back intervals that would grow until CROWN is too dear.

    In a deep network, intervals widen tenfold in each layer, even from a point. CROWN would leave
    them alone while their units are stable, and then find too many units to tighten.
    """
    plan, calm = intervals.plan, list[int]()
    for slot, readers in sorted(plan.deciding.items()):
        if readers is None or slot in plan.exact:
            continue
        try:
            unstable = _unstable(readers, intervals.interval(slot))
        except InvalidBoundsError:  # CROWN may stay within a domain that intervals leave
            break
        if unstable.mean() < tuning.CALM_SHARE:
            calm.append(slot)
        elif unstable.sum() * plan.work[slot] > tuning.MOST_SLOT_WORK * intervals.boxes:
            return calm[2::2]
    return []


def damped(enclosure: Enclosure, slot: int, effort: Effort) -> Interval:
    """The bounds of a slot, with all that its readers pass on narrowed by a short pass."""
    bounds, readers = enclosure.interval(slot), enclosure.plan.deciding[slot] or []
    ranges = [step_interval(step, enclosure.plan.origins[slot], [bounds]) for step in readers]
    is_passed_on = np.logical_or.reduce([lower < upper for lower, upper in ranges])
    return refined(enclosure.reaching(1), slot, None, effort, is_passed_on)


def _route(
    enclosure: Enclosure, slot: int, wanted: BoolArray, passes: int
) -> tuple[IndexArray | None, float]:
    """Where the units lie, if their receptive fields pay, and the work of a row."""
    plan = enclosure.plan
    work = plan.work[slot]
    dear = passes * work > tuning.RECEPTIVE_FIELD_WORK * enclosure.boxes
    if not dear or not enclosure.region.is_box or (where := places(plan, slot)) is None:
        return None, work
    units = np.flatnonzero(wanted[wanted.sum(axis=1).argmax()])
    groups = neighbourhoods(where[:, units], tuning.RECEPTIVE_FIELD_ROWS)
    local = ReceptiveField(plan, slot, units[groups[len(groups) // 3]]).work
    return (where, local) if local < tuning.RECEPTIVE_FIELD_SHARE * work else (None, work)


def _narrowed(
    enclosure: Enclosure, slot: int, where: IndexArray | None, effort: Effort, wanted: BoolArray
) -> Interval:
    """Bound the wanted ones of the units followed by their negatives, `(boxes, 2 * size)`."""
    size = wanted.shape[1] // 2
    found = np.full(wanted.shape, np.inf)
    if where is None:
        bound, chunks = _on_whole, _chunks(wanted, rows_per_chunk(enclosure.plan, slot, effort))
    else:
        bound, chunks = _on_field, _near_chunks(wanted, where)
    for boxes, ends in chunks:
        if effort.deadline.expired:
            break
        signs = np.where(ends < size, 1.0, -1.0)
        found[boxes[:, None], ends] = bound(enclosure, slot, boxes, ends % size, signs, effort)
    return -found[:, size:], found[:, :size]


def _near_chunks(wanted: BoolArray, where: IndexArray) -> Iterator[tuple[IndexArray, IndexArray]]:
    """One box at a time, and a `(1, rows)` group of ends that lie near one another."""
    for box in np.flatnonzero(wanted.any(axis=1)):
        ends = np.flatnonzero(wanted[box])
        for group in neighbourhoods(where[:, ends % where.shape[1]], tuning.RECEPTIVE_FIELD_ROWS):
            yield np.array([box]), ends[None, group]


def _chunks(wanted: BoolArray, limit: int) -> Iterator[tuple[IndexArray, IndexArray]]:
    """Boxes, and the `(boxes, rows)` ends to bound in each. Boxes of like counts go together."""
    if len(wanted) == 1 and 0 < len(few := np.flatnonzero(wanted)) <= limit:
        yield np.zeros(1, np.intp), few[None]
        return
    counts = wanted.sum(axis=1)
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    ends = np.argsort(~wanted, axis=1, kind="stable")
    start = 0
    while start < len(order):
        most = int(counts[order[start]])
        boxes = order[start : start + max(1, limit // most)]
        for part in np.array_split(ends[boxes, :most], -(-most // limit), axis=1):
            yield boxes, part
        start += len(boxes)


def _on_whole(
    enclosure: Enclosure,
    slot: int,
    boxes: IndexArray,
    units: IndexArray,
    signs: Array,
    effort: Effort,
) -> Array:
    objective = _units(enclosure, slot, boxes, units, signs)
    return descend(enclosure, objective, boxes if enclosure.boxes > 1 else None, effort).upper


def _on_field(
    enclosure: Enclosure,
    slot: int,
    boxes: IndexArray,
    units: IndexArray,
    signs: Array,
    effort: Effort,
) -> Array:
    field = ReceptiveField(enclosure.plan, slot, units)
    local, units = (
        ReceptiveFieldBounds(enclosure, field, boxes[0]),
        field.elements[slot].searchsorted(units),
    )
    only, height = np.arange(1), rows_per_chunk(local.plan, slot, effort)
    parts = [slice(start, start + height) for start in range(0, units.shape[1], height)]
    return np.hstack(
        [_on_whole(local, slot, only, units[:, k], signs[:, k], effort) for k in parts]
    )


def _units(
    enclosure: Enclosure, slot: int, boxes: IndexArray, units: IndexArray, signs: Array
) -> Objective:
    step, stop = enclosure.plan.steps[slot], enclosure.plan.stops[slot]
    owed = enclosure.slack(slot)[boxes[:, None], units]
    if isinstance(step, Affine) and len(step.maps) == 1:
        (linear,) = step.maps
        if isinstance(linear, Dense) and linear.matrix.shape == linear.shape:
            rows = linear.matrix[units]
            rows *= signs[:, :, None]
            return Objective({step.operands[0]: rows}, signs * step.offset[units] + owed, stop)
    weights = np.zeros((*units.shape, step.size))
    np.put_along_axis(weights, units[:, :, None], signs[:, :, None], axis=2)
    return Objective({slot: weights}, owed, stop)
