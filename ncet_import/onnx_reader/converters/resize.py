"""Resize and Upsample, as one linear map along each axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ncet_dsl as nd
from ncet_dsl.arrays import Array
from ncet_dsl.dsl.functions.interpolation import along, resampling_matrix
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError
from ncet_import.onnx_reader.model.limits import check_size
from ncet_import.onnx_reader.nodes.call import Call, from_end
from ncet_import.onnx_reader.nodes.registry import converts

_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
)
_ROUNDINGS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    index: int
    old: int
    new: int
    scale: float

    def coordinates(self, transform: str, dtype: type[np.floating[Any]]) -> NDArray[Any]:
        """Where each new element lies among the old ones."""
        places, scale = np.arange(self.new, dtype=dtype), dtype(self.scale)
        if transform == "asymmetric":
            return np.asarray(places / scale)
        if transform == "tf_half_pixel_for_nn":
            return np.asarray((places + 0.5) / scale)
        if self.new == 1 and transform in ("align_corners", "pytorch_half_pixel"):
            return places
        if transform == "align_corners":
            return places * (self.old - 1) / (self.new - 1)
        shift = (self.old - self.new / scale) / 2 if transform == "half_pixel_symmetric" else 0
        return np.asarray(shift + (places + 0.5) / scale - 0.5)


@converts("Resize", "Upsample")
def resize(call: Call) -> Ref:
    early = call.op_type == "Upsample" or call.opset < 11
    mode = call.choice("mode", "nearest", "linear", "cubic")
    transform = (
        "asymmetric" if early else call.choice("coordinate_transformation_mode", *_TRANSFORMS)
    )
    rounding = call.choice("nearest_mode", *_ROUNDINGS)
    call.ignore("extrapolation_value")  # it concerns tf_crop_and_resize, which is refused
    call.ignore("antialias", "cubic_coeff_a", "exclude_outside")  # nearest has no use for these
    axes = [axis for axis in _axes(call, early) if axis.scale != 1]
    check_size([axis.new for axis in axes] + [call.x.size // _product(axes)], "the result")
    ref = call.x.with_axes(-min((axis.index for axis in axes), default=0))
    for axis in sorted(axes, key=lambda axis: axis.scale):
        if mode != "nearest":
            ref = along(ref, axis.index, _weights(call, axis, transform, mode == "cubic"))
            continue
        rule = ("floor" if axis.scale >= 1 else "ceil") if early else rounding
        # Which neighbour is nearest can turn on rounding, so round as runtimes do.
        nearest = _ROUNDINGS[rule](axis.coordinates(transform, np.float32))
        ref = nd.index_select(ref, axis.index, nearest.clip(0, axis.old - 1).astype(np.intp))
    return ref


def _product(axes: list[_Axis]) -> int:
    return int(np.prod([axis.old for axis in axes]))


def _axes(call: Call, early: bool) -> list[_Axis]:
    x = call.x
    indices = [from_end(axis, x.rank) for axis in call.attribute("axes", range(x.rank))]
    old = [x.shape[index] for index in indices]
    scales, new = call.setting("scales", 1 if early else 2), call.setting("sizes", 3)
    policy = call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if bool(scales) == bool(new):
        raise FormatError("it needs either scales or sizes")
    if scales:
        new = [int(np.float32(scale) * np.float32(n)) for scale, n in zip(scales, old, strict=True)]
    else:
        if x.is_variable and indices[0] == -x.rank and new[0] == call.model_inputs.fixed_batch:
            new[0] = 1 if old[0] == 1 else new[0]
        scales = [size / before for size, before in zip(new, old, strict=True)]
        if policy != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(old)
            new = [int(scales[0] * size + 0.5) for size in old]
    if min(new) < 1:
        raise FormatError(f"it would give the sizes {new}")
    return list(map(_Axis, indices, old, new, scales))


def _weights(call: Call, axis: _Axis, transform: str, cubic: bool) -> Array:
    shrink = min(axis.scale, 1.0) if call.attribute("antialias", 0) else 1.0
    reach = int(np.ceil((2 if cubic else 1) / shrink))
    check_size((axis.new, max(axis.old, 2 * reach + 1)), "the matrix of its weights")
    return resampling_matrix(
        axis.coordinates(transform, np.float64),
        axis.old,
        shrink=shrink,
        cubic=call.attribute("cubic_coeff_a", -0.75) if cubic else None,
        exclude_outside=bool(call.attribute("exclude_outside", 0)),
    )
