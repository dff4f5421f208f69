"""Paths between values. `x + x` counts as one step, except where paths are given as edges."""

from collections.abc import Callable, Iterator
from itertools import islice, pairwise, product, starmap
from math import inf, prod
from typing import Annotated

import networkx as nx
from pydantic import Field

from ncet_dsl.errors import ArgumentError
from ncet_dsl.graph.query.regions import region
from ncet_dsl.graph.query.relatives import Edge, edges_between
from ncet_dsl.graph.topology import digraph, resolved
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.options import Count, checked

Cost = Callable[[Node], float]
Length = Annotated[int, Field(ge=0)]


@checked
def has_path(graph: Graph, source: str, target: str) -> bool:
    """Whether `target` is `source`, or is computed from it."""
    start, end = resolved(graph, [source, target])
    return nx.has_path(digraph(graph), start, end)


@checked
def would_create_cycle(graph: Graph, producer: str, consumer: str) -> bool:
    """Whether making `producer` an operand of `consumer` would close a cycle."""
    return has_path(graph, consumer, producer)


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
    graph: Graph, source: str, target: str, *, limit: Count = 1000, cutoff: Length | None = None
) -> tuple[tuple[str, ...], ...]:
    """The first `limit` paths, of at most `cutoff` edges. `count_paths` counts all paths."""
    return tuple(islice(_paths(graph, source, target, cutoff), limit))


@checked
def all_edge_paths(
    graph: Graph, source: str, target: str, *, limit: Count = 1000, cutoff: Length | None = None
) -> tuple[tuple[Edge, ...], ...]:
    """Like `all_paths`, with each path as its edges. Two paths lead through `x + x`."""

    def choices(producer: str, consumer: str) -> list[Edge]:
        return [Edge(producer, consumer, k) for k in edges_between(graph, producer, consumer)]

    paths = _paths(graph, source, target, cutoff)
    found = (edges for path in paths for edges in product(*starmap(choices, pairwise(path))))
    return tuple(islice(found, limit))


def _paths(graph: Graph, source: str, target: str, cutoff: int | None) -> Iterator[tuple[str, ...]]:
    # networkx's all_simple_paths is quadratic in a path's length. There is no cycle, and only
    # branches that reach the target in time are entered, so a plain stack wastes no step.
    start, end = resolved(graph, [source, target])
    edges, longest = digraph(graph), len(graph.nodes) if cutoff is None else cutoff
    remaining = nx.single_source_shortest_path_length(edges.reverse(copy=False), end)
    path, waiting = list[str](), [(0, start)]
    while waiting:
        depth, name = waiting.pop()
        if depth + remaining.get(name, inf) <= longest:
            path[depth:] = [name]
            if name == end:
                yield tuple(path)
            waiting += [(depth + 1, consumer) for consumer in reversed(list(edges[name]))]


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
