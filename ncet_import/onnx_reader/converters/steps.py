"""Operators that jump: comparisons, signs, rounding and remainders."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ncet_dsl as nd
from ncet_dsl.dsl.functions.steps import compare, equal, remainder
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import UnsupportedOperatorError
from ncet_dsl.shapes.rules import broadcast
from ncet_import.onnx_reader.converters.arithmetic import broadcasted
from ncet_import.onnx_reader.converters.smooth import both_orders
from ncet_import.onnx_reader.model.limits import check_size
from ncet_import.onnx_reader.model.tensors import BOOL
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.registry import converts, ends_pattern
from ncet_import.onnx_reader.nodes.values import Value, literal, value_of

# Truth values are held as the numbers 0 and 1.
_CONDITIONS: dict[str, Callable[..., Ref]] = {
    "Greater": partial(compare, "gt"),
    "GreaterOrEqual": partial(compare, "ge"),
    "Less": partial(compare, "lt"),
    "LessOrEqual": partial(compare, "le"),
    "Equal": equal,
    "Not": lambda a: 1 - a,
    "And": nd.minimum,
    "Or": nd.maximum,
    "Xor": lambda a, b: nd.abs(a - b),
}


def require_variable(call: Call) -> None:
    """Leave a step of constants to be folded, in the file's own precision."""
    if not any(value.is_variable for value in call.operands):
        raise UnsupportedOperatorError("a step of constants is folded")


@converts(*_CONDITIONS)
def condition(call: Call) -> Value:
    require_variable(call)
    result = broadcasted(call, _CONDITIONS[call.op_type], call.operands)
    return value_of(result.ref, result.rank, BOOL)


@ends_pattern("And")
def never(call: Call) -> Value | None:
    """A condition that includes a false one, as a test for infinity is."""
    if not any(value.scalar() == 0 for value in call.operands):
        return None
    shape = broadcast(*(value.shape for value in call.operands))
    check_size(shape, "the result")
    call.replace([value for value in call.operands if not value.is_variable])
    call.freeze(*call.operands)
    return literal(call.builder, np.zeros(shape, bool))


@converts("Sign", "Floor", "Ceil", "Round")
def rounding(call: Call) -> Any:
    require_variable(call)
    return getattr(nd, call.op_type.lower())(call.x.ref)


@ends_pattern("Sign")
def sign_without_zero(call: Call) -> Value | None:
    """`sign(sign(x) + 0.1)`, with which binarised networks send zero to one side, as one step."""
    for inner, offset in both_orders(adder) if (adder := call.x.made_by("Add")) else ():
        sign, number = inner.made_by("Sign"), offset.scalar()
        if sign and inner.is_variable and inner.shape == call.x.shape and 0 < abs(number or 0) < 1:
            call.replace([sign.x])
            call.freeze(offset)
            is_positive = compare("ge" if (number or 0) > 0 else "gt", sign.x.ref, 0.0)
            return call.result(2 * is_positive - 1, inner.rank)
    return None


@converts("Mod")
def modulo(call: Call) -> Value:
    require_variable(call)
    function = partial(remainder, truncated=bool(call.attribute("fmod", 0)))
    return broadcasted(call, function, call.operands)


@converts("ThresholdedRelu")
def thresholded_relu(call: Call) -> Ref:
    return nd.where(call.x.ref > call.attribute("alpha", 1.0), call.x.ref, 0.0)


@converts("ai.onnx.ml::Binarizer")
def binarizer(call: Call) -> Ref:
    return compare("gt", call.x.ref, call.attribute("threshold", 0.0))
