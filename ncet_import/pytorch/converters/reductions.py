"""Sums, extremes, norms and order statistics."""

from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.dsl.functions import ordering
from ncet_import.pytorch.conversion.call import Call
from ncet_import.pytorch.conversion.registry import Rewriter, converts, rewrites
from ncet_import.pytorch.refusals import reasons


@rewrites("sum mean nansum nanmean cumsum prod cumprod linalg_vector_norm norm")
def in_another_dtype(op: Rewriter, x: Tensor, *rest: Any, **options: Any) -> Any:
    """`dtype=` casts the operand first, and that cast is judged like any other."""
    if options.get("dtype") in (None, x.dtype):
        return NotImplemented
    return getattr(torch.ops.aten, op.name)(x.to(options["dtype"]), *rest, **options)


@converts("sum mean amax amin")
def reduction(call: Call, x: Tensor, dim: Any = None, keepdim: bool = False, **cast: Any) -> Any:
    ref, dims = call.along(x, dim, keepdim)
    return getattr(nd, call.name)(ref, dims, keepdim)


@rewrites("nansum nanmean")
def without_nans(op: Rewriter, x: Tensor, dim: Any, keepdim: bool, **cast: Any) -> Any:
    plain = getattr(x, op.name.removeprefix("nan"))
    return plain(dim, keepdim, **cast) if op.depends_on_input(x) else NotImplemented


@rewrites("max min")
def extreme_of_two(op: Rewriter, x: Tensor, other: Any = None, *rest: Any) -> Any:
    if not isinstance(other, Tensor):
        return NotImplemented
    return torch.maximum(x, other) if op.name == "max" else torch.minimum(x, other)


@converts("max min")
def extreme(call: Call, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    ref, dims = call.along(x, dim, keepdim)
    function = nd.amax if call.name == "max" else nd.amin
    return function(ref, dims, keepdim), reasons.chosen_index()


@converts("aminmax")
def extremes(call: Call, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    ref, dims = call.along(x, dim, keepdim)
    return nd.amin(ref, dims, keepdim), nd.amax(ref, dims, keepdim)


@converts("cumsum")
def cumsum(call: Call, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Ref:
    ref, (axis,) = call.along(x, dim)
    return nd.cumsum(ref, axis)


@converts("cummax cummin")
def running_extreme(call: Call, x: Tensor, dim: int) -> Any:
    ref, (axis,) = call.along(x, dim)
    own = np.arange(ref.shape[axis])
    prefixes = nd.index_select(ref, axis, np.minimum(own, own[:, None]))
    return (nd.amax if call.name == "cummax" else nd.amin)(
        prefixes, axis + 1
    ), reasons.chosen_index()


def _ranked(call: Call, x: Tensor, dim: int, ranks: range, keepdim: bool = True) -> Any:
    """The values that have `ranks` in ascending order along an axis, and not their indices."""
    ref, (axis,) = call.along(x, dim, keepdim)
    if len(ranks) == 1 and ranks[0] in (0, ref.shape[axis] - 1):
        return (nd.amax if ranks[0] else nd.amin)(ref, axis, True), reasons.chosen_index()
    return nd.index_select(ordering.sort(ref, axis), axis, list(ranks)), reasons.chosen_index()


@converts("sort")
def sort(call: Call, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return _ranked(call, x, dim, range(x.shape[dim])[:: -1 if descending else 1])


@converts("topk")
def topk(call: Call, x: Tensor, k: int, dim: int, largest: bool, is_sorted: bool) -> Any:
    return _ranked(call, x, dim, range(x.shape[dim])[:: -1 if largest else 1][:k])


@converts("kthvalue")
def kth_value(call: Call, x: Tensor, k: int, dim: int, keepdim: bool) -> Any:
    return _ranked(call, x, dim, range(k - 1, k), keepdim)


@rewrites("median nanmedian")
def median(op: Rewriter, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if not op.depends_on_input(x):
        return NotImplemented
    if dim is None:
        return x.flatten().kthvalue((x.numel() + 1) // 2).values
    return tuple(x.kthvalue((x.shape[dim] + 1) // 2, dim, keepdim))


@rewrites("quantile")
def quantile(
    op: Rewriter, x: Tensor, q: Any, dim: int | None, keepdim: bool, **options: Any
) -> Any:
    if dim is None or op.depends_on_input(q) or not op.depends_on_input(x):
        return NotImplemented
    # Row i is the i-th smallest value's share in each quantile: a difference of two steps.
    steps = torch.ones(x.shape[dim], x.shape[dim], dtype=x.dtype, device=x.device).triu()
    above = torch.quantile(steps, q, 1, **options)
    shares = above - torch.nn.functional.pad(above[..., 1:], (0, 1))
    y = torch.tensordot(shares, x.sort(dim).values, ([-1], [dim]))
    return y.unsqueeze(dim % x.ndim + shares.ndim - 1) if keepdim else y


@converts("linalg_vector_norm norm")
def norm(
    call: Call, x: Tensor, order: Any = 2, dim: Any = None, keepdim: bool = False, **cast: Any
) -> Ref:
    ref, dims = call.along(x, dim, keepdim)
    return nd.norm(ref, order, dims, keepdim)


@rewrites("cdist _cdist_forward")
def distances(_: Rewriter, x: Tensor, y: Tensor, order: float, mode: Any) -> Any:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), order, dim=-1)


@rewrites("dist")
def distance(_: Rewriter, x: Tensor, y: Tensor, order: float) -> Any:
    return torch.linalg.vector_norm(x - y, order)


@rewrites("mse_loss")
def squared_error(_: Rewriter, x: Tensor, y: Tensor, reduction: int) -> Tensor:
    squares = (x - y).square()
    return (squares.mean() if reduction == 1 else squares.sum()) if reduction else squares


@converts("var std var_mean std_mean")
def spread(call: Call, x: Tensor, *given: Any, **options: Any) -> Any:
    dim = given[0] if given and not isinstance(given[0], bool) else None
    flags = [flag for flag in given if isinstance(flag, bool)]
    unbiased = flags[0] if flags else True
    keepdim = flags[1] if flags[1:] else options.get("keepdim", False)
    ref, dims = call.along(x, dim, keepdim)
    function = nd.std if call.name.startswith("std") else nd.var
    result = function(ref, dims, unbiased, keepdim, correction=options.get("correction"))
    return (result, nd.mean(ref, dims, keepdim)) if call.name.endswith("mean") else result


@converts("logsumexp")
def logsumexp(call: Call, x: Tensor, dim: list[int], keepdim: bool) -> Ref:
    return nd.logsumexp(*call.along(x, dim, keepdim), keepdim)


@converts("prod")
def product(call: Call, x: Tensor, dim: Any = None, keepdim: bool = False, **cast: Any) -> Ref:
    ref, dims = call.along(x, dim, keepdim)
    for axis in dims:
        ref = reduce(nd.mul, nd.split(ref, 1, axis))
    return ref


@converts("cumprod")
def running_product(call: Call, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Ref:
    ref, (axis,) = call.along(x, dim)
    return nd.concat(list(accumulate(nd.split(ref, 1, axis), nd.mul)), axis)
