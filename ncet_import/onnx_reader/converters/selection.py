"""Where: a constant mask, or a comparison at whose switch the branches provably agree."""

from collections.abc import Collection
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import onnx

import ncet_dsl as nd
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.shapes.rules import broadcast
from ncet_import.onnx_reader.call import Call, converts, ends_pattern
from ncet_import.onnx_reader.converters.arithmetic import broadcasted
from ncet_import.onnx_reader.converters.smooth import as_multiple
from ncet_import.onnx_reader.values import Value, literal

Form: TypeAlias = dict[Value | None, Any]
"""An elementwise affine function: exact coefficients by value, and the constant under None."""

_DEPTH = 8
_SOFTPLUS_THRESHOLD = 20
_exact = np.frompyfunc(Fraction, 1, 1)


@converts("Where")
def where(call: Call) -> Value:
    if not call.x.is_variable:
        mask = call.x.array.astype(bool)
        if mask.all() or not mask.any():
            chosen = call.operand(1 if mask.all() else 2)
            if chosen.shape == broadcast(*(value.shape for value in call.operands)):
                return chosen
        return broadcasted(call, nd.where, call.operands)
    switch = _switch(call)
    slope = None if switch is None else _slope(*switch)
    if switch is None or slope is None:
        raise ExactnessContractError(
            "its branches could not be proved to agree where the condition switches, so it may "
            "jump. Write it with Relu, Max, Min or Clip."
        )

    def joined(high: Ref, low: Ref, otherwise: Ref, factor: Ref) -> Ref:
        return otherwise + factor * nd.relu(high - low)

    high, low, _, otherwise = call.inputs = switch
    operands = high, low, otherwise, literal(call.builder, slope)
    return broadcasted(call, joined, operands)


def _switch(call: Call) -> tuple[Value, Value, Value, Value] | None:
    """`(high, low, chosen, otherwise)`, for the result `chosen` where `high > low`."""
    condition, chosen, otherwise = call.operands
    while negation := condition.made_by("Not"):
        condition, chosen, otherwise = negation.x, otherwise, chosen
    if comparison := condition.made_by("Greater", "GreaterOrEqual"):
        return comparison.x, comparison.operand(1), chosen, otherwise
    if comparison := condition.made_by("Less", "LessOrEqual"):
        return comparison.x, comparison.operand(1), otherwise, chosen
    return None


def _slope(high: Value, low: Value, chosen: Value, otherwise: Value) -> Any:
    """The constant `k` with `chosen - otherwise == k * (high - low)` exactly, or None."""
    for atoms in ((high, low), ()):
        margin, gap = (
            _sum(_form(left, atoms), _form(right, atoms), -1)
            for left, right in ((high, low), (chosen, otherwise))
        )
        pivot = next((key for key in margin if key and np.all(margin[key] != 0)), None)
        if pivot is not None:
            slope = gap.get(pivot, 0) / margin[pivot]
            if all(np.all(rest == 0) for rest in _sum(gap, margin, -slope).values()):
                return np.asarray(slope, np.float64)
    return None


def _sum(left: Form, right: Form, factor: Any) -> Form:
    return {key: left.get(key, 0) + factor * right.get(key, 0) for key in {**left, **right}}


def _form(value: Value, atoms: Collection[Value], depth: int = _DEPTH) -> Form:
    if not value.is_variable:
        numbers = value.array.astype(np.float64)
        if np.isfinite(numbers).all():
            return {None: _exact(numbers)}
    elif (
        depth and value not in atoms and (node := value.made_by("Add", "Sub", "Neg", "Mul", "Div"))
    ):
        first, *others = (_form(operand, atoms, depth - 1) for operand in node.operands)
        if node.op_type == "Neg":
            return _sum({}, first, -1)
        (second,) = others
        if node.op_type in ("Add", "Sub"):
            return _sum(first, second, 1 if node.op_type == "Add" else -1)
        if node.op_type == "Mul" and list(first) == [None]:
            return _sum({}, second, first[None])
        if list(second) == [None] and (node.op_type == "Mul" or np.all(second[None] != 0)):
            return _sum({}, first, second[None] if node.op_type == "Mul" else 1 / second[None])
    return {value: Fraction(1)}


@ends_pattern("Where")
def thresholded_softplus(call: Call) -> Value | None:
    """PyTorch's softplus, which turns into `x` where float32 cannot tell the two apart."""
    if (switch := _switch(call)) is None or switch[2].element == onnx.TensorProto.DOUBLE:
        return None
    high, low, chosen, otherwise = switch
    curve, shrunk = as_multiple(otherwise)
    base, grown = (high, 1.0) if high is chosen else as_multiple(high)
    softplus = curve.made_by("Softplus")
    is_far = (low.scalar() or 0) >= _SOFTPLUS_THRESHOLD and low.size == 1 and low.rank <= high.rank
    if is_far and softplus and softplus.x is high and base is chosen and shrunk == 1 / grown:
        call.inputs = [otherwise]
        return otherwise
    return None


@ends_pattern("Where")
def soft_shrink(call: Call) -> Value | None:
    """`x - sign(x) * t` where `abs(x) > t`, and else zero: how PyTorch writes its soft shrink."""
    if (switch := _switch(call)) is None:
        return None
    high, low, chosen, otherwise = switch
    size, difference, threshold = high.made_by("Abs"), chosen.made_by("Sub"), low.scalar()
    if not (size and difference and threshold and threshold > 0 and otherwise.scalar() == 0):
        return None
    x, (signs, factor) = size.x, as_multiple(difference.operand(1))
    sign = signs.made_by("Sign")
    fits = broadcast(x.shape, low.shape, otherwise.shape) == x.shape
    if fits and sign and sign.x is x and difference.x is x and factor == threshold:
        call.inputs = [x]
        return call.result(x.ref - nd.clamp(x.ref, -threshold, threshold), x.rank)
    return None
