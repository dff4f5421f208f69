"""How many units of each node can switch within given bounds."""

from collections.abc import Mapping

import numpy as np

from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.bounds import Bounds
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import flat_box, input_bounds, input_box
from ncet_dsl.ir.lowering import lower
from ncet_dsl.primitives.steps import Max, Piecewise, Staircase


def unstable_units(graph: Graph, bounds: Mapping[str, Bounds]) -> dict[str, tuple[int, int]]:
    """`(unstable, all)` units of each kink or step, given the bounds of every value."""
    program = lower(graph)
    known = [(np.full(step.size, -np.inf), np.full(step.size, np.inf)) for step in program.steps]
    switching = [
        (step, graph.node(origin.name))
        for step, origin in zip(program.steps, program.origins, strict=True)
        if isinstance(step, Piecewise | Max | Staircase)
    ]
    # Only these are read, as `propagate_bounds` tightens each value on its first use.
    for name in (k for _, node in switching for k in node.operands if graph.depends_on_input(k)):
        box = input_bounds(name, program.shapes[name], bounds[name], finite=False)
        known[program.slots[name]] = box.lower.ravel(), box.upper.ravel()
    # Intervals fill in the steps that have no name, such as the joined operands of a maximum.
    inputs = input_box(graph, {name: bounds[name] for name in graph.input_names})
    intervals = slot_bounds(program, *flat_box(inputs), "ibp", known=known)
    counts: dict[str, tuple[int, int]] = {}
    for step, node in switching:
        switches = int(step.unstable(intervals[step.operands[0]]).sum())
        unstable, total = counts.get(node.name, (0, 0))
        counts[node.name] = unstable + switches, total + step.size
    return counts
