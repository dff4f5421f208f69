"""The affine scalers and PCA, forwards and backwards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ncet_dsl as nd
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.ref import Ref


class Weights:
    """Declares fitted arrays as parameters, and notes whether any is in single precision."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.dtype = "float64"

    def __call__(self, name: str, array: NDArray[Any], *, trainable: bool = False) -> Ref:
        if array.dtype == np.float32:
            self.dtype = "float32"
        return self.builder.param(name, array.shape, array, trainable=trainable)


@dataclass(frozen=True)
class Transformer:
    """The two directions of one class. Each takes the fitted object, the value and the weights."""

    transform: Callable[[Any, Ref, Weights], Ref]
    inverse_transform: Callable[[Any, Ref, Weights], Ref]


def _centre_and_scale(scaler: Any) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
    centre = scaler.mean_ if getattr(scaler, "with_mean", False) else None
    return getattr(scaler, "center_", centre), scaler.scale_


def _standardised(scaler: Any, x: Ref, weights: Weights) -> Ref:
    centre, scale = _centre_and_scale(scaler)
    x = x if centre is None else x - weights("center", centre)
    x = x if scale is None else x / weights("scale", scale)
    return nd.clamp(x, -1.0, 1.0) if getattr(scaler, "clip", False) else x


def _unstandardised(scaler: Any, x: Ref, weights: Weights) -> Ref:
    centre, scale = _centre_and_scale(scaler)
    x = x if scale is None else x * weights("scale", scale)
    return x if centre is None else x + weights("center", centre)


def _into_range(scaler: Any, x: Ref, weights: Weights) -> Ref:
    x = x * weights("scale", scaler.scale_) + weights("min", scaler.min_)
    return nd.clamp(x, *map(float, scaler.feature_range)) if scaler.clip else x


def _out_of_range(scaler: Any, x: Ref, weights: Weights) -> Ref:
    return (x - weights("min", scaler.min_)) / weights("scale", scaler.scale_)


def _projected(pca: Any, x: Ref, weights: Weights) -> Ref:
    x = nd.linear(x - weights("mean", pca.mean_), weights("components", pca.components_))
    if not pca.whiten:
        return x
    spread = np.sqrt(pca.explained_variance_)
    return x / weights("scale", np.maximum(spread, np.finfo(spread.dtype).eps))


def _reconstructed(pca: Any, x: Ref, weights: Weights) -> Ref:
    x = x * weights("scale", np.sqrt(pca.explained_variance_)) if pca.whiten else x
    return nd.matmul(x, weights("components", pca.components_)) + weights("mean", pca.mean_)


TRANSFORMERS = {
    "StandardScaler": Transformer(_standardised, _unstandardised),
    "RobustScaler": Transformer(_standardised, _unstandardised),
    "MaxAbsScaler": Transformer(_standardised, _unstandardised),
    "MinMaxScaler": Transformer(_into_range, _out_of_range),
    "PCA": Transformer(_projected, _reconstructed),
    "IncrementalPCA": Transformer(_projected, _reconstructed),
}
