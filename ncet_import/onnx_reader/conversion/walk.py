"""The walk over a model's nodes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import onnx

from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.functions.layout import reshaped
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError, NCETError, UnsupportedOperatorError
from ncet_dsl.source import SourceLine
from ncet_import.onnx_reader.conversion.continuity import carries_jumps, continuous
from ncet_import.onnx_reader.converters import (  # noqa: F401  (they fill the tables)
    arithmetic,
    attention,
    constants,
    indexing,
    normalization,
    products,
    recurrent,
    reductions,
    resize,
    selection,
    shapes,
    smooth,
    windows,
)
from ncet_import.onnx_reader.model.files import all_nodes
from ncet_import.onnx_reader.model.inputs import ModelInputs
from ncet_import.onnx_reader.model.limits import MAX_COMPUTED_ELEMENTS, check_size
from ncet_import.onnx_reader.model.simplification import names_used, opset_of
from ncet_import.onnx_reader.model.tensors import PRECISIONS, decoded
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.folding import FOLDABLE, folded, inferred
from ncet_import.onnx_reader.nodes.refusals import missing_converter, node_label
from ncet_import.onnx_reader.nodes.registry import CONVERTERS, PATTERNS, Result
from ncet_import.onnx_reader.nodes.values import BlockedError, Value, literal, value_of

_VARIADIC = ("Concat", "Einsum", "Max", "Mean", "Min", "Sum")
# What NumPy and the onnx package raise on a node whose operands or attributes make no sense.
_MALFORMED = (
    ArithmeticError,
    AssertionError,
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
        self._statistics = {
            name
            for node in all_nodes(model.graph.node)
            if node.op_type == "BatchNormalization"
            for name in node.input[3:]
        }
        with self.builder.at(self.source, scope=""):
            self._declare_inputs()
        self._convert_graph(model.graph)

    def named(self, name: str) -> Value:
        """The value of this name."""
        if name not in self.values:
            raise FormatError(f"the model is damaged: nothing defines the value {name!r}")
        return self.values[name]

    def _declare_inputs(self) -> None:
        for entry in self.model_inputs.entries:
            ref = self.builder.input(entry.name, entry.sample_shape)
            if entry.axis:
                ref = reshaped(ref, entry.shape)
            self.values[entry.name] = value_of(ref, len(entry.shape), entry.element)

    def _convert_graph(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self.values[tensor.name] = self._initializer(tensor)
        for node in graph.node:
            inputs = [self.named(name) if name else None for name in node.input]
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
                outputs = self._outputs(call)
            for name, value in zip(node.output, outputs, strict=False):
                self.values[name] = replace(value, origin=call)
                self._count(value)

    def _initializer(self, tensor: onnx.TensorProto) -> Value:
        array, name = decoded(tensor), tensor.name
        if tensor.data_type not in PRECISIONS or not array.ndim or not array.size:
            return literal(self.builder, array)
        trainable, builder = name not in self._statistics, self.builder

        @cache
        def make() -> Ref:
            with builder.at(self.source, scope=""):
                return builder.param(name, array.shape, array.astype(float), trainable=trainable)

        return Value(array.shape, tensor.data_type, make, array, is_weight=True, parameter=name)

    def _count(self, value: Value) -> None:
        self._elements += value.size
        if self._elements > MAX_COMPUTED_ELEMENTS:
            raise FormatError(
                f"the model computes more than the limit of {MAX_COMPUTED_ELEMENTS:,} elements "
                "for one sample"
            )

    def _outputs(self, call: Call) -> Sequence[Value]:
        try:
            return self._converted(call)
        except NCETError as error:
            call.problem = error
        except _MALFORMED as error:
            reason = str(error).strip().partition("\n")[0]
            call.problem = FormatError(f"the node is not valid ONNX: {reason:.300}")
        return self._placeholders(call)

    def _converted(self, call: Call) -> Sequence[Value]:
        op_type, operands = call.op_type, call.operands
        if op_type not in CONVERTERS and op_type not in FOLDABLE and op_type != "If":
            raise missing_converter(op_type)
        if not all(value.element for value in operands):
            varies = any(value.is_variable for value in operands)
            unknown = varies and op_type not in CONVERTERS and op_type != "If"
            raise missing_converter(op_type) if unknown else BlockedError
        if op_type == "If":
            return self._branch(call)
        call.node.domain = ""
        onnx.checker.check_node(call.node, self._checker)
        if op_type in _VARIADIC and len(operands) < len(call.inputs):
            raise FormatError("an operand has no name")  # on which onnxruntime would crash
        if op_type in FOLDABLE and not any(value.is_variable for value in operands):
            return self._constant_outputs(call)
        outputs = _applied(call)
        if carries_jumps(call):
            return [continuous(call, outputs[0], self.values.values())]
        return outputs

    def _constant_outputs(self, call: Call) -> Sequence[Value]:
        """Keep the link to the parameters if there is one and a converter allows it."""
        if any(value.is_weight for value in call.operands):
            with suppress(NCETError):
                return _applied(call)
        call.freeze(*call.operands)
        return [literal(self.builder, array) for array in folded(call)]

    def _branch(self, call: Call) -> Sequence[Value]:
        if call.x.is_variable:
            raise missing_converter("If")
        graph = call.attribute("then_branch" if call.x.array.item() else "else_branch")
        if not isinstance(graph, onnx.GraphProto) or len(graph.output) != len(call.node.output):
            raise FormatError("its branch is missing, or has another number of outputs")
        self._convert_graph(graph)
        outputs = [self.named(output.name) for output in graph.output]
        call.replace([call.x, *outputs])
        return outputs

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


def _applied(call: Call) -> list[Value]:
    """The outputs by the first pattern that matches, or else by the operator's converter."""
    for pattern in PATTERNS.get(call.op_type, ()):
        if (value := pattern(call)) is not None:
            return [value]
    if call.op_type not in CONVERTERS:
        raise missing_converter(call.op_type)
    outputs = _as_values(call, CONVERTERS[call.op_type](call))
    if unread := sorted({attribute.name for attribute in call.node.attribute} - call.read):
        raise UnsupportedOperatorError(f"the attributes {unread} are not implemented.")
    for value in outputs:
        check_size(value.shape, "the result")
    absent = range(len(outputs), len(call.node.output))
    return outputs + [_absent_output(call, position) for position in absent]


def _as_values(call: Call, result: Result) -> list[Value]:
    parts = [result] if isinstance(result, Value | Ref) else result
    return [part if isinstance(part, Value) else call.result(part, call.x.rank) for part in parts]


def _absent_output(call: Call, position: int) -> Value:
    if call.uses_output(position):
        raise UnsupportedOperatorError(
            f"only its values are implemented, not its output {call.node.output[position]!r}. "
            "Export the model without using that."
        )
    return Value()


def _scope(node: onnx.NodeProto) -> str:
    """The module path that exporters write into a node's name, as in `/body/fc/Gemm`."""
    return ".".join(filter(None, node.name.split("/")[:-1]))
