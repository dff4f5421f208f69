"""Operators that jump: rounding, signs, comparisons and choices."""

from typing import Literal, get_args

import numpy as np

from ncet_dsl.errors import ArgumentError
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Operator, Tensor
from ncet_dsl.ops.arithmetic import Mul, Sub
from ncet_dsl.ops.rearrange import Select
from ncet_dsl.ops.tensors import aligned, namespace
from ncet_dsl.primitives import staircases
from ncet_dsl.primitives.steps import Staircase
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import Shape

Relation = Literal["gt", "ge", "lt", "le"]

_MOST_SPACINGS = 2.0**50
"""A threshold that is further out cannot be moved by half a spacing in float64."""


class Discontinuous(Operator):
    """An elementwise operator whose result can jump. Its operands broadcast."""

    def shape(self, *shapes: Shape) -> Shape:
        return rules.broadcast(*shapes)


class _Rounding(Discontinuous):
    """A function that NumPy and torch both know by the operator's kind."""

    def evaluate(self, *values: Tensor) -> Tensor:
        return getattr(namespace(values[0]), self.kind)(values[0])


def _shifted(target: Lowering, x: Operand, direction: int) -> int:
    """The slot of `x`, moved by half its spacing so that it is never a whole number."""
    if not x.spacing:
        return x.slot
    shift = target.spread(direction * min(x.spacing, 1.0) / 2)
    return target.affine([target.scaled(x)], shift)


class Sign(_Rounding, kind="sign"):
    def lower(self, target: Lowering, *operands: Operand) -> int:
        return target.curve(operands[0].slot, staircases.Sign(operands[0].spacing / 2))


class Floor(_Rounding, kind="floor"):
    def lower(self, target: Lowering, *operands: Operand) -> int:
        return target.curve(_shifted(target, operands[0], 1), staircases.Floor())


class Ceil(_Rounding, kind="ceil"):
    def lower(self, target: Lowering, *operands: Operand) -> int:
        return target.curve(_shifted(target, operands[0], -1), staircases.Ceil())


class Round(_Rounding, kind="round"):
    def lower(self, target: Lowering, *operands: Operand) -> int:
        return target.curve(operands[0].slot, staircases.Round())


def _threshold(
    target: Lowering,
    left: Operand,
    right: Operand,
    at_jump: float,
    curve: type[staircases.Threshold] = staircases.Threshold,
) -> int:
    """The slot that is 1 where `left > right`, `at_jump` where they are equal, and else 0."""
    if left.slot < right.slot:  # a constant goes to the right, and each pair has one order
        return _complement(target, _threshold(target, right, left, 1 - at_jump, curve))
    if right.value is None:
        key = "difference", left.slot, left.shape, right.slot, right.shape
        slot, threshold = target.shared(key, lambda: Sub().lower(target, left, right)), np.zeros(1)
    else:  # a subtraction would be widened for rounding, and so open a jump at the end of a box
        slot = target.affine([target.scaled(left)])
        threshold = right.value.ravel() if right.size == 1 else target.spread(right.value)
    spacing = left.spacing if right.value is not None else min(left.spacing, right.spacing)
    if (
        spacing
        and curve is staircases.Threshold
        and np.abs(threshold).max() < spacing * _MOST_SPACINGS
    ):
        below = threshold // spacing * spacing
        is_reached = (below == threshold) & (at_jump == 1)
        threshold = below + np.where(is_reached, -0.5, 0.5) * spacing
    return target.curve(slot, curve(threshold, at_jump))


def _complement(target: Lowering, slot: int) -> int:
    return target.affine([target.scaled(Operand(target.shape, slot), -1.0)], target.spread(1.0))


def _zeros(left: Tensor, right: Tensor) -> Tensor:
    """Zeros in the operands' type, which autograd follows to a gradient of zero as for `sign`."""
    return 0.0 * (namespace(left).sign(left) + namespace(right).sign(right))


class Compare(Discontinuous, kind="compare"):
    """1 where the relation holds between the two operands, and 0 elsewhere."""

    relation: Relation

    arity = (2, 2)

    def __post_init__(self) -> None:
        if self.relation not in get_args(Relation):
            raise ArgumentError(f"compare: {self.relation!r} is not one of {get_args(Relation)}")

    def evaluate(self, *values: Tensor) -> Tensor:
        left, right = aligned(*values)
        holds = getattr(left, f"__{self.relation}__")(right)
        return _zeros(left, right) + holds

    def lower(self, target: Lowering, *operands: Operand) -> int:
        larger, smaller = operands if self.relation in ("gt", "ge") else operands[::-1]
        return _threshold(target, larger, smaller, float(self.relation in ("ge", "le")))


class KinkSlope(Discontinuous, kind="kink_slope"):
    """The slope of `max(x, y)` in `x`. Where they tie it runs as `at_kink`, from 0 to 1.

    Bounds cover that whole range at a tie, since each of its numbers is a subgradient.
    """

    at_kink: float

    arity = (2, 2)

    def __post_init__(self) -> None:
        if not 0 <= self.at_kink <= 1:
            raise ArgumentError(f"kink_slope: at_kink must be from 0 to 1, not {self.at_kink}")

    def evaluate(self, *values: Tensor) -> Tensor:
        x, y = aligned(*values)
        zeros = _zeros(x, y)
        return zeros + (x > y) + (zeros + (x == y)) * self.at_kink

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return _threshold(
            target, operands[0], operands[1], self.at_kink, staircases.FilledThreshold
        )


class Choose(Discontinuous, kind="choose"):
    """Of `(condition, x, y)`: `x` where the condition is above one half, and `y` elsewhere."""

    arity = (3, 3)

    def evaluate(self, *values: Tensor) -> Tensor:
        condition, x, y = aligned(*values)
        return namespace(x).where(condition > 0.5, x, y)

    def lower(self, target: Lowering, *operands: Operand) -> int:
        condition, x, y = operands
        if condition.value is not None:
            return Select(condition.value > 0.5).lower(target, x, y)
        step = target.steps[condition.slot]
        if not (isinstance(step, Staircase) and type(step.curve) is staircases.Threshold):
            half = staircases.Threshold(np.array([0.5]), 0.0)
            condition = Operand(condition.shape, target.curve(condition.slot, half))
        if x.value is not None and y.value is not None:
            return target.affine([target.scaled(condition, x.value - y.value), target.scaled(y)])
        if x.value is not None or y.value is not None:
            # A constant side needs no difference, whose interval would not cancel.
            chosen = Operand(target.shape, target.affine([target.scaled(condition)]))
            other = Operand(target.shape, _complement(target, chosen.slot))
            parts = [Mul().lower(target, chosen, x), Mul().lower(target, other, y)]
            return target.affine([target.copied(part) for part in parts])
        difference = Operand(target.shape, Sub().lower(target, x, y))
        change = Mul().lower(target, condition, difference)
        return target.affine([target.copied(change), target.scaled(y)])
