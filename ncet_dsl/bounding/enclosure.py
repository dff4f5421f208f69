"""Bounds of every slot over a region, and the backward pass that they make possible.

Rounding: a backward pass through an affine step errs by at most `|coefficients| . slack`, where
the slack of a slot comes from the magnitudes of what it sums, down to the nearest relaxed steps.
Whoever puts coefficients on a slot pays that at once, so affine steps cost nothing extra.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.intervals import UNDERFLOW, Interval, finite_or, magnitude, step_interval
from ncet_dsl.bounding.maximum import MaxRelaxation
from ncet_dsl.bounding.plan import Plan
from ncet_dsl.bounding.regions import Region, dot
from ncet_dsl.bounding.relaxations import (
    CurveRelaxation,
    NonlinearRelaxation,
    Relaxation,
    ReluRelaxation,
)
from ncet_dsl.primitives.steps import Affine, Max, Piecewise, Source


@dataclass(frozen=True, eq=False)
class Objective:
    """Linear functions of some slots: `(boxes, rows, size)` weights, and a `(boxes, rows)` offset.

    The offset includes the slack that the weights owe.
    """

    weights: Mapping[int, Array]
    offset: Array


@dataclass(eq=False)
class Pass:
    """`objective <= slopes . x + offset <= upper` over the region, for each box and row."""

    upper: Array
    slopes: Array
    offset: Array
    weights: dict[int, Array] = field(default_factory=dict)
    """What reached each relaxed step, if that was recorded."""


class Enclosure:
    """The `(boxes, size)` bounds of a program's slots. They are settled in order of slot."""

    def __init__(self, plan: Plan, region: Region) -> None:
        self.plan, self.region = plan, region
        self.boxes = len(region.lower)
        self.bounds: dict[int, Interval] = {}
        self._slacks: dict[int, Array] = {}
        self._relaxations: dict[int, Relaxation] = {}
        self._floor = np.full(self.boxes, UNDERFLOW)
        start = 0
        for slot in range(plan.inputs):
            span = slice(start, start + plan.steps[slot].size)
            self.bounds[slot], start = (region.lower[:, span], region.upper[:, span]), span.stop

    def interval(self, slot: int) -> Interval:
        """The bounds of a slot, from its operands' if nothing better was settled."""
        step = self.plan.steps[slot]
        if slot not in self.bounds and not isinstance(step, Source):
            operands = [self.interval(operand) for operand in step.operands]
            with np.errstate(all="ignore"):
                lower, upper = step_interval(step, self.plan.origins[slot], operands)
            if not operands:
                lower, upper = (np.repeat(end, self.boxes, axis=0) for end in (lower, upper))
            self.bounds[slot] = lower, upper
        return self.bounds[slot]

    def narrow(self, slot: int, lower: Array, upper: Array) -> None:
        """Intersect the bounds of a slot with others that are proven."""
        low, high = self.interval(slot)
        self.bounds[slot] = np.fmax(low, lower), np.fmin(high, upper)

    def slack(self, slot: int) -> Array:
        """What a backward pass owes for rounding, for each unit of coefficient on the slot."""
        if slot not in self._slacks:
            # In order, as recursion would overflow the stack on a long chain of affine steps.
            for earlier in sorted(self._affine_sources(slot)):
                self._slacks[earlier] = self._slack(earlier)
        return self._slacks[slot]

    def _affine_sources(self, slot: int) -> set[int]:
        found, pending = {slot}, [slot]
        while pending:
            step = self.plan.steps[pending.pop()]
            if isinstance(step, Affine):
                new = set(step.operands) - found - self._slacks.keys()
                found |= new
                pending += new
        return found

    def _slack(self, slot: int) -> Array:
        step, size = self.plan.steps[slot], magnitude(*self.interval(slot))
        slack = self.plan.relative * size + UNDERFLOW
        if isinstance(step, Affine):
            slack += 2 * step.offset_error + self.plan.relative * np.abs(step.offset)
            for linear, operand in zip(step.maps, step.operands, strict=True):
                slack += linear.absolute.apply(self._slacks[operand])
        # A coefficient that underflows is off by an amount that is not relative to it.
        self._floor = self._floor + UNDERFLOW * size.max(axis=1, initial=0.0)
        return slack

    def relaxation(self, slot: int) -> Relaxation:
        """The relaxation of a step that is not affine, within its operands' settled bounds."""
        if slot not in self._relaxations:
            self._relaxations[slot] = self._relax(slot)
        return self._relaxations[slot]

    def _relax(self, slot: int) -> Relaxation:
        step, relative = self.plan.steps[slot], self.plan.relative
        assert not isinstance(step, Source | Affine)
        bounds = [self.interval(operand) for operand in step.operands]
        slacks = [self.slack(operand) for operand in step.operands]
        if isinstance(step, Piecewise):
            if step.curve.is_relu:
                return ReluRelaxation(bounds[0], slacks[0])
            return CurveRelaxation(step.curve, bounds[0], slacks[0], relative)
        if isinstance(step, Max):
            return MaxRelaxation(step, bounds[0], slacks[0], relative)
        return NonlinearRelaxation(step, bounds, slacks)

    def objective(self, weights: Mapping[int, Array]) -> Objective:
        """The objective with these `(boxes, rows, size)` weights on some slots."""
        owed = [dot(np.abs(part), self.slack(slot)) for slot, part in weights.items()]
        return Objective(weights, sum(owed[1:], owed[0]))

    def backward(
        self,
        objective: Objective,
        boxes: IndexArray | None = None,
        alphas: Mapping[int, Array] | None = None,
    ) -> Pass:
        """Bound an objective from above, on all boxes or some. With `alphas`, record weights."""
        pending, offset, recorded = dict(objective.weights), objective.offset, {}
        doubt = np.abs(offset)
        for slot in range(max(pending, default=0), self.plan.inputs - 1, -1):
            if slot not in pending:
                continue
            step, weights = self.plan.steps[slot], pending.pop(slot)
            if isinstance(step, Affine):
                parts, shift = _through_affine(step, weights)
            else:
                relaxation = self.relaxation(slot)
                if boxes is not None:
                    relaxation = relaxation.take(boxes)
                parts, shift = relaxation.backward(weights, alphas.get(slot) if alphas else None)
                if alphas is not None:
                    recorded[slot] = weights
            offset, doubt = offset + shift, doubt + np.abs(shift)
            for operand, part in zip(step.operands, parts, strict=True):
                pending[operand] = pending[operand] + part if operand in pending else part
        inputs = [
            pending[slot] if slot in pending else np.zeros((*offset.shape, step.size))
            for slot, step in enumerate(self.plan.steps[: self.plan.inputs])
        ]
        slopes = inputs[0] if len(inputs) == 1 else np.concatenate(inputs, axis=2)
        floor = self._floor if boxes is None else self._floor[boxes]
        offset = finite_or(offset + (self.plan.relative * doubt + floor[:, None]), np.inf)
        region = self.region if boxes is None else self.region.take(boxes)
        upper = np.nextafter(finite_or(region.maximum(slopes) + offset, np.inf), np.inf)
        return Pass(upper, slopes, offset, recorded)


def _through_affine(step: Affine, weights: Array) -> tuple[tuple[Array, ...], Array]:
    boxes, rows, size = weights.shape
    flat = weights.reshape(boxes * rows, size)
    parts = tuple(linear.apply_transposed(flat).reshape(boxes, rows, -1) for linear in step.maps)
    return parts, (flat @ step.offset).reshape(boxes, rows)
