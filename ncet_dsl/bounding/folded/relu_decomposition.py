"""A program on a set of inputs, rewritten so that ReLUs are its only kinks."""

from dataclasses import dataclass, replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval, SlotBounds
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.maps import Diagonal, Gather, LinearMap, Sparse, rows_of
from ncet_dsl.primitives.piecewise import RELU
from ncet_dsl.primitives.program import Origin, Program
from ncet_dsl.primitives.steps import Affine, Max, Piecewise, Step


@dataclass(frozen=True, eq=False)
class ReluLayer:
    """The step in `slot` is `max(argument, 0)`, and `lower < 0 < upper` bound the argument."""

    slot: int
    argument: Affine
    lower: Array
    upper: Array


class ReluDecomposition:
    """Rewrites piecewise-linear curves and maxima as affine steps and ReLUs, given their bounds.

    Only the units that are unstable get a ReLU. With `maxima_only`, curves stay as they are.

    Attributes:
        steps: In topological order. The first ones are the program's inputs.
        bounds: Proven bounds of each step.
        slots: The step that has the value of each slot of the program.
    """

    def __init__(self, program: Program, bounds: SlotBounds, *, maxima_only: bool = False) -> None:
        self.steps: list[Step] = []
        self.bounds: list[Interval] = []
        self.layers: list[ReluLayer] = []
        self.slots: list[int] = []
        self._program, self._origins = program, list[Origin]()
        for step, origin, (lower, upper) in zip(
            program.steps, program.origins, bounds, strict=True
        ):
            operands = tuple(self.slots[operand] for operand in step.operands)
            if isinstance(step, Max):
                step = self._maximum(step, operands[0], *bounds[step.operands[0]])
            elif isinstance(step, Piecewise) and not maxima_only:
                step = self._curve(step, operands[0], *bounds[step.operands[0]])
            elif operands:
                step = replace(step, operands=operands)  # type: ignore[arg-type]
            self.slots.append(self._add(step, lower, upper))
            self._origins += [origin] * (len(self.steps) - len(self._origins))

    @property
    def program(self) -> Program:
        """The rewritten steps as a program with the same inputs and outputs."""
        return replace(
            self._program,
            steps=tuple(self.steps),
            origins=tuple(self._origins),
            output=self.slots[self._program.output],
            slots={name: self.slots[slot] for name, slot in self._program.slots.items()},
        )

    def _add(self, step: Step, lower: Array, upper: Array) -> int:
        self.steps.append(step)
        self.bounds.append((lower, upper))
        return len(self.steps) - 1

    def _add_layer(self, argument: Affine, lower: Array, upper: Array) -> int:
        """The ends are rounded differences, so they move outwards."""
        lower, upper = np.nextafter(lower, -np.inf), np.nextafter(upper, np.inf)
        relu = Piecewise((self._add(argument, lower, upper),), argument.size, RELU)
        slot = self._add(relu, np.zeros(argument.size), upper)
        self.layers.append(ReluLayer(slot, argument, lower, upper))
        return slot

    def _curve(self, step: Piecewise, operand: int, lower: Array, upper: Array) -> Affine:
        """The piece that holds at `lower`, plus a ReLU for each knot inside the interval."""
        units = np.arange(step.size)
        knots, slopes, anchor_x, anchor_y = (
            np.broadcast_to(table, (len(table), step.size))
            for table in (step.curve.knots, step.curve.slopes, *step.curve.anchors)
        )
        piece = (knots <= lower).sum(axis=0)
        slope, x, y = (table[piece, units] for table in (slopes, anchor_x, anchor_y))
        offset, error = y - slope * x, np.zeros(step.size)
        if not step.curve.is_relu:
            # Only the knots inside the interval count, so a far one costs no accuracy.
            along = 2 * np.abs(slopes).sum(axis=0) * np.maximum(-lower, upper)
            error = roundoff(0) * (np.abs(y) + np.abs(slope * x) + along)
        bends = np.diff(slopes, axis=0)
        knot, unit = np.nonzero(step.curve.kinks_within(lower, upper))
        if not len(unit):
            return Affine((operand,), (Diagonal(slope),), offset, error)
        at = knots[knot, unit]
        argument = Affine((operand,), (Gather(unit, step.size),), -at, np.zeros(len(at)))
        units_slot = self._add_layer(argument, lower[unit] - at, upper[unit] - at)
        maps = (Diagonal(slope), _scatter(bends[knot, unit], unit, step.size))
        return Affine((operand, units_slot), maps, offset, error)

    def _maximum(self, step: Max, operand: int, lower: Array, upper: Array) -> Affine:
        """A tournament of `max(a, b) = a + max(b - a, 0)` among the members that can win."""
        members = _contenders(step, lower, upper)
        while members.shape[1] > 1:
            if members.shape[1] % 2:
                members = np.pad(members, ((0, 0), (0, 1)), constant_values=-1)
            present = members[:, ::2] >= 0
            left, right = members[:, ::2][present], members[:, 1::2][present]
            winners = self._matches(operand, left, right, lower, upper)
            rival = np.where(right < 0, left, right)
            lower, upper = (np.maximum(end[left], end[rival]) for end in (lower, upper))
            operand = self._add(winners, lower, upper)
            members = np.where(present, np.cumsum(present).reshape(present.shape) - 1, -1)
        return _linear((operand,), (Gather(members[:, 0], len(lower)),))

    def _matches(
        self, operand: int, left: IndexArray, right: IndexArray, lower: Array, upper: Array
    ) -> Affine:
        played = np.flatnonzero(right >= 0)
        a, b = left[played], right[played]
        difference = Sparse(rows_of(np.array([-1.0, 1.0]), np.stack([a, b], axis=1), len(lower)))
        ends = np.minimum(lower[b] - upper[a], 0), np.maximum(upper[b] - lower[a], 0)
        units_slot = self._add_layer(_linear((operand,), (difference,)), *ends)
        maps = Gather(left, len(lower)), _scatter(np.ones(len(played)), played, len(left))
        return _linear((operand, units_slot), maps)


def _contenders(step: Max, lower: Array, upper: Array) -> IndexArray:
    """Each group's members that may win, from the highest lower bound, and then -1."""
    groups, kept, floors = step.groups, step.contenders(lower, upper), lower[step.groups]
    order = np.argsort(np.where(kept, -floors, np.inf), axis=1, kind="stable")
    members = np.take_along_axis(np.where(kept, groups, -1), order, axis=1)
    return members[:, : kept.sum(axis=1).max()]


def _scatter(weights: Array, targets: IndexArray, size: int) -> Sparse:
    return Sparse(rows_of(weights[:, None], targets[:, None], size).T.tocsr())


def _linear(operands: tuple[int, ...], maps: tuple[LinearMap, ...]) -> Affine:
    zeros = np.zeros(maps[0].shape[0])
    return Affine(operands, maps, zeros, zeros)
