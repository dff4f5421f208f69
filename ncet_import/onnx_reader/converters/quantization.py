"""Quantised models. An integer tensor is held as real numbers that happen to be whole."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

import ncet_dsl as nd
from ncet_dsl.arrays import Array
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError, UnsupportedOperatorError
from ncet_import.onnx_reader.converters.casts import integer_range
from ncet_import.onnx_reader.converters.fused import attributes_of, window_attributes
from ncet_import.onnx_reader.converters.steps import require_variable
from ncet_import.onnx_reader.model.tensors import INTEGERS, PRECISIONS
from ncet_import.onnx_reader.nodes.call import Call, from_end
from ncet_import.onnx_reader.nodes.registry import convert_as, converts
from ncet_import.onnx_reader.nodes.values import OnnxNode, Value, literal, value_of

_DEQUANTIZE = ("DequantizeLinear", "com.microsoft::DequantizeLinear")
# They leave each element on the grid that it was on.
_KEEPING_GRID = (
    *("Flatten", "Gather", "Identity", "MaxPool", "Relu", "Reshape", "Slice", "Split"),
    *("Squeeze", "Transpose", "Unsqueeze"),
)
_POOL = ("auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides")
# onnxruntime's quantised operators, as their number of operands and the attributes handed on.
_WRAPPED = {
    "Add": (2, ()),
    "Mul": (2, ()),
    "Sigmoid": (1, ()),
    "LeakyRelu": (1, ("alpha",)),
    "AveragePool": (1, _POOL),
    "GlobalAveragePool": (1, ()),
}


def _grid(call: OnnxNode) -> tuple[Array, Array]:
    """The scale and the zero point, in shapes that broadcast against the first operand."""
    scale, zero = call.constant(1, "a scale"), call.constant(2, "a zero point")
    if scale is None or not (np.isfinite(scale) & (scale != 0)).all():
        raise FormatError("its scale is missing, zero or not finite")
    axis, block, x = call.attribute("axis", 1), call.attribute("block_size", 0), call.x

    def spread(numbers: Any) -> Array:
        array: Array = np.asarray(numbers).astype(np.float64)
        if array.size == 1:
            return array.reshape(())
        if block:
            return np.asarray(array.take(np.arange(x.shape[axis]) // block, axis))
        return array.reshape(x.shape[axis], *[1] * (-1 - from_end(axis, x.rank)))

    return spread(scale), spread(0 if zero is None else zero)


def _check_integers(element: int) -> None:
    if element not in INTEGERS:
        raise UnsupportedOperatorError("it is implemented for integers, not for small floats.")


@converts("QuantizeLinear", "com.microsoft::QuantizeLinear")
def quantize(call: Call) -> Value:
    require_variable(call)
    call.ignore("saturate")  # it concerns 8-bit floats, which are refused
    call.check_precision("precision")
    (scale, zero), point = _grid(call), call.optional(2)
    stated = call.attribute("output_dtype", 0) or onnx.TensorProto.UINT8
    element = stated if point is None else point.element
    _check_integers(element)
    steps = call.x.ref / scale
    if _is_on_grid(call.x, scale, zero, element):  # rounding again would only loosen the bounds
        return value_of(_shifted(steps, zero), call.x.rank, element)
    whole = nd.clamp(_shifted(nd.round(steps), zero), *map(float, integer_range(element)))
    return value_of(whole, call.x.rank, element)


def _is_on_grid(x: Value, scale: Array, zero: Array, element: int) -> bool:
    while mover := x.made_by(*_KEEPING_GRID):
        x = mover.x
    source = x.made_by(*_DEQUANTIZE)
    if source is None or source.x.element != element or scale.ndim or zero.ndim:
        return False
    return all(map(np.array_equal, _grid(source), (scale, zero)))


def _shifted(x: Ref, offset: Array) -> Ref:
    return x + offset if offset.any() else x


@converts(*_DEQUANTIZE)
def dequantize(call: Call) -> Value:
    x, (scale, zero) = call.x, _grid(call)
    element = call.attribute("output_dtype", 0) or call.operand(1).element
    if element not in PRECISIONS:
        raise UnsupportedOperatorError("its result is not of a floating-point type.")
    if not x.is_variable:
        reals = (x.array.astype(np.float64) - zero) * scale
        return literal(call.builder, reals.astype(onnx.helper.tensor_dtype_to_np_dtype(element)))
    _check_integers(x.element)
    return value_of(_shifted(x.ref, -zero) * scale, x.rank, element)


def _real(call: Call, first: int, axis: int = 1) -> Value:
    """The real numbers of an operand, which its scale and its zero point follow."""
    operands = [call.operand(first), call.operand(first + 1), call.optional(first + 2)]
    return convert_as(call, "DequantizeLinear", operands, axis=axis)


def _quantized(call: Call, result: Value, first: int, like: int = 0) -> Value:
    operands = [result, call.operand(first), call.optional(first + 1)]
    return convert_as(call, "QuantizeLinear", operands, output_dtype=call.operand(like).element)


def _bias(call: Call, position: int, factor: float = 1.0) -> Sequence[Value]:
    """A bias is stored in whole multiples of the product of the two scales."""
    if (steps := call.constant(position, "a bias")) is None:
        return []
    unit = factor * call.operand(1).array.astype(np.float64) * call.operand(4).array
    return [literal(call.builder, (steps * unit).astype(np.float32))]


@converts("QLinearConv")
def quantized_convolution(call: Call) -> Value:
    operands = [_real(call, 0), _real(call, 3, axis=0), *_bias(call, 8)]
    return _quantized(call, convert_as(call, "Conv", operands, **window_attributes(call)), 6)


@converts("QLinearMatMul")
def quantized_matmul(call: Call) -> Value:
    operands = [_real(call, 0, axis=-2), _real(call, 3, axis=-1)]
    return _quantized(call, convert_as(call, "MatMul", operands), 6)


@converts("com.microsoft::QGemm")
def quantized_gemm(call: Call) -> Value:
    options = attributes_of(call, ("alpha", "transA", "transB"))
    weight = _real(call, 3, axis=0 if options.get("transB") else 1)
    operands = [_real(call, 0), weight, *_bias(call, 6, options.get("alpha", 1.0))]
    product = convert_as(call, "Gemm", operands, **options)
    return product if call.optional(7) is None else _quantized(call, product, 7)


@converts(*(f"com.microsoft::QLinear{name}" for name in _WRAPPED))
def quantized_operator(call: Call) -> Value:
    name = call.node.op_type.removeprefix("QLinear")
    count, attributes = _WRAPPED[name]
    call.choice("channels_last", 0)
    operands = [_real(call, 3 * place) for place in range(count)]
    result = convert_as(call, name, operands, **attributes_of(call, attributes))
    return _quantized(call, result, 3 * count)


@converts("com.microsoft::QLinearConcat")
def quantized_concat(call: Call) -> Value:
    parts = [_real(call, first) for first in range(2, len(call.inputs), 3)]
    return _quantized(call, convert_as(call, "Concat", parts, axis=call.attribute("axis")), 0, 2)
