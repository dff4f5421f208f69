"""`to_onnx`."""

import gzip
from pathlib import Path
from typing import Literal

from onnx import ModelProto, NodeProto, helper, numpy_helper

from ncet_dsl.errors import ResourceLimitError, UnsupportedOperatorError
from ncet_dsl.export.onnx_domain import write_domain
from ncet_dsl.export.onnx_operators import WRITERS, onnx_obstacle
from ncet_dsl.export.onnx_writer import Writer, Written
from ncet_dsl.files import FilePath, atomic_writer
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.operator import Input
from ncet_dsl.options import checked
from ncet_dsl.source import located

_MAX_WEIGHT_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the nodes


@checked
def to_onnx(
    graph: Graph,
    path: FilePath | None = None,
    *,
    dtype: Literal["float32", "float64"] = "float32",
) -> ModelProto:
    """Export a graph as an ONNX model, with a leading axis `batch` on its inputs and outputs.

    Args:
        graph: The graph. Its names are kept, and computations on parameters alone are folded.
        path: The file to write, compressed if it ends in `.gz`. A failure leaves it as it was.
        dtype: The precision of the model, to which the weights are rounded.

    Returns:
        The model.

    Raises:
        UnsupportedOperatorError: Some nodes have no ONNX form. All are listed.
    """
    _refuse_obstacles(graph)
    model = _model(_written(graph, dtype))
    write_domain(model, graph)
    if path is not None:
        content = model.SerializeToString()
        with atomic_writer(path) as file:
            file.write(gzip.compress(content) if Path(path).suffix == ".gz" else content)
    return model


def _refuse_obstacles(graph: Graph) -> None:
    problems = [
        located(f"- {node.name!r} ({node.operator.kind}): {reason}", node.source)
        for node in graph.nodes
        if (reason := onnx_obstacle(graph, node))
    ]
    if problems:
        raise UnsupportedOperatorError("\n".join(["the graph cannot be exported:", *problems]))


def _written(graph: Graph, dtype: str) -> Writer:
    out = Writer(graph, dtype)
    for node in graph.nodes:
        if graph.depends_on_input(node.name) and not isinstance(node.operator, Input):
            out.node = node
            out.name_result(WRITERS[node.operator.kind](out), node.name)
    for name, value in graph.outputs.items():
        if name != value or not graph.depends_on_input(value):
            out.name_result(out.batched(value), name)
    if sum(array.nbytes for array in out.tensors.values()) > _MAX_WEIGHT_BYTES:
        raise ResourceLimitError("the weights do not fit in an ONNX file of 2 GiB; use nd.save")
    return out


def _model(out: Writer) -> ModelProto:
    element = helper.np_dtype_to_tensor_dtype(out.dtype)
    inputs, outputs = (
        [helper.make_tensor_value_info(name, element, ("batch", *shapes[name])) for name in shapes]
        for shapes in (out.graph.input_shapes, out.graph.output_shapes)
    )
    nodes = [_node(node) for node in out.nodes]
    tensors = [numpy_helper.from_array(array, name) for name, array in out.tensors.items()]
    opsets = [helper.make_opsetid("", out.opset)]
    return helper.make_model(
        helper.make_graph(nodes, "graph", inputs, outputs, tensors),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="ncet-dsl",
    )


def _node(node: Written) -> NodeProto:
    return helper.make_node(
        node.op_type, node.inputs, [node.output], node.output, **node.attributes
    )
