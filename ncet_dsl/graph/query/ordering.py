"""The orders in which a graph's nodes can run, and how deep each lies."""

import random

import networkx as nx

from ncet_dsl.graph.topology import Names, digraph, in_order, resolved
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import checked


@checked
def topological_order(graph: Graph, *, seed: int | None = None) -> tuple[str, ...]:
    """The graph's own order, or a random valid one that `seed` decides."""
    if seed is None:
        return tuple(node.name for node in graph.nodes)
    generator = random.Random(seed)
    keys = {node.name: generator.random() for node in graph.nodes}
    return tuple(nx.lexicographical_topological_sort(digraph(graph), keys.__getitem__))


@checked
def is_topological_order(graph: Graph, names: Names) -> bool:
    """Whether `names` lists every node once, each after its operands."""
    order = resolved(graph, names)
    places = {name: place for place, name in enumerate(order)}
    return len(order) == len(places) == len(graph.nodes) and all(
        places[operand] < places[consumer] for operand, consumer in digraph(graph).edges
    )


@checked
def layers(graph: Graph) -> tuple[tuple[str, ...], ...]:
    """The input-dependent values, grouped by their longest distance from an input."""
    edges = digraph(graph).subgraph(filter(graph.depends_on_input, digraph(graph)))
    return tuple(in_order(graph, layer) for layer in nx.topological_generations(edges))


@checked
def depths(graph: Graph) -> dict[str, int]:
    """The longest distance of each input-dependent value from an input, counted in edges."""
    return {name: depth for depth, layer in enumerate(layers(graph)) for name in layer}
