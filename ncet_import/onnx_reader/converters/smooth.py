"""Smooth functions, and the groups of nodes that exporters write for GELU and SiLU."""

from collections.abc import Iterator
from math import isclose, sqrt
from typing import Any

import ncet_dsl as nd
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import UnsupportedOperatorError
from ncet_import.onnx_reader.converters.arithmetic import in_float32
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.registry import converts, ends_pattern
from ncet_import.onnx_reader.nodes.values import OnnxNode, Value


@converts("Sigmoid", "Tanh", "Exp", "Log", "Softplus", "Sqrt", "Reciprocal", "Sin", "Cos", "Erf")
def curve(call: Call) -> Any:
    return getattr(nd, call.op_type.lower())(call.x.ref)


@converts("Gelu")
def gelu(call: Call) -> Ref:
    return nd.gelu(call.x.ref, approximate=call.choice("approximate", "none", "tanh"))


@converts("Elu")
def elu(call: Call) -> Ref:
    return nd.elu(call.x.ref, call.attribute("alpha", 1.0))


@converts("Selu")
def selu(call: Call) -> Ref:
    alpha = call.attribute("alpha", in_float32(1.6732632423543772))
    return nd.elu(call.x.ref, alpha) * float(
        call.attribute("gamma", in_float32(1.0507009873554805))
    )


@converts("Celu")
def celu(call: Call) -> Ref:
    alpha = float(call.attribute("alpha", 1.0))
    if alpha <= 0:
        raise UnsupportedOperatorError(f"alpha={alpha} is not implemented, only a positive one.")
    return nd.elu(call.x.ref / alpha) * alpha


@converts("Swish")
def swish(call: Call) -> Ref:
    x, alpha = call.x.ref, call.attribute("alpha", 1.0)
    return nd.silu(x) if alpha == 1 else x * nd.sigmoid(x * alpha)


@converts("HardSwish")
def hard_swish(call: Call) -> Ref:
    return nd.hardswish(call.x.ref)


@converts("Mish")
def mish(call: Call) -> Ref:
    return nd.mish(call.x.ref)


@converts("Softsign")
def softsign(call: Call) -> Ref:
    return nd.softsign(call.x.ref)


@converts("Pow")
def power(call: Call) -> Value:
    base, exponents = call.x, call.operand(1)
    call.constant(1, "an exponent")
    exponent = exponents.scalar()
    if exponent is None or exponents.size != 1:
        raise UnsupportedOperatorError(
            "it is implemented for a single exponent. Write others with Exp and Log."
        )
    return call.result(nd.pow(base.ref, exponent), max(base.rank, exponents.rank))


def both_orders(call: OnnxNode) -> Iterator[tuple[Value, Value]]:
    """The two operands of a commutative node, either way round."""
    yield call.x, call.operand(1)
    yield call.operand(1), call.x


def as_multiple(value: Value) -> tuple[Value, float]:
    """`value` as a number times an earlier value of the same shape."""
    if maker := value.made_by("Mul", "Div"):
        orders = list(both_orders(maker))
        for base, other in orders[: 2 if maker.op_type == "Mul" else 1]:
            if base.shape == value.shape and (factor := other.scalar()):
                return base, factor if maker.op_type == "Mul" else 1 / factor
    return value, 1.0


def _readings(value: Value) -> list[tuple[Value, float]]:
    return [(value, 1.0), as_multiple(value)]


def _gelu_argument(gate: Value) -> Value | None:
    """`x`, if `gate` is `1 + erf(x / sqrt(2))` with the root rounded to single precision."""
    for term, one in both_orders(adder) if (adder := gate.made_by("Add")) else ():
        if (erf := term.made_by("Erf")) and one.scalar() == 1 and term.shape == gate.shape:
            x, factor = as_multiple(erf.x)
            if isclose(factor, sqrt(0.5), rel_tol=2.0**-23):
                return x
    return None


@ends_pattern("Mul")
def gated(call: Call) -> Value | None:
    """`x * sigmoid(x)` and `x * (1 + erf(x / sqrt(2)))`, whose bounds are tighter whole."""
    for left, right in both_orders(call):
        if (sigmoid := right.made_by("Sigmoid")) and sigmoid.x is left:
            return call.result(nd.silu(left.ref), left.rank)
        gate, gate_factor = as_multiple(right)
        x = _gelu_argument(gate)
        for base, factor in _readings(left) if x else ():
            if base is x:
                call.replace([x])
                scale, ref = 2 * factor * gate_factor, nd.gelu(x.ref)
                return call.result(ref if scale == 1 else ref * scale, x.rank)
    return None
