"""Normalisation layers."""

from typing import ClassVar

from ncet_dsl.dsl.arguments import Sizes, number, sizes_of
from ncet_dsl.dsl.functions.attention import layer_norm
from ncet_dsl.dsl.functions.modes import batch_norm
from ncet_dsl.dsl.functions.normalization import group_norm, rms_norm
from ncet_dsl.dsl.parameter import Buffer, Parameter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ExactnessContractError, ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.layers.base import Layer, count
from ncet_dsl.shapes.dims import Shape, differ, indivisible


def _filled(shape: Shape, value: float, is_wanted: bool) -> Ref | None:
    return Parameter(shape, init=value) if is_wanted else None


def _channel_axis(layer: Layer, x: Ref, channels: int, ranks: tuple[int, ...]) -> int:
    """The axis of the channels. An image may have one more axis in front, as for a convolution."""
    axis = 1 if ranks and x.ndim == ranks[-1] + 1 else 0
    if not x.shape or (ranks and x.ndim - axis not in ranks):
        reason = f"it takes {' or '.join(map(str, ranks)) or 'some'} axes, without a batch"
    elif differ(x.shape[axis], channels):
        reason = f"it takes {channels} channels, but got {x.shape[axis]}"
    else:
        return axis
    raise ShapeError(shape_problem(type(layer).__name__, [x.shape], reason))


class _BatchNorm(Layer):
    _ranks: ClassVar[tuple[int, ...]] = ()

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if not track_running_stats:
            raise ExactnessContractError(
                "BatchNorm without running statistics makes each sample depend on the others. "
                "Keep track_running_stats=True, or use GroupNorm."
            )
        self.num_features, self.eps = count(num_features, "num_features"), number(eps, "eps")
        self.momentum = None if momentum is None else number(momentum, "momentum")
        self.affine, shape = affine, (self.num_features,)
        self.weight, self.bias = _filled(shape, 1, affine), _filled(shape, 0, affine)
        self.running_mean, self.running_var = Buffer(shape, init=0), Buffer(shape, init=1)

    def forward(self, x: Ref) -> Ref:
        dim = _channel_axis(self, x, self.num_features, self._ranks)
        operands = self.running_mean, self.running_var, self.weight, self.bias
        return batch_norm(x, *operands, momentum=self.momentum, eps=self.eps, dim=dim)


class BatchNorm(_BatchNorm):
    """BatchNorm over axis 0, for any rank.

    `weight` and `bias` are parameters, and `running_mean` and `running_var` are buffers. The graph
    uses the running statistics. `graph.to_torch().train()` uses and tracks those of the batch.
    """


class BatchNorm1d(_BatchNorm):
    """`BatchNorm` of `(channels,)` or `(channels, length)`."""

    _ranks = (1, 2)


class BatchNorm2d(_BatchNorm):
    """`BatchNorm` of `(channels, height, width)`."""

    _ranks = (3,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm` of `(channels, depth, height, width)`."""

    _ranks = (4,)


class _InstanceNorm(Layer):
    _rank: ClassVar[int]

    def __init__(
        self, num_features: int, eps: float = 1e-5, *, affine: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.num_features, self.eps = count(num_features, "num_features"), number(eps, "eps")
        self.affine, shape = affine, (self.num_features,)
        self.weight, self.bias = _filled(shape, 1, affine), _filled(shape, 0, affine)

    def forward(self, x: Ref) -> Ref:
        dim = _channel_axis(self, x, self.num_features, (self._rank,))
        return group_norm(x, self.num_features, self.weight, self.bias, self.eps, dim=dim)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of `(channels, length)` by its own statistics."""

    _rank = 2


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of `(channels, height, width)` by its own statistics."""

    _rank = 3


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of `(channels, depth, height, width)` by its own statistics."""

    _rank = 4


class GroupNorm(Layer):
    """`nd.group_norm` with the parameters `weight` and `bias`."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.num_groups = count(num_groups, "num_groups")
        self.num_channels, self.eps = count(num_channels, "num_channels"), number(eps, "eps")
        if indivisible(self.num_channels, self.num_groups):
            raise ShapeError(f"{num_channels} channels do not form {num_groups} groups")
        self.affine, shape = affine, (self.num_channels,)
        self.weight, self.bias = _filled(shape, 1, affine), _filled(shape, 0, affine)

    def forward(self, x: Ref) -> Ref:
        dim = _channel_axis(self, x, self.num_channels, ())
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps, dim=dim)


class LayerNorm(Layer):
    """`nd.layer_norm` with the parameters `weight` and `bias`."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.normalized_shape = sizes_of(normalized_shape, "normalized_shape")
        self.eps, self.elementwise_affine = number(eps, "eps"), elementwise_affine
        self.weight = _filled(self.normalized_shape, 1, elementwise_affine)
        self.bias = _filled(self.normalized_shape, 0, elementwise_affine and bias)

    def forward(self, x: Ref) -> Ref:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Layer):
    """`nd.rms_norm` with the parameter `weight`."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.normalized_shape = sizes_of(normalized_shape, "normalized_shape")
        self.eps = None if eps is None else number(eps, "eps")
        self.elementwise_affine = elementwise_affine
        self.weight = _filled(self.normalized_shape, 1, elementwise_affine)

    def forward(self, x: Ref) -> Ref:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)
