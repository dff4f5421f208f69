"""The walk over a model's nodes."""

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import TypeAlias

import numpy as np
import onnx

from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.functions.layout import reshaped
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError, NCETError
from ncet_dsl.source import SourceLine
from ncet_import.onnx_reader.conversion.continuity import carries_jumps, continuous
from ncet_import.onnx_reader.conversion.control_flow import CONTROL_FLOW, Body
from ncet_import.onnx_reader.converters import (  # noqa: F401  (they fill the tables)
    arithmetic,
    attention,
    classical,
    constants,
    fused,
    indexing,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    selection,
    shapes,
    smooth,
    steps,
    windows,
)
from ncet_import.onnx_reader.converters.casts import check_integer_arithmetic
from ncet_import.onnx_reader.model.files import all_nodes
from ncet_import.onnx_reader.model.inputs import ModelInputs
from ncet_import.onnx_reader.model.limits import MAX_COMPUTED_ELEMENTS, MAX_NODES
from ncet_import.onnx_reader.model.simplification import STANDARD_DOMAINS, names_used, opset_of
from ncet_import.onnx_reader.model.tensors import PRECISIONS, decoded
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.folding import FOLDABLE, folded, inferred
from ncet_import.onnx_reader.nodes.refusals import missing_converter, node_label
from ncet_import.onnx_reader.nodes.registry import CONVERTERS, convert
from ncet_import.onnx_reader.nodes.values import BlockedError, Value, literal, value_of

Names: TypeAlias = MutableMapping[str, Value]

_VARIADIC = ("Concat", "Einsum", "Max", "Mean", "Min", "Sum")
# What NumPy and the onnx package raise on a node whose operands or attributes make no sense.
_MALFORMED = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    onnx.shape_inference.InferenceError,
)


class Conversion:
    """Converts every node that it can. One that it cannot keeps its `problem`, and a placeholder
    takes the place of its result, so that the failures after it are found too.
    """

    def __init__(self, model: onnx.ModelProto, model_inputs: ModelInputs, file: str) -> None:
        self.builder = Builder()
        self.model_inputs = model_inputs
        self.values: dict[str, Value] = {}
        self.calls: list[Call] = []
        self.source = SourceLine(file)
        self._opset = opset_of(model)
        self._used = names_used(model.graph)
        self._elements = 0
        self._checker = onnx.checker.C.CheckerContext()
        self._checker.ir_version = onnx.IR_VERSION
        self._checker.opset_imports = {"": self._opset}
        self._parameters: dict[str, Value] = {}
        self._statistics = {
            name
            for node in all_nodes(model.graph.node)
            if node.op_type == "BatchNormalization"
            for name in node.input[3:]
        }
        with self.builder.at(self.source, scope=""):
            self._declare_inputs()
        self.values |= self._initializers(model.graph)
        self._convert_nodes(model.graph, self.values, "")

    def named(self, name: str) -> Value:
        """The value of this name."""
        return _looked_up(self.values, name)

    def _declare_inputs(self) -> None:
        for entry in self.model_inputs.entries:
            ref = self.builder.input(entry.name, entry.sample_shape)
            if entry.axis:
                ref = reshaped(ref, entry.shape)
            self.values[entry.name] = value_of(ref, len(entry.shape), entry.element)

    def _convert_nodes(self, graph: onnx.GraphProto, visible: Names, suffix: str) -> None:
        for node in graph.node:
            inputs = [_looked_up(visible, name) if name else None for name in node.input]
            call = Call(
                node,
                inputs,
                builder=self.builder,
                opset=self._opset,
                model_inputs=self.model_inputs,
                used=self._used,
            )
            self.calls.append(call)
            with self.builder.at(replace(self.source, text=node_label(node)), scope=_scope(node)):
                outputs = self._outputs(call, visible, suffix)
            for name, value in zip(node.output, outputs, strict=False):
                visible[name] = replace(value, origin=call)
                self.values.setdefault(name + suffix, visible[name])
                self._count(value)

    def _enter(self, outer: Names, outer_suffix: str, graph: onnx.GraphProto) -> Body:
        """A subgraph, whose own names hide those around it."""
        stored = self._initializers(graph)

        def body(inputs: Sequence[Value], suffix: str) -> list[Value]:
            given = dict(zip((value.name for value in graph.input), inputs, strict=True))
            visible = ChainMap(given, stored, outer)
            self._convert_nodes(graph, visible, outer_suffix + suffix)
            return [_looked_up(visible, output.name) for output in graph.output]

        return body

    def _initializers(self, graph: onnx.GraphProto) -> dict[str, Value]:
        return {tensor.name: self._initializer(tensor) for tensor in graph.initializer}

    def _initializer(self, tensor: onnx.TensorProto) -> Value:
        array, name = decoded(tensor), tensor.name
        if tensor.data_type not in PRECISIONS or not array.ndim or not array.size:
            return literal(self.builder, array)
        trainable, builder, source = name not in self._statistics, self.builder, self.source
        # Two subgraphs may give one name to different weights.
        while name in self._parameters and not np.array_equal(self._parameters[name].array, array):
            name += "'"

        @cache
        def make() -> Ref:
            with builder.at(source, scope=""):
                # NumPy does not count bfloat16 as a number. Others are widened as they are stored.
                real = array if array.dtype.kind in "biuf" else array.astype(float)
                return builder.param(name, array.shape, real, trainable=trainable)

        weight = Value(array.shape, tensor.data_type, make, array, is_weight=True, parameter=name)
        return self._parameters.setdefault(name, weight)

    def _count(self, value: Value) -> None:
        self._elements += value.size
        if len(self.calls) > MAX_NODES:
            raise FormatError(f"unrolled, the model is past the limit of {MAX_NODES:,} nodes")
        if self._elements > MAX_COMPUTED_ELEMENTS:
            raise FormatError(
                f"the model computes more than the limit of {MAX_COMPUTED_ELEMENTS:,} elements "
                "for one sample"
            )

    def _outputs(self, call: Call, visible: Names, suffix: str) -> Sequence[Value]:
        try:
            if call.op_type in CONTROL_FLOW:
                if not all(value.element for value in call.operands):
                    raise BlockedError
                return CONTROL_FLOW[call.op_type](call, partial(self._enter, visible, suffix))
            return self._converted(call)
        except NCETError as error:
            call.problem = error
        except _MALFORMED as error:
            reason = str(error).strip().partition("\n")[0]
            call.problem = FormatError(f"the node is not valid ONNX: {reason:.300}")
        return self._placeholders(call)

    def _converted(self, call: Call) -> Sequence[Value]:
        op_type, operands = call.op_type, call.operands
        if op_type not in CONVERTERS and op_type not in FOLDABLE:
            raise missing_converter(op_type)
        if not all(value.element for value in operands):
            varies = any(value.is_variable for value in operands)
            unknown = varies and op_type not in CONVERTERS
            raise missing_converter(op_type) if unknown else BlockedError
        # onnxruntime has a LayerNormalization of its own for the opsets that lack one.
        is_early = op_type == "LayerNormalization" and self._opset < 17
        if call.node.domain in STANDARD_DOMAINS and not is_early:
            call.node.domain = ""
            onnx.checker.check_node(call.node, self._checker)
        if op_type in _VARIADIC and len(operands) < len(call.inputs):
            raise FormatError("an operand has no name")  # on which onnxruntime would crash
        if op_type in FOLDABLE and not any(value.is_variable for value in operands):
            return self._constant_outputs(call)
        check_integer_arithmetic(call)
        outputs = convert(call)
        if carries_jumps(call):
            return [continuous(call, outputs[0], self.values.values())]
        return outputs

    def _constant_outputs(self, call: Call) -> Sequence[Value]:
        """Keep the link to the parameters if there is one and a converter allows it."""
        if any(value.is_weight for value in call.operands):
            with suppress(NCETError):
                return convert(call)
        call.freeze(*call.operands)
        return [literal(self.builder, array) for array in folded(call)]

    def _placeholders(self, call: Call) -> Sequence[Value]:
        values = [Value() for _ in call.node.output]
        if not isinstance(call.problem, FormatError) and all(v.element for v in call.operands):
            with suppress(NCETError, *_MALFORMED):
                values = inferred(call)
        return [self._placeholder(value, call.operands) for value in values]

    def _placeholder(self, value: Value, operands: Sequence[Value]) -> Value:
        if operands and not any(operand.is_variable for operand in operands):
            return Value()
        if value.element not in PRECISIONS or min(value.shape, default=1) < 1:
            return replace(value, is_variable=True)
        name = f"\0placeholder {len(self.calls)} {self._elements}"
        self._elements += 1
        return value_of(self.builder.input(name, value.shape), value.rank, value.element)


def _looked_up(visible: Names, name: str) -> Value:
    if name not in visible:
        raise FormatError(f"the model is damaged: nothing defines the value {name!r}")
    return visible[name]


def _scope(node: onnx.NodeProto) -> str:
    """The module path that exporters write into a node's name, as in `/body/fc/Gemm`."""
    return ".".join(filter(None, node.name.split("/")[:-1]))
