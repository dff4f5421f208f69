"""Certified bounds of the values from which an encoding takes its big-Ms."""

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.backward import Lines
from ncet_dsl.bounding.folded.multipliers import Subproblems
from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.certificates.checker.check import both_sides, strict_arithmetic
from ncet_dsl.certificates.checker.claims import covered_nodes, translate
from ncet_dsl.certificates.checker.forms import Forms
from ncet_dsl.certificates.checker.network import Network
from ncet_dsl.certificates.checker.operators import BENDING
from ncet_dsl.certificates.format import Certificate, Stage
from ncet_dsl.certificates.recorder.recording import (
    ROOM,
    as_folded,
    closed_at_roots,
    groups,
    optimised,
    tightening,
)
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import NEVER

_LEAST_ROOM = 2.0**-300
"""Even a value that is exactly zero is known to the checker only within its smallest scale."""


def big_m_values(graph: Graph) -> list[str]:
    """The operands of the activations and maxima, other than those that are the inputs."""
    nodes, slots = covered_nodes(graph, graph.output_names), lower(graph).slots
    names = (name for node in nodes if node.operator.kind in BENDING for name in node.operands)
    return [name for name in dict.fromkeys(names) if slots.get(name, 0) >= len(graph.input_names)]


def certified_bounds(
    graph: Graph, box: Interval, *, optimise: bool
) -> tuple[list[Interval], Certificate]:
    """Bounds of every slot over a box, and the proof of those of `big_m_values`."""
    names, program, stages = big_m_values(graph), lower(graph), list[Stage]()
    with strict_arithmetic():
        network = Network(*box)
        values = translate(graph, network, names)
        sides = both_sides(values)
        limits = _limits(network, sides)
        if optimise and len(network.layers) > 1:
            with np.errstate(all="ignore"):
                stages = _optimise(network, sides, limits)
    known, (tops, bottoms) = slot_bounds(program, *box), limits.reshape(2, -1)
    starts, certified = np.cumsum([0, *map(len, values)]), dict[int, Interval]()
    for name, start, stop in zip(names, starts, starts[1:], strict=False):
        low, high = -bottoms[start:stop], tops[start:stop]
        # Values that share a slot get bounds that are certified for each of them.
        other = certified.get(program.slots[name], (low, high))
        certified[program.slots[name]] = np.minimum(low, other[0]), np.maximum(high, other[1])
    bounds = [certified.get(slot, own) for slot, own in enumerate(known)]
    return bounds, Certificate((tuple(stages),))


def _limits(network: Network, rows: Forms) -> Array:
    """What the checker finds by itself, with room for its rounding."""
    found = np.minimum(network.interval_bound(rows), network.box_bound(rows))
    return np.asarray(
        found + 16 * ROOM * (rows.size + np.abs(found)) + 4 * rows.slack + _LEAST_ROOM
    )


def _optimise(network: Network, sides: Forms, limits: Array) -> list[Stage]:
    """Lower the limits of the values that may have either sign, in place."""
    undecided = np.flatnonzero(np.tile((limits.reshape(2, -1) > 0).all(axis=0), 2))
    own = np.arange(len(undecided))
    folded = as_folded(network, sides.take(undecided), Cases.of_single_rows(own))
    tightened = list(tightening(folded, NEVER))
    lines, stages = Lines.between(folded.lower[:, None], folded.upper[:, None]), []
    for rows in groups(own, tuning.FOLDED_ROWS):
        found, slopes = optimised(Subproblems(folded, folded.case_rows(rows), lines), NEVER)
        found += ROOM * np.abs(found)
        if (better := found < limits[undecided[rows]]).any():
            goals = undecided[rows[better]]
            limits[goals] = found[better]
            stages.append(closed_at_roots(goals, np.ones((1, len(goals))), slopes[:, better]))
    return [*tightened, *stages]
