"""Choosing a model's outputs, and taking a classifier's scores out of their containers."""

from collections import Counter
from collections.abc import Sequence

import onnx

from ncet_dsl.errors import ArgumentError, suggestion
from ncet_import.onnx_reader.model.tensors import PRECISIONS


def choose_outputs(graph: onnx.GraphProto, names: Sequence[str] | None) -> None:
    """Make the named values the outputs. By default, leave out those that are class labels."""
    members = _unwrap_containers(graph)
    if names is None:
        declared = {value.name: value.type.tensor_type.elem_type for value in graph.output}
        reals = [name for name, element in declared.items() if element in (0, *PRECISIONS)]
        names = reals or list(declared)
    else:
        _check_names(graph, names)
    graph.ClearField("output")
    for name in names:
        graph.output.extend(onnx.ValueInfoProto(name=part) for part in members.get(name, [name]))


def _unwrap_containers(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """Read a `ZipMap` as its tensor, and give the members of each sequence their own names."""
    members, outputs = {}, {value.name for value in graph.output}
    for node in list(graph.node):
        if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"):
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
        elif node.op_type == "SequenceConstruct" and outputs.intersection(node.output):
            parts = {f"{node.output[0]}.{place}": name for place, name in enumerate(node.input)}
            members[node.output[0]] = list(parts)
            graph.node.extend(
                onnx.helper.make_node("Identity", [name], [part]) for part, name in parts.items()
            )
    return members


def _check_names(graph: onnx.GraphProto, names: Sequence[str]) -> None:
    declared = [value.name for value in graph.output]
    if not names:
        raise ArgumentError(f"outputs is empty: choose among {declared}, or any other value")
    known = {name for node in graph.node for name in node.output if name}
    known |= {value.name for value in (*graph.input, *graph.initializer)}
    for name, count in Counter(names).items():
        if count > 1:
            raise ArgumentError(f"outputs names {name!r} more than once")
        if name not in known:
            raise ArgumentError(
                f"outputs names {name!r}, but the model has no such value. Its own outputs are "
                f"{declared}.{suggestion(name, known)}"
            )
