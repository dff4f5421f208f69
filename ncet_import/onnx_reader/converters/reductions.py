"""Reductions, running sums and the largest elements."""

from collections.abc import Callable
from typing import Any

import numpy as np

import ncet_dsl as nd
from ncet_dsl.dsl.functions import ordering
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError
from ncet_dsl.shapes import rules
from ncet_import.onnx_reader.converters.shapes import sliced
from ncet_import.onnx_reader.model.limits import check_size
from ncet_import.onnx_reader.nodes.call import Call, from_end
from ncet_import.onnx_reader.nodes.registry import converts
from ncet_import.onnx_reader.nodes.values import Value

# The functions applied before, as and after the reduction.
_STAGES = {
    "ReduceSum": (None, "sum", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMax": (None, "amax", None),
    "ReduceMin": (None, "amin", None),
    "ReduceL1": ("abs", "sum", None),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceSumSquare": ("square", "sum", None),
    "ReduceLogSum": (None, "sum", "log"),
}


def _reduced(call: Call, function: Callable[[Ref, tuple[int, ...], bool], Ref], ref: Ref) -> Value:
    x, keep = call.x, bool(call.attribute("keepdims", 1))
    nothing = call.attribute("noop_with_empty_axes", 0)
    listed = call.setting("axes", 1)
    listed = [listed] if isinstance(listed, int) else listed or ([] if nothing else range(x.rank))
    axes = tuple({from_end(axis, x.rank) for axis in listed})
    held = tuple(sorted(axis for axis in axes if axis >= -ref.ndim))
    result = function(ref, held, keep) if held else ref
    return call.reshaped(result, rules.reduce(x.shape, axes, keep))


def _applied(name: str | None, ref: Ref) -> Any:
    return getattr(nd, name)(ref) if name else ref


@converts(*_STAGES)
def reduction(call: Call) -> Value:
    before, function, after = _STAGES[call.op_type]
    result = _reduced(call, getattr(nd, function), _applied(before, call.x.ref))
    return call.result(_applied(after, result.ref), result.rank)


@converts("ReduceLogSumExp")
def log_sum_exp(call: Call) -> Value:
    return _reduced(call, nd.logsumexp, call.x.ref)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: Call) -> Ref:
    axes = tuple(range(2 - call.x.rank, 0))
    function = nd.mean if call.op_type == "GlobalAveragePool" else nd.amax
    return function(call.x.with_axes(len(axes)), axes, True) if axes else call.x.ref


@converts("CumSum")
def cumulative_sum(call: Call) -> Ref:
    x = call.x
    axis = from_end(np.asarray(call.setting("axis", 1)).item(), x.rank)
    check_size([x.shape[axis]] * 2, "the matrix of its sums")
    exclusive, reverse = call.attribute("exclusive", 0), call.attribute("reverse", 0)
    return nd.cumsum(x.with_axes(-axis), axis, exclusive=exclusive, reverse=reverse)


@converts("TopK")
def top_k(call: Call) -> Ref:
    x, count = call.x, np.asarray(call.setting("k", 1)).item()
    axis, largest = from_end(call.attribute("axis", -1), x.rank), call.attribute("largest", 1)
    if not 0 < count <= x.shape[axis]:
        raise FormatError(f"k={count} does not fit an axis of size {x.shape[axis]}")
    call.choice("sorted", 1, *[0] * (count == 1))
    if count == 1:
        return (nd.amax if largest else nd.amin)(x.with_axes(-axis), axis, True)
    ordered = ordering.sort(x.with_axes(-axis), axis, descending=bool(largest))
    return sliced(call.result(ordered, x.rank), {axis: slice(count)})
