"""Operators that reshape, reorder, join and split."""

from itertools import accumulate
from math import prod
from typing import Literal

import ncet_dsl as nd
from ncet_dsl.dsl.functions.layout import permuted
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError
from ncet_dsl.shapes import rules
from ncet_import.onnx_reader.model.limits import check_size
from ncet_import.onnx_reader.nodes.call import Call, from_end
from ncet_import.onnx_reader.nodes.registry import converts
from ncet_import.onnx_reader.nodes.values import OnnxNode, Value

_PAD_MODES: dict[str, Literal["constant", "reflect", "replicate", "circular"]] = {
    "constant": "constant",
    "reflect": "reflect",
    "edge": "replicate",
    "wrap": "circular",
}


@converts("Reshape")
def reshape(call: Call) -> Value:
    x, target = call.x, call.setting("shape", 1)
    if not call.attribute("allowzero", 0):
        target = [size or x.shape[axis] for axis, size in enumerate(target)]
    batch = call.model_inputs.fixed_batch or 1
    holds_batch = -1 in target or prod(target) == x.size * batch
    if x.is_variable and holds_batch and target and target[0] > 0 and target[0] % batch == 0:
        # The file's batch size is written into the shape. The self-check confirms this reading.
        target[0] //= batch
    return call.reshaped(x.ref, rules.reshape(x.shape, tuple(target)))


@converts("Flatten")
def flatten(call: Call) -> Value:
    x, axis = call.x, call.attribute("axis", 1)
    if not -x.rank <= axis <= x.rank:
        raise FormatError(f"there is no axis {axis} among {x.rank}")
    return call.reshaped(x.ref, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@converts("Squeeze")
def squeeze(call: Call) -> Value:
    x = call.x
    axes = call.setting("axes", 1) or [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = {from_end(axis, x.rank) for axis in axes}
    if any(x.shape[axis] != 1 for axis in dropped):
        raise FormatError(f"the axes {axes} of shape {x.shape} are not all of size 1")
    return call.reshaped(
        x.ref, (x.shape[axis] for axis in range(-x.rank, 0) if axis not in dropped)
    )


@converts("Unsqueeze")
def unsqueeze(call: Call) -> Value:
    axes = call.setting("axes", 1)
    axes = axes if isinstance(axes, list) else [axes]
    shape = list(call.x.shape)
    for axis in sorted(rules.axes_of(tuple(axes), len(shape) + len(axes))):
        shape.insert(axis, 1)
    return call.reshaped(call.x.ref, shape)


@converts("Transpose")
def transpose(call: Call) -> Value:
    x = call.x
    order = call.attribute("perm", list(reversed(range(x.rank))))
    if sorted(order) != list(range(x.rank)):
        raise FormatError(f"{order} is not an order of {x.rank} axes")
    absent = x.rank - x.ref.ndim
    moved = permuted(x.ref, [axis - absent for axis in order if axis >= absent])
    return call.reshaped(moved, (x.shape[axis] for axis in order))


@converts("Expand")
def expand(call: Call) -> Value:
    shape = rules.broadcast(call.x.shape, tuple(call.setting("shape", 1)))
    if prod(shape) == call.x.size:
        return call.reshaped(call.x.ref, shape)
    held = call.ref_shape(shape)
    return call.result(nd.expand(call.x.squeezed(0), held), len(shape))


@converts("Concat")
def concat(call: Call) -> Value:
    parts = [value for value in call.operands if value.size]
    if not parts or len({value.rank for value in parts}) > 1:
        raise FormatError("its operands are empty, or differ in rank")
    rank = parts[0].rank
    axis = from_end(call.attribute("axis"), rank)
    check_size([sum(value.size for value in parts)], "the result")
    count = max(-axis, *(len(call.ref_shape(value.shape)) for value in parts))
    return call.result(
        nd.concat([value.reshaped(value.shape[-count:]) for value in parts], axis), rank
    )


@converts("Split")
def split(call: Call) -> list[Ref]:
    x, count = call.x, len(call.node.output)
    axis = from_end(call.attribute("axis", 0), x.rank)
    length = x.shape[axis]
    call.choice("num_outputs", count)
    step = -(-length // count)
    sizes = call.setting("split", 1) or [*[step] * (count - 1), length - step * (count - 1)]
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise FormatError(f"an axis of size {length} does not split into {count} parts {sizes}")
    ends = list(accumulate(sizes))
    return [
        sliced(x, {axis: slice(end - size, end)}) for size, end in zip(sizes, ends, strict=True)
    ]


def sliced(x: Value, slices: dict[int, slice]) -> Ref:
    """Slices, by negative axis and with any step."""
    ranges = {axis: range(x.shape[axis])[part] for axis, part in slices.items()}
    ranges = {axis: kept for axis, kept in ranges.items() if kept != range(x.shape[axis])}
    if not ranges:
        return x.ref
    ref = x.with_axes(-min(ranges))
    key = [slice(None)] * ref.ndim
    for axis, kept in ranges.items():
        if kept.step > 0:
            key[axis] = slice(kept.start, kept.stop, min(kept.step, x.shape[axis]))
        else:
            ref = nd.index_select(ref, axis, list(kept))
    return ref[tuple(key)] if any(part != slice(None) for part in key) else ref


@converts("Slice")
def slice_(call: Call) -> Ref | Value:
    x = call.x
    starts, ends = call.setting("starts", 1), call.setting("ends", 2)
    axes = call.setting("axes", 3, range(len(starts)))
    steps = call.setting("steps", 4, [1] * len(starts))
    slices = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # ONNX clamps a start before the first element to it, where Python gives nothing.
        slices[from_end(axis, x.rank)] = slice(max(start, -x.shape[axis]), end, step)
    shape = [len(range(x.shape[axis])[slices.get(axis, slice(None))]) for axis in range(-x.rank, 0)]
    return Value(tuple(shape), x.element) if 0 in shape else sliced(x, slices)


def padding_value(call: OnnxNode) -> float:
    fill = call.constant(2, "a padding value")
    return float(call.attribute("value", 0.0) if fill is None else fill.item())


def padding_margins(call: OnnxNode) -> dict[int, tuple[int, int]]:
    """What a `Pad` adds before and after each negative axis."""
    x = call.x
    pads, axes = call.setting("pads", 1), call.setting("axes", 3, range(x.rank))
    if len(pads) != 2 * len(axes):
        raise FormatError(f"{len(pads)} pads do not fit {len(axes)} axes")
    margins = dict.fromkeys(range(-x.rank, 0), (0, 0))
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        margins[from_end(axis, x.rank)] = before, after
    return margins


@converts("Pad")
def pad(call: Call) -> Ref:
    x, mode = call.x, _PAD_MODES[call.choice("mode", *_PAD_MODES)]
    margins, value = padding_margins(call), padding_value(call)
    check_size([x.shape[axis] + sum(pair) for axis, pair in margins.items()], "the result")
    cuts = {
        axis: slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0))
        for axis, (before, after) in margins.items()
    }
    cropped = call.result(sliced(x, cuts), x.rank)
    count = -min((axis for axis, pair in margins.items() if max(pair) > 0), default=0)
    if not count:
        return cropped.ref
    flat = tuple(max(size, 0) for axis in range(-1, -count - 1, -1) for size in margins[axis])
    return nd.pad(cropped.with_axes(count), flat, mode, value if mode == "constant" else None)
