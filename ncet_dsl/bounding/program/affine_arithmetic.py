"""Forward linear bounds: each value as a linear function of the free inputs, plus a remainder.

They cost one pass for each free input, however many values are bounded. The remainder shrinks
faster than the box does, so on small boxes they are nearly exact.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, assert_never

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, Interval
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.intervals import centre_and_radius, finite_or
from ncet_dsl.bounding.program.plan import Plan
from ncet_dsl.bounding.regions import Region
from ncet_dsl.bounding.relaxations.base import Band, Relaxation
from ncet_dsl.numerics.hardware import on_threads
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff
from ncet_dsl.primitives.steps import (
    Affine,
    Bilinear,
    Max,
    Piecewise,
    Rowwise,
    Smooth,
    Source,
    Staircase,
)

_ROUNDING = 1e-9
"""A remainder this small beside its value is that of a constant."""


class Settled(Protocol):
    """What is known of the slots so far."""

    def interval(self, slot: int) -> Interval: ...

    def relaxation(self, slot: int) -> Relaxation: ...


class _Form(NamedTuple):
    """`terms[0] + t @ terms[1:]`, to within `remainder`, for some `t` in `[-1, 1]`."""

    terms: Array
    """`(1 + symbols, boxes, size)`."""
    remainder: Array
    radius: Array
    """The slopes' absolute values and the remainder together."""

    @classmethod
    def of(cls, terms: Array, remainder: Array) -> "_Form":
        return cls(terms, remainder, np.abs(terms[1:]).sum(axis=0) + remainder)

    @property
    def size(self) -> Array:
        return np.asarray(np.abs(self.terms[0]) + self.radius)


def pays_forwards(plan: Plan, region: Region) -> bool:
    """Whether the free inputs are fewer than the values that backward passes would bound."""
    free = int((region.lower < region.upper).sum(axis=1).max())
    bounded = sum(plan.steps[slot].size for slot in plan.deciding if slot not in plan.exact)
    numbers = free * len(region.lower) * plan.widest[-1]
    return free <= max(bounded, tuning.FREE_SYMBOLS) and numbers <= tuning.MOST_FORM_NUMBERS


class AffineForms:
    """The forms of a program's slots over some boxes, which must be asked for in order."""

    def __init__(self, plan: Plan, region: Region) -> None:
        self._plan, self._shape = plan, region.lower.shape
        centre, radius = centre_and_radius(region.lower, region.upper)
        boxes, free = np.nonzero(radius > 0)
        symbols = (radius > 0).cumsum(axis=1)[boxes, free]
        terms = np.zeros((1 + symbols.max(initial=0), *centre.shape))
        terms[0], terms[symbols, boxes, free] = centre, radius[boxes, free]
        ends = np.cumsum([step.size for step in plan.steps[: plan.inputs - 1]], dtype=np.intp)
        parts = np.split(terms, ends, axis=2)
        self._forms = {slot: _Form.of(part, 0 * part[0]) for slot, part in enumerate(parts)}
        self._last_use = {k: slot for slot in plan.live for k in plan.steps[slot].operands}
        self._symbols, self._gaps = (symbols - 1, boxes, free), dict[int, Array]()
        self._height, self._relative = len(terms), roundoff(len(terms))
        self._keeps_gaps = len(terms) - 1 <= tuning.MOST_SPLIT_INPUTS

    def bounds(self, slot: int, settled: Settled) -> Interval:
        """Bounds of the next slot. Those of its operands must be settled."""
        step = self._plan.steps[slot]
        operands = [self._forms[operand] for operand in step.operands]
        match step:
            case Source():
                form = self._forms[slot]
            case Affine():
                form = self._affine(step, operands)
            case Piecewise() | Smooth() | Staircase():
                form = self._curve(
                    slot, settled.relaxation(slot).band(), operands[0], settled.interval(slot)
                )
            case Bilinear():
                form = self._product(slot, step, *operands)
            case Max() | Rowwise():
                form = self._flat(settled.interval(slot))
            case _:
                assert_never(step)
        self._forms[slot] = form
        for operand in step.operands:
            if self._last_use.get(operand) == slot:
                self._forms.pop(operand, None)
        reach = form.radius + (self._relative * form.size + UNDERFLOW)
        return finite_or(form.terms[0] - reach, -np.inf), finite_or(form.terms[0] + reach, np.inf)

    def is_loose(self, slot: int) -> BoolArray:
        """The elements of the latest slot for which a backward pass is worth its cost."""
        form, boxes = self._forms[slot], self._shape[0]
        share = tuning.TIGHT_REMAINDER if boxes == 1 else tuning.BATCH_TIGHT_REMAINDER
        allowed = np.maximum(share * form.radius, _ROUNDING * form.size)
        loose = ~(form.remainder <= allowed) | np.isinf(form.remainder)
        work = 2 * loose.sum() * self._plan.work[slot]
        return np.asarray(loose & (boxes == 1 or work <= tuning.MOST_LOOSE_WORK * boxes))

    def blame(self, weights: Mapping[int, Array]) -> Array:
        """`(inputs, boxes)`: how much of the steps' gaps each input causes, under these weights."""
        total = np.zeros((self._height - 1, self._shape[0]))
        for slot in self._gaps.keys() & weights.keys():
            total += np.einsum("kbn,bn->kb", self._gaps[slot], np.abs(weights[slot]).sum(axis=1))
        (symbols, boxes, free), blame = self._symbols, np.zeros(self._shape[::-1])
        blame[free, boxes] = total[symbols, boxes]
        return blame

    def _affine(self, step: Affine, operands: list[_Form]) -> _Form:
        relative = roundoff(len(step.maps) + max((m.fan_in for m in step.maps), default=0))
        of_offset = step.offset_allowance + relative * np.abs(step.offset) + UNDERFLOW
        remainder = np.full((self._shape[0], step.size), of_offset)
        for linear, form in zip(step.maps, operands, strict=True):
            remainder += linear.absolute.apply(form.remainder + relative * form.size + UNDERFLOW)

        def fill(terms: Array, rows: slice) -> None:
            for linear, form in zip(step.maps, operands, strict=True):
                flat = form.terms[rows].reshape(-1, linear.shape[1])
                terms += linear.apply(flat).reshape(terms.shape)

        return self._filled(fill, step.offset, remainder)

    def _curve(self, slot: int, band: Band | None, form: _Form, value: Interval) -> _Form:
        if band is None:
            return self._flat(value)
        steepness, (centre, radius) = np.abs(band.slope), centre_and_radius(*value)
        sizes = steepness * form.size + np.abs(band.lower) + np.abs(band.upper)
        remainder = steepness * form.remainder + (band.upper - band.lower) / 2
        remainder += self._relative * sizes + UNDERFLOW
        if self._keeps_gaps:
            share = (band.upper - band.lower) / (form.radius + 1e-300)
            self._gaps[slot] = np.abs(form.terms[1:]) * share
        is_better = remainder < radius

        def fill(terms: Array, rows: slice) -> None:
            np.multiply(band.slope, form.terms[rows], out=terms)
            if not is_better.all():
                terms[:] = np.where(is_better, terms, 0.0)

        shift = np.where(is_better, band.lower / 2 + band.upper / 2, centre)
        return self._filled(fill, shift, np.fmin(remainder, radius))

    def _product(self, slot: int, step: Bilinear, x: _Form, y: _Form) -> _Form:
        """The tangent plane at the centres. The product of the two radii covers the rest."""

        def times(left: Array, right: Array) -> Array:
            shape = np.broadcast_shapes(left.shape[:-1], right.shape[:-1])
            flat = (np.broadcast_to(side, (*shape, side.shape[-1])) for side in (left, right))
            return step.evaluate(*flat).reshape(*shape, step.size)

        def fill(terms: Array, rows: slice) -> None:
            terms += times(x.terms[rows], y.terms[0])
            slopes = slice(int(rows.start == 0), None)
            terms[slopes] += times(x.terms[0], y.terms[rows][slopes])

        remainder = times(np.abs(x.terms[0]), y.remainder) + times(x.remainder, np.abs(y.terms[0]))
        if self._keeps_gaps:
            on_left = times(np.abs(x.terms[1:]), y.radius)
            self._gaps[slot] = on_left + times(x.radius, np.abs(y.terms[1:]))
        rounding = roundoff(step.inner + self._height) * times(x.size, y.size) + UNDERFLOW
        return self._filled(fill, 0.0, remainder + times(x.radius, y.radius) + rounding)

    def _filled(
        self, fill: Callable[[Array, slice], None], shift: Array | float, remainder: Array
    ) -> _Form:
        """The form whose terms `fill` writes, in blocks of rows, and whose centre then moves."""
        terms = np.zeros((self._height, *remainder.shape))
        height = max(2, tuning.FORM_BLOCK // max(1, remainder.size))

        def fill_block(start: int) -> Array:
            fill(terms[start : start + height], slice(start, start + height))
            return np.asarray(np.abs(terms[max(start, 1) : start + height]).sum(axis=0))

        work = tuning.FORM_WORK * min(height, self._height) * remainder.size
        radius = sum(on_threads(fill_block, range(0, self._height, height), work), remainder)
        terms[0] += shift
        return _Form(terms, remainder, radius)

    def _flat(self, value: Interval) -> _Form:
        centre, radius = centre_and_radius(*value)
        terms = np.zeros((self._height, *centre.shape))
        terms[0] = centre
        return _Form(terms, radius, radius)
