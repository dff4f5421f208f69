"""Bounds on a goal from the general engine, which takes every primitive."""

import time
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.program.enclosure import Enclosure, Pass
from ncet_dsl.bounding.program.propagation import ROW_ITERATIONS, enclose, upper_bounds
from ncet_dsl.bounding.regions import Region
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.solving.search.clipping import highest, padded
from ncet_dsl.solving.search.domains import Domains
from ncet_dsl.solving.search.goal import Goal
from ncet_dsl.solving.search.input_splitting import InputSplitting, PairBounds, shares

SlotBounds: TypeAlias = Sequence[tuple[Array, Array]]

_BATCH_ELEMENTS = 1 << 16
_TINY = float(np.finfo(np.float64).smallest_subnormal)


class RootBounds:
    """CROWN on the whole box of a goal."""

    def __init__(self, goal: Goal, deadline: float) -> None:
        self._region = Region(goal.lower[None], goal.upper[None])
        self._enclosure = enclose(goal.program, self._region, deadline=Deadline(deadline))
        self._program = goal.program

    @property
    def slots(self) -> SlotBounds:
        intervals = map(self._enclosure.interval, range(len(self._program.steps)))
        return [(lower[0], upper[0]) for lower, upper in intervals]

    def optimise(self, deadline: float) -> None:
        """Tighten the slots with optimised slopes."""
        known = self._enclosure.bounds
        self._enclosure = enclose(
            self._program, self._region, "alpha-crown", known=known, deadline=Deadline(deadline)
        )

    def cases(self, goal: Goal, threshold: float, deadline: float, *, optimised: bool) -> Array:
        """A limit on each case of a goal on this box."""
        linear = upper_bounds(
            self._enclosure,
            goal.on_outputs,
            iterations=ROW_ITERATIONS if optimised else 0,
            target=threshold - goal.offset,
            deadline=Deadline(deadline),
        )
        return _case_limits(goal, self._enclosure, linear, 0)


def bound_goals(goals: Sequence[Goal], deadline: float) -> Array:
    """A limit on each of many goals of one program, from CROWN on batches of their boxes."""
    limits = np.full(len(goals), np.inf)
    size = _batch_size(goals[0])
    for first in range(0, len(goals), size):
        if time.monotonic() >= deadline:
            break
        batch = goals[first : first + size]
        region = Region(np.stack([g.lower for g in batch]), np.stack([g.upper for g in batch]))
        enclosure = enclose(batch[0].program, region, deadline=Deadline(deadline))
        height = max(len(goal.offset) for goal in batch)
        rows = np.zeros((len(batch), height, batch[0].program.output_size))
        for box, goal in enumerate(batch):
            rows[box, : len(goal.offset)] = goal.on_outputs
        linear = upper_bounds(enclosure, rows)
        for box, goal in enumerate(batch):
            limits[first + box] = _case_limits(goal, enclosure, linear, box).max()
    return limits


class ProgramBoxes(InputSplitting):
    """Input splitting for programs that have smooth steps, or are too large to fold."""

    def __init__(self, goal: Goal, slots: SlotBounds, bounds: Array) -> None:
        super().__init__(goal.lower, goal.upper, bounds)
        self.goal, self.batch, self._known = goal, _batch_size(goal), dict(enumerate(slots))

    def candidates(self, coordinates: Array) -> Array:
        # Each case has points of its own, and each point is scored on every case.
        return coordinates.T[:: max(1, coordinates.shape[1] // (4 * self.batch + 16))]

    def bound_pairs(
        self, domains: Domains, cases: IndexArray, boxes: IndexArray, deadline: float
    ) -> PairBounds:
        goal, lower, upper = self.goal, domains.state["lower"], domains.state["upper"]
        region = Region(lower.T, upper.T)
        enclosure = enclose(goal.program, region, known=self._known, deadline=Deadline(deadline))
        linear = upper_bounds(enclosure, goal.on_outputs)
        rows = goal.cases[cases].T
        slopes = linear.slopes if goal.on_inputs is None else linear.slopes + goal.on_inputs
        widths = np.nan_to_num((upper - lower) / (self.upper - self.lower))
        steepness = np.nan_to_num(np.abs(linear.slopes).sum(axis=1).T * (upper - lower))
        return PairBounds(
            slopes=slopes[boxes, rows].transpose(2, 0, 1),
            offsets=(linear.offset + goal.offset)[boxes, rows],
            looseness=shares(steepness) + shares(widths),
            guesses=(lower / 2 + upper / 2)[:, boxes],
        )


def _batch_size(goal: Goal) -> int:
    return int(np.clip(_BATCH_ELEMENTS // goal.width, 1, 256))


def _case_limits(goal: Goal, enclosure: Enclosure, linear: Pass, box: int) -> Array:
    count = len(goal.offset)
    slopes, offsets = linear.slopes[box, :count], linear.offset[box, :count] + goal.offset
    if goal.on_inputs is not None:
        slopes = slopes + goal.on_inputs
    box_ends = goal.lower[:, None], goal.upper[:, None]
    rows = highest(*box_ends, slopes.T, padded(*box_ends, slopes.T, offsets))
    lower, upper = (end[box] for end in enclosure.interval(goal.program.output))
    direct = np.fmin(linear.upper[box, :count], _exact_limits(goal.on_outputs, lower, upper))
    # Rounding a sum never changes its sign, so a tie can be told from a violation.
    total = direct + goal.offset
    total = np.where(goal.strict & (total == 0), -_TINY, np.nextafter(total, np.inf))
    alone = True if goal.on_inputs is None else ~goal.on_inputs.any(axis=1)
    return np.asarray(np.fmin(rows, np.where(alone, total, np.inf))[goal.cases].min(axis=1))


def _exact_limits(rows: Array, lower: Array, upper: Array) -> Array:
    """Limits without rounding, for the rows that are one output or its negative."""
    chosen = np.abs(rows).argmax(axis=1)
    weight = rows[np.arange(len(rows)), chosen]
    single = (np.abs(weight) == 1) & (np.count_nonzero(rows, axis=1) == 1)
    return np.where(single, np.where(weight > 0, upper[chosen], -lower[chosen]), np.inf)
