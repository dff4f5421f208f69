"""Resizing, as one linear map along each axis."""

from collections.abc import Sequence
from math import floor, inf
from typing import Literal, TypeAlias, cast

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike
from ncet_dsl.dsl.arguments import Sizes, for_each_axis, is_sequence, number, per_axis
from ncet_dsl.dsl.emit import names_user_line, shape_only
from ncet_dsl.dsl.functions.arithmetic import linear
from ncet_dsl.dsl.functions.indexing import index_select
from ncet_dsl.dsl.functions.layout import permuted
from ncet_dsl.dsl.functions.pooling import adaptive_avg_pool
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.shapes.dims import SymbolicSize, is_definite
from ncet_dsl.shapes.rules import check_shape

Mode: TypeAlias = Literal[
    "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic"
]

_SMOOTH_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
_OTHER_MODES = ("nearest", "nearest-exact", "area")


@names_user_line
def interpolate(
    input: ArrayLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Ref:
    """Resize an image `(channels, *spatial)` to `size` or by `scale_factor`, as torch does."""
    x = as_ref(input)
    if mode not in (*_OTHER_MODES, *_SMOOTH_RANKS):
        raise ArgumentError(f"mode is one of {(*_OTHER_MODES, *_SMOOTH_RANKS)}, not {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate takes either size or scale_factor")
    if mode in _OTHER_MODES and (align_corners is not None or antialias):
        raise ArgumentError(f"align_corners and antialias have no meaning in the mode {mode!r}")
    given = scale_factor if size is None else size
    listed = len(for_each_axis(given, None, "size")) if is_sequence(given) else x.ndim - 1
    rank = _SMOOTH_RANKS.get(mode, listed)
    if not 0 < rank < x.ndim:
        reason = f"it needs a channel axis and {rank or 'some'} spatial axes"
        raise ShapeError(shape_problem("interpolate", [x.shape], reason))
    scales: list[float | None] = [None] * rank
    if size is None:
        factors = for_each_axis(scale_factor, rank, "scale_factor")
        sizes = tuple(map(_scaled, x.shape[-rank:], factors))
        scales = scales if recompute_scale_factor else factors
    else:
        sizes = per_axis(size, rank, "size")
    if (result := shape_only(check_shape(x.shape[:-rank] + sizes), x)) is not None:
        return result
    if mode == "area":
        return adaptive_avg_pool(x, sizes)
    return resized(x, sizes, scales, mode, bool(align_corners), antialias)


def _scaled(size: int, factor: float) -> int:
    if isinstance(factor, SymbolicSize):
        return cast(int, size * factor)
    if not 0 < (factor := number(factor, "scale_factor")) < inf:
        raise ArgumentError(f"scale_factor must be positive and finite, not {factor}")
    if is_definite(size):
        return floor(size * factor)
    numerator, denominator = factor.as_integer_ratio()
    return size * numerator // denominator


def resized(
    x: Ref,
    sizes: Sequence[int],
    scales: Sequence[float | None],
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> Ref:
    """`x` with its last axes of `sizes`, sampled where torch samples them for those `scales`."""
    is_cubic = mode == "bicubic"
    for axis, (new, scale) in enumerate(zip(sizes, scales, strict=True), -len(sizes)):
        old, places = x.shape[axis], np.arange(new, dtype=np.float64)
        step = 1 / float(scale) if scale else old / new
        if mode.startswith("nearest"):
            # Which neighbour is nearest can turn on rounding, so round as torch does.
            starts = (places + 0.5 * (mode != "nearest")).astype(np.float32) * np.float32(step)
            x = index_select(x, axis, starts.astype(np.intp).clip(max=old - 1))
        elif new != old or (is_cubic and not antialias):
            if align_corners:
                step = (old - 1) / (new - 1) if new > 1 else 0.0
            is_from_corner = align_corners and not antialias
            matrix = resampling_matrix(
                places * step if is_from_corner else (places + 0.5) * step - 0.5,
                old,
                shrink=1 / max(step, 1.0) if antialias else 1.0,
                cubic=(-0.5 if antialias else -0.75) if is_cubic else None,
                exclude_outside=antialias,
            )
            x = along(x, axis, matrix)
    return x


def resampling_matrix(
    centres: Array, size: int, *, shrink: float, cubic: float | None, exclude_outside: bool
) -> Array:
    """The weights that sample `size` elements at the coordinates `centres`, one row for each.

    Args:
        centres: Where to sample, with the elements at 0, 1 and so on.
        size: The number of elements.
        shrink: At most 1. The kernel is widened by its inverse, against aliasing.
        cubic: The coefficient of Keys' cubic kernel, or None for linear interpolation.
        exclude_outside: Whether taps beyond the ends are dropped, rather than moved to the end.
    """
    reach = int(np.ceil((1 if cubic is None else 2) / shrink))
    taps = np.floor(centres).astype(np.intp)[:, None] + np.arange(-reach, reach + 1)
    distance = np.abs(taps - centres[:, None]) * shrink
    weights = np.maximum(1 - distance, 0) if cubic is None else _keys_kernel(distance, cubic)
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < size))
    matrix = np.zeros((len(centres), size))
    np.add.at(matrix, (np.arange(len(centres))[:, None], taps.clip(0, size - 1)), weights)
    return np.asarray(matrix / matrix.sum(axis=1, keepdims=True))


def _keys_kernel(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def along(x: Ref, dim: int, matrix: Array) -> Ref:
    """Apply `matrix`, of shape (new size, old size), along one axis."""
    dim %= x.ndim
    if ((matrix == 0) | (matrix == 1)).all() and (matrix.sum(axis=1) == 1).all():
        chosen = matrix.argmax(axis=1)
        unchanged = np.array_equal(chosen, np.arange(x.shape[dim]))
        return x if unchanged else index_select(x, dim, chosen)
    order = list(range(x.ndim))
    order[dim], order[-1] = order[-1], order[dim]
    return permuted(linear(permuted(x, order), matrix), order)
