"""Elementwise arithmetic and piecewise-linear activations."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

import ncet_dsl as nd
from ncet_dsl.dsl.functions.steps import trunc
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.ops.piecewise import PReLU
from ncet_dsl.shapes.rules import broadcast
from ncet_import.onnx_reader.model.limits import check_size
from ncet_import.onnx_reader.model.tensors import FLOAT64, INTEGERS
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.registry import converts
from ncet_import.onnx_reader.nodes.values import Value

# The largest float32 is how "no limit" is written; as a kink it would ruin a MILP.
_NO_LIMIT = float(np.finfo(np.float32).max)
_COMBINED = {
    "Add": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "Sum": "add",
    "Mean": "add",
    "Max": "maximum",
    "Min": "minimum",
}


def aligned(values: Sequence[Value]) -> list[Ref]:
    """Operands to broadcast, of which no constant brings back a batch axis."""
    if not any(value.is_variable for value in values):
        return [value.ref for value in values]
    rank = max(value.ref.ndim for value in values if value.is_variable)
    return [
        value.squeezed(rank) if not value.is_variable and value.ref.ndim > rank else value.ref
        for value in values
    ]


def broadcasted(call: Call, function: Callable[..., Ref], values: Sequence[Value]) -> Value:
    """`function` of operands that broadcast."""
    shape = broadcast(*(value.shape for value in values))
    check_size(shape, "the result")
    return call.result(function(*aligned(values)), len(shape))


@converts(*_COMBINED)
def combine(call: Call) -> Value:
    pairwise = getattr(nd, _COMBINED[call.op_type])

    def function(*refs: Ref) -> Ref:
        total: Ref = reduce(pairwise, refs)
        if call.op_type == "Div" and call.x.element in INTEGERS:
            return trunc(total)
        return total / len(refs) if call.op_type == "Mean" else total

    return broadcasted(call, function, call.operands)


@converts("Relu", "Abs", "Neg")
def unary(call: Call) -> Any:
    return getattr(nd, call.op_type.lower())(call.x.ref)


def in_float32(number: float) -> float:
    """A default of a float attribute, which ONNX holds in single precision."""
    return float(np.float32(number))


@converts("LeakyRelu")
def leaky_relu(call: Call) -> Ref:
    return nd.leaky_relu(call.x.ref, call.attribute("alpha", in_float32(0.01)))


@converts("PRelu")
def prelu(call: Call) -> Value:
    return broadcasted(call, partial(nd.apply, PReLU()), call.operands)


@converts("HardSigmoid")
def hard_sigmoid(call: Call) -> Ref:
    alpha, beta = call.attribute("alpha", in_float32(0.2)), call.attribute("beta", 0.5)
    return nd.clamp(call.x.ref * alpha + beta, 0.0, 1.0)


@converts("Clip")
def clip(call: Call) -> Ref:
    result = call.x.ref
    limits = [call.optional(1), call.optional(2)]
    if any(limit is not None and limit.is_variable for limit in limits):
        for function, limit in zip((nd.maximum, nd.minimum), limits, strict=True):
            result = result if limit is None else function(result, limit.reshaped(()))
        return result
    lower = np.asarray(call.setting("min", 1, -np.inf)).item()
    upper = np.asarray(call.setting("max", 2, np.inf)).item()
    largest = float(np.finfo(np.float64).max) if call.x.element == FLOAT64 else _NO_LIMIT
    lower, upper = None if lower <= -largest else lower, None if upper >= largest else upper
    return result if lower is None and upper is None else nd.clamp(result, lower, upper)


@converts("Shrink")
def shrink(call: Call) -> Ref:
    threshold, bias = call.attribute("lambd", 0.5), call.attribute("bias", 0.0)
    x = call.x.ref
    if bias == threshold >= 0:
        return x - nd.clamp(x, -threshold, threshold)
    return nd.where(x < -threshold, x + bias, nd.where(x > threshold, x - bias, 0.0))
