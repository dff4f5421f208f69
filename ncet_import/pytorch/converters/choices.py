"""Comparisons and choices. They stay as steps unless the recording proves that the jumps cancel."""

from typing import Any, cast

import torch
from torch import Tensor

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.dsl.functions.steps import equal
from ncet_dsl.ops.steps import Choose, Compare, Relation
from ncet_import.pytorch.conversion.call import Call
from ncet_import.pytorch.conversion.registry import Rewriter, converts, rewrites
from ncet_import.pytorch.refusals import reasons


@converts("gt lt ge le eq ne")
def compare(call: Call, x: Tensor, y: Any) -> Ref:
    a, b = call.elementwise(x, y)
    if call.name == "eq":
        return equal(a, b)
    if call.name == "ne":
        return nd.maximum(a > b, a < b)
    return nd.apply(Compare(cast(Relation, call.name)), a, b)


@rewrites("gt lt ge le")
def compare_with_infinity(op: Rewriter, x: Tensor, y: Any) -> Any:
    if isinstance(y, Tensor) or abs(y) != torch.inf or not op.depends_on_input(x):
        return NotImplemented
    if op.infinities(x).any():
        return NotImplemented
    op.recording.assume_real(x)
    return torch.full(x.shape, (y < 0) == (op.name in ("gt", "ge")), device=x.device)


@rewrites("logical_not logical_and logical_or logical_xor")
def logic_of_numbers(op: Rewriter, *operands: Tensor) -> Any:
    if all(operand.dtype == torch.bool for operand in operands):
        return NotImplemented
    return getattr(torch, op.name)(*(operand.bool() for operand in operands))


@converts(
    "logical_not bitwise_not logical_and bitwise_and logical_or bitwise_or logical_xor bitwise_xor"
)
def logic(call: Call, *masks: Any) -> Ref:
    if not all(isinstance(mask, Tensor) and mask.dtype == torch.bool for mask in masks):
        raise reasons.missing(f"{call.name} of integers")
    refs: list[Ref] = call.elementwise(*masks)
    a, b = refs[0], refs[-1]
    match call.name.partition("_")[2]:
        case "not":
            return 1 - a
        case "and":
            return nd.minimum(a, b)
        case "or":
            return nd.maximum(a, b)
    return nd.maximum(a, b) - nd.minimum(a, b)


@rewrites("any all count_nonzero")
def count_of_true(op: Rewriter, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    if not op.depends_on_input(x) or dim == []:
        return NotImplemented
    if op.name == "count_nonzero":
        return x.bool().sum(dim)
    extreme = torch.amax if op.name == "any" else torch.amin
    return extreme(x.bool(), () if dim is None else dim, keepdim)


@rewrites("linalg_vector_norm norm")
def zero_norm(_: Rewriter, x: Tensor, order: Any = 2, *axes: Any, **options: Any) -> Any:
    return x.bool().to(x.dtype).sum(*axes) if order == 0 else NotImplemented


@rewrites("bucketize")
def bucketize(op: Rewriter, x: Tensor, boundaries: Tensor, right: bool = False, **_: Any) -> Any:
    if not op.depends_on_input(x):
        return NotImplemented
    return (torch.ge if right else torch.gt)(x[..., None], boundaries).sum(-1)


@rewrites("where")
def indices_where(_: Rewriter, condition: Tensor, *branches: Any) -> Any:
    return NotImplemented if branches else list(condition.nonzero().unbind(1))


@converts("where")
def where(call: Call, condition: Tensor, *branches: Any) -> Ref:
    return nd.apply(Choose(), *call.elementwise(condition, *branches))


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
