"""Layers with the names, arguments, parameter names and initial values of `torch.nn`.

A layer holds sizes and no weights. Applied to a `Ref`, it declares its parameters in that `Ref`'s
builder. Applied again, it shares them. Axes are counted per sample, without a batch.
"""

from typing import TYPE_CHECKING

import ncet_dsl
from ncet_dsl.errors import suggestion
from ncet_dsl.layers.base import Layer
from ncet_dsl.layers.containers import MLP, Residual, Sequential
from ncet_dsl.layers.convolution import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from ncet_dsl.layers.linear import Linear
from ncet_dsl.layers.normalization import BatchNorm

__all__ = [
    "MLP",
    "BatchNorm",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Layer",
    "Linear",
    "Residual",
    "Sequential",
]

if not TYPE_CHECKING:  # a checker would take every name for known

    def __getattr__(name: str) -> object:
        hint = suggestion(name, __all__)
        if name in ncet_dsl.__all__:
            hint = f" Did you mean 'nd.{name}'?"
        raise AttributeError(f"module 'ncet_dsl.layers' has no attribute {name!r}.{hint}")
