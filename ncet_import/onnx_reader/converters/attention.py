"""Softmax, with the masks that exporters write as infinities, and attention."""

from math import prod

import numpy as np

import ncet_dsl as nd
from ncet_dsl.arrays import BoolArray
from ncet_dsl.dsl.functions.layout import reshaped
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError, UnsupportedOperatorError
from ncet_import.onnx_reader.converters.smooth import both_orders
from ncet_import.onnx_reader.nodes.call import Call, from_end
from ncet_import.onnx_reader.nodes.registry import converts
from ncet_import.onnx_reader.nodes.values import Value, without_leading_ones


def _with_bias(scores: Ref, bias: Value) -> tuple[Ref, BoolArray]:
    """`scores` plus the finite part of a constant bias, and where that is not minus infinity."""
    numbers = bias.array.astype(np.float64).reshape(without_leading_ones(bias.shape, 0))
    kept = ~np.isneginf(numbers)
    return scores + np.where(kept, numbers, 0) if numbers[kept].any() else scores, kept


def _unmasked(call: Call) -> tuple[Ref, BoolArray | None]:
    """The scores before minus infinity was added or filled in, and the entries that count."""
    x = call.x
    for scores, bias in both_orders(adder) if (adder := x.made_by("Add")) else ():
        if scores.shape == x.shape and bias.stored is not None and np.isneginf(bias.stored).any():
            call.replace([scores, bias])
            call.freeze(bias)
            return _with_bias(scores.ref, bias)
    if (where := x.made_by("Where")) and not where.x.is_variable:
        for position, hidden_if in ((1, True), (2, False)):
            scores = where.operand(3 - position)
            if scores.shape == x.shape and where.operand(position).scalar() == -np.inf:
                call.replace([scores, where.x])
                return scores.ref, where.x.array != hidden_if
    return x.ref, None


@converts("Softmax", "LogSoftmax")
def softmax(call: Call) -> Ref:
    shape = call.x.shape
    axis = from_end(call.attribute("axis", -1 if call.opset >= 13 else 1), len(shape))
    scores, kept = _unmasked(call) if call.op_type == "Softmax" else (call.x.ref, None)
    held = rows = without_leading_ones(shape, max(-axis, scores.ndim))
    if call.opset < 13:  # all the axes from `axis` on form one row
        rows, axis = (*held[:axis], prod(held[axis:])), -1
    if call.op_type == "LogSoftmax":
        return reshaped(nd.log_softmax(reshaped(scores, rows), axis), held)
    mask = None if kept is None else np.broadcast_to(kept, shape).reshape(rows)
    return reshaped(nd.softmax(reshaped(scores, rows), axis, mask=mask), held)


@converts("Attention")
def attention(call: Call) -> Value:
    call.check_precision("softmax_precision")
    call.ignore("qk_matmul_output_mode")  # it concerns an output that is refused
    call.choice("left_window_size", -1)
    call.choice("right_window_size", -1)
    if any(call.inputs[4:]):
        raise UnsupportedOperatorError("a key and value cache is not implemented.")
    query = _heads(call, 0, "q_num_heads")
    key, value = (_shared(_heads(call, place, "kv_num_heads"), query) for place in (1, 2))
    scale = call.attribute("scale", query.shape[-1] ** -0.5)
    scores = query @ nd.transpose(key, -1, -2) * scale
    if cap := call.attribute("softcap", 0.0):
        scores = nd.tanh(scores / cap) * cap
    mixed = _weights(call, scores) @ value
    if call.x.rank == 4:
        return call.result(mixed, 4)
    return call.reshaped(
        nd.transpose(mixed, -2, -3), (*call.x.shape[:2], mixed.shape[-3] * mixed.shape[-1])
    )


def _heads(call: Call, position: int, attribute: str) -> Ref:
    """An operand as (heads, positions, features), after any batch axis."""
    x, heads = call.operand(position), call.attribute(attribute)
    if x.rank == 4:
        return x.squeezed(3)
    if x.rank != 3 or not heads:
        raise FormatError(f"it takes four axes, or three and {attribute}")
    split = without_leading_ones((*x.shape[:2], heads, x.shape[2] // heads), 3)
    return nd.transpose(x.reshaped(split), -2, -3)


def _shared(x: Ref, query: Ref) -> Ref:
    """Keys or values with one head for each head of the query."""
    own, wanted = x.shape[-3], query.shape[-3]
    return x if own == wanted else nd.index_select(x, -3, np.arange(wanted) // (wanted // own))


def _weights(call: Call, scores: Ref) -> Ref:
    kept = np.ones(scores.shape, bool)
    if call.attribute("is_causal", 0):
        kept = np.tril(kept)
    mask = call.optional(3)
    if mask is not None and mask.is_variable:
        scores = scores + mask.squeezed(0)
    elif mask is not None and mask.array.dtype == bool:
        kept = kept & mask.array.reshape(without_leading_ones(mask.shape, 0))
    elif mask is not None:
        call.freeze(mask)
        scores, finite = _with_bias(scores, mask)
        kept = kept & finite
    return nd.softmax(scores, -1, mask=None if kept.all() else kept)
