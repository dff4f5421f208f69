"""Matching the declared networks to graphs, by position and by size."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TypeVar

from ncet_dsl.errors import ArgumentError, suggestion
from ncet_dsl.ir.graph import Graph
from ncet_import.vnnlib.declarations import Network, Variable
from ncet_import.vnnlib.syntax import LineError

Given = TypeVar("Given")


@dataclass(frozen=True)
class Call:
    """One run of a graph, on inputs of its own.

    Attributes:
        inputs: What a counterexample calls the graph's inputs.
        values: The graph's names for the hidden variables and then the outputs.
    """

    graph: Graph
    inputs: tuple[str, ...]
    values: tuple[str, ...]


def by_owner(networks: Sequence[Network], given: Mapping[str, Given]) -> dict[str, Given]:
    """What is given for each network that has a file of its own.

    The empty name stands for the only such network. A VNN-LIB 1 file takes one, under any name.
    """
    owners = [network.name for network in networks if network.owner == network.name] or [""]
    if len(given) == len(owners) == 1 and "" in (*given, *owners):
        return dict(zip(owners, given.values(), strict=True))
    if not networks:
        raise ArgumentError(f"a VNN-LIB 1 file is about one network, but {len(given)} are given")
    declared = {network.name: network for network in networks}
    if unknown := [name for name in given if name and name not in declared]:
        raise ArgumentError(f"the query declares the networks {[*declared]}, not {unknown[0]!r}")
    if missing := [name for name in owners if name not in given]:
        raise ArgumentError(f"the query needs the networks {owners} by name, and lacks {missing}")
    for name in given.keys() & declared.keys():
        if given[name] != given[owner := declared[name].owner]:
            raise ArgumentError(f"network {name} is equal-to {owner}, so it cannot be another one")
    return {name: given[name] for name in owners}


def likely_initializers(network: Network, graph: Graph, named: Collection[str]) -> list[int]:
    """The positions of the inputs that the ONNX file stores, which a query may declare too.

    The graph does not keep them. But a true input is bounded, and so `named` by some assertion.
    """
    sizes = {1, *(value.size for value in (*graph.parameters.values(), *graph.constants.values()))}
    stored = [
        position
        for position, v in enumerate(network.inputs)
        if v.is_initialized or (v.name not in named and (v.size in sizes or v.is_integer))
    ]
    return stored if len(network.inputs) - len(stored) == len(graph.input_names) else []


def with_initializers(network: Network, stored: Collection[int]) -> Network:
    """The network with the inputs at these positions marked as initialized."""
    for position, variable in enumerate(network.inputs):
        if variable.is_initialized and position not in stored:
            raise LineError(variable.line, f"the network has no initializer for {variable.name}")
    inputs = (replace(v, is_initialized=p in stored) for p, v in enumerate(network.inputs))
    return replace(network, inputs=tuple(inputs))


def call_of(network: Network, graph: Graph, networks: Sequence[Network]) -> Call:
    """Check that the graph fits one of the `networks`. Hidden values may follow its outputs."""
    hidden = {v.value for other in networks if other.owner == network.owner for v in other.hidden}
    outputs = list(graph.output_names)
    while len(outputs) > len(network.outputs) and outputs[-1] in hidden:
        outputs.pop()
    for variable in network.hidden:
        if variable.value not in graph:
            raise LineError(
                variable.line,
                f"the network has no value named {variable.value!r}."
                + suggestion(variable.value, [node.name for node in graph.nodes]),
            )
    inputs = [variable for variable in network.inputs if not variable.is_initialized]
    inner = [variable.value for variable in network.hidden]
    _check_sizes(network, "inputs", inputs, graph, graph.input_names)
    _check_sizes(network, "hidden values", network.hidden, graph, inner)
    _check_sizes(network, "outputs", network.outputs, graph, outputs)
    names = graph.input_names if len(networks) == 1 else tuple(v.name for v in inputs)
    return Call(graph, names, (*inner, *outputs))


def _check_sizes(
    network: Network, role: str, declared: Sequence[Variable], graph: Graph, names: Sequence[str]
) -> None:
    if len(declared) != len(names):
        raise LineError(
            network.line,
            f"{network.name} declares the {role} {[v.name for v in declared]}, but the network "
            f"has the {role} {list(names)}",
        )
    for variable, name in zip(declared, names, strict=True):
        shape = graph.node(name).shape
        if variable.size != prod(shape):
            raise LineError(
                variable.line,
                f"{variable.name} has {variable.size} elements, but the network's {name!r} has "
                f"{prod(shape)}, in the shape {list(shape)}",
            )
