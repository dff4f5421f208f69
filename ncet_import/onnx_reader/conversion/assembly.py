"""The graph of a finished conversion, under the file's names."""

from collections.abc import Mapping
from dataclasses import replace

from ncet_dsl.errors import ExactnessContractError, UnsupportedOperatorError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.operator import Input, Parameter
from ncet_dsl.ir.parameters import ParameterStore
from ncet_import.domains import unguarded_test
from ncet_import.onnx_reader.conversion.walk import Conversion
from ncet_import.onnx_reader.model.tensors import BOOL, INTEGERS, PRECISIONS
from ncet_import.onnx_reader.nodes.refusals import node_label
from ncet_import.onnx_reader.nodes.values import Value


def assembled(conversion: Conversion, outputs: Mapping[str, Value]) -> Graph:
    """The graph of `outputs`, without their batch axes and without placeholders."""
    model_inputs, builder = conversion.model_inputs, conversion.builder
    for name, value in outputs.items():
        if value.element not in (*PRECISIONS, *INTEGERS, BOOL) or not value.size:
            raise UnsupportedOperatorError(
                f"output {name!r} is empty or not a tensor of numbers, and only those are "
                "implemented. Choose the others with outputs=."
            )
    with builder.at(conversion.source, scope=""):
        refs = [
            value.reshaped(model_inputs.sample_shape(value.shape)) for value in outputs.values()
        ]
        built = builder.build({f"\0{position}": ref for position, ref in enumerate(refs)})
    roots = dict(zip(outputs, built.outputs.values(), strict=True))
    names = _names(built, roots, conversion.values)
    inputs = tuple(entry.name for entry in model_inputs.entries)
    nodes = [
        replace(node, name=names[node.name], operands=tuple(names[name] for name in node.operands))
        for node in built.nodes
        if node.name in inputs or not isinstance(node.operator, Input)
    ]
    placeholders = {*built.input_names} - {*inputs}
    _check_tests(conversion, {node.name for node in built.nodes} - placeholders)
    used = {
        node.name: built.parameters[node.name] for node in nodes if node.name in built.parameters
    }
    frozen = {name for call in conversion.calls for name in call.frozen}
    elements = {value.element for value in conversion.values.values() if value.is_variable}
    return Graph(
        nodes=tuple(nodes),
        input_names=inputs,
        outputs={name: names[root] for name, root in roots.items()},
        parameters=ParameterStore(
            used, built.parameters.buffers & used.keys(), frozen & used.keys()
        ),
        source_dtype=next(name for element, name in PRECISIONS.items() if element in elements),
    )


def _check_tests(conversion: Conversion, kept: set[str]) -> None:
    for call in conversion.calls:
        is_test = call.op_type in ("IsNaN", "IsInf") and call.x.is_variable and call.x.is_real
        if is_test and (error := unguarded_test(call.builder, call.x.ref, kept)):
            raise ExactnessContractError(f"{node_label(call.node)} has no faithful form: {error}")


def _names(built: Graph, roots: Mapping[str, str], values: Mapping[str, Value]) -> dict[str, str]:
    """For each node, the name of an output or of the first value that it holds."""
    names = {n.name: n.name for n in built.nodes if isinstance(n.operator, Input | Parameter)}
    for name, root in roots.items():
        names.setdefault(root, name)
    taken = {*roots, *names.values()}
    for name, value in values.items():
        if value.is_variable and value.is_real and name not in taken:
            names.setdefault(value.ref.name, name)
    for node in built.nodes:
        name = node.name
        while node.name not in names and (name in values or (name != node.name and name in built)):
            name += "'"
        names.setdefault(node.name, name)
    return names
