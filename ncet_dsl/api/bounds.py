"""Sound bounds of a network's values."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from ncet_dsl.arrays import ArrayLike, as_array
from ncet_dsl.bounding.engine import enclose, slot_bounds, upper_bounds
from ncet_dsl.bounding.regions import Region
from ncet_dsl.bounds import Bounds
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import InputBounds, flat_box, input_box
from ncet_dsl.ir.lowering import lower
from ncet_dsl.milp.tightening import tighten
from ncet_dsl.options import checked

Method = Literal["ibp", "crown", "alpha-crown", "lp"]


@checked
def propagate_bounds(
    graph: Graph, input_bounds: InputBounds, method: Method = "crown"
) -> Mapping[str, Bounds]:
    """Bounds of every named value."""
    program, box = lower(graph), flat_box(input_box(graph, input_bounds))
    slots = slot_bounds(program, *box, "crown" if method == "lp" else method)
    if method == "lp":
        slots = tighten(program, slots, everything=True) or slots
    return {name: Bounds(value, value) for name, value in program.constants.items()} | {
        name: Bounds(*(end.reshape(program.shapes[name]) for end in slots[slot]))
        for name, slot in program.slots.items()
    }


@checked
def output_bounds(
    graph: Graph, input_bounds: InputBounds, C: ArrayLike, method: Method = "crown"
) -> Bounds:
    """Bounds of `C @ (flattened outputs)`."""
    low, high = flat_box(input_box(graph, input_bounds))
    given = as_array(C, "C")
    rows = np.atleast_2d(given)
    region = Region(low[None], high[None])
    enclosure = enclose(lower(graph), region, "alpha-crown" if method == "lp" else method)
    steps = 0 if method in ("ibp", "crown") else 40
    ends = upper_bounds(enclosure, np.vstack([-rows, rows]), iterations=steps).upper
    ends = ends.reshape(2, *given.shape[:-1])
    return Bounds(-ends[0], ends[1])
