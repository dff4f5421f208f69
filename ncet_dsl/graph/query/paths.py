"""Paths between values. `x + x` counts as one step."""

from collections.abc import Callable
from math import prod

import networkx as nx

from ncet_dsl.errors import ArgumentError
from ncet_dsl.graph.query.regions import region
from ncet_dsl.graph.topology import digraph, resolved
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.options import Count, checked

Cost = Callable[[Node], float]


@checked
def shortest_path(
    graph: Graph, source: str, target: str, *, cost: Cost | None = None
) -> tuple[str, ...] | None:
    """The path of the fewest nodes, or of the least total `cost`; None if there is no path."""

    def weight(_: str, consumer: str, __: object) -> float:
        value = 1 if cost is None else cost(graph.node(consumer))
        if not value >= 0:
            raise ArgumentError(f"the cost of {consumer!r} is {value}, but must not be negative")
        return value

    start, end = resolved(graph, [source, target])
    try:
        return tuple(nx.bidirectional_dijkstra(digraph(graph), start, end, weight)[1])
    except nx.NetworkXNoPath:
        return None


@checked
def all_paths(
    graph: Graph, source: str, target: str, *, limit: Count = 1000
) -> tuple[tuple[str, ...], ...]:
    """The first `limit` paths; `count_paths` says how many there are."""
    between = region(graph, source, target)
    if not between:
        return ()
    # networkx's all_simple_paths is quadratic in a path's length. Within the region there is no
    # cycle and every branch leads to the target, so a plain stack wastes no step.
    inside, edges = set(between), digraph(graph)
    path, found, waiting = list[str](), list[tuple[str, ...]](), [(0, between[0])]
    while waiting and len(found) < limit:
        depth, name = waiting.pop()
        path[depth:] = [name]
        if name == between[-1]:
            found.append(tuple(path))
        waiting += [(depth + 1, k) for k in reversed(list(edges[name])) if k in inside]
    return tuple(found)


@checked
def count_paths(graph: Graph, source: str, target: str) -> int:
    """The number of paths, without listing them."""
    between = region(graph, source, target)
    counts = dict.fromkeys(between[:1], 1)
    for name in between[1:]:
        counts[name] = sum(counts.get(operand, 0) for operand in set(graph.node(name).operands))
    return counts[between[-1]] if between else 0


@checked
def critical_path(graph: Graph, *, cost: Cost | None = None) -> tuple[str, ...]:
    """The costliest path from an input to an output. By default a node costs its elements."""
    between = region(graph, graph.input_names, graph.output_names)
    totals: dict[str, float] = {}
    previous: dict[str, str | None] = {}
    for node in map(graph.node, between):
        before = max(
            (k for k in node.operands if k in totals), key=totals.__getitem__, default=None
        )
        own = prod(node.shape) if cost is None else cost(node)
        previous[node.name], totals[node.name] = before, own + (totals[before] if before else 0)
    ends = [name for name in graph.outputs.values() if name in totals]
    path, name = [], max(ends, key=totals.__getitem__, default=None)
    while name is not None:
        path.append(name)
        name = previous[name]
    return tuple(reversed(path))
