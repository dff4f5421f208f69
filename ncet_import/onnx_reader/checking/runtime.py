"""Running a model in onnxruntime."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from ncet_dsl.errors import FormatError
from ncet_import.onnx_reader.model.tensors import FLOAT32, FLOAT64
from ncet_import.onnx_reader.nodes.values import Value

# Older runtimes refuse newer IR versions, though these add nothing that a plain model uses.
IR_VERSION = 9
_FATAL_ONLY = 4
_NO_KERNEL = re.compile(r"Could not find an implementation for (\w+)\(")
_NOT_SUPPORTED = re.compile("NOT_IMPLEMENTED|official support|is under development|layout_ == 0")
_WITH_FLOAT32_CONSTANTS = ("Gelu", "HardSwish")


class Runtime:
    """onnxruntime, or the `onnx` package's evaluator for the types and opsets that it lacks.

    Attributes:
        has_float32_nodes: Whether some float64 nodes run in float32, for want of a kernel.
    """

    def __init__(self, model: onnx.ModelProto, values: Mapping[str, Value]) -> None:
        self.has_float32_nodes = False
        given = {entry.name: values[entry.name] for entry in model.graph.input}
        self._weights = {name: x.array for name, x in given.items() if not x.is_variable}
        self._session = self._in_onnxruntime(model, values) or _reference(model)

    def __call__(self, feeds: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        return _run(self._session, {**self._weights, **feeds})

    def _in_onnxruntime(self, model: onnx.ModelProto, values: Mapping[str, Value]) -> Any:
        ends = (*model.graph.input, *model.graph.output)
        if any(end.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 for end in ends):
            return None
        narrowed = {
            node.op_type
            for node in model.graph.node
            if node.op_type in _WITH_FLOAT32_CONSTANTS and values[node.output[0]].element == FLOAT64
        }
        while True:
            try:
                session = _session(
                    _with_float32_nodes(model, narrowed, values) if narrowed else model
                )
            except Exception as error:  # onnxruntime's errors share no base
                missing = _NO_KERNEL.search(str(error))
                if missing and missing[1] not in narrowed:
                    narrowed.add(missing[1])
                    continue
                if _NOT_SUPPORTED.search(str(error)):
                    return None
                raise FormatError(f"onnxruntime refuses the model: {error}") from None
            self.has_float32_nodes = bool(narrowed)
            return session


def by_specification(
    model: onnx.ModelProto, feeds: Mapping[str, NDArray[Any]]
) -> list[NDArray[Any]]:
    """The outputs according to the `onnx` package's reference evaluator."""
    return _run(_reference(model), feeds)


def _run(session: Any, feeds: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(array) for array in session.run(None, feeds)]
    except Exception as error:  # onnxruntime's errors share no base
        raise FormatError(f"the model does not run, so cannot be checked: {error}") from None


def _session(model: onnx.ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    content = model.SerializeToString()
    return onnxruntime.InferenceSession(
        content, options, ["CPUExecutionProvider"], enable_fallback=False
    )


def _with_float32_nodes(
    model: onnx.ModelProto, op_types: set[str], values: Mapping[str, Value]
) -> onnx.ModelProto:
    """A copy in which these operators compute in float32."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    doubles = {name for name, value in values.items() if value.element == FLOAT64}
    casts: list[onnx.NodeProto] = []
    for node in copy.graph.node:
        if node.op_type not in op_types:
            continue
        for place, name in enumerate(node.input):
            if name in doubles:
                node.input[place] = single = f"{name} in float32 {len(casts)}"
                casts.append(onnx.helper.make_node("Cast", [name], [single], to=FLOAT32))
        for place, name in enumerate(node.output):
            if name in doubles:
                node.output[place] = single = f"{name} in float32"
                casts.append(onnx.helper.make_node("Cast", [single], [name], to=FLOAT64))
    copy.graph.node.extend(casts)  # onnxruntime sorts the nodes
    return copy


def _reference(model: onnx.ModelProto) -> Any:
    from onnx.reference import ReferenceEvaluator

    try:
        return ReferenceEvaluator(model)
    except Exception as error:
        raise FormatError(f"no runtime takes the model, so it cannot be checked: {error}") from None
