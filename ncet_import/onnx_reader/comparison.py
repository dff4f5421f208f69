"""The self-check: the model in onnxruntime, as a function of a batch of samples."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ncet_dsl.arrays import Array
from ncet_dsl.errors import FormatError, GraphCaptureError
from ncet_dsl.ir.graph import Graph
from ncet_import.onnx_reader.conversion import Conversion
from ncet_import.onnx_reader.interface import Port
from ncet_import.onnx_reader.mixing import first_mixed
from ncet_import.onnx_reader.offenders import label
from ncet_import.onnx_reader.runtime import Runtime
from ncet_import.onnx_reader.structure import names_used
from ncet_import.onnx_reader.values import Value, dtype_of
from ncet_import.selfcheck import self_check

# Older runtimes refuse newer IR versions, though these add nothing that a plain model uses.
_IR_VERSION = 9
# Common operators with large results, which cannot bring two samples together.
_WITHIN_SAMPLES = frozenset({"BatchNormalization", "Flatten", "Relu", "Reshape", "Transpose"})


def check_against_runtime(graph: Graph, model: onnx.ModelProto, conversion: Conversion) -> None:
    """Refuse `graph` unless it equals `model`, which this changes."""
    _strip(model, conversion.interface.ports)
    fixed = conversion.interface.fixed_batch
    source = _Source(model, conversion, graph.output_names)

    def trace(inputs: dict[str, Array]) -> dict[str, Array]:
        written = [name for node in model.graph.node for name in node.output]
        names = [name for name in written if name in graph and graph.depends_on_input(name)]
        return _Source(model, conversion, names)(inputs) if names else {}

    batches = (2, 3) if fixed is None else (max(fixed, 2),)
    narrowed = source.runtime.is_narrowed and graph.source_dtype == "float64"
    self_check(
        graph, source, batches=batches, trace=trace, precision="float32" if narrowed else None
    )
    if not source.one_at_a_time:
        _refuse_mixing(model, conversion, batches[0])


def _refuse_mixing(model: onnx.ModelProto, conversion: Conversion, batch: int) -> None:
    """The self-check misses a mixture that reaches the outputs faintly, or only far out."""
    values = conversion.values
    nodes = {
        name: node
        for node in model.graph.node
        for name in node.output
        if name in values and values[name].is_variable and values[name].is_real
        if node.op_type not in _WITHIN_SAMPLES
    }
    if not nodes:
        return
    runtime = _Source(model, conversion, list(nodes)).runtime
    if (position := first_mixed(runtime, conversion.interface.ports, batch)) is not None:
        raise GraphCaptureError(
            f"{label(list(nodes.values())[position])} combines different samples of the batch, so "
            "its result is not a function of one sample. Replace batch statistics by stored ones, "
            "or say where the batch is with batch_axis."
        )


def _strip(model: onnx.ModelProto, ports: Sequence[Port]) -> None:
    """Remove the declared shapes, which are often stale, and what no node reads."""
    graph = model.graph
    model.ir_version = _IR_VERSION
    read = names_used(graph)
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in read:
            del graph.initializer[position]
    graph.ClearField("value_info")
    graph.ClearField("input")
    graph.input.extend(onnx.helper.make_tensor_value_info(p.name, p.element, None) for p in ports)


class _Source:
    """Maps inputs with a leading batch axis to the named values with one."""

    def __init__(
        self, model: onnx.ModelProto, conversion: Conversion, names: Sequence[str]
    ) -> None:
        self._ports = conversion.interface.ports
        self.one_at_a_time = conversion.interface.fixed_batch == 1
        self._batch_is_open = conversion.interface.fixed_batch is None
        self._values = {name: conversion.values[name] for name in names}
        model.graph.ClearField("output")
        model.graph.output.extend(
            onnx.helper.make_tensor_value_info(name, value.element, None)
            for name, value in self._values.items()
        )
        self.runtime = Runtime(model, conversion.values)

    def __call__(self, inputs: dict[str, Array]) -> dict[str, Array]:
        count = len(inputs[self._ports[0].name])
        if not self.one_at_a_time:
            try:
                return self._together(inputs, count)
            except FormatError:
                if not self._batch_is_open:
                    raise
                self.one_at_a_time = True  # it declares any batch size, but runs on one only
        samples = [{name: x[row : row + 1] for name, x in inputs.items()} for row in range(count)]
        runs = [self._run(sample, 0) for sample in samples]
        return {name: np.concatenate([run[name] for run in runs]) for name in self._values}

    def _together(self, inputs: dict[str, Array], count: int) -> dict[str, Array]:
        if all(port.axis is not None for port in self._ports):
            return self._run(inputs, 0)
        # A batch shares the inputs that have no batch axis, so each sample needs its own run.
        runs = [self._run(inputs, row) for row in range(count)]
        return {
            name: np.concatenate([run[name][row : row + 1] for row, run in enumerate(runs)])
            for name in self._values
        }

    def _run(self, inputs: Mapping[str, Array], shared_row: int) -> dict[str, Array]:
        feeds = {}
        for port in self._ports:
            x = inputs[port.name]
            x = x[shared_row] if port.axis is None else np.moveaxis(x, 0, port.axis)
            feeds[port.name] = np.array(x, dtype_of(port.element), order="C")
        arrays = self.runtime(feeds)
        count = len(inputs[self._ports[0].name])
        return {
            name: _batch_first(array.astype(np.float64), value, count)
            for (name, value), array in zip(self._values.items(), arrays, strict=True)
        }


def _batch_first(array: NDArray[Any], value: Value, count: int) -> Array:
    """Move the batch to the front from the axis that has grown by it, if there is one."""
    shape = value.shape
    if array.shape == shape and (count == 1 or not value.is_variable):
        return np.broadcast_to(array, (count, *shape))
    for axis, size in enumerate(shape):
        if array.shape == (*shape[:axis], count * size, *shape[axis + 1 :]):
            return np.moveaxis(array.reshape(*shape[:axis], count, *shape[axis:]), axis, 0)
    return array
