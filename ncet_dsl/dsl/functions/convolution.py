"""Convolutions. Images are `(channels, *spatial)`, with at most one more axis in front."""

from typing import Literal

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.arguments import PaddingLike, Sizes, integer, padding_of, per_axis
from ncet_dsl.dsl.emit import emit, names_user_line
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.ops.convolution import Conv, ConvTranspose
from ncet_dsl.shapes.dims import Shape, differ
from ncet_dsl.shapes.windows import Padding, span


def _kernel(input: ArrayLike, weight: ArrayLike, rank: int | None = None) -> Shape:
    shape = as_ref(weight).shape
    if len(shape) < 3 or rank not in (None, len(shape) - 2):
        reason = f"the weight needs two channel axes and {rank or 'some'} kernel axes"
        raise ShapeError(shape_problem("conv", [as_ref(input).shape, shape], reason))
    return shape[2:]


def named_padding(name: str, kernel: Shape, stride: Shape, dilation: Shape) -> Padding:
    """The `(before, after)` pairs that "same" or "valid" stands for."""
    if name == "valid":
        return ((0, 0),) * len(kernel)
    if name != "same":
        raise ArgumentError(f'padding is "same", "valid" or sizes, not {name!r}')
    if any(differ(step, 1) for step in stride):
        raise ArgumentError('padding="same" needs stride 1; give (before, after) pairs instead')
    totals = [span(taps, gap) - 1 for taps, gap in zip(kernel, dilation, strict=True)]
    return tuple((total // 2, total - total // 2) for total in totals)


@names_user_line
def conv(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Sizes = 1,
    padding: PaddingLike | Literal["same", "valid"] = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Ref:
    """Convolution of any rank, with a weight `(out, in / groups, *kernel)`.

    Each axis's padding is one size or a `(before, after)` pair.
    """
    kernel = _kernel(input, weight)
    steps, gaps = (
        per_axis(stride, len(kernel), "stride"),
        per_axis(dilation, len(kernel), "dilation"),
    )
    if isinstance(padding, str):
        sides = named_padding(padding, kernel, steps, gaps)
    else:
        sides = padding_of(padding, len(kernel))
    operator = Conv(steps, sides, gaps, integer(groups, "groups"))
    return emit(operator, input, weight, *([] if bias is None else [bias]))


@names_user_line
def conv_transpose(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Sizes = 1,
    padding: PaddingLike = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Ref:
    """Transposed convolution of any rank, with a weight `(in, out / groups, *kernel)`."""
    rank = len(_kernel(input, weight))
    operator = ConvTranspose(
        per_axis(stride, rank, "stride"),
        padding_of(padding, rank),
        per_axis(dilation, rank, "dilation"),
        integer(groups, "groups"),
        per_axis(output_padding, rank, "output_padding"),
    )
    return emit(operator, input, weight, *([] if bias is None else [bias]))


@names_user_line
def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Sizes = 1,
    padding: PaddingLike | Literal["same", "valid"] = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Ref:
    """`conv` over one axis."""
    _kernel(input, weight, 1)
    return conv(input, weight, bias, stride, padding, dilation, groups)


@names_user_line
def conv2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Sizes = 1,
    padding: PaddingLike | Literal["same", "valid"] = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Ref:
    """`conv` over two axes."""
    _kernel(input, weight, 2)
    return conv(input, weight, bias, stride, padding, dilation, groups)


@names_user_line
def conv3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Sizes = 1,
    padding: PaddingLike | Literal["same", "valid"] = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Ref:
    """`conv` over three axes."""
    _kernel(input, weight, 3)
    return conv(input, weight, bias, stride, padding, dilation, groups)


@names_user_line
def conv_transpose1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Sizes = 1,
    padding: PaddingLike = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Ref:
    """`conv_transpose` over one axis."""
    _kernel(input, weight, 1)
    return conv_transpose(input, weight, bias, stride, padding, output_padding, groups, dilation)


@names_user_line
def conv_transpose2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Sizes = 1,
    padding: PaddingLike = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Ref:
    """`conv_transpose` over two axes."""
    _kernel(input, weight, 2)
    return conv_transpose(input, weight, bias, stride, padding, output_padding, groups, dilation)


@names_user_line
def conv_transpose3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Sizes = 1,
    padding: PaddingLike = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Ref:
    """`conv_transpose` over three axes."""
    _kernel(input, weight, 3)
    return conv_transpose(input, weight, bias, stride, padding, output_padding, groups, dilation)
