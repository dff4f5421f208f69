"""Where, comparisons and signs. A jump is refused unless `continuity` finds that it cancels."""

from collections.abc import Callable

import numpy as np
import onnx

import ncet_dsl as nd
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import UnsupportedOperatorError
from ncet_dsl.shapes.rules import broadcast
from ncet_import.onnx_reader.converters.arithmetic import broadcasted
from ncet_import.onnx_reader.converters.smooth import as_multiple
from ncet_import.onnx_reader.model.limits import check_size
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.refusals import unproven_jump
from ncet_import.onnx_reader.nodes.registry import converts, ends_pattern
from ncet_import.onnx_reader.nodes.values import Value, literal, value_of
from ncet_import.switches import Jump

_SOFTPLUS_THRESHOLD = 20


def _positive(x: Ref) -> Ref:
    if x.is_constant:
        raise UnsupportedOperatorError("a comparison of constants is folded")
    return nd.apply(Jump(), x)


# Truth values are held as the numbers 0 and 1.
_COMPARISONS: dict[str, Callable[..., Ref]] = {
    "Greater": lambda a, b: _positive(a - b),
    "Less": lambda a, b: _positive(b - a),
    "GreaterOrEqual": lambda a, b: 1 - _positive(b - a),
    "LessOrEqual": lambda a, b: 1 - _positive(a - b),
    "Equal": lambda a, b: 1 - _positive(a - b) - _positive(b - a),
}
_CONNECTIVES: dict[str, Callable[..., Ref]] = {
    "Not": lambda a: 1 - a,
    "And": lambda a, b: a * b,
    "Or": lambda a, b: a + b - a * b,
}


@converts(*_COMPARISONS, *_CONNECTIVES)
def condition(call: Call) -> Value:
    result = broadcasted(call, (_COMPARISONS | _CONNECTIVES)[call.op_type], call.operands)
    if call.op_type in _COMPARISONS:
        call.problem = unproven_jump()
    return value_of(result.ref, result.rank, onnx.TensorProto.BOOL)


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


@converts("Sign")
def sign(call: Call) -> Ref:
    result = _positive(call.x.ref) - _positive(-call.x.ref)
    call.problem = unproven_jump()
    return result


@converts("ThresholdedRelu")
def thresholded_relu(call: Call) -> Ref:
    result = call.x.ref * _positive(call.x.ref - call.attribute("alpha", 1.0))
    call.problem = unproven_jump()
    return result


@converts("Where")
def where(call: Call) -> Value:
    if call.x.is_variable:
        return broadcasted(call, lambda kept, a, b: b + kept * (a - b), call.operands)
    mask = call.x.array.astype(bool)
    if mask.all() or not mask.any():
        chosen = call.operand(1 if mask.all() else 2)
        if chosen.shape == broadcast(*(value.shape for value in call.operands)):
            call.replace([chosen])
            return chosen
    return broadcasted(call, nd.where, call.operands)


@ends_pattern("Where")
def thresholded_softplus(call: Call) -> Value | None:
    """PyTorch's softplus, which turns into `x` where float32 cannot tell the two apart."""
    condition, chosen, otherwise = call.operands
    comparison = condition.made_by("Greater")
    if comparison is None or chosen.element == onnx.TensorProto.DOUBLE:
        return None
    high, low = comparison.operands
    curve, shrunk = as_multiple(otherwise)
    base, grown = (high, 1.0) if high is chosen else as_multiple(high)
    softplus = curve.made_by("Softplus")
    is_far = (low.scalar() or 0) >= _SOFTPLUS_THRESHOLD and low.size == 1 and low.rank <= high.rank
    if is_far and softplus and softplus.x is high and base is chosen and shrunk == 1 / grown:
        call.replace([otherwise])
        return otherwise
    return None
