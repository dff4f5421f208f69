"""The methods as rungs of a ladder. Each answer is the best over all the rungs climbed.

No method is tighter than a cheaper one by construction: a better interval can tip CROWN into a
worse slope, and rounding alone can reverse a tie. Intersection makes it so.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.descent import Effort
from ncet_dsl.bounding.enclosure import Enclosure, Pass
from ncet_dsl.bounding.engine import ITERATIONS, Propagation, enclose, upper_bounds
from ncet_dsl.bounding.intervals import Interval, finite_or, meet, step_interval
from ncet_dsl.bounding.refinement import refined
from ncet_dsl.bounding.regions import Region
from ncet_dsl.errors import InvalidBoundsError
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Affine, Elementwise, Max, Source, Step

METHODS: tuple[Propagation, ...] = ("ibp", "crown", "alpha-crown")

_ROW_ITERATIONS = 40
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
        for name in METHODS[: top + 1]:
            try:
                self._rungs.append(_Rung(self._enclose(name), name))
            except InvalidBoundsError:
                # A loose interval may leave the domain of a curve where a tighter one stays in it.
                if name == METHODS[top]:
                    raise
        for name in METHODS[top + 1 : METHODS.index(method) + 1]:
            self._rungs.append(_Rung(self._rungs[-1].enclosure, name))

    def _enclose(self, method: Propagation) -> Enclosure:
        known = self._rungs[-1].enclosure.bounds if self._rungs else {}
        return enclose(
            self.program,
            self.region,
            method,
            known=known,
            deadline=self.effort.deadline,
            memory=self.effort.memory,
        )

    def settled(self) -> list[Interval]:
        """The flat bounds that the top rung has for every slot of the first box."""
        intervals = map(self._rungs[-1].enclosure.interval, range(len(self.program.steps)))
        return [(lower[0], upper[0]) for lower, upper in intervals]

    def add(self, proven: Mapping[int, Interval]) -> None:
        """Add a rung of bounds that were proven in another way."""
        self._rungs.append(_Rung(enclose(self.program, self.region, "ibp", known=proven), "crown"))

    def upper(self, rows: Array) -> Array:
        """`(boxes, rows)` upper bounds of `rows @ flat output`."""
        best = np.full((len(self.region.lower), rows.shape[-2]), np.inf)
        # A pass returns its slopes on the inputs, so many rows are taken a block at a time.
        per_row = len(best) * (self.program.input_size + 4 * self.program.output_size)
        height = max(1, int(min(self.effort.memory / 64, _BLOCK_ELEMENTS) / per_row))
        for start in range(0, best.shape[1], height):
            block, found = rows[..., start : start + height, :], best[:, start : start + height]
            for rung in self._rungs:
                np.minimum(found, _by_intervals(rung.enclosure, block), out=found)
                for linear in self._passes(rung, block):
                    np.minimum(found, linear.upper, out=found)
        return best

    def linear(self, rows: Array) -> Pass:
        """The top rung's linear upper bounds of `rows @ flat output`."""
        return self._passes(self._rungs[-1], rows)[-1]

    def _passes(self, rung: _Rung, rows: Array) -> list[Pass]:
        """Back to the intervals of the last relaxed step, and then back to the inputs."""
        enclosure, effort = rung.enclosure, self.effort
        steps = enclosure.plan.steps[: enclosure.plan.output + 1]
        last = max(slot for slot, step in enumerate(steps) if not isinstance(step, Affine))
        passes = [upper_bounds(enclosure, rows, memory=effort.memory, stop=last)]
        if rung.method != "ibp" and last >= enclosure.plan.inputs:
            iterations = _ROW_ITERATIONS if rung.method == "alpha-crown" else 0
            passes.append(
                upper_bounds(
                    enclosure,
                    rows,
                    iterations=iterations,
                    deadline=effort.deadline,
                    memory=effort.memory,
                )
            )
        return passes

    def interval(self, slot: int) -> Interval:
        """Bounds of a slot, tightened in every unit. What was read before makes no difference."""
        bounds = self._whole(self._rungs[0], slot)
        for rung in self._rungs[1:]:
            bounds = meet(bounds, self._whole(rung, slot))
        return bounds

    def _whole(self, rung: _Rung, slot: int) -> Interval:
        enclosure, plan = rung.enclosure, rung.enclosure.plan
        if rung.method == "ibp" and type(self.region) is Region:
            return enclosure.interval(slot)
        chain = [slot]
        while chain[-1] not in rung.whole and _follows_operand(plan.steps[chain[-1]], plan.steps):
            chain.append(plan.steps[chain[-1]].operands[0])  # type: ignore[misc]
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
        iterations = _ROW_ITERATIONS if is_output else ITERATIONS * cheap
        effort = replace(self.effort, iterations=iterations * (rung.method == "alpha-crown"))
        return refined(enclosure, slot, None, effort)


def _follows_operand(step: Step, steps: tuple[Step, ...]) -> bool:
    """Whether a step is best bounded from the tightened bounds of its one operand."""
    if isinstance(step, Affine) and len(step.maps) == 1:
        return step.maps[0].fan_in == 1 and step.size >= steps[step.operands[0]].size
    return isinstance(step, Elementwise | Max)


def _by_intervals(enclosure: Enclosure, rows: Array) -> Array:
    """From the output's own interval, without rounding for a row that picks one element."""
    lower, upper = enclosure.interval(enclosure.plan.output)
    weights = np.broadcast_to(rows, (enclosure.boxes, *rows.shape[-2:]))
    with np.errstate(all="ignore"):
        rounded = np.nextafter(finite_or(Region(lower, upper).maximum(weights), np.inf), np.inf)
    picked = np.abs(weights).argmax(axis=2)
    low, high = (np.take_along_axis(end, picked, axis=1) for end in (lower, upper))
    sign = weights.sum(axis=2)
    single = (np.count_nonzero(weights, axis=2) == 1) & (np.abs(sign) == 1)
    return np.where(single, np.where(sign > 0, high, -low), rounded)
