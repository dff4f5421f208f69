"""Comparisons and choices. They are written with jumps, which must provably cancel."""

from typing import Any

import torch
from torch import Tensor

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_import.pytorch.conversion.call import Call
from ncet_import.pytorch.conversion.registry import Rewriter, converts, rewrites
from ncet_import.pytorch.refusals import reasons


def _minus(a: Any, b: Any) -> Ref:
    return nd.neg(b) if not isinstance(a, Ref) and a == 0 else nd.sub(a, b)


@converts("gt lt ge le eq ne")
def compare(call: Call, x: Tensor, y: Any) -> Ref:
    a, b = call.elementwise(x, y)
    if call.name in ("gt", "le"):
        strict = call.is_positive(_minus(a, b))
    elif call.name in ("lt", "ge"):
        strict = call.is_positive(_minus(b, a))
    else:
        strict = call.is_positive(_minus(a, b)) + call.is_positive(_minus(b, a))
    return strict if call.name in ("gt", "lt", "ne") else 1 - strict


@converts("sign sgn")
def sign(call: Call, x: Tensor) -> Ref:
    (ref,) = call.elementwise(x)
    return call.is_positive(ref) - call.is_positive(-ref)


@converts(
    "logical_not bitwise_not logical_and bitwise_and logical_or bitwise_or logical_xor bitwise_xor"
)
def logic(call: Call, *masks: Any) -> Ref:
    if not all(isinstance(mask, Tensor) and mask.dtype == torch.bool for mask in masks):
        raise reasons.jumps()
    refs: list[Ref] = call.elementwise(*masks)
    a, b = refs[0], refs[-1]
    match call.name.partition("_")[2]:
        case "not":
            return 1 - a
        case "and":
            return a * b
        case "or":
            return a + b - a * b
    return a + b - 2 * (a * b)


@rewrites("where")
def indices_where(_: Rewriter, condition: Tensor, *branches: Any) -> Any:
    return NotImplemented if branches else list(condition.nonzero().unbind(1))


@converts("where")
def where(call: Call, condition: Tensor, *branches: Any) -> Ref:
    mask, chosen, other = call.elementwise(condition, *branches)
    return nd.mul(mask, chosen) + nd.mul(1 - mask, other)


@converts("masked_fill")
def masked_fill(call: Call, x: Tensor, mask: Tensor, value: Any) -> Ref:
    return where(call, mask, value, x)


@rewrites("threshold")
def threshold(_: Rewriter, x: Tensor, limit: float, value: float) -> Tensor:
    return x.clamp(min=limit) if limit == value else torch.where(x > limit, x, value)


@rewrites("hardshrink")
def hardshrink(_: Rewriter, x: Tensor, width: float) -> Tensor:
    return x.masked_fill(x.abs() <= width, 0.0)


@rewrites("heaviside")
def heaviside(_: Rewriter, x: Tensor, at_zero: Tensor) -> Tensor:
    return (x > 0).to(x.dtype) + (x == 0).to(x.dtype) * at_zero


@rewrites("copysign")
def copysign(op: Rewriter, x: Tensor, y: Tensor | float) -> Any:
    if not op.depends_on_input(x, y):
        return NotImplemented
    negative = y < 0 if op.depends_on_input(y) else torch.as_tensor(y).signbit()
    return torch.where(torch.as_tensor(negative), -x.abs(), x.abs())
