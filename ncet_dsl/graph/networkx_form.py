"""Graphs to and from networkx, without loss."""

import networkx as nx

from ncet_dsl.errors import ArgumentError, GraphError
from ncet_dsl.graph.topology import settled
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Operator
from ncet_dsl.ir.parameters import ParameterStore
from ncet_dsl.options import checked

_INTERFACE = ("input_names", "outputs", "parameters", "source_dtype", "domain", "called_dtype")


@checked
def to_networkx(graph: Graph) -> "nx.MultiDiGraph[str]":
    """A networkx copy of `graph`, to analyse or edit.

    Nodes have `operator`, `shape`, `scope` and `source`. An edge's `position` says which argument
    it is. The graph's own attributes are `input_names`, `outputs`, `parameters`, `source_dtype`,
    `domain` and `called_dtype`.
    """
    result: nx.MultiDiGraph[str] = nx.MultiDiGraph()
    result.graph.update({name: getattr(graph, name) for name in _INTERFACE})
    result.graph.update(outputs=dict(graph.outputs), domain=dict(graph.domain))
    for node in graph.nodes:
        result.add_node(
            node.name,
            operator=node.operator,
            shape=node.shape,
            scope=node.scope,
            source=node.source,
        )
        for position, operand in enumerate(node.operands):
            result.add_edge(operand, node.name, position=position)
    return result


def _node(network: "nx.MultiDiGraph[str]", name: str) -> Node:
    data = network.nodes[name]
    if not isinstance(data.get("operator"), Operator):
        raise GraphError(f"node {name!r} has no `operator` attribute that is an Operator")
    edges = list(network.in_edges(name, data=True))
    operands = {attributes.get("position", 0): operand for operand, _, attributes in edges}
    if set(operands) != set(range(len(edges))):
        raise GraphError(f"the edges into {name!r} need the positions 0 to {len(edges) - 1}")
    ordered = tuple(operands[position] for position in range(len(edges)))
    shape = tuple(data.get("shape", ()))
    return Node(name, data["operator"], ordered, shape, data.get("scope", ""), data.get("source"))


def from_networkx(network: "nx.MultiDiGraph[str]") -> Graph:
    """The validated graph of a networkx graph in the form that `to_networkx` gives."""
    if not isinstance(network, nx.DiGraph):
        raise ArgumentError(f"expected a directed networkx graph, not {type(network).__name__}")
    if missing := [name for name in _INTERFACE[:2] if name not in network.graph]:
        raise GraphError(f"the networkx graph lacks the attributes {missing}")
    interface = {name: network.graph[name] for name in _INTERFACE if name in network.graph}
    if not isinstance(interface.get("parameters"), ParameterStore):
        interface["parameters"] = ParameterStore(interface.get("parameters"))
    nodes = settled({name: _node(network, name) for name in network})
    return Graph(tuple(nodes.values()), **interface)
