"""How many units of each node can switch within given bounds."""

from collections.abc import Mapping

import numpy as np

from ncet_dsl.arrays import Array, BoolArray
from ncet_dsl.bounds import Bounds
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.primitives.steps import Affine, Max, Piecewise


def unstable_units(graph: Graph, bounds: Mapping[str, Bounds]) -> dict[str, tuple[int, int]]:
    """`(unstable, all)` units of each piecewise-linear node. For display, so not rounded."""
    program = lower(graph)
    known = {
        slot: (bounds[name].lower.ravel(), bounds[name].upper.ravel())
        for name, slot in program.slots.items()
    }

    def interval(slot: int) -> tuple[Array, Array]:
        step = program.steps[slot]
        if slot in known or not isinstance(step, Affine):
            return known.get(slot, (np.full(step.size, -np.inf), np.full(step.size, np.inf)))
        ends = [interval(operand) for operand in step.operands]
        centre = step.evaluate(*((low + high)[None] / 2 for low, high in ends))[0]
        radii = zip(step.maps, ((high - low)[None] / 2 for low, high in ends), strict=True)
        radius = sum(linear.absolute.apply(half)[0] for linear, half in radii)
        return centre - radius, centre + radius

    counts = {}
    for step, origin in zip(program.steps, program.origins, strict=True):
        if isinstance(step, Piecewise | Max):
            counts[origin.name] = int(_unstable(step, *interval(step.operands[0])).sum()), step.size
    return counts


def _unstable(step: Piecewise | Max, low: Array, high: Array) -> BoolArray:
    if isinstance(step, Piecewise):
        bends = np.diff(step.curve.slopes, axis=0) != 0
        return np.asarray((bends & (low < step.curve.knots) & (step.curve.knots < high)).any(axis=0))
    leader = np.take_along_axis(step.groups, low[step.groups].argmax(axis=1)[:, None], axis=1)
    return np.asarray(((step.groups != leader) & (high[step.groups] > low[leader])).any(axis=1))
