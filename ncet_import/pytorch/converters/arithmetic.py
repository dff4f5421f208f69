"""Elementwise arithmetic, casts and piecewise-linear activations."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.dsl.functions.steps import trunc
from ncet_import.pytorch.conversion.call import Call
from ncet_import.pytorch.conversion.registry import Rewriter, converts, rewrites
from ncet_import.pytorch.refusals import reasons


@converts("add sub")
def add(call: Call, x: Tensor, y: Any, alpha: float = 1) -> Ref:
    a, b = call.elementwise(x, y)
    if torch.result_type(x, y) == torch.bool:
        return nd.maximum(a, b)
    if not isinstance(b, Ref) and b == 0:  # Python's sum starts from 0
        return call.operands[0]
    return (nd.add if call.name == "add" else nd.sub)(a, b, alpha=alpha)


@converts("rsub")
def subtract_from(call: Call, x: Tensor, y: Any, alpha: float = 1) -> Ref:
    return nd.sub(*call.elementwise(y, x), alpha=alpha)


@converts("div")
def divide(call: Call, x: Tensor, y: Any, rounding_mode: str | None = None) -> Ref:
    quotient, call.jumps = nd.div(*call.elementwise(x, y)), rounding_mode is not None
    if rounding_mode is None:
        return quotient
    return nd.floor(quotient) if rounding_mode == "floor" else trunc(quotient)


@converts("mul neg abs relu relu6 hardsigmoid leaky_relu maximum minimum")
def namesake(call: Call, *operands: Any) -> Any:
    return getattr(nd, call.name)(*call.elementwise(*operands))


@converts("fmax fmin")
def extreme_of_numbers(call: Call, x: Tensor, y: Tensor) -> Ref:
    return (nd.maximum if call.name == "fmax" else nd.minimum)(*call.elementwise(x, y))


@converts("clamp hardtanh clamp_min")
def clamp(call: Call, x: Tensor, low: Any = None, high: Any = None) -> Ref:
    ref, low, high = call.elementwise(x, low, high)
    is_relu = high is None and not isinstance(low, Ref) and low == 0
    return nd.relu(ref) if is_relu else nd.clamp(ref, low, high)


@converts("clamp_max")
def clamp_above(call: Call, x: Tensor, high: Any) -> Ref:
    return clamp(call, x, None, high)


@converts("prelu")
def prelu(call: Call, x: Tensor, weight: Tensor) -> Ref:
    ref, slopes = call.trailing(x, max(x.ndim - 1, 0) if weight.numel() > 1 else 0, weight)
    if ref.ndim == x.ndim and weight.numel() > 1:
        slopes = nd.reshape(slopes, (-1, *[1] * (x.ndim - 2)))
        return nd.relu(ref) - slopes * nd.relu(-ref)
    return nd.prelu(ref, slopes)


@rewrites("_prelu_kernel")
def broadcast_prelu(_: Rewriter, x: Tensor, weight: Tensor) -> Tensor:
    return torch.where(x > 0, x, weight * x)


@rewrites("rrelu")
def random_leaky_relu(
    _: Rewriter, x: Tensor, low: float, high: float, training: bool, generator: Any
) -> Any:
    return NotImplemented if training else torch.nn.functional.leaky_relu(x, (low + high) / 2)


@converts("native_dropout")
def dropout(call: Call, x: Tensor, p: float, training: bool | None) -> Any:
    if p and training is not False:
        raise reasons.random()
    return call.elementwise(x)[0]


@converts("softshrink")
def softshrink(call: Call, x: Tensor, width: float) -> Ref:
    knots = np.unique([-width, width])
    (ref,) = call.elementwise(x)
    return nd.piecewise_linear(ref, knots, np.zeros_like(knots), left_slope=1, right_slope=1)


@rewrites("lerp")
def lerp(_: Rewriter, start: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    return start + weight * (end - start)


@rewrites("addcmul")
def add_product(_: Rewriter, x: Tensor, a: Tensor, b: Tensor, value: float = 1) -> Tensor:
    return torch.add(x, a * b, alpha=value)


@rewrites("addcdiv")
def add_quotient(_: Rewriter, x: Tensor, a: Tensor, b: Tensor, value: float = 1) -> Tensor:
    return torch.add(x, a / b, alpha=value)


@rewrites("isnan isinf isposinf isneginf isfinite nan_to_num")
def check_of_reals(op: Rewriter, x: Tensor, *replacements: Any) -> Any:
    """The graph computes with real numbers, which pass every such check."""
    if not op.depends_on_input(x) or op.infinities(x).any():
        return NotImplemented
    if op.name == "nan_to_num":
        return x.clone()
    op.recording.assume_real(x)
    return torch.full(x.shape, op.name == "isfinite", device=x.device)
