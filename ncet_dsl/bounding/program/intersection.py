"""Bounds by one method, intersected with those of every cheaper one.

No method is tighter than a cheaper one by construction: a better interval can tip CROWN into a
worse slope, and rounding alone can reverse a tie. Intersection makes it so.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.intervals import meet
from ncet_dsl.bounding.program.alpha_crown import Effort
from ncet_dsl.bounding.program.enclosure import Enclosure, LinearBound
from ncet_dsl.bounding.program.propagation import (
    Propagation,
    enclose,
    upper_bounds,
)
from ncet_dsl.bounding.program.refinement import refined
from ncet_dsl.bounding.regions import Region
from ncet_dsl.bounding.relaxations import step_interval
from ncet_dsl.errors import InvalidBoundsError
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Affine, Elementwise, Max, Source, Step

METHODS: tuple[Propagation, ...] = ("ibp", "crown", "alpha-crown")

_CLEARLY = 1e-6


@dataclass(eq=False)
class _MethodBounds:
    enclosure: Enclosure
    method: Propagation
    whole: dict[int, Interval] = field(default_factory=dict)


class IntersectedBounds:
    """Bounds of a program over a region, by one method and all the cheaper ones.

    Args:
        program: What to bound.
        region: The flat inputs.
        method: The dearest method.
        intermediate: The dearest method for the operands of relaxed steps.
        effort: The deadline, and the bytes for backward passes.
    """

    def __init__(
        self,
        program: Program,
        region: Region,
        method: Propagation,
        intermediate: Propagation,
        effort: Effort,
    ) -> None:
        self.program, self.region, self.effort = program, region, effort
        self._methods: list[_MethodBounds] = []
        top = min(METHODS.index(method), METHODS.index(intermediate))
        for name in METHODS[min(top, 1) : top + 1]:
            self._methods += self._by_method(name, needed=name == METHODS[top])
        for name in METHODS[top + 1 : METHODS.index(method) + 1]:
            self._methods.append(_MethodBounds(self._methods[-1].enclosure, name))

    def _by_method(self, method: Propagation, *, needed: bool) -> list[_MethodBounds]:
        known = self._methods[-1].enclosure.bounds if self._methods and method != "ibp" else {}
        deadline, memory = self.effort.deadline, self.effort.memory
        try:
            enclosure = enclose(
                self.program, self.region, method, known=known, deadline=deadline, memory=memory
            )
        except InvalidBoundsError:
            # A loose interval may leave the domain of a curve where a tighter one stays in it.
            if needed:
                raise
            return []
        return [_MethodBounds(enclosure, method)]

    @cached_property
    def _intervals(self) -> list[_MethodBounds]:
        """Plain intervals, unless they are among the methods. They seldom win, so they wait."""
        return [] if self._methods[0].method == "ibp" else self._by_method("ibp", needed=False)

    def settled(self) -> list[Interval]:
        """The flat bounds that the dearest method has for every slot of the first box."""
        intervals = map(self._methods[-1].enclosure.interval, range(len(self.program.steps)))
        return [(lower[0], upper[0]) for lower, upper in intervals]

    def add(self, proven: Mapping[int, Interval]) -> None:
        """Add bounds that were proven in another way."""
        self._methods.append(
            _MethodBounds(enclose(self.program, self.region, "ibp", known=proven), "crown")
        )

    def upper(self, rows: Array) -> Array:
        """`(boxes, rows)` upper bounds of `rows @ flat output`."""
        best = np.empty((len(self.region.lower), rows.shape[-2]))
        # A pass returns its slopes on the inputs, so many rows are taken a block at a time.
        per_row = len(best) * (self.program.input_size + 4 * self.program.output_size)
        height = max(1, int(min(self.effort.memory / 64, tuning.CHUNK_ELEMENTS) / per_row))
        for start in range(0, best.shape[1], height):
            block = rows[..., start : start + height, :]
            found = [self._candidates(found_by, block) for found_by in self._methods]
            by_intervals, full = found[0]
            # Plain intervals are no better than any method's own intervals, but for rounding.
            if not (full + _CLEARLY * np.abs(full) < by_intervals).all():
                found += [self._candidates(found_by, block) for found_by in self._intervals]
            best[:, start : start + height] = np.min(found, axis=(0, 1))
        return best

    def _candidates(self, found_by: _MethodBounds, rows: Array) -> tuple[Array, Array]:
        """Bounds from the intervals of the last relaxed step, and from all the way back."""
        enclosure, plan = found_by.enclosure, found_by.enclosure.plan
        last = next(k for k in range(plan.output, -1, -1) if not isinstance(plan.steps[k], Affine))
        shallow = upper_bounds(enclosure, rows, memory=self.effort.memory, stop=last).upper
        shallow = np.minimum(shallow, single_elements(enclosure, rows))
        return shallow, shallow if found_by.method == "ibp" else self._full_pass(
            found_by, rows
        ).upper

    def linear(self, rows: Array) -> LinearBound:
        """The dearest method's linear upper bounds of `rows @ flat output`."""
        return self._full_pass(self._methods[-1], rows)

    def _full_pass(self, found_by: _MethodBounds, rows: Array) -> LinearBound:
        iterations = tuning.OUTPUT_STEPS if found_by.method == "alpha-crown" else 0
        deadline, memory = self.effort.deadline, self.effort.memory
        return upper_bounds(
            found_by.enclosure, rows, iterations=iterations, deadline=deadline, memory=memory
        )

    def interval(self, slot: int) -> Interval:
        """Bounds of a slot, tightened in every unit. What was read before makes no difference."""
        return reduce(
            meet, (self._whole(found_by, slot) for found_by in (*self._intervals, *self._methods))
        )

    def _whole(self, found_by: _MethodBounds, slot: int) -> Interval:
        enclosure, plan = found_by.enclosure, found_by.enclosure.plan
        if found_by.method == "ibp" and self.region.is_box:
            return enclosure.interval(slot)
        chain = [slot]
        while chain[-1] not in found_by.whole and _follows_operand(
            plan.steps[chain[-1]], plan.steps
        ):
            chain.append(plan.steps[chain[-1]].operands[0])
        with np.errstate(all="ignore"):
            if (first := chain.pop()) not in found_by.whole:
                found_by.whole[first] = self._tightened(found_by, first)
            bounds = found_by.whole[first]
            for later in reversed(chain):
                step = plan.steps[later]
                assert not isinstance(step, Source)
                bounds = step_interval(step, plan.origins[later], [bounds])
                found_by.whole[later] = bounds = meet(bounds, enclosure.interval(later))
        return bounds

    def _tightened(self, found_by: _MethodBounds, slot: int) -> Interval:
        enclosure, plan = found_by.enclosure, found_by.enclosure.plan
        if slot in plan.exact:
            useful = slot >= plan.inputs and not self.region.is_box
            return (
                refined(enclosure, slot, None, self.effort) if useful else enclosure.interval(slot)
            )
        if found_by.method == "ibp":
            return enclosure.interval(slot)
        is_output = any(self.program.slots[name] == slot for name in self.program.output_names)
        cheap = plan.work[slot] * plan.steps[slot].size < tuning.TUNED_VALUE_WORK
        iterations = tuning.OUTPUT_STEPS if is_output else tuning.HIDDEN_STEPS * cheap
        effort = replace(self.effort, iterations=iterations * (found_by.method == "alpha-crown"))
        return refined(enclosure, slot, None, effort)


def _follows_operand(step: Step, steps: tuple[Step, ...]) -> bool:
    """Whether a step is best bounded from the tightened bounds of its one operand."""
    if isinstance(step, Affine) and len(step.maps) == 1:
        return step.maps[0].fan_in == 1 and step.size >= steps[step.operands[0]].size
    return isinstance(step, Elementwise | Max)


def single_elements(enclosure: Enclosure, rows: Array) -> Array | float:
    """The output's own bounds, with no rounding added, for the rows that pick one element."""
    sign = rows.sum(axis=-1)
    single = (np.abs(sign) == 1) & (np.count_nonzero(rows, axis=-1) == 1)
    if not single.any():
        return np.inf
    picked = np.arange(enclosure.boxes)[:, None], np.abs(rows).argmax(axis=-1)
    lower, upper = enclosure.interval(enclosure.plan.output)
    return np.where(single, np.where(sign > 0, upper[picked], -lower[picked]), np.inf)
