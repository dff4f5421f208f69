"""`to_onnx`."""

import gzip
from contextlib import ExitStack
from typing import BinaryIO, Literal

from onnx import (
    ModelProto,
    NodeProto,
    TensorProto,
    defs,
    external_data_helper,
    helper,
    numpy_helper,
)

from ncet_dsl.errors import ArgumentError, ResourceLimitError, UnsupportedOperatorError
from ncet_dsl.export.onnx_domain import write_domain
from ncet_dsl.export.onnx_operators import WRITERS, onnx_obstacle
from ncet_dsl.export.onnx_opsets import OLDEST_OPSET, OpsetWriter
from ncet_dsl.export.onnx_writer import Writer, Written
from ncet_dsl.files import FilePath, as_path, atomic_writer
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
    opset: int | None = None,
    external_weights: bool = False,
) -> ModelProto:
    """Export a graph as an ONNX model, with a leading axis `batch` on its inputs and outputs.

    Args:
        graph: The graph. Its names are kept, and computations on parameters alone are folded.
        path: The file to write, compressed if it ends in `.gz`. A failure leaves it as it was.
        dtype: The precision of the model, to which the weights are rounded.
        opset: The version of ONNX's operators, 11 or later. By default it is 18, or 20 for a GELU.
        external_weights: Write the weights to a second file, named `path` with `.data` added,
            which lifts ONNX's limit of 2 GiB. The model that is returned refers to that file.

    Returns:
        The model.

    Raises:
        UnsupportedOperatorError: Some nodes have no ONNX form. All are listed.
    """
    newest = defs.onnx_opset_version()
    if opset is not None and not OLDEST_OPSET <= opset <= newest:
        raise ArgumentError(f"to_onnx: opset={opset}: it should be {OLDEST_OPSET} to {newest}.")
    if external_weights and path is None:
        raise ArgumentError("to_onnx: external_weights needs a path to write them beside.")
    _refuse_obstacles(graph)
    out = Writer(graph, dtype) if opset is None else OpsetWriter(graph, dtype, opset)
    _write_nodes(out)
    with ExitStack() as files:  # neither file takes the place of an old one until both are written
        file = None if path is None else files.enter_context(atomic_writer(path))
        if external_weights and path is not None:
            data = as_path(path).with_name(f"{as_path(path).name}.data")
            tensors = _external_tensors(out, files.enter_context(atomic_writer(data)), data.name)
        else:
            tensors = _embedded_tensors(out)
        model = _model(out, tensors, opset or out.opset)
        write_domain(model, graph)
        if file is not None and path is not None:
            content = model.SerializeToString()
            file.write(gzip.compress(content) if as_path(path).suffix == ".gz" else content)
            file.flush()
    return model


def _refuse_obstacles(graph: Graph) -> None:
    problems = [
        located(f"- {node.name!r} ({node.operator.kind}): {reason}", node.source)
        for node in graph.nodes
        if (reason := onnx_obstacle(graph, node))
    ]
    if problems:
        raise UnsupportedOperatorError("\n".join(["the graph cannot be exported:", *problems]))


def _write_nodes(out: Writer) -> None:
    graph = out.graph
    for node in graph.nodes:
        if graph.depends_on_input(node.name) and not isinstance(node.operator, Input):
            out.node = node
            out.name_result(WRITERS[node.operator.kind](out), node.name)
    for name, value in graph.outputs.items():
        if name != value or not graph.depends_on_input(value):
            out.name_result(out.batched(value), name)


def _embedded_tensors(out: Writer) -> list[TensorProto]:
    if sum(array.nbytes for array in out.tensors.values()) > _MAX_WEIGHT_BYTES:
        raise ResourceLimitError(
            "the weights do not fit in an ONNX file of 2 GiB; pass external_weights=True"
        )
    return [numpy_helper.from_array(array, name) for name, array in out.tensors.items()]


def _external_tensors(out: Writer, file: BinaryIO, location: str) -> list[TensorProto]:
    tensors = []
    for name, array in out.tensors.items():
        tensors.append(tensor := numpy_helper.from_array(array, name))
        # Runtimes read shapes, axes and other single numbers before they load external data.
        if array.dtype.kind == "f" and array.size > 1:
            offset, length = file.tell(), file.write(tensor.raw_data)
            external_data_helper.set_external_data(tensor, location, offset, length)
            tensor.ClearField("raw_data")
    return tensors


def _model(out: Writer, tensors: list[TensorProto], opset: int) -> ModelProto:
    element = helper.np_dtype_to_tensor_dtype(out.dtype)
    inputs, outputs = (
        [helper.make_tensor_value_info(name, element, ("batch", *shapes[name])) for name in shapes]
        for shapes in (out.graph.input_shapes, out.graph.output_shapes)
    )
    nodes = [_node(node) for node in out.nodes]
    opsets = [helper.make_opsetid("", opset)]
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
