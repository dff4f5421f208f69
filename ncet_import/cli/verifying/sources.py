"""Loading a network as a query needs it, together with the runtime that it came from."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

import ncet_dsl as nd
import ncet_import as ni
from ncet_import.cli.networks import network_format, read_network
from ncet_import.cli.verifying.runtimes import ArchiveRuntime, OnnxRuntime, Runtime, TorchRuntime

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class Needs:
    """What a VNN-LIB 2 query declares of a network: its inputs' shapes, and hidden values."""

    shapes: tuple[tuple[int, ...], ...] = ()
    hidden: tuple[str, ...] = ()


@dataclass(frozen=True)
class Source:
    """A loaded network.

    Attributes:
        initializers: The values of those declared inputs that the file stores, by position.
    """

    runtime: Runtime
    initializers: Mapping[int, NDArray[Any]] = field(default_factory=dict)


def read_source(path: Path, needs: Needs, options: Namespace) -> Source:
    """The network in a file."""
    kind = network_format(path, options)
    if kind == "onnx":
        return _onnx_source(path, needs, options)
    if kind == "torch" and needs.hidden:
        raise nd.FormatError(f"{path}: declare-hidden names ONNX values, so export it as .onnx")
    graph = read_network(path, options)
    return Source(
        TorchRuntime(graph, path.read_bytes()) if kind == "torch" else ArchiveRuntime(graph)
    )


def _onnx_source(path: Path, needs: Needs, options: Namespace) -> Source:
    import onnx

    from ncet_import.onnx_reader.checking.runtime import IR_VERSION
    from ncet_import.onnx_reader.model.files import read_model
    from ncet_import.onnx_reader.model.inputs import read_inputs
    from ncet_import.onnx_reader.model.simplification import simplified

    model = read_model(path)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    inputs = list(model.graph.input)
    if len(inputs) != len(needs.shapes):  # a query may leave out the inputs with an initializer
        inputs = [value for value in inputs if value.name not in stored]
    axis, shapes = _open_sizes(inputs, needs, options)
    own = options.outputs or [output.name for output in model.graph.output]
    extra = [name for name in needs.hidden if name not in own]
    outputs = [*own, *extra] if extra or options.outputs else None
    graph = ni.from_onnx(path, batch_axis=axis, input_shapes=shapes, outputs=outputs)
    initializers = {
        position: onnx.numpy_helper.to_array(stored[value.name])
        for position, value in enumerate(inputs)
        if value.name in stored
    }
    model = simplified(model, outputs)  # the same arithmetic, with the outputs that the graph has
    model.ir_version = min(model.ir_version, IR_VERSION)
    entries = read_inputs(model.graph, axis, shapes).entries
    fed = [value for value in model.graph.input if value.name in (*graph.input_names, *stored)]
    model.graph.ClearField("input")
    model.graph.input.extend(fed)
    return Source(OnnxRuntime(graph, model.SerializeToString(), entries), initializers)


def _open_sizes(
    inputs: list["onnx.ValueInfoProto"], needs: Needs, options: Namespace
) -> tuple[Any, dict[str, Any]]:
    """The batch axis and the inputs' shapes. The query fills in sizes that the file leaves open."""
    filled: dict[str, tuple[int, ...]] = {}
    only_batch_is_open = True
    for value, shape in zip(inputs, needs.shapes, strict=False):
        is_open = [dim.dim_value <= 0 for dim in value.type.tensor_type.shape.dim]
        if any(is_open) and len(is_open) == len(shape):
            filled[value.name] = shape
            only_batch_is_open &= shape[0] == 1 and not any(is_open[1:])
    if only_batch_is_open or options.input_shape or options.batch_axis not in ("auto", None):
        return options.batch_axis, dict(options.input_shape)
    return None, filled
