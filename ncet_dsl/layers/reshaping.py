"""Layers that rearrange or resize, and have no parameters."""

from collections.abc import Sequence
from dataclasses import dataclass

from ncet_dsl.dsl.arguments import Sizes
from ncet_dsl.dsl.functions.interpolation import Mode, interpolate
from ncet_dsl.dsl.functions.layout import unflatten
from ncet_dsl.dsl.functions.rearrange import flatten
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.layers.base import Layer


@dataclass(eq=False, repr=False)
class Flatten(Layer):
    """`nd.flatten`. By default it merges all of a sample's axes, as torch's does."""

    start_dim: int = 0
    end_dim: int = -1

    def forward(self, x: Ref) -> Ref:
        return flatten(x, self.start_dim, self.end_dim)


@dataclass(eq=False, repr=False)
class Unflatten(Layer):
    """`nd.unflatten` of a per-sample axis."""

    dim: int
    unflattened_size: Sequence[int]

    def forward(self, x: Ref) -> Ref:
        return unflatten(x, self.dim, self.unflattened_size)


@dataclass(eq=False, repr=False)
class Upsample(Layer):
    """`nd.interpolate`."""

    size: Sizes | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: Mode = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None

    def forward(self, x: Ref) -> Ref:
        return interpolate(
            x,
            self.size,
            self.scale_factor,
            self.mode,
            self.align_corners,
            self.recompute_scale_factor,
        )
