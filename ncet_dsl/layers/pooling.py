"""Pools as layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ncet_dsl.dsl.arguments import PaddingLike, Sizes, for_each_axis, per_axis
from ncet_dsl.dsl.functions.pooling import adaptive_avg_pool, adaptive_max_pool, avg_pool, max_pool
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.layers.base import Layer


@dataclass(eq=False, repr=False)
class _MaxPool(Layer):
    _rank: ClassVar[int]
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: PaddingLike = 0
    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False

    def forward(self, x: Ref) -> Ref:
        if self.return_indices:
            raise ExactnessContractError(
                "the index of a maximum jumps, which has no faithful form. Use the values alone."
            )
        kernel = per_axis(self.kernel_size, self._rank, "kernel_size")
        return max_pool(x, kernel, self.stride, self.padding, self.dilation, self.ceil_mode)


@dataclass(eq=False, repr=False)
class _AvgPool(Layer):
    _rank: ClassVar[int]
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: PaddingLike = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None

    def forward(self, x: Ref) -> Ref:
        kernel = per_axis(self.kernel_size, self._rank, "kernel_size")
        options = self.ceil_mode, self.count_include_pad, self.divisor_override
        return avg_pool(x, kernel, self.stride, self.padding, *options)


@dataclass(eq=False, repr=False)
class _AdaptiveMaxPool(Layer):
    _rank: ClassVar[int]
    output_size: int | Sequence[int | None]

    def forward(self, x: Ref) -> Ref:
        return adaptive_max_pool(x, for_each_axis(self.output_size, self._rank, "output_size"))


@dataclass(eq=False, repr=False)
class _AdaptiveAvgPool(Layer):
    _rank: ClassVar[int]
    output_size: int | Sequence[int | None]

    def forward(self, x: Ref) -> Ref:
        return adaptive_avg_pool(x, for_each_axis(self.output_size, self._rank, "output_size"))


class MaxPool1d(_MaxPool):
    """`nd.max_pool1d`."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """`nd.max_pool2d`."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """`nd.max_pool3d`."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """`nd.avg_pool1d`."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """`nd.avg_pool2d`."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """`nd.avg_pool3d`."""

    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`nd.adaptive_max_pool1d`."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`nd.adaptive_max_pool2d`."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`nd.adaptive_max_pool3d`."""

    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`nd.adaptive_avg_pool1d`."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`nd.adaptive_avg_pool2d`."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`nd.adaptive_avg_pool3d`."""

    _rank = 3
