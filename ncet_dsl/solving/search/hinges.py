"""A piecewise-linear program on a box, as affine steps over its inputs and its undecided ReLUs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.numerics.rounding import UNIT_ROUNDOFF
from ncet_dsl.primitives.maps import Diagonal, Gather, LinearMap, Sparse, rows_of
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Affine, Max, Piecewise, Source


@dataclass(frozen=True, eq=False)
class HingeLayer:
    """The source in `slot` is `max(argument, 0)`, and `lower < 0 < upper` bound the argument."""

    slot: int
    argument: Affine
    lower: Array
    upper: Array


class Hinges:
    """Rewrites curves and maxima, given proven bounds on every slot.

    Attributes:
        steps: In topological order. The first ones are the program's inputs.
        magnitudes: A limit on the absolute value of each step.
        output: The step that is the flat output.
    """

    def __init__(self, program: Program, bounds: Sequence[tuple[Array, Array]]) -> None:
        self.steps: list[Source | Affine] = []
        self.magnitudes: list[Array] = []
        self.layers: list[HingeLayer] = []
        slots: list[int] = []
        for step, (lower, upper) in zip(program.steps, bounds, strict=True):
            operands = tuple(slots[operand] for operand in step.operands)
            if isinstance(step, Affine):
                step = Affine(operands, step.maps, step.offset, step.offset_error)
            elif isinstance(step, Piecewise):
                step = self._curve(step, operands[0], *bounds[step.operands[0]])
            elif isinstance(step, Max):
                step = self._maximum(step, operands[0], *bounds[step.operands[0]])
            assert isinstance(step, Source | Affine), "the program is not piecewise linear"
            slots.append(self._add(step, lower, upper))
        self.output = slots[program.output]

    def _add(self, step: Source | Affine, lower: Array, upper: Array) -> int:
        self.steps.append(step)
        self.magnitudes.append(np.maximum(-lower, upper))
        return len(self.steps) - 1

    def _add_layer(self, argument: Affine, lower: Array, upper: Array) -> int:
        """The ends are rounded differences, so they move outwards."""
        lower, upper = np.nextafter(lower, -np.inf), np.nextafter(upper, np.inf)
        slot = self._add(Source(argument.size), np.zeros(1), upper)
        self.layers.append(HingeLayer(slot, argument, lower, upper))
        return slot

    def _curve(self, step: Piecewise, operand: int, lower: Array, upper: Array) -> Affine:
        """The piece that holds at `lower`, plus a hinge for each knot inside the interval."""
        units = np.arange(step.size)
        knots, values, slopes = (
            np.broadcast_to(table, (len(table), step.size))
            for table in (step.curve.knots, step.curve.values, step.curve.slopes)
        )
        piece = (knots <= lower).sum(axis=0)
        anchor = np.maximum(piece - 1, 0)
        slope = slopes[piece, units]
        offset = values[anchor, units] - slope * knots[anchor, units]
        error = np.zeros(step.size)
        if not step.curve.is_relu:
            reach = np.maximum(-lower, upper) + np.abs(knots).max(axis=0)
            sizes = np.abs(slopes).sum(axis=0) * reach + np.abs(values).max(axis=0)
            error = 32 * UNIT_ROUNDOFF * sizes
        bends = np.diff(slopes, axis=0)
        knot, unit = np.nonzero((lower < knots) & (knots < upper) & (bends != 0))
        if not len(unit):
            return Affine((operand,), (Diagonal(slope),), offset, error)
        at = knots[knot, unit]
        argument = Affine((operand,), (Gather(unit, step.size),), -at, np.zeros(len(at)))
        hinges = self._add_layer(argument, lower[unit] - at, upper[unit] - at)
        maps = (Diagonal(slope), _scatter(bends[knot, unit], unit, step.size))
        return Affine((operand, hinges), maps, offset, error)

    def _maximum(self, step: Max, operand: int, lower: Array, upper: Array) -> Affine:
        """A tournament of `max(a, b) = a + max(b - a, 0)` among the members that can win."""
        members = _contenders(step.groups, lower, upper)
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
        hinges = self._add_layer(_linear((operand,), (difference,)), *ends)
        maps = Gather(left, len(lower)), _scatter(np.ones(len(played)), played, len(left))
        return _linear((operand, hinges), maps)


def _contenders(groups: IndexArray, lower: Array, upper: Array) -> IndexArray:
    """Each group's member of highest lower bound, then those that may beat it, then -1."""
    groups = np.sort(groups, axis=1)
    repeated = np.diff(groups, axis=1, prepend=-1) == 0
    floors = np.where(repeated, -np.inf, lower[groups])
    kept = (upper[groups] > floors.max(axis=1, keepdims=True)) & ~repeated
    kept[np.arange(len(groups)), floors.argmax(axis=1)] = True
    order = np.argsort(np.where(kept, -floors, np.inf), axis=1, kind="stable")
    members = np.take_along_axis(np.where(kept, groups, -1), order, axis=1)
    return members[:, : kept.sum(axis=1).max()]


def _scatter(weights: Array, targets: IndexArray, size: int) -> Sparse:
    return Sparse(rows_of(weights[:, None], targets[:, None], size).T.tocsr())


def _linear(operands: tuple[int, ...], maps: tuple[LinearMap, ...]) -> Affine:
    zeros = np.zeros(maps[0].shape[0])
    return Affine(operands, maps, zeros, zeros)
