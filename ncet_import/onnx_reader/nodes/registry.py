"""The tables of what converts each operator, and their use."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import onnx

from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import UnsupportedOperatorError
from ncet_import.onnx_reader.model.limits import check_size
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.refusals import missing_converter
from ncet_import.onnx_reader.nodes.values import Value

Result: TypeAlias = Value | Ref | Sequence[Value | Ref]
"""The outputs of a node. A bare `Ref` has the rank and element type of the first operand."""
Converter = TypeVar("Converter", bound=Callable[[Call], Result])
Pattern = TypeVar("Pattern", bound=Callable[[Call], Value | None])

CONVERTERS: dict[str, Callable[[Call], Result]] = {}
PATTERNS: dict[str, list[Callable[[Call], Value | None]]] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    """Register the converter of these operators."""

    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


def ends_pattern(*op_types: str) -> Callable[[Pattern], Pattern]:
    """Register a function that converts several nodes as one, or gives None."""

    def register(pattern: Pattern) -> Pattern:
        for op_type in op_types:
            PATTERNS.setdefault(op_type, []).append(pattern)
        return pattern

    return register


def convert(call: Call) -> list[Value]:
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


def convert_as(
    call: Call, op_type: str, inputs: Sequence[Value | None], **attributes: Any
) -> Value:
    """The result of a standard operator on `inputs`, as one part of the work of `call`."""
    node = onnx.helper.make_node(op_type, [], call.node.output[:1], **attributes)
    return convert(replace(call, node=node, inputs=inputs, read=set(), is_replaced=False))[0]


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
