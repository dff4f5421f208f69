"""The self-check: the model in onnxruntime, as a function of a batch of samples."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ncet_dsl.arrays import Array
from ncet_dsl.errors import FormatError, GraphCaptureError
from ncet_dsl.ir.graph import Graph
from ncet_import.onnx_reader.checking.runtime import IR_VERSION, Runtime
from ncet_import.onnx_reader.checking.sample_mixing import first_mixed, trial_batch
from ncet_import.onnx_reader.conversion.walk import Conversion
from ncet_import.onnx_reader.model.inputs import ModelInput
from ncet_import.onnx_reader.model.simplification import names_used
from ncet_import.onnx_reader.model.tensors import FLOAT32, FLOAT64, PRECISIONS, dtype_of
from ncet_import.onnx_reader.nodes.refusals import node_label
from ncet_import.onnx_reader.nodes.values import Value
from ncet_import.selfcheck import self_check

_LARGE_WEIGHT = 2**16
# Common operators with large results, which cannot bring two samples together.
_WITHIN_SAMPLES = frozenset({"BatchNormalization", "Flatten", "Relu", "Reshape", "Transpose"})


def check_against_runtime(graph: Graph, model: onnx.ModelProto, conversion: Conversion) -> None:
    """Refuse `graph` unless it equals `model`, which this changes."""
    _strip(model, conversion.model_inputs.entries)
    fixed = conversion.model_inputs.fixed_batch
    source = _BatchedModel(model, conversion, graph.output_names)

    def trace(inputs: dict[str, Array]) -> dict[str, Array]:
        written = [name for node in model.graph.node for name in node.output]
        names = [name for name in written if name in graph and graph.depends_on_input(name)]
        return _BatchedModel(model, conversion, names)(inputs) if names else {}

    batches = (2, 3) if fixed is None else (max(fixed, 2),)
    narrowed = source.runtime.has_float32_nodes and graph.source_dtype == "float64"
    self_check(
        graph, source, batches=batches, trace=trace, precision="float32" if narrowed else None
    )
    if not source.one_at_a_time:
        _refuse_mixing(model, conversion, batches[0])
        _refuse_batch_size(model, conversion, batches[0])


def _refuse_batch_size(model: onnx.ModelProto, conversion: Conversion, batch: int) -> None:
    """A number that is computed from a shape became a constant, for a batch of one."""
    from_shapes: set[str] = set()
    used: list[str] = []
    for node in model.graph.node:
        operands = {name: conversion.values[name] for name in node.input if name}
        if node.op_type in ("Shape", "Size"):
            from_shapes.update(node.output)
        elif any(conversion.values[name].is_variable for name in node.output if name):
            used += [k for k, x in operands.items() if k in from_shapes and x.element in PRECISIONS]
        elif from_shapes.intersection(operands):
            from_shapes.update(node.output)
    if not (used := list(dict.fromkeys(used))):
        return
    feeds = trial_batch(conversion.model_inputs.entries, batch)
    for name, theirs in zip(
        used, _BatchedModel(model, conversion, used).runtime(feeds), strict=True
    ):
        ours = conversion.values[name].array
        if ours.size and not np.allclose(_extremes(theirs), _extremes(ours), rtol=1e-2, atol=0):
            raise GraphCaptureError(
                f"the value {name!r} is computed from the size of the batch, so the model is not "
                "a function of one sample. Make it a constant."
            )


def _extremes(array: NDArray[Any]) -> list[float]:
    return [float(array.min()), float(array.max())]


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
    runtime = _BatchedModel(model, conversion, list(nodes)).runtime
    if (position := first_mixed(runtime, conversion.model_inputs.entries, batch)) is not None:
        raise GraphCaptureError(
            f"{node_label(list(nodes.values())[position])} combines different samples of the "
            "batch, so its result is not a function of one sample. Replace batch statistics by "
            "stored ones, or say where the batch is with batch_axis."
        )


def _strip(model: onnx.ModelProto, model_inputs: Sequence[ModelInput]) -> None:
    """Remove the declared shapes, which are often stale, and what no node reads.

    Large weights become inputs, which the runtime reads in place. It would copy stored ones thrice.
    """
    graph = model.graph
    model.ir_version = IR_VERSION
    read, elements = names_used(graph), {entry.name: entry.element for entry in model_inputs}
    for position, tensor in reversed(list(enumerate(graph.initializer))):
        is_large = tensor.data_type in (FLOAT32, FLOAT64) and prod(tensor.dims) >= _LARGE_WEIGHT
        if is_large and tensor.name in read:
            elements[tensor.name] = tensor.data_type
        if is_large or tensor.name not in read:
            del graph.initializer[position]
    graph.ClearField("value_info")
    graph.ClearField("input")
    graph.input.extend(
        onnx.helper.make_tensor_value_info(name, element, None)
        for name, element in elements.items()
    )


class _BatchedModel:
    """Maps inputs with a leading batch axis to the named values with one."""

    def __init__(
        self, model: onnx.ModelProto, conversion: Conversion, names: Sequence[str]
    ) -> None:
        self._inputs = conversion.model_inputs.entries
        self.one_at_a_time = conversion.model_inputs.fixed_batch == 1
        self._batch_is_open = conversion.model_inputs.fixed_batch is None
        self._values = {name: conversion.values[name] for name in names}
        model.graph.ClearField("output")
        model.graph.output.extend(
            onnx.helper.make_tensor_value_info(name, value.element, None)
            for name, value in self._values.items()
        )
        self.runtime = Runtime(model, conversion.values)

    def __call__(self, inputs: dict[str, Array]) -> dict[str, Array]:
        count = len(inputs[self._inputs[0].name])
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
        if all(entry.axis is not None for entry in self._inputs):
            return self._run(inputs, 0)
        # A batch shares the inputs that have no batch axis, so each sample needs its own run.
        runs = [self._run(inputs, row) for row in range(count)]
        return {
            name: np.concatenate([run[name][row : row + 1] for row, run in enumerate(runs)])
            for name in self._values
        }

    def _run(self, inputs: Mapping[str, Array], shared_row: int) -> dict[str, Array]:
        feeds = {}
        for entry in self._inputs:
            x = inputs[entry.name]
            x = x[shared_row] if entry.axis is None else np.moveaxis(x, 0, entry.axis)
            feeds[entry.name] = np.array(x, dtype_of(entry.element), order="C")
        arrays = self.runtime(feeds)
        count = len(inputs[self._inputs[0].name])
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
