"""The user's network and claim, as forms over one box."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.certificates.checker.forms import Forms
from ncet_dsl.certificates.checker.network import Network
from ncet_dsl.certificates.checker.operators import NEEDS_A_CONSTANT, RULES, Step, Value
from ncet_dsl.errors import ArgumentError, UnsupportedOperatorError

if TYPE_CHECKING:
    from ncet_dsl.ir.graph import Graph
    from ncet_dsl.ir.node import Node
    from ncet_dsl.properties.unsafe import Query, UnsafeRegion


def covered_nodes(graph: "Graph", wanted: Collection[str]) -> list["Node"]:
    """The nodes between the inputs and some values. Refuses any that has no rule, by name."""
    needed, nodes = {graph.node(name).name for name in wanted}, []
    for node in reversed(graph.nodes):
        if node.name in needed and node.operands and graph.depends_on_input(node.name):
            needed.update(node.operands)
            nodes.append(node)
    for node in reversed(nodes):
        kind, problem = node.operator.kind, ""
        if kind not in RULES or not type(node.operator).__module__.startswith("ncet_dsl.ops."):
            problem = "it is not one of the library's continuous piecewise-linear operators"
        elif kind in NEEDS_A_CONSTANT and all(
            graph.depends_on_input(node.operands[position]) for position in NEEDS_A_CONSTANT[kind]
        ):
            problem = "its factor, divisor or weight depends on an input"
        if problem:
            where = f" at {node.source}" if node.source else ""
            raise UnsupportedOperatorError(
                f"a certificate cannot cover {node.name!r} ({kind}){where}: {problem}"
            )
    return nodes[::-1]


def check_covered(query: "Query") -> None:
    """Refuse an input set or an operator that the checker does not know."""
    if query.balls is not None:
        raise ArgumentError(
            "a certificate cannot cover a Ball of norm 1 or 2: give a box, Polytope or Condition"
        )
    covered_nodes(query.graph, query.graph.output_names)


def translate(graph: "Graph", network: Network, wanted: Collection[str]) -> list[Forms]:
    """The forms of some values. The graph's ReLUs are added to `network`."""
    values = {
        name: Value(own.shape, own.astype(np.float64)) for name, own in graph.constants.items()
    }
    start = 0
    for name, shape in graph.input_shapes.items():
        positions = start + Value(shape, None).positions
        values[name], start = Value(shape, network.inputs.take(positions)), start + positions.size
    nodes, kept = covered_nodes(graph, wanted), [graph.node(name).name for name in wanted]
    last_reader = {name: node for node in nodes for name in node.operands}
    for node in nodes:
        network.tick()
        step, operands = Step(network, node.operator, node.shape), map(values.get, node.operands)
        values[node.name] = Value(node.shape, RULES[node.operator.kind](step, *operands))
        for name in set(node.operands).difference(kept):
            if last_reader[name] is node:
                del values[name]
    return [values[name].forms for name in kept]


@dataclass(frozen=True, eq=False)
class Goals:
    """Each goal is to show that no point has all of some rows at zero or above.

    Attributes:
        members: `(goals, width)` row numbers. A short goal repeats its last row.
    """

    rows: Forms
    members: IndexArray


def case_tables(region: "UnsafeRegion") -> list[tuple[Array, BoolArray]]:
    """For each unsafe case, rows over `[inputs, outputs, 1]`, and which of them are strict.

    A point is in the case if no row is negative and no strict row is zero. Cases and rows are
    sorted by their coefficients, so the order in which a claim was written does not matter.
    """
    tables = []
    for case in region.conjunctions:
        shape = len(case.limit), len(region.lower)
        on_inputs = np.zeros(shape) if case.on_inputs is None else case.on_inputs
        table = np.column_stack([-on_inputs, -case.on_outputs, case.limit]) + 0.0
        order = sorted(range(len(table)), key=lambda row: table[row].tobytes())
        tables.append((table[order], case.strict[order]))
    return sorted(tables, key=lambda pair: pair[0][:, :-1].tobytes())


def unsafe_rows(graph: "Graph", network: Network, table: Array) -> Forms:
    """The forms of rows over `[inputs, outputs, 1]`."""
    outputs = translate(graph, network, graph.output_names)
    return Forms.stack([network.inputs, *outputs, Forms.constant(1.0)]).mapped(csr_array(table))


def unsafe_cases(
    graph: "Graph", region: "UnsafeRegion", tick: Callable[[], None] = lambda: None
) -> tuple[Network, Goals]:
    """The network on a region's box, and a goal for each way to violate the claim in it."""
    # A case without rows holds everywhere, as does the row that is always 1.
    tables = [
        table if len(table) else np.eye(1, table.shape[1], table.shape[1] - 1)
        for table, _ in case_tables(region)
    ]
    counts = np.array([len(table) for table in tables])[:, None]
    members = np.cumsum(counts)[:, None] - counts + np.minimum(np.arange(counts.max()), counts - 1)
    network = Network(region.lower, region.upper, tick)
    return network, Goals(unsafe_rows(graph, network, np.vstack(tables)), members)
