"""Dominators, regions and cuts, over the values that depend on an input."""

from math import prod

import networkx as nx

from ncet_dsl.errors import GraphError
from ncet_dsl.graph.query.relatives import input_cone, output_cone
from ncet_dsl.graph.topology import Names, digraph, in_order, resolved
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import checked

_START, _END = ("start",), ("end",)  # tuples, so that no value's name equals them


def _flow(graph: Graph) -> "nx.DiGraph[object]":
    flow: nx.DiGraph[object] = nx.DiGraph()
    flow.add_edges_from((_START, name) for name in graph.input_names)
    flow.add_edges_from(edge for edge in digraph(graph).edges if graph.depends_on_input(edge[0]))
    flow.add_edges_from((name, _END) for name in graph.outputs.values())
    return flow


def _chain(graph: Graph, flow: "nx.DiGraph[object]", root: object, name: object) -> tuple[str, ...]:
    nearest = nx.immediate_dominators(flow, root)
    found = []
    while (name := nearest.get(name, root)) != root:
        found.append(str(name))
    return in_order(graph, found)


@checked
def dominators(graph: Graph, name: str) -> tuple[str, ...]:
    """The other values that every path from an input to `name` passes through."""
    return _chain(graph, _flow(graph), _START, graph.node(name).name)


@checked
def post_dominators(graph: Graph, name: str) -> tuple[str, ...]:
    """The other values that every path from `name` to an output passes through."""
    return _chain(graph, _flow(graph).reverse(copy=False), _END, graph.node(name).name)


@checked
def split_points(graph: Graph) -> tuple[str, ...]:
    """The inner values that every path from an input to an output passes through."""
    ends = {*graph.input_names, *graph.outputs.values()}
    return tuple(name for name in _chain(graph, _flow(graph), _START, _END) if name not in ends)


@checked
def region(graph: Graph, sources: Names, targets: Names) -> tuple[str, ...]:
    """The values on a path from a source to a target, both included."""
    return in_order(graph, set(output_cone(graph, sources)) & set(input_cone(graph, targets)))


@checked
def is_convex(graph: Graph, names: Names) -> bool:
    """Whether no path leaves the set and comes back."""
    members = set(resolved(graph, names))
    return set(region(graph, members, members)) == members


@checked
def smallest_cut(
    graph: Graph, sources: Names | None = None, targets: Names | None = None
) -> tuple[str, ...]:
    """The values with the fewest elements in all at which the graph splits in two.

    It separates `sources` from `targets`, by default the inputs from the outputs, and holds one
    of those only where no inner value will do.
    """
    starts = set(resolved(graph, graph.input_names if sources is None else sources))
    ends = set(resolved(graph, graph.output_names if targets is None else targets))
    sizes = {name: prod(graph.node(name).shape) for name in region(graph, starts, ends)}
    if not sizes:
        raise GraphError(f"no path leads from {sorted(starts)} to {sorted(ends)}")
    last_resort = sum(sizes.values())
    network: nx.DiGraph[object] = nx.DiGraph()  # an edge without a capacity cannot be cut
    for name, size in sizes.items():
        network.add_edge(name, (name, "out"), capacity=size + last_resort * (name in starts | ends))
        for operand in filter(sizes.__contains__, graph.node(name).operands):
            network.add_edge((operand, "out"), name)
            network.add_edge(name, operand)  # the first part holds the operands of its nodes
    network.add_edges_from((_START, name) for name in starts if name in sizes)
    network.add_edges_from(((name, "out"), _END) for name in ends if name in sizes)
    _, (first, _) = nx.minimum_cut(network, _START, _END, flow_func=nx.flow.edmonds_karp)
    return tuple(name for name in sizes if name in first and (name, "out") not in first)
