"""The elements of a program's values whose bounds a domain of branch and bound carries."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval, SlotBounds
from ncet_dsl.bounding.program.enclosure import Enclosure
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Nonlinear, Staircase


@dataclass(frozen=True, eq=False)
class Operand:
    """The elements of one operand of one step on which a split can tighten that step."""

    step: int
    position: int
    elements: IndexArray


class BranchingVariables:
    """The arguments of the unstable units, and the values of the unstable steps.

    Arrays over the variables are `(variables, batch)`.

    Attributes:
        operands: Where branching can split.
        elements: The elements of each slot that are variables.
        spans: Where those lie among the variables.
        root: The bounds of the variables over the whole input set.
    """

    def __init__(self, program: Program, bounds: SlotBounds) -> None:
        self._bounds = dict(enumerate(bounds))
        self.operands: list[Operand] = []
        wanted: dict[int, list[IndexArray]] = {}
        for slot, step in enumerate(program.steps):
            if not isinstance(step, Nonlinear):
                continue
            for position, operand in enumerate(step.operands):
                if len(elements := _splittable(step, position, bounds[operand], bounds[slot])):
                    self.operands.append(Operand(slot, position, elements))
                    for own in (operand, slot) if isinstance(step, Staircase) else (operand,):
                        wanted.setdefault(own, []).append(elements)
        self.elements = {slot: np.unique(np.concatenate(parts)) for slot, parts in wanted.items()}
        stops = np.cumsum([len(own) for own in self.elements.values()], dtype=np.intp)
        pairs = zip(self.elements.items(), stops, strict=True)
        self.spans = {slot: slice(stop - len(own), stop) for (slot, own), stop in pairs}
        lower, upper = (
            self.gather({k: v[side][None] for k, v in self._bounds.items()}, 1) for side in (0, 1)
        )
        self.root = lower[:, 0], upper[:, 0]

    def __len__(self) -> int:
        return len(self.root[0])

    def root_bounds(self, slot: int) -> Interval:
        """The bounds of a whole slot over the whole input set."""
        return self._bounds[slot]

    def numbers(self, slot: int, elements: IndexArray) -> IndexArray:
        """Which variables some elements of a slot are."""
        return np.asarray(self.spans[slot].start + self.elements[slot].searchsorted(elements))

    def gather(self, values: dict[int, Array], batch: int) -> Array:
        """The variables, from the `(batch, size)` values of their slots."""
        parts = [values[slot][:, own].T for slot, own in self.elements.items()]
        return np.vstack([np.empty((0, batch)), *parts])

    def scatter(self, variables: Array, slot: int, elsewhere: Array | float = 0.0) -> Array:
        """The `(batch, size)` values of a slot, from those of the variables."""
        values = np.empty((variables.shape[1], len(self._bounds[slot][0])))
        values[:] = elsewhere
        values[:, self.elements[slot]] = variables[self.spans[slot]].T
        return values

    def bounds_in(self, enclosure: Enclosure) -> Interval:
        """The bounds of the variables in each box of an enclosure."""
        ends = {slot: enclosure.interval(slot) for slot in self.elements}
        lower, upper = ({slot: pair[side] for slot, pair in ends.items()} for side in (0, 1))
        return self.gather(lower, enclosure.boxes), self.gather(upper, enclosure.boxes)

    def known(self, lower: Array, upper: Array) -> dict[int, Interval]:
        """Bounds of every slot: these for the variables, and elsewhere the root's."""
        narrowed = {
            slot: (self.scatter(lower, slot, low), self.scatter(upper, slot, high))
            for slot, (low, high) in self._bounds.items()
            if slot in self.elements
        }
        return self._bounds | narrowed


def split_points(step: Nonlinear, position: int, operand: Interval, value: Interval) -> Array:
    """Where to split each element of an operand, or NaN where that would gain nothing."""
    if isinstance(step, Staircase):
        return step.curve.open_jump(operand, value).point
    return step.branch_points(position, *operand)


def _splittable(step: Nonlinear, position: int, operand: Interval, value: Interval) -> IndexArray:
    return np.flatnonzero(~np.isnan(split_points(step, position, operand, value)))
