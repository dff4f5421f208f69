"""Convolutions and transposed convolutions."""

from typing import ClassVar, Literal

from ncet_dsl.dsl.arguments import PaddingLike, Sizes, padding_of, per_axis
from ncet_dsl.dsl.functions.convolution import conv, conv_transpose, named_padding
from ncet_dsl.dsl.functions.rearrange import pad
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.layers.base import Layer, count, frozen, weight_and_bias
from ncet_dsl.shapes.dims import indivisible

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _Windowed(Layer):
    _rank: ClassVar[int]

    def _set_up(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, groups: int
    ) -> tuple[int, ...]:
        """Keep the sizes, and give the kernel's."""
        self.in_channels = count(in_channels, "in_channels")
        self.out_channels = count(out_channels, "out_channels")
        self.groups = count(groups, "groups")
        channels = self.in_channels, self.out_channels
        if any(indivisible(size, self.groups) for size in channels):
            raise ShapeError(f"{groups} groups do not divide the channel counts {channels}")
        self.kernel_size = per_axis(kernel_size, self._rank, "kernel_size")
        return self.kernel_size


class _Conv(_Windowed):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: PaddingLike | Literal["same", "valid"] = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if padding_mode not in _PADDING_MODES:
            raise ArgumentError(f"padding_mode is one of {_PADDING_MODES}, not {padding_mode!r}")
        kernel = self._set_up(in_channels, out_channels, kernel_size, groups)
        self.stride, self.padding, self.dilation = frozen((stride, padding, dilation))
        self.padding_mode = padding_mode
        shape = self.out_channels, self.in_channels // self.groups, *kernel
        self.weight, self.bias = weight_and_bias(shape, self.out_channels, bias)

    def forward(self, x: Ref) -> Ref:
        padding = self.padding
        if self.padding_mode != "zeros":
            x, padding = pad(x, self._sides(), self.padding_mode), 0
        return conv(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def _sides(self) -> list[int]:
        """The padding as `nd.pad` takes it."""
        if isinstance(self.padding, str):
            stride = per_axis(self.stride, self._rank, "stride")
            dilation = per_axis(self.dilation, self._rank, "dilation")
            pairs = named_padding(self.padding, self.kernel_size, stride, dilation)
        else:
            pairs = padding_of(self.padding, self._rank)
        return [side for pair in reversed(pairs) for side in pair]


class Conv1d(_Conv):
    """`nd.conv1d` with the parameters `weight` and `bias`."""

    _rank = 1


class Conv2d(_Conv):
    """`nd.conv2d` with the parameters `weight` and `bias`."""

    _rank = 2


class Conv3d(_Conv):
    """`nd.conv3d` with the parameters `weight` and `bias`."""

    _rank = 3


class _ConvTranspose(_Windowed):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: PaddingLike = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        kernel = self._set_up(in_channels, out_channels, kernel_size, groups)
        self.stride, self.padding, self.dilation = frozen((stride, padding, dilation))
        self.output_padding = frozen(output_padding)
        shape = self.in_channels, self.out_channels // self.groups, *kernel
        self.weight, self.bias = weight_and_bias(shape, self.out_channels, bias)

    def forward(self, x: Ref) -> Ref:
        window = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return conv_transpose(x, self.weight, self.bias, *window)


class ConvTranspose1d(_ConvTranspose):
    """`nd.conv_transpose1d` with the parameters `weight` and `bias`."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """`nd.conv_transpose2d` with the parameters `weight` and `bias`."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """`nd.conv_transpose3d` with the parameters `weight` and `bias`."""

    _rank = 3
