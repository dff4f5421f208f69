"""Who feeds whom. Results are names in the graph's order, unless said otherwise."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import networkx as nx

from ncet_dsl.graph.topology import Names, digraph, in_order, reachable, resolved
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.options import checked


class Edge(NamedTuple):
    """One use of a value: `producer` is the argument of `consumer` at `position`."""

    producer: str
    consumer: str
    position: int


@checked
def edges(graph: Graph) -> tuple[Edge, ...]:
    """Every use of a value by a node, in the graph's order. `x + x` has two."""
    return tuple(
        Edge(operand, node.name, position)
        for node in graph.nodes
        for position, operand in enumerate(node.operands)
    )


@checked
def producers(graph: Graph, name: str) -> tuple[str, ...]:
    """The operands of a node, in argument order."""
    return graph.node(name).operands


@checked
def consumers(graph: Graph, name: str) -> tuple[str, ...]:
    """The nodes that take the value as an operand."""
    return in_order(graph, digraph(graph).successors(graph.node(name).name))


@checked
def edges_between(graph: Graph, producer: str, consumer: str) -> tuple[int, ...]:
    """The argument positions at which `consumer` takes `producer`: `(0, 1)` for `x + x`."""
    wanted = graph.node(producer).name
    return tuple(k for k, name in enumerate(graph.node(consumer).operands) if name == wanted)


@checked
def ancestors(graph: Graph, name: str) -> tuple[str, ...]:
    """All that the value is computed from."""
    return input_cone(graph, name)[:-1]


@checked
def descendants(graph: Graph, name: str) -> tuple[str, ...]:
    """All that is computed from the value."""
    return output_cone(graph, name)[1:]


@checked
def input_cone(graph: Graph, names: Names) -> tuple[str, ...]:
    """The values and their ancestors."""
    return in_order(graph, reachable(digraph(graph).reverse(copy=False), resolved(graph, names)))


@checked
def output_cone(graph: Graph, names: Names) -> tuple[str, ...]:
    """The values and their descendants."""
    return in_order(graph, reachable(digraph(graph), resolved(graph, names)))


def _nearest_shared(graph: Graph, links: "nx.DiGraph[str]", names: Names) -> tuple[str, ...]:
    shared = set(links).intersection(*(reachable(links, [k]) for k in resolved(graph, names)))
    return in_order(graph, (name for name in shared if shared.isdisjoint(links.predecessors(name))))


@checked
def lowest_common_ancestors(graph: Graph, names: Names) -> tuple[str, ...]:
    """The last values that all of `names` are computed from. A value counts as its own ancestor."""
    return _nearest_shared(graph, digraph(graph).reverse(copy=False), names)


@checked
def merge_points(graph: Graph, names: Names | None = None) -> tuple[str, ...]:
    """The first values that depend on all of `names`; by default, wherever branches join."""
    if names is not None:
        return _nearest_shared(graph, digraph(graph), names)
    branches = {n.name: set(filter(graph.depends_on_input, n.operands)) for n in graph.nodes}
    return tuple(name for name, operands in branches.items() if len(operands) > 1)


@checked
def components(graph: Graph) -> tuple[tuple[str, ...], ...]:
    """The parts that share no value."""
    return tuple(in_order(graph, part) for part in nx.weakly_connected_components(digraph(graph)))


@checked
def walk(
    graph: Graph,
    start: Names,
    *,
    backward: bool = False,
    depth_first: bool = False,
    prune: Callable[[Node], bool] | None = None,
) -> Iterator[str]:
    """Visit each value that can be reached, once. A node that `prune` accepts ends its branch."""
    neighbours = digraph(graph).pred if backward else digraph(graph).succ
    # The starts are read now, and not when the first value is asked for.
    return _visited(graph, neighbours, deque(resolved(graph, start)), depth_first, prune)


def _visited(
    graph: Graph,
    neighbours: Mapping[str, Iterable[str]],
    waiting: deque[str],
    depth_first: bool,
    prune: Callable[[Node], bool] | None,
) -> Iterator[str]:
    seen = set()
    while waiting:
        name = waiting.popleft()
        if name in seen:
            continue
        seen.add(name)
        yield name
        onward = () if prune and prune(graph.node(name)) else tuple(neighbours[name])
        if depth_first:
            waiting.extendleft(reversed(onward))
        else:
            waiting.extend(onward)
