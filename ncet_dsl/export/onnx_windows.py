"""How convolutions and pools are written in ONNX."""

from math import prod
from typing import Any

import numpy as np

from ncet_dsl.export.onnx_writer import Writer
from ncet_dsl.shapes.windows import span


def _window(operator: Any) -> dict[str, Any]:
    pads = [pair[side] for side in (0, 1) for pair in operator.padding]
    return {"strides": operator.stride, "pads": pads, "dilations": operator.dilation}


def convolution(out: Writer) -> str:
    operator, shape = out.operator, out.shape(0)
    attributes = {**_window(operator), "group": operator.groups, "kernel_shape": out.shape(1)[2:]}
    has_copies = len(shape) > operator.rank + 1
    images = out.batched(out.node.operands[0])
    operands = [out.reshape(images, shape[1:]) if has_copies else images, out.operand(1)]
    has_bias = len(out.node.operands) == 3
    extra = getattr(operator, "output_padding", ())
    # Runtimes take only a small output padding, so any is traded for padding or added afterwards.
    ends = [after - more for (_, after), more in zip(operator.padding, extra, strict=False)]
    missing = [max(-end, 0) for end in ends]
    if extra:
        attributes["pads"][operator.rank :] = [max(end, 0) for end in ends]
    late_bias = has_bias and (out.varies(2) or any(missing))
    if has_bias and not late_bias:
        operands.append(out.operand(2))
    y = out.add("ConvTranspose" if extra else "Conv", *operands, **attributes)
    if any(missing):
        y = out.add("Pad", y, out.integers([0] * (operator.rank + 4) + missing))
    if has_copies:
        y = out.reshape(y, out.node.shape)
    if late_bias:
        column = (1,) * has_copies + out.shape(2) + (1,) * operator.rank
        y = out.add("Add", y, out.reshape(out.operand(2), column))
    return y


def sliding_pool(out: Writer) -> str:
    operator, shape = out.operator, out.shape(0)
    rank, is_average = len(operator.kernel), operator.kind == "avg_pool"
    if not _is_native(out):
        return gathered_pool(out)
    attributes = {**_window(operator), "kernel_shape": operator.kernel}
    if is_average:
        del attributes["dilations"]
        attributes["count_include_pad"] = int(operator.count_include_pad)
    is_image = len(shape) == rank + 1
    images = out.x if is_image else out.reshape(out.x, (prod(shape[:-rank]), *shape[-rank:]))
    op_type = "AveragePool" if is_average else "MaxPool"
    y = out.add(op_type, images, ceil_mode=int(operator.ceil_mode), **attributes)
    return y if is_image else out.reshape(y, out.node.shape)


def _is_native(out: Writer) -> bool:
    """Whether the pool avoids the cases that runtimes refuse or disagree on."""
    operator = out.operator
    rank = len(operator.kernel)
    if rank > 3:
        return False
    if operator.kind == "avg_pool":
        overhangs = operator.ceil_mode and operator.count_include_pad
        if overhangs or max(operator.dilation) > 1 or operator.divisor_override is not None:
            return False
    for axis in range(-rank, 0):
        padding, step = operator.padding[axis], operator.stride[axis]
        reach = span(operator.kernel[axis], operator.dilation[axis])
        room = out.shape(0)[axis] + sum(padding) - reach
        count = (-(-room // step) if operator.ceil_mode else room // step) + 1
        if max(padding) >= operator.kernel[axis] or room < 0 or count != out.node.shape[axis]:
            return False
    return True


def gathered_pool(out: Writer) -> str:
    """Any pool, as a gather and a reduction along each axis."""
    operator, y = out.operator, out.x
    tables, is_average = operator.windows(out.shape(0)), "avg" in operator.kind
    if all(len(table) == 1 for table in tables) and operator.kind.startswith("adaptive"):
        axes = out.integers(range(-len(tables), 0))
        return out.add("ReduceMean" if is_average else "ReduceMax", y, axes)
    for axis, table in enumerate(tables, -len(tables)):
        members = np.where(table < 0, table.max(axis=1, keepdims=True), table)
        y = out.add("Gather", y, out.integers(members), axis=axis)
        if is_average and (table < 0).any():
            y = out.add("Mul", y, out.real((table >= 0).reshape(*table.shape, *[1] * (-axis - 1))))
        y = out.add("ReduceSum" if is_average else "ReduceMax", y, out.integers([axis]), keepdims=0)
    return out.add("Div", y, out.real(operator.divisors(out.shape(0)))) if is_average else y
