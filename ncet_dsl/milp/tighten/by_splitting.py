"""Bounds of unstable units from a partition of the input box.

An LP is loose on deep units because it relaxes every unit before them. In a small cell most of
those are stable, so with few inputs the widest of the cells' CROWN bounds is nearly exact. Sampled
values decide where to split and when to stop; they never become a bound.
"""

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval, SlotBounds
from ncet_dsl.bounding.program.propagation import enclose
from ncet_dsl.bounding.regions import Region
from ncet_dsl.milp import tuning
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Piecewise

_PER_UNIT_AND_VALUE, _PER_STEP = 100.0, 1e6
"""The operations of bounding one unit in one cell, and of Python's overhead, from timings."""


def split_bounds(
    program: Program, bounds: SlotBounds, *, deadline: Deadline = NEVER
) -> list[Interval] | None:
    """Bounds within the given, proven ones, or None where splitting would not pay."""
    box = np.hstack(bounds[: len(program.input_names)])
    size = sum(step.size for step in program.steps)
    if (
        not 0 < np.count_nonzero(box[0] < box[1]) <= tuning.SPLIT_MOST_INPUTS
        or size > tuning.SPLIT_LARGEST_PROGRAM
    ):
        return None
    units = _unstable_operands(program, bounds)
    count = sum(map(len, units.values()))
    one_round = 2 * tuning.SPLITS_AT_ONCE * count * size * _PER_UNIT_AND_VALUE
    one_round += _PER_STEP * len(units) * len(program.steps)
    if (
        count < tuning.SPLIT_FEWEST_UNITS
        or tuning.SPLIT_FEWEST_ROUNDS * one_round > tuning.SPLIT_MOST_WORK
    ):
        return None
    with np.errstate(all="ignore"):
        cells = _Cells(program, bounds, units, box)
        if not cells.slack > tuning.SPLIT_WORTHWHILE:
            return None
        for _ in range(
            int(min(tuning.SPLIT_WORK_PER_SLACK * cells.slack, tuning.SPLIT_MOST_WORK) / one_round)
        ):
            if cells.slack <= tuning.SPLIT_SETTLED or not deadline.affords(one_round):
                break
            cells.split(deadline)
    return cells.bounds()


def _unstable_operands(program: Program, bounds: SlotBounds) -> dict[int, IndexArray]:
    found: dict[int, IndexArray] = {}
    for step in program.steps:
        if isinstance(step, Piecewise):
            (slot,) = step.operands
            units = np.flatnonzero(step.unstable(bounds[slot]))
            found[slot] = np.union1d(found.get(slot, units), units)
    return {slot: units for slot, units in found.items() if len(units)}


class _Cells:
    """Boxes that cover the input box. `ends` bounds each unit, and its negative, in each box."""

    def __init__(
        self, program: Program, bounds: SlotBounds, units: dict[int, IndexArray], box: Array
    ) -> None:
        self._program, self._bounds, self._units = program, bounds, units
        self._random = np.random.default_rng(0)
        self.lower, self.upper = box[:1], box[1:]
        lower, upper = (self._gathered([end[side][None] for end in bounds]) for side in (0, 1))
        self.ends = np.stack([upper, -lower], axis=1)
        self._ranges = upper[0] - lower[0]
        self._seen = np.full(self.ends.shape[1:], -np.inf)
        self._pull = self.upper - self.lower
        self._sample(self.lower.repeat(tuning.SPLIT_SAMPLES, axis=0), self.upper)

    def _gathered(self, values: list[Array]) -> Array:
        return np.hstack([values[slot][:, units] for slot, units in self._units.items()])

    def _spans(self) -> list[tuple[int, IndexArray, slice]]:
        stops = np.cumsum([len(units) for units in self._units.values()])
        return [
            (slot, units, slice(stop - len(units), stop))
            for (slot, units), stop in zip(self._units.items(), stops, strict=True)
        ]

    def _sample(self, lower: Array, upper: Array) -> None:
        """Extremes tend to lie on faces, so most coordinates are at an end."""
        shares = np.clip(self._random.uniform(-2, 3, lower.shape), 0, 1)
        values = self._gathered(self._program.run(lower + shares * (upper - lower)))
        self._seen = np.fmax(self._seen, [values.max(axis=0), -values.min(axis=0)])

    def _excess(self, ends: Array) -> Array:
        return np.asarray(np.fmax((ends - self._seen) / self._ranges, 0.0))

    @property
    def slack(self) -> float:
        """The shares of the units' first ranges that no sample has reached, summed."""
        return float(self._excess(self.ends.max(axis=0)).sum())

    def split(self, deadline: Deadline) -> None:
        """Halve the cells that hold the bounds up most."""
        worst = np.argsort(-(self._excess(self.ends) ** 3).sum(axis=(1, 2)))[
            : tuning.SPLITS_AT_ONCE
        ]
        twice, axis = np.tile(worst, 2), self._pull[worst].argmax(axis=1)
        lower, upper = self.lower[twice], self.upper[twice]
        low, high = self.lower[worst, axis], self.upper[worst, axis]
        first = np.arange(len(worst))
        middle = np.clip(low / 2 + high / 2, low, high)
        upper[first, axis] = lower[len(worst) + first, axis] = middle
        ends, pull = self._bounded(Region(lower, upper), self.ends[twice], deadline)
        self._sample(lower, upper)
        self.lower, self.upper, self.ends, self._pull = (
            np.concatenate([np.delete(old, worst, axis=0), new])
            for old, new in zip(
                (self.lower, self.upper, self.ends, self._pull),
                (lower, upper, ends, pull),
                strict=True,
            )
        )

    def _bounded(self, region: Region, ends: Array, deadline: Deadline) -> tuple[Array, Array]:
        """Tighter ends for some cells, and how much each input moves the loose ones."""
        known = dict(enumerate(self._bounds)) | self._by_slot(ends)
        enclosure = enclose(self._program, region, known=known, deadline=deadline)
        pull = np.zeros_like(region.lower)
        for slot, units, span in self._spans():
            lower, upper = (end[:, units] for end in enclosure.interval(slot))
            part = np.fmin(ends[:, :, span], np.stack([upper, -lower], axis=1))
            side, unit = np.nonzero(self._excess(ends)[:, :, span].any(axis=0))
            rows = np.zeros((len(ends), len(unit), self._program.steps[slot].size))
            rows[:, np.arange(len(unit)), units[unit]] = 1.0 - 2.0 * side
            if len(unit):
                found = enclosure.backward(enclosure.objective({slot: rows}))
                part[:, side, unit] = np.fmin(part[:, side, unit], found.upper)
                weights = (self._excess(ends)[:, :, span] / self._ranges[span])[:, side, unit]
                pull += (weights[:, None] @ np.abs(found.slopes))[:, 0]
            ends[:, :, span] = part
        # A slope can vanish in one cell while the units before it still bend along that input.
        pull += pull.mean(axis=0) / 4
        return ends, np.nan_to_num(pull) * (region.upper - region.lower)

    def _by_slot(self, ends: Array) -> dict[int, Interval]:
        found = {}
        for slot, units, span in self._spans():
            lower, upper = (np.tile(end, (len(ends), 1)) for end in self._bounds[slot])
            lower[:, units], upper[:, units] = -ends[:, 1, span], ends[:, 0, span]
            found[slot] = lower, upper
        return found

    def bounds(self) -> list[Interval]:
        """Flat bounds of every slot that hold in all the cells."""
        widest = self._by_slot(self.ends.max(axis=0, keepdims=True))
        return [
            (widest[slot][0][0], widest[slot][1][0]) if slot in widest else known
            for slot, known in enumerate(self._bounds)
        ]
