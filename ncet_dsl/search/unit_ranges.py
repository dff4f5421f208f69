"""Tighter big-Ms from branch and bound on the inputs, for all the unstable units at once.

An LP is loose on deep units because it relaxes every unit before them. In a small box most of
those are stable, so with few inputs the widest of the boxes' CROWN bounds is nearly exact. Sampled
values decide where to split and when to stop; they never become a bound.
"""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval, SlotBounds
from ncet_dsl.bounding.program.branching_variables import BranchingVariables
from ncet_dsl.bounding.program.propagation import enclose
from ncet_dsl.bounding.regions import Region
from ncet_dsl.milp import tuning
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.primitives.program import Program
from ncet_dsl.search.bounders.bounder import Bounded, Bounder, BranchingRule
from ncet_dsl.search.branch_and_bound import branch_and_bound
from ncet_dsl.search.domains import BoxDomains, Split
from ncet_dsl.search.frontier import Frontier

_PER_UNIT_AND_VALUE, _PER_STEP = 100.0, 1e6
"""The operations of bounding one unit in one box, and of Python's overhead, from timings."""


def split_bounds(program: Program, bounds: SlotBounds, deadline: Deadline) -> SlotBounds:
    """Bounds within the given, proven ones. They are the same where splitting would not pay."""
    box = np.hstack(bounds[: len(program.input_names)])
    size = sum(step.size for step in program.steps)
    inputs = np.count_nonzero(box[0] < box[1])
    if not 0 < inputs <= tuning.SPLIT_MOST_INPUTS or size > tuning.SPLIT_LARGEST_PROGRAM:
        return bounds
    units = BranchingVariables(program, bounds)
    one_round = tuning.SPLIT_BATCH * len(units) * size * _PER_UNIT_AND_VALUE
    one_round += _PER_STEP * len(units.elements) * len(program.steps)
    is_affordable = tuning.SPLIT_FEWEST_ROUNDS * one_round <= tuning.SPLIT_MOST_WORK
    if len(units) < tuning.SPLIT_FEWEST_UNITS or not (
        is_affordable and deadline.affords(one_round)
    ):
        return bounds
    with np.errstate(all="ignore"):
        reached = _Reached(program, units)
        bounder = _RangeBounder(program, units, box, reached, one_round)
        reached.offer(bounder.samples(box[:1].repeat(tuning.SPLIT_SAMPLES, axis=0), box[1:]))
        root = bounder.root()
        if not (slack := reached.slack(root)) > tuning.SPLIT_WORTHWHILE:
            return bounds
        work = min(tuning.SPLIT_WORK_PER_SLACK * slack, tuning.SPLIT_MOST_WORK)
        first = bounder.rule.children(bounder, root, (box[1] - box[0])[:, None])
        frontier = _LoosestFirst(first, reached, int(work / one_round))
        branch_and_bound(bounder, frontier, reached, deadline, deadline)
    lower, upper = frontier.widest()
    known = units.known(lower[:, None], upper[:, None])
    return [(np.ravel(known[slot][0]), np.ravel(known[slot][1])) for slot in range(len(bounds))]


class _Reached:
    """The extremes of each unit at the points tried so far. No box is ever dropped."""

    threshold, satisfied = -np.inf, False

    def __init__(self, program: Program, units: BranchingVariables) -> None:
        self._program, self._units = program, units
        self.ranges = (units.root[1] - units.root[0])[:, None]
        self._ends = np.full((2, len(units), 1), -np.inf)

    def offer(self, points: Array) -> None:
        values = self._units.gather(dict(enumerate(self._program.run(points))), len(points))
        self._ends = np.fmax(self._ends, np.array([values, -values]).max(axis=2, keepdims=True))

    def excess(self, boxes: BoxDomains) -> Array:
        """`(2, units, boxes)`: how far each upper and lower bound is past them, in whole ranges."""
        ends = np.array([boxes.hidden_upper, -boxes.hidden_lower])
        return np.asarray(np.fmax((ends - self._ends) / self.ranges, 0.0))

    def slack(self, boxes: BoxDomains) -> float:
        """The excess of the widest bounds, summed over the units."""
        return float(self.excess(boxes).max(axis=2).sum())


class _RangeBounder(Bounder[BoxDomains]):
    """Bounds the units that are still loose in each box, and scores inputs by their slopes."""

    def __init__(
        self,
        program: Program,
        units: BranchingVariables,
        box: Array,
        reached: _Reached,
        cost: float,
    ) -> None:
        self._program, self._units, self._box = program, units, box
        self._reached, self._cost = reached, cost
        self._random = np.random.default_rng(0)
        self.batch, self.rule = tuning.SPLIT_BATCH, BranchingRule()

    def root(self) -> BoxDomains:
        lower, upper, low, high = (end[:, None] for end in (*self._box, *self._units.root))
        return BoxDomains(np.zeros(1), lower, upper, np.ones((1, 1), dtype=np.bool_), low, high)

    def split(self, domains: BoxDomains, choices: IndexArray) -> Split:
        members = choices, np.arange(len(domains))
        lower, upper = domains.lower[members], domains.upper[members]
        return Split(choices, np.clip(lower / 2 + upper / 2, lower, upper))

    def samples(self, lower: Array, upper: Array) -> Array:
        """A point of each box. Extremes tend to lie on faces, so most elements are at an end."""
        shares = np.clip(self._random.uniform(-2, 3, lower.shape), 0, 1)
        return np.asarray(lower + shares * (upper - lower))

    def bound(
        self, domains: BoxDomains, threshold: float, deadline: Deadline
    ) -> Bounded[BoxDomains]:
        units, region = self._units, Region(domains.lower.T, domains.upper.T)
        known = units.known(domains.hidden_lower, domains.hidden_upper)
        enclosure = enclose(self._program, region, known=known, deadline=deadline)
        lower, upper = units.bounds_in(enclosure)
        ends = np.fmin([upper, -lower], [domains.hidden_upper, -domains.hidden_lower])
        excess, pull = self._reached.excess(domains), np.zeros_like(region.lower)
        for slot, span in units.spans.items():
            side, unit = np.nonzero(excess[:, span].any(axis=2))
            if len(unit) and not deadline.expired:
                rows = np.zeros((len(domains), len(unit), self._program.steps[slot].size))
                rows[:, np.arange(len(unit)), units.elements[slot][unit]] = 1.0 - 2.0 * side
                found, own = (
                    enclosure.backward(enclosure.objective({slot: rows})),
                    span.start + unit,
                )
                ends[side, own] = np.fmin(ends[side, own], found.upper.T)
                weights = (excess[side, own] / self._reached.ranges[own]).T
                pull += (weights[:, None] @ np.abs(found.slopes))[:, 0]
        deadline.charge(self._cost * len(domains) / self.batch)
        # A slope can vanish in one box while the units before it still bend along that input.
        scores = np.nan_to_num(pull + pull.mean(axis=0) / 4) * (region.upper - region.lower)
        bounded = replace(domains, hidden_lower=-ends[1], hidden_upper=ends[0])
        return Bounded(bounded, scores.T, self.samples(region.lower, region.upper))


class _LoosestFirst(Frontier[BoxDomains]):
    """Boxes that cover the inputs. Those that hold the bounds up most are due, for some rounds."""

    def __init__(self, boxes: BoxDomains, reached: _Reached, rounds: int) -> None:
        self._boxes, self._reached, self._rounds = boxes, reached, rounds

    def __len__(self) -> int:
        is_due = self._rounds > 0 and self._reached.slack(self._boxes) > tuning.SPLIT_SETTLED
        return len(self._boxes) if is_due else 0

    def push(self, domains: BoxDomains) -> None:
        self._boxes = BoxDomains.join([self._boxes, domains])

    def pop(self, count: int) -> BoxDomains:
        order = np.argsort(-(self._reached.excess(self._boxes) ** 3).sum(axis=(0, 1)))
        taken, self._boxes = self._boxes.take(order[:count]), self._boxes.take(order[count:])
        self._rounds -= 1
        return taken

    def give_up(self, domains: BoxDomains) -> None:
        self.push(domains)

    def widest(self) -> Interval:
        """Bounds of the units that hold in every box."""
        return self._boxes.hidden_lower.min(axis=1), self._boxes.hidden_upper.max(axis=1)
