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
from ncet_dsl.ir.validation import check_name
from ncet_dsl.source import located

Names: TypeAlias = str | Iterable[str]
"""One value's name, or several."""

_DIGRAPHS: "WeakKeyDictionary[Graph, nx.DiGraph[str]]" = WeakKeyDictionary()


def digraph(graph: Graph) -> "nx.DiGraph[str]":
    """The edges from operands to their consumers. It is shared, so it must not be changed."""
    if graph not in _DIGRAPHS:
        edges: nx.DiGraph[str] = nx.DiGraph()
        edges.add_nodes_from((node.name, {"position": k}) for k, node in enumerate(graph.nodes))
        edges.add_edges_from((k, node.name) for node in graph.nodes for k in node.operands)
        _DIGRAPHS[graph] = edges
    return _DIGRAPHS[graph]


def listed(names: Names) -> list[str]:
    """One name or several, as a list."""
    found = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return [check_name(name, "a value") for name in found]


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


def ordered(nodes: Mapping[str, Node]) -> list[Node]:
    """The nodes in their present order, except that operands move ahead of their consumers."""
    for node in nodes.values():
        if lost := [operand for operand in node.operands if operand not in nodes]:
            raise GraphError(f"{node.name!r} needs {lost[0]!r}, which is not in the graph")
    needs: nx.DiGraph[str] = nx.DiGraph()
    needs.add_nodes_from(nodes)
    needs.add_edges_from((name, k) for name, node in nodes.items() for k in node.operands)
    result: dict[str, Node] = {}
    for name in nx.dfs_postorder_nodes(needs):
        if any(operand not in result for operand in nodes[name].operands):
            cycle = [repr(edge[0]) for edge in reversed(nx.find_cycle(needs, name))]
            raise GraphError(f"the nodes form a cycle: {' -> '.join(cycle + cycle[:1])}")
        result[name] = nodes[name]
    return list(result.values())


def settled(nodes: Mapping[str, Node]) -> dict[str, Node]:
    """The nodes in order, with their shapes redone."""
    result = {node.name: node for node in ordered(nodes)}
    for name, node in result.items():
        if isinstance(node.operator, Leaf):
            continue
        try:
            shape = result_shape(node.operator, [result[k].shape for k in node.operands])
        except NCETError as error:
            raise type(error)(located(f"node {name!r}: {error}", node.source)) from None
        if shape != node.shape:
            result[name] = replace(node, shape=shape)
    return result
