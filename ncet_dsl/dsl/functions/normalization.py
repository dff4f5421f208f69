"""Normalisations by a sample's own statistics, other than LayerNorm."""

from math import prod

import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.arguments import Dims, Sizes, integer, number, sizes_of
from ncet_dsl.dsl.emit import names_user_line
from ncet_dsl.dsl.functions.arithmetic import mean
from ncet_dsl.dsl.functions.attention import layer_norm
from ncet_dsl.dsl.functions.layout import reshaped
from ncet_dsl.dsl.functions.piecewise import clamp
from ncet_dsl.dsl.functions.rearrange import axis_in
from ncet_dsl.dsl.functions.smooth import sqrt, square
from ncet_dsl.dsl.functions.statistics import norm
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.shapes.dims import Shape, exceeds, indivisible, shapes_differ


@names_user_line
def group_norm(
    input: ArrayLike,
    num_groups: int,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    eps: float = 1e-5,
    *,
    dim: int = 0,
) -> Ref:
    """LayerNorm over each group of the channels along `dim`, with all the axes after it.

    The weight and the bias have one entry for each channel.
    """
    x, groups = as_ref(input), integer(num_groups, "num_groups")
    axis = axis_in("group_norm", x, dim)
    channels = x.shape[axis]
    if exceeds(1, groups) or indivisible(channels, groups):
        reason = f"{channels} channels do not form {groups} groups"
        raise ShapeError(shape_problem("group_norm", [x.shape], reason))
    length = prod(x.shape[axis:]) // groups
    rows = reshaped(x, (*x.shape[:axis], groups, length))
    y = reshaped(layer_norm(rows, (length,), eps=eps), x.shape)
    column = (channels, *(1,) * (x.ndim - axis - 1))
    if weight is not None:
        y = y * reshaped(_affine("group_norm", x, weight, "weight", (channels,)), column)
    if bias is not None:
        y = y + reshaped(_affine("group_norm", x, bias, "bias", (channels,)), column)
    return y


@names_user_line
def rms_norm(
    input: ArrayLike, normalized_shape: Sizes, weight: ArrayLike = None, eps: float | None = None
) -> Ref:
    """`input / sqrt(mean(input ** 2) + eps) * weight`, over the last axes.

    By default `eps` is float32's machine epsilon, which torch uses for a float32 model.
    """
    x, shape = as_ref(input), sizes_of(normalized_shape, "normalized_shape")
    if not shape or shapes_differ(x.shape[-len(shape) :], shape):
        raise ShapeError(shape_problem("rms_norm", [x.shape], f"the last axes must be {shape}"))
    eps = float(np.finfo(np.float32).eps) if eps is None else number(eps, "eps")
    y = x / sqrt(mean(square(x), tuple(range(-len(shape), 0)), True) + eps)
    return y if weight is None else y * _affine("rms_norm", x, weight, "weight", shape)


@names_user_line
def normalize(input: ArrayLike, p: float = 2.0, dim: Dims = 0, eps: float = 1e-12) -> Ref:
    """`input / max(norm(input), eps)` along `dim`, by default a sample's first axis."""
    return as_ref(input) / clamp(norm(input, p, dim, True), number(eps, "eps"))


def _affine(kind: str, x: Ref, operand: ArrayLike, role: str, shape: Shape) -> Ref:
    ref = as_ref(operand)
    if shapes_differ(ref.shape, shape):
        reason = f"the {role} must have shape {shape}, not {ref.shape}"
        raise ShapeError(shape_problem(kind, [x.shape, ref.shape], reason))
    return ref
