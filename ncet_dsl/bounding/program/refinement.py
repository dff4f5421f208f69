"""Tightening the bounds of one slot by backward passes, in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, takewhile

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray, Interval
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.intervals import meet
from ncet_dsl.bounding.program.alpha_crown import Effort, descend
from ncet_dsl.bounding.program.enclosure import Enclosure, Objective
from ncet_dsl.bounding.program.memory import rows_per_chunk
from ncet_dsl.bounding.program.placement import proving_backend
from ncet_dsl.bounding.program.receptive_fields import (
    ReceptiveField,
    ReceptiveFieldBounds,
    neighbourhoods,
    places,
    typical_neighbourhood,
)
from ncet_dsl.bounding.relaxations import step_interval
from ncet_dsl.errors import InvalidBoundsError
from ncet_dsl.numerics.hardware import current_hardware, on_threads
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
    for view in chain([enclosure], map(enclosure.reaching, tuning.SHORTER_REACHES)):
        route = _route(view, slot, wanted, effort)
        if passes * route.work <= _budget(enclosure, slot):
            break
    else:
        return bounds
    narrowed = partial(_narrowed, view, slot, replace(effort, job=passes * route.work))
    if readers is None or 2 * wanted.sum() * route.work < tuning.CHEAP_SLOT_WORK:
        return meet(bounds, narrowed(np.hstack([wanted, wanted])))
    # The end that is nearer to zero goes first: if it settles the unit, the other is not needed.
    top = upper < -lower
    bounds = meet(bounds, narrowed(np.hstack([wanted & top, wanted & ~top])))
    wanted &= _unstable(readers, bounds)
    return meet(bounds, narrowed(np.hstack([wanted & ~top, wanted & top])))


def _budget(enclosure: Enclosure, slot: int) -> float:
    """The most work for one slot."""
    return tuning.MOST_SLOT_WORK * enclosure.boxes * enclosure.plan.speed(slot)


def slots_to_damp(intervals: Enclosure) -> list[int]:
    """Where short passes should hold back intervals that would grow until CROWN is too dear.

    In a deep network, intervals widen tenfold in each layer, even from a point. CROWN would leave
    them alone while their units are stable, and then find too many units to tighten.
    """
    plan, calm = intervals.plan, 0
    slots = sorted(k for k, readers in plan.deciding.items() if readers and k not in plan.exact)
    for slot in slots:
        try:
            unstable = _unstable(plan.deciding[slot], intervals.interval(slot))
        except InvalidBoundsError:  # CROWN may stay within a domain that intervals leave
            break
        if unstable.mean() < tuning.CALM_SHARE:
            calm += 1
        elif unstable.sum() * plan.work[slot] > _budget(intervals, slot):
            return slots[2::2] if calm > 2 else []
    return []


def damped(enclosure: Enclosure, slot: int, effort: Effort) -> Interval:
    """The bounds of a slot, with all that its readers pass on narrowed by a short pass."""
    bounds, readers = enclosure.interval(slot), enclosure.plan.deciding[slot] or []
    ranges = [step_interval(step, enclosure.plan.origins[slot], [bounds]) for step in readers]
    is_passed_on = np.logical_or.reduce([lower < upper for lower, upper in ranges])
    return refined(enclosure.reaching(1), slot, None, effort, is_passed_on)


@dataclass(frozen=True, eq=False)
class _Route:
    """The `work` of a row: on the whole program, or on fields of so many `rows` from `where`."""

    work: float
    where: IndexArray | None = None
    rows: int = 0


def _route(enclosure: Enclosure, slot: int, wanted: BoolArray, effort: Effort) -> _Route:
    """The cheapest way to bound the wanted ones of some units, or of their ends."""
    plan, passes = enclosure.plan, 1 + 2 * effort.iterations
    best = _Route(plan.work[slot])
    dear = 2 * passes * wanted.sum() * best.work > tuning.RECEPTIVE_FIELD_WORK * enclosure.boxes
    if not dear or not enclosure.region.is_box or (where := places(plan, slot)) is None:
        return best
    units = np.flatnonzero(wanted[wanted.sum(axis=1).argmax()]) % where.shape[1]
    threads, least = current_hardware().threads, tuning.RECEPTIVE_FIELD_SHARE * best.work
    for rows in tuning.RECEPTIVE_FIELD_ROWS:
        group = typical_neighbourhood(where[:, units], rows)
        field = ReceptiveField(plan, slot, units[group])
        python = tuning.FIELD_STEP_WORK * len(field.elements) * plan.speed(slot)
        if (cost := field.work + python / len(group)) < least:
            best, least = _Route(field.work, where, rows), cost
        if field.work >= least or 2 * threads * len(group) > len(units):
            break
    return best


def _narrowed(enclosure: Enclosure, slot: int, effort: Effort, wanted: BoolArray) -> Interval:
    """Bound the wanted ones of the units followed by their negatives, `(boxes, 2 * size)`."""
    size, route = wanted.shape[1] // 2, _route(enclosure, slot, wanted, effort)
    found, rows = np.full(wanted.shape, np.inf), route.rows
    if route.where is None:
        rows = rows_per_chunk(enclosure.plan, slot, effort)
        bound, chunks = _on_whole, _chunks(wanted, rows)
    else:
        bound, chunks = _on_field, _near_chunks(wanted, route.where, rows)

    def bound_chunk(chunk: tuple[IndexArray, IndexArray]) -> None:
        boxes, ends = chunk
        signs = np.where(ends < size, 1.0, -1.0)
        found[boxes[:, None], ends] = bound(enclosure, slot, boxes, ends % size, signs, effort)

    due = takewhile(lambda _: not effort.deadline.expired, chunks)
    list(on_threads(bound_chunk, due, min(rows, int(wanted.sum())) * route.work))
    return -found[:, size:], found[:, :size]


def _near_chunks(
    wanted: BoolArray, where: IndexArray, rows: int
) -> Iterator[tuple[IndexArray, IndexArray]]:
    """One box at a time, and a `(1, rows)` group of ends that lie near one another."""
    for box in np.flatnonzero(wanted.any(axis=1)):
        ends = np.flatnonzero(wanted[box])
        for group in neighbourhoods(where[:, ends % where.shape[1]], rows):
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
    backend = proving_backend(enclosure, slot, units.size)
    if isinstance(step, Affine) and len(step.maps) == 1:
        (linear,) = step.maps
        if isinstance(linear, Dense) and linear.matrix.shape == linear.shape:
            rows = backend.constant(linear.matrix)[backend.moved(units)]
            rows *= backend.array(signs[:, :, None])
            return Objective({step.operands[0]: rows}, signs * step.offset[units] + owed, stop)
    weights, ones = backend.zeros(units.size, step.size), (np.arange(units.size), units.ravel())
    weights[*map(backend.moved, ones)] = backend.array(signs.ravel())
    return Objective({slot: weights.reshape(*units.shape, step.size)}, owed, stop)
