"""`Where`. One that jumps stays a step, unless `continuity` finds that its branches agree."""

from collections.abc import Callable
from functools import partial

import onnx

import ncet_dsl as nd
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.ops.steps import Choose
from ncet_dsl.shapes.rules import broadcast
from ncet_import.onnx_reader.converters.arithmetic import broadcasted
from ncet_import.onnx_reader.converters.smooth import as_multiple
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.registry import converts, ends_pattern
from ncet_import.onnx_reader.nodes.values import Value, value_of

_SOFTPLUS_THRESHOLD = 20


@converts("Where")
def where(call: Call) -> Value:
    if call.x.is_variable:
        return _of_branches(call, partial(nd.apply, Choose()))
    mask = call.x.array.astype(bool)
    if mask.all() or not mask.any():
        chosen = call.operand(1 if mask.all() else 2)
        if chosen.shape == broadcast(*(value.shape for value in call.operands)):
            call.replace([chosen])
            return chosen
    return _of_branches(call, nd.where)


def _of_branches(call: Call, function: Callable[..., Ref]) -> Value:
    result = broadcasted(call, function, call.operands)
    return value_of(result.ref, result.rank, call.operand(1).element)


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
