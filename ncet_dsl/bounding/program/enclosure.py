"""Bounds of every slot over a region, and the backward pass that they make possible.

Rounding: a backward pass through an affine step errs by at most `|coefficients| . slack`, where
the slack of a slot comes from the magnitudes of what it sums, down to the nearest relaxed steps.
Whoever puts coefficients on a slot pays that at once, so affine steps cost nothing extra.
"""

import threading
from collections.abc import Container, Mapping
from copy import copy
from dataclasses import dataclass, field
from types import UnionType

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.intervals import finite_or, magnitude, meet
from ncet_dsl.bounding.program.affine_arithmetic import AffineForms
from ncet_dsl.bounding.program.plan import Plan
from ncet_dsl.bounding.regions import Region, dot
from ncet_dsl.bounding.relaxations import Relaxation, relax, step_interval
from ncet_dsl.numerics.backends import DOUBLE, Backend, backend_of, products
from ncet_dsl.numerics.rounding import UNDERFLOW
from ncet_dsl.primitives.steps import Affine, Primitive, Source

_SLACK_LOCK = threading.Lock()
"""Threads share an enclosure, and each new slack adds to its floor."""


@dataclass(frozen=True, eq=False)
class Objective:
    """Linear functions of some slots: `(boxes, rows, size)` weights, and a `(boxes, rows)` offset.

    The offset includes the slack that the weights owe. What reaches a slot up to `stop` is bounded
    by that slot's interval, and goes no further.
    """

    weights: Mapping[int, Array]
    offset: Array
    stop: int = 0

    @property
    def backend(self) -> Backend:
        """Where the weights are, and so where its backward pass runs. The offset is in NumPy."""
        return backend_of(next(iter(self.weights.values())))

    def on(self, backend: Backend) -> "Objective":
        weights = {slot: backend.array(part) for slot, part in self.weights.items()}
        return Objective(weights, self.offset, self.stop)


@dataclass(eq=False)
class LinearBound:
    """`objective <= slopes . x + offset <= upper` over the region, for each box and row.

    The slopes and weights are where the objective's were.
    """

    upper: Array
    slopes: Array
    offset: Array
    weights: dict[int, Array] = field(default_factory=dict)
    """What reached each relaxed step and each stop, if that was recorded."""


class Enclosure:
    """The `(boxes, size)` bounds of a program's slots. They are settled in order of slot."""

    def __init__(self, plan: Plan, region: Region) -> None:
        self.plan, self.region = plan, region
        self.boxes = len(region.lower)
        self.bounds: dict[int, Interval] = {}
        self.forms: AffineForms | None = None
        self._slacks: dict[int, Array] = {}
        self._relaxations: dict[int, Relaxation] = {}
        self._floor = np.full(self.boxes, UNDERFLOW)
        start = 0
        for slot in range(plan.inputs):
            span = slice(start, start + plan.steps[slot].size)
            self.bounds[slot], start = (region.lower[:, span], region.upper[:, span]), span.stop

    def interval(self, slot: int) -> Interval:
        """The bounds of a slot, from its operands' if nothing better was settled."""
        if slot not in self.bounds:
            for earlier in self._missing(slot, self.bounds, Primitive):
                self.bounds[earlier] = self._interval(earlier)
        return self.bounds[slot]

    def _interval(self, slot: int) -> Interval:
        step = self.plan.steps[slot]
        assert not isinstance(step, Source)
        operands = [self.bounds[operand] for operand in step.operands]
        lower, upper = step_interval(step, self.plan.origins[slot], operands)
        if not operands:
            lower, upper = (np.repeat(end, self.boxes, axis=0) for end in (lower, upper))
        return lower, upper

    def reaching(self, layers: int) -> "Enclosure":
        """A view of the same bounds, in which they are tightened by shorter passes."""
        view = copy(self)
        view.plan = self.plan.reaching(layers)
        return view

    def narrow(self, slot: int, lower: Array, upper: Array) -> None:
        """Intersect the bounds of a slot with others that are proven."""
        self.bounds[slot] = meet(self.interval(slot), (lower, upper))

    def slack(self, slot: int) -> Array:
        """What a backward pass owes for rounding, for each unit of coefficient on the slot."""
        if slot not in self._slacks:
            with _SLACK_LOCK:
                for earlier in self._missing(slot, self._slacks, Affine):
                    self._slacks[earlier] = self._slack(earlier)
        return self._slacks[slot]

    def _missing(self, slot: int, done: Container[int], through: type | UnionType) -> list[int]:
        """The slot and those it needs, in order: recursion would overflow on a long chain."""
        found, pending = {slot}, [slot]
        while pending:
            step = self.plan.steps[pending.pop()]
            if isinstance(step, through):
                new = {k for k in step.operands if k not in found and k not in done}
                found |= new
                pending += new
        return sorted(found)

    def _slack(self, slot: int) -> Array:
        step, size = self.plan.steps[slot], magnitude(*self.interval(slot))
        slack = self.plan.relative * size + UNDERFLOW
        if isinstance(step, Affine):
            slack += step.offset_allowance + self.plan.relative * np.abs(step.offset)
            for linear, operand in zip(step.maps, step.operands, strict=True):
                slack += linear.absolute.apply(self._slacks[operand])
        # A coefficient that underflows is off by an amount that is not relative to it.
        self._floor += UNDERFLOW * size.max(axis=1, initial=0.0)
        return slack

    def floor(self) -> Array:
        """What every backward pass owes for underflow, in each box."""
        return self._floor

    def relaxation(self, slot: int) -> Relaxation:
        """The relaxation of a step that is not affine, within its operands' settled bounds."""
        if slot not in self._relaxations:
            self._relaxations[slot] = self._relax(slot)
        return self._relaxations[slot]

    def relaxation_for(self, slot: int, boxes: IndexArray | None, backend: Backend) -> Relaxation:
        """The same on all boxes or some, for arrays of a backend."""
        relaxation = self.relaxation(slot)
        return (relaxation if boxes is None else relaxation.take(boxes)).on(backend)

    def _relax(self, slot: int) -> Relaxation:
        step, relative = self.plan.steps[slot], self.plan.relative
        assert not isinstance(step, Source | Affine)
        bounds = [self.interval(operand) for operand in step.operands]
        slacks = [self.slack(operand) for operand in step.operands]
        return relax(step, bounds, self.interval(slot), slacks, relative)

    def pass_work(self, slot: int, rows: int) -> float:
        """About how many operations a backward pass of so many rows from a slot takes."""
        steps, curved = self.plan.step_counts[slot], self.plan.curved_sizes[slot]
        return tuning.STEP_WORK * steps + rows * (self.plan.work[slot] + tuning.CURVE_WORK * curved)

    def objective(self, weights: Mapping[int, Array]) -> Objective:
        """The objective with these `(boxes, rows, size)` weights on some slots."""
        owed = [dot(np.abs(part), self.slack(slot)) for slot, part in weights.items()]
        return Objective(weights, sum(owed[1:], owed[0]))

    def backward(
        self,
        objective: Objective,
        boxes: IndexArray | None = None,
        alphas: Mapping[int, Array] | None = None,
    ) -> LinearBound:
        """Bound an objective from above, on all boxes or some. With `alphas`, record weights."""
        pending, offset, recorded = dict(objective.weights), objective.offset, {}
        doubt, backend = np.abs(offset), objective.backend
        chosen = slice(None) if boxes is None else boxes
        while (slot := max(pending, default=0)) >= self.plan.inputs:
            step, weights = self.plan.steps[slot], pending.pop(slot)
            if alphas is not None and (slot <= objective.stop or not isinstance(step, Affine)):
                recorded[slot] = weights
            if slot <= objective.stop:
                shift = Region(*(end[chosen] for end in self.interval(slot))).maximum(weights)
                offset, doubt = offset + shift, doubt + np.abs(shift)
                continue
            if isinstance(step, Affine):
                parts, shift = _through_affine(step, weights)
            else:
                relaxation = self.relaxation_for(slot, boxes, backend)
                parts, shift = relaxation.backward(weights, alphas.get(slot) if alphas else None)
            offset, doubt = offset + shift, doubt + np.abs(shift)
            for operand, part in zip(step.operands, parts, strict=True):
                pending[operand] = pending[operand] + part if operand in pending else part
        inputs = [
            pending[slot] if slot in pending else backend.zeros(*offset.shape, step.size)
            for slot, step in enumerate(self.plan.steps[: self.plan.inputs])
        ]
        slopes = inputs[0] if len(inputs) == 1 else backend.xp.concatenate(inputs, axis=2)
        offset = offset + (self.plan.relative * doubt + self.floor()[chosen, None])
        offset = finite_or(offset, np.inf)
        region = self.region if boxes is None else self.region.take(boxes)
        top = region.maximum(slopes if region.is_box else DOUBLE.array(slopes))
        upper = np.nextafter(finite_or(top + offset, np.inf), np.inf)
        return LinearBound(upper, slopes, offset, recorded)


def _through_affine(step: Affine, weights: Array) -> tuple[tuple[Array, ...], Array]:
    boxes, rows, size = weights.shape
    flat = weights.reshape(boxes * rows, size)
    parts = tuple(linear.apply_transposed(flat).reshape(boxes, rows, -1) for linear in step.maps)
    return parts, products(flat, step.offset).reshape(boxes, rows)
