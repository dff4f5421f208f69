"""Constants, shapes as values, and operators that change nothing over the real numbers."""

import numpy as np

from ncet_dsl.errors import ExactnessContractError, FormatError, UnsupportedOperatorError
from ncet_import.onnx_reader.model.tensors import decoded
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.registry import converts
from ncet_import.onnx_reader.nodes.values import Value, literal

_LISTED = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@converts("Constant")
def constant(call: Call) -> Value:
    if (tensor := call.attribute("value")) is not None:
        return literal(call.builder, decoded(tensor))
    for name, dtype in _LISTED.items():
        if (numbers := call.attribute(name)) is not None:
            return literal(call.builder, np.array(numbers, dtype))
    raise FormatError("it holds no dense tensor of numbers")


@converts("Shape")
def shape(call: Call) -> Value:
    sizes = call.x.shape[call.attribute("start", 0) : call.attribute("end")]
    return literal(call.builder, np.array(sizes, np.int64))


@converts("Size")
def size(call: Call) -> Value:
    return literal(call.builder, np.array(call.x.size, np.int64))


@converts("IsNaN", "IsInf")
def is_not_real(call: Call) -> Value:
    """No real number is NaN or infinite. Exporters guard attention with this."""
    if not call.x.is_variable or not call.x.is_real:
        raise UnsupportedOperatorError("only a test of real values of the input is implemented.")
    call.ignore("detect_negative", "detect_positive")
    return literal(call.builder, np.zeros(call.x.shape, bool))


@converts("Identity")
def identity(call: Call) -> Value:
    return call.x


@converts("Dropout")
def dropout(call: Call) -> list[Value]:
    call.ignore("seed")
    ratio = call.setting("ratio", 1, 0.5)
    if call.setting("training_mode", 2, False) and ratio != 0:
        raise ExactnessContractError("in training mode it is random. Export in evaluation mode.")
    mask = [literal(call.builder, np.ones(call.x.shape, bool))] if call.uses_output(1) else []
    return [call.x, *mask]
