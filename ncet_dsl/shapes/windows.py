"""Shape rules for windows that slide over the last axes: convolutions and pools."""

from typing import TypeAlias

from ncet_dsl.errors import ShapeError
from ncet_dsl.shapes.dims import Shape, exceeds

Padding: TypeAlias = tuple[tuple[int, int], ...]
"""The elements added before and after each spatial axis."""


def span(kernel: int, dilation: int) -> int:
    """The distance that a dilated kernel covers."""
    return dilation * (kernel - 1) + 1


def check_window(kernel: Shape, stride: Shape, padding: Padding, dilation: Shape) -> None:
    """Check that a window's attributes have one valid entry for each axis."""
    if not len(kernel) == len(stride) == len(padding) == len(dilation) > 0:
        raise ShapeError("kernel, stride, padding and dilation need one entry for each axis")
    for name, sizes in (("kernel", kernel), ("stride", stride), ("dilation", dilation)):
        if any(exceeds(1, size) for size in sizes):
            raise ShapeError(f"the {name} must be at least 1, not {sizes}")
    if any(exceeds(0, size) for pair in padding for size in pair):
        raise ShapeError(f"the padding must not be negative, but is {padding}")


def window_counts(
    sizes: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    ceil_mode: bool = False,
) -> Shape:
    """How many windows fit along each of the spatial `sizes`."""
    check_window(kernel, stride, padding, dilation)
    counts = []
    for size, taps, step, (before, after), gap in zip(
        sizes, kernel, stride, padding, dilation, strict=True
    ):
        room = size + before + after - span(taps, gap) + (step - 1 if ceil_mode else 0)
        if exceeds(0, room):
            raise ShapeError(f"the kernel {kernel} is larger than the padded image {sizes}")
        if ceil_mode:  # the last window is dropped if it starts in the trailing padding
            room -= min(max(after + step - span(taps, gap), 0), step)
        counts.append(room // step + 1)
    return tuple(counts)
