"""Pools over the last axes."""

from collections.abc import Sequence

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.arguments import (
    PaddingLike,
    Sizes,
    for_each_axis,
    integer,
    padding_of,
    per_axis,
    sizes_of,
)
from ncet_dsl.dsl.emit import emit, names_user_line
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.ops.pooling import AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, MaxPool
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.windows import Padding


def _window(
    kernel_size: Sequence[int], stride: Sizes | None, padding: PaddingLike, dilation: Sizes
) -> tuple[Shape, Shape, Padding, Shape]:
    kernel = sizes_of(kernel_size, "kernel_size")
    rank = len(kernel)
    steps = kernel if stride is None else per_axis(stride, rank, "stride")
    return kernel, steps, padding_of(padding, rank), per_axis(dilation, rank, "dilation")


def _output_size(input: ArrayLike, output_size: Sequence[int | None]) -> Shape:
    wanted = for_each_axis(output_size, None, "output_size")
    kept = ((1,) * len(wanted) + as_ref(input).shape)[-len(wanted) :]
    return sizes_of(
        [old if new is None else new for old, new in zip(kept, wanted, strict=False)], "output_size"
    )


@names_user_line
def max_pool(
    input: ArrayLike,
    kernel_size: Sequence[int],
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Ref:
    """Max pool over as many axes as `kernel_size` has entries. The padding never wins."""
    return emit(MaxPool(*_window(kernel_size, stride, padding, dilation), bool(ceil_mode)), input)


@names_user_line
def avg_pool(
    input: ArrayLike,
    kernel_size: Sequence[int],
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Sizes = 1,
) -> Ref:
    """Average pool over as many axes as `kernel_size` has entries."""
    divisor = None if divisor_override is None else integer(divisor_override, "divisor_override")
    window = _window(kernel_size, stride, padding, dilation)
    return emit(AvgPool(*window, bool(ceil_mode), bool(count_include_pad), divisor), input)


@names_user_line
def adaptive_max_pool(input: ArrayLike, output_size: Sequence[int | None]) -> Ref:
    """Max pool of the last axes down to `output_size`, where None keeps a size."""
    return emit(AdaptiveMaxPool(_output_size(input, output_size)), input)


@names_user_line
def adaptive_avg_pool(input: ArrayLike, output_size: Sequence[int | None]) -> Ref:
    """Average pool of the last axes down to `output_size`, where None keeps a size."""
    return emit(AdaptiveAvgPool(_output_size(input, output_size)), input)


@names_user_line
def max_pool1d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Ref:
    """`max_pool` over one axis."""
    return max_pool(
        input, per_axis(kernel_size, 1, "kernel_size"), stride, padding, dilation, ceil_mode
    )


@names_user_line
def max_pool2d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Ref:
    """`max_pool` over two axes."""
    return max_pool(
        input, per_axis(kernel_size, 2, "kernel_size"), stride, padding, dilation, ceil_mode
    )


@names_user_line
def max_pool3d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Ref:
    """`max_pool` over three axes."""
    return max_pool(
        input, per_axis(kernel_size, 3, "kernel_size"), stride, padding, dilation, ceil_mode
    )


@names_user_line
def avg_pool1d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Ref:
    """`avg_pool` over one axis."""
    return avg_pool(
        input,
        per_axis(kernel_size, 1, "kernel_size"),
        stride,
        padding,
        ceil_mode,
        count_include_pad,
        divisor_override,
    )


@names_user_line
def avg_pool2d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Ref:
    """`avg_pool` over two axes."""
    return avg_pool(
        input,
        per_axis(kernel_size, 2, "kernel_size"),
        stride,
        padding,
        ceil_mode,
        count_include_pad,
        divisor_override,
    )


@names_user_line
def avg_pool3d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Ref:
    """`avg_pool` over three axes."""
    return avg_pool(
        input,
        per_axis(kernel_size, 3, "kernel_size"),
        stride,
        padding,
        ceil_mode,
        count_include_pad,
        divisor_override,
    )


@names_user_line
def adaptive_max_pool1d(input: ArrayLike, output_size: int | Sequence[int | None]) -> Ref:
    """`adaptive_max_pool` over one axis."""
    return adaptive_max_pool(input, for_each_axis(output_size, 1, "output_size"))


@names_user_line
def adaptive_max_pool2d(input: ArrayLike, output_size: int | Sequence[int | None]) -> Ref:
    """`adaptive_max_pool` over two axes."""
    return adaptive_max_pool(input, for_each_axis(output_size, 2, "output_size"))


@names_user_line
def adaptive_max_pool3d(input: ArrayLike, output_size: int | Sequence[int | None]) -> Ref:
    """`adaptive_max_pool` over three axes."""
    return adaptive_max_pool(input, for_each_axis(output_size, 3, "output_size"))


@names_user_line
def adaptive_avg_pool1d(input: ArrayLike, output_size: int | Sequence[int | None]) -> Ref:
    """`adaptive_avg_pool` over one axis."""
    return adaptive_avg_pool(input, for_each_axis(output_size, 1, "output_size"))


@names_user_line
def adaptive_avg_pool2d(input: ArrayLike, output_size: int | Sequence[int | None]) -> Ref:
    """`adaptive_avg_pool` over two axes."""
    return adaptive_avg_pool(input, for_each_axis(output_size, 2, "output_size"))


@names_user_line
def adaptive_avg_pool3d(input: ArrayLike, output_size: int | Sequence[int | None]) -> Ref:
    """`adaptive_avg_pool` over three axes."""
    return adaptive_avg_pool(input, for_each_axis(output_size, 3, "output_size"))
