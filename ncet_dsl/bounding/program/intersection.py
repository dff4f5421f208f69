"""The methods as rungs of a ladder. Each answer is the best over all the rungs climbed.

No method is tighter than a cheaper one by construction: a better interval can tip CROWN into a
worse slope, and rounding alone can reverse a tie. Intersection makes it so.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.intervals import meet
from ncet_dsl.bounding.program.alpha_crown import Effort
from ncet_dsl.bounding.program.enclosure import Enclosure, Pass
from ncet_dsl.bounding.program.propagation import (
    ITERATIONS,
    ROW_ITERATIONS,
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
_BLOCK_ELEMENTS = 1 << 22
_TUNED_WORK = 5e7
"""A hidden value whose backward pass takes more is read without descent."""


@dataclass(eq=False)
class _Rung:
    enclosure: Enclosure
    method: Propagation
    whole: dict[int, Interval] = field(default_factory=dict)


class Ladder:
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
        self._rungs: list[_Rung] = []
        top = min(METHODS.index(method), METHODS.index(intermediate))
        for name in METHODS[min(top, 1) : top + 1]:
            self._rungs += self._climb(name, needed=name == METHODS[top])
        for name in METHODS[top + 1 : METHODS.index(method) + 1]:
            self._rungs.append(_Rung(self._rungs[-1].enclosure, name))

    def _climb(self, method: Propagation, *, needed: bool) -> list[_Rung]:
        known = self._rungs[-1].enclosure.bounds if self._rungs and method != "ibp" else {}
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
        return [_Rung(enclosure, method)]

    @cached_property
    def _ground(self) -> list[_Rung]:
        """The rung of intervals, unless it is among the others. It seldom wins, so it waits."""
        return [] if self._rungs[0].method == "ibp" else self._climb("ibp", needed=False)

    def settled(self) -> list[Interval]:
        """The flat bounds that the top rung has for every slot of the first box."""
        intervals = map(self._rungs[-1].enclosure.interval, range(len(self.program.steps)))
        return [(lower[0], upper[0]) for lower, upper in intervals]

    def add(self, proven: Mapping[int, Interval]) -> None:
        """Add a rung of bounds that were proven in another way."""
        self._rungs.append(_Rung(enclose(self.program, self.region, "ibp", known=proven), "crown"))

    def upper(self, rows: Array) -> Array:
        """`(boxes, rows)` upper bounds of `rows @ flat output`."""
        best = np.empty((len(self.region.lower), rows.shape[-2]))
        # A pass returns its slopes on the inputs, so many rows are taken a block at a time.
        per_row = len(best) * (self.program.input_size + 4 * self.program.output_size)
        height = max(1, int(min(self.effort.memory / 64, _BLOCK_ELEMENTS) / per_row))
        for start in range(0, best.shape[1], height):
            block = rows[..., start : start + height, :]
            found = [self._candidates(rung, block) for rung in self._rungs]
            by_intervals, full = found[0]
            # The ground is no better than any rung's own intervals, but for rounding.
            if not (full + _CLEARLY * np.abs(full) < by_intervals).all():
                found += [self._candidates(rung, block) for rung in self._ground]
            best[:, start : start + height] = np.min(found, axis=(0, 1))
        return best

    def _candidates(self, rung: _Rung, rows: Array) -> tuple[Array, Array]:
        """Bounds from the intervals of the last relaxed step, and from all the way back."""
        enclosure, plan = rung.enclosure, rung.enclosure.plan
        last = next(k for k in range(plan.output, -1, -1) if not isinstance(plan.steps[k], Affine))
        shallow = upper_bounds(enclosure, rows, memory=self.effort.memory, stop=last).upper
        shallow = np.minimum(shallow, _single_elements(enclosure, rows))
        return shallow, shallow if rung.method == "ibp" else self._full_pass(rung, rows).upper

    def linear(self, rows: Array) -> Pass:
        """The top rung's linear upper bounds of `rows @ flat output`."""
        return self._full_pass(self._rungs[-1], rows)

    def _full_pass(self, rung: _Rung, rows: Array) -> Pass:
        iterations = ROW_ITERATIONS if rung.method == "alpha-crown" else 0
        deadline, memory = self.effort.deadline, self.effort.memory
        return upper_bounds(
            rung.enclosure, rows, iterations=iterations, deadline=deadline, memory=memory
        )

    def interval(self, slot: int) -> Interval:
        """Bounds of a slot, tightened in every unit. What was read before makes no difference."""
        return reduce(meet, (self._whole(rung, slot) for rung in (*self._ground, *self._rungs)))

    def _whole(self, rung: _Rung, slot: int) -> Interval:
        enclosure, plan = rung.enclosure, rung.enclosure.plan
        if rung.method == "ibp" and type(self.region) is Region:
            return enclosure.interval(slot)
        chain = [slot]
        while chain[-1] not in rung.whole and _follows_operand(plan.steps[chain[-1]], plan.steps):
            chain.append(plan.steps[chain[-1]].operands[0])
        with np.errstate(all="ignore"):
            if (first := chain.pop()) not in rung.whole:
                rung.whole[first] = self._tightened(rung, first)
            bounds = rung.whole[first]
            for later in reversed(chain):
                step = plan.steps[later]
                assert not isinstance(step, Source)
                bounds = step_interval(step, plan.origins[later], [bounds])
                rung.whole[later] = bounds = meet(bounds, enclosure.interval(later))
        return bounds

    def _tightened(self, rung: _Rung, slot: int) -> Interval:
        enclosure, plan = rung.enclosure, rung.enclosure.plan
        if slot in plan.exact:
            useful = slot >= plan.inputs and type(self.region) is not Region
            return (
                refined(enclosure, slot, None, self.effort) if useful else enclosure.interval(slot)
            )
        if rung.method == "ibp":
            return enclosure.interval(slot)
        is_output = any(self.program.slots[name] == slot for name in self.program.output_names)
        cheap = plan.work[slot] * plan.steps[slot].size < _TUNED_WORK
        iterations = ROW_ITERATIONS if is_output else ITERATIONS * cheap
        effort = replace(self.effort, iterations=iterations * (rung.method == "alpha-crown"))
        return refined(enclosure, slot, None, effort)


def _follows_operand(step: Step, steps: tuple[Step, ...]) -> bool:
    """Whether a step is best bounded from the tightened bounds of its one operand."""
    if isinstance(step, Affine) and len(step.maps) == 1:
        return step.maps[0].fan_in == 1 and step.size >= steps[step.operands[0]].size
    return isinstance(step, Elementwise | Max)


def _single_elements(enclosure: Enclosure, rows: Array) -> Array | float:
    """The output's own bounds, with no rounding added, for the rows that pick one element."""
    sign = rows.sum(axis=-1)
    single = (np.abs(sign) == 1) & (np.count_nonzero(rows, axis=-1) == 1)
    if not single.any():
        return np.inf
    picked = np.arange(enclosure.boxes)[:, None], np.abs(rows).argmax(axis=-1)
    lower, upper = enclosure.interval(enclosure.plan.output)
    return np.where(single, np.where(sign > 0, upper[picked], -lower[picked]), np.inf)
