"""Convolutions and pools."""

from dataclasses import dataclass
from math import prod

import numpy as np

import ncet_dsl as nd
from ncet_dsl.dsl.functions.scattering import scatter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.windows import Padding, check_window, span, window_counts
from ncet_import.onnx_reader.converters.shapes import padding_margins, padding_value, sliced
from ncet_import.onnx_reader.model.limits import check_size, check_windows
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.registry import converts
from ncet_import.onnx_reader.nodes.values import OnnxNode, Value


@dataclass(frozen=True)
class _Window:
    sizes: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    pads: Padding
    auto_pad: str

    @property
    def spans(self) -> list[int]:
        return list(map(span, self.kernel, self.dilation))

    def halved(self, total: int) -> tuple[int, int]:
        """Padding before and after; the odd element comes last only under SAME_UPPER."""
        less = max(total, 0) // 2
        more = max(total, 0) - less
        return (less, more) if self.auto_pad == "SAME_UPPER" else (more, less)

    @property
    def padding(self) -> Padding:
        if not self.auto_pad.startswith("SAME"):
            return self.pads
        return tuple(
            self.halved((-(-size // step) - 1) * step + reach - size)
            for size, step, reach in zip(self.sizes, self.stride, self.spans, strict=True)
        )


def _window(call: Call, kernel: Shape | None = None) -> _Window:
    sizes, stated = call.x.shape[2:], tuple(call.attribute("kernel_shape", kernel))
    if kernel not in (None, stated):
        raise FormatError(f"kernel_shape is {stated}, but the weight's is {kernel}")
    rank = len(sizes)
    auto_pad = call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")
    pads = call.attribute("pads", [0] * 2 * rank)
    if len(pads) != 2 * rank or (any(pads) and auto_pad not in ("NOTSET", "")):
        raise FormatError(f"pads={pads} does not fit {rank} axes and auto_pad={auto_pad}")
    stride = tuple(call.attribute("strides", [1] * rank))
    dilation = tuple(call.attribute("dilations", [1] * rank))
    pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
    check_window(stated, stride, pairs, dilation)
    window = _Window(sizes, stated, stride, dilation, pairs, auto_pad)
    padded = [size + sum(pair) for size, pair in zip(sizes, window.padding, strict=True)]
    check_size((*call.x.shape[:2], *padded), "the padded image")
    if call.op_type == "ConvTranspose":
        planes, counts = (
            call.x.shape[0] * call.operand(1).shape[1] * call.attribute("group", 1),
            sizes,
        )
    else:
        planes = prod(call.x.shape[:2])
        counts = window_counts(sizes, stated, stride, window.padding, dilation, ceil_mode=True)
    check_windows(planes * prod(counts) * prod(stated))
    return window


def _weights(call: Call) -> tuple[Ref, Ref | None]:
    weight, bias = call.operand(1), call.optional(2)
    return weight.with_axes(weight.rank), None if bias is None else bias.with_axes(1)


@converts("Conv")
def convolution(call: Call) -> Ref:
    window, groups = _window(call, call.operand(1).shape[2:]), call.attribute("group", 1)
    images = call.x.squeezed(call.x.rank - 1)
    return nd.conv(images, *_weights(call), window.stride, window.padding, window.dilation, groups)


@converts("ConvTranspose")
def transposed_convolution(call: Call) -> Ref:
    window, groups = _window(call, call.operand(1).shape[2:]), call.attribute("group", 1)
    rank = len(window.sizes)
    extra = call.attribute("output_padding", [0] * rank)
    full = [
        (size - 1) * step + reach + more
        for size, step, reach, more in zip(
            window.sizes, window.stride, window.spans, extra, strict=True
        )
    ]
    wanted, padding = call.attribute("output_shape"), window.pads
    if wanted is None and window.auto_pad.startswith("SAME"):
        wanted = [size * step for size, step in zip(window.sizes, window.stride, strict=True)]
    if wanted is not None:
        surplus = [size - goal for size, goal in zip(full, wanted[-rank:], strict=True)]
        padding = tuple(map(window.halved, surplus))
        extra = [more + max(-size, 0) for more, size in zip(extra, surplus, strict=True)]
    check_size(full, "the result")
    images = call.x.squeezed(call.x.rank - 1)
    return nd.conv_transpose(
        images, *_weights(call), window.stride, padding, tuple(extra), groups, window.dilation
    )


@converts("MaxPool")
def max_pool(call: Call) -> Ref:
    call.ignore("storage_order")  # it concerns the indices, which are refused
    window = _window(call)
    padding, ceil = window.padding, bool(call.attribute("ceil_mode", 0))
    if not ceil and (pad := call.x.made_by("Pad")) and (margins := _infinite_margins(pad)):
        padding = tuple((a + c, b + d) for (a, b), (c, d) in zip(padding, margins, strict=True))
        call.replace([pad.x])
    images = call.x.squeezed(call.x.rank - 1)
    return nd.max_pool(images, window.kernel, window.stride, padding, window.dilation, ceil)


def _infinite_margins(pad: OnnxNode) -> Padding | None:
    """The margins of an image that is padded with minus infinity, as a pool itself would."""
    if pad.attribute("mode", "constant") != "constant" or padding_value(pad) != -np.inf:
        return None
    batch, channels, *margins = padding_margins(pad).values()
    return tuple(margins) if batch == channels == (0, 0) and np.min(margins) >= 0 else None


@converts("AveragePool")
def average_pool(call: Call) -> Ref:
    window, count_padding = _window(call), bool(call.attribute("count_include_pad", 0))
    images, ceil = call.x.squeezed(call.x.rank - 1), bool(call.attribute("ceil_mode", 0))
    kernel, stride, padding = window.kernel, window.stride, window.padding
    return nd.avg_pool(
        images, kernel, stride, padding, ceil, count_padding, dilation=window.dilation
    )


@converts("Col2Im")
def fold(call: Call) -> Value:
    """Add each window's elements into a padded image, and crop that."""
    x, sizes, kernel = call.x, call.setting("image_shape", 1), call.setting("block_shape", 2)
    rank = len(sizes)
    stride, dilation = (
        tuple(call.attribute(name, [1] * rank)) for name in ("strides", "dilations")
    )
    pads = call.attribute("pads", [0] * 2 * rank)
    pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
    check_window(tuple(kernel), stride, pairs, dilation)
    padded = [size + sum(pair) for size, pair in zip(sizes, pairs, strict=True)]
    shape = (x.shape[0], x.shape[1] // prod(kernel), *padded)
    check_size((*shape, prod(kernel)), "the sums")
    axes = tuple(range(-rank, 0))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.arange(prod(shape)).reshape(shape), tuple(map(span, kernel, dilation)), axes
    )
    steps = tuple(slice(None, None, step) for step in (1, 1, *stride, *dilation))
    targets = np.moveaxis(windows[steps], axes, range(2, 2 + rank))
    if x.shape != (shape[0], shape[1] * prod(kernel), prod(targets.shape[-rank:])):
        raise FormatError(f"shape {x.shape} does not hold the windows of an image of {sizes}")
    blank = call.builder.const(np.zeros(call.ref_shape(shape)))
    image = call.result(scatter(blank, targets, x.ref, "add"), len(shape))
    crops = {axis: slice(pairs[axis][0], pairs[axis][0] + sizes[axis]) for axis in axes}
    return call.result(sliced(image, crops), len(shape))
