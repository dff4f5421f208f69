"""A graph's nodes and edges as networkx sees them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias
from weakref import WeakKeyDictionary

import networkx as nx

from ncet_dsl.errors import GraphError, NCETError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node, result_shape
from ncet_dsl.ir.operator import Leaf
from ncet_dsl.source import located

Names: TypeAlias = str | Iterable[str]
"""One value's name, or several."""

_DIGRAPHS: "WeakKeyDictionary[Graph, nx.DiGraph[str]]" = WeakKeyDictionary()


def _digraph_of(nodes: Iterable[Node]) -> "nx.DiGraph[str]":
    result: nx.DiGraph[str] = nx.DiGraph()
    nodes = list(nodes)
    result.add_nodes_from((node.name, {"position": k}) for k, node in enumerate(nodes))
    result.add_edges_from((operand, node.name) for node in nodes for operand in node.operands)
    return result


def digraph(graph: Graph) -> "nx.DiGraph[str]":
    """The edges from operands to their consumers. It is shared, so it must not be changed."""
    if graph not in _DIGRAPHS:
        _DIGRAPHS[graph] = _digraph_of(graph.nodes)
    return _DIGRAPHS[graph]


def listed(names: Names) -> list[str]:
    """One name or several, as a list."""
    return [names] if isinstance(names, str) else list(names)


def resolved(graph: Graph, names: Names) -> list[str]:
    """The names of the nodes that `names` refer to."""
    return [graph.node(name).name for name in listed(names)]


def in_order(graph: Graph, names: Iterable[str]) -> tuple[str, ...]:
    """The names in the graph's own order."""
    nodes = digraph(graph).nodes
    return tuple(sorted(set(names), key=lambda name: nodes[name]["position"]))


def reachable(edges: "nx.DiGraph[str]", starts: Iterable[str]) -> set[str]:
    """The starts, and all that can be reached from them."""
    return {name for layer in nx.bfs_layers(edges, list(set(starts))) for name in layer}


def settled(nodes: Mapping[str, Node]) -> dict[str, Node]:
    """The nodes in a topological order close to the present one, with their shapes redone."""
    for node in nodes.values():
        if lost := [operand for operand in node.operands if operand not in nodes]:
            raise GraphError(f"{node.name!r} needs {lost[0]!r}, which is not in the graph")
    edges = _digraph_of(nodes.values())
    try:
        order = list(
            nx.lexicographical_topological_sort(edges, lambda n: edges.nodes[n]["position"])
        )
    except nx.NetworkXUnfeasible:
        cycle = [repr(edge[0]) for edge in nx.find_cycle(edges)]
        raise GraphError(f"the nodes form a cycle: {' -> '.join(cycle + cycle[:1])}") from None
    result: dict[str, Node] = {}
    for name in order:
        node = result[name] = nodes[name]
        if isinstance(node.operator, Leaf):
            continue
        try:
            shape = result_shape(node.operator, [result[k].shape for k in node.operands])
        except NCETError as error:
            raise type(error)(located(f"node {name!r}: {error}", node.source)) from None
        if shape != node.shape:
            result[name] = replace(node, shape=shape)
    return result
