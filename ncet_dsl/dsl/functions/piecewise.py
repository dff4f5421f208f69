"""Piecewise-linear activations, maxima and minima."""

from math import inf

import numpy as np

from ncet_dsl.arrays import ArrayLike, as_array
from ncet_dsl.dsl.arguments import Dims, dims_of, number
from ncet_dsl.dsl.emit import emit, names_user_line
from ncet_dsl.dsl.functions.arithmetic import broadcasting
from ncet_dsl.dsl.functions.rearrange import reshape
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.ops import piecewise
from ncet_dsl.ops.rearrange import Identity
from ncet_dsl.shapes.dims import differ


@names_user_line
def relu(input: ArrayLike) -> Ref:
    """`max(input, 0)`."""
    return emit(piecewise.ReLU(), input)


@names_user_line
def leaky_relu(input: ArrayLike, negative_slope: float = 0.01) -> Ref:
    """`input` where it is positive, and `negative_slope * input` elsewhere, for any slope."""
    return emit(piecewise.LeakyReLU(number(negative_slope, "negative_slope")), input)


@names_user_line
def prelu(input: ArrayLike, weight: ArrayLike) -> Ref:
    """A leaky ReLU with one slope, or with one for each channel along axis 0."""
    x, slopes = as_ref(input), as_ref(weight)
    channels = x.shape[0] if x.shape else 1
    if slopes.ndim > 1 or any(differ(size, 1) and differ(size, channels) for size in slopes.shape):
        reason = f"it takes one slope, or one for each of {channels} channels"
        raise ShapeError(shape_problem("prelu", [x.shape, slopes.shape], reason))
    if x.ndim != 1:
        slopes = reshape(slopes, (-1, *(1,) * (x.ndim - 1)) if x.shape else ())
    return emit(piecewise.PReLU(), x, slopes)


@names_user_line
def abs(input: ArrayLike) -> Ref:
    """The absolute value."""
    return emit(piecewise.Abs(), input)


@names_user_line
def clamp(input: ArrayLike, min: ArrayLike = None, max: ArrayLike = None) -> Ref:
    """`minimum(maximum(input, min), max)`. Each limit is a number, an array, a `Ref` or None."""
    if min is None and max is None:
        raise ArgumentError("clamp needs a min or a max")
    low = None if _is_number(min) and min == -inf else min
    high = None if _is_number(max) and max == inf else max
    limits = [limit for limit in (low, high) if limit is not None]
    if not limits:
        return emit(Identity(), input)
    if all(map(_is_number, limits)):
        low, high = (None if limit is None else float(limit) for limit in (low, high))
        return emit(piecewise.Clamp(low, high), input)
    if len(limits) == 2 and all(as_ref(limit).is_constant for limit in limits):
        return emit(piecewise.ClampBetween(), input, low, high)
    raised = as_ref(input) if low is None else maximum(input, low)
    return raised if high is None else minimum(raised, high)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number)


@names_user_line
def hardtanh(input: ArrayLike, min_val: float = -1.0, max_val: float = 1.0) -> Ref:
    """`clamp(input, min_val, max_val)`."""
    low, high = number(min_val, "min_val"), number(max_val, "max_val")
    if low > high:
        raise ArgumentError(f"hardtanh: min_val {low} is above max_val {high}")
    return clamp(input, low, high)


@names_user_line
def relu6(input: ArrayLike) -> Ref:
    """`clamp(input, 0, 6)`."""
    return clamp(input, 0.0, 6.0)


@names_user_line
def hardsigmoid(input: ArrayLike) -> Ref:
    """`clamp(input / 6 + 1 / 2, 0, 1)`."""
    return emit(piecewise.HardSigmoid(), input)


@names_user_line
def piecewise_linear(
    input: ArrayLike,
    knots: ArrayLike,
    values: ArrayLike,
    *,
    left_slope: float | None = None,
    right_slope: float | None = None,
) -> Ref:
    """The continuous curve through the points `(knots[i], values[i])`, on each element.

    Beyond the first and the last knot it has the given slopes. By default the end segments go on.
    """
    xs = tuple(as_array(knots, "knots").ravel().tolist())
    ys = tuple(as_array(values, "values").ravel().tolist())
    piecewise.PiecewiseLinear(xs, ys, 0.0, 0.0)  # checks the points before they are divided
    if len(xs) < 2 and None in (left_slope, right_slope):
        raise ArgumentError("piecewise_linear with one knot needs left_slope and right_slope")
    if left_slope is None:
        left_slope = (ys[1] - ys[0]) / (xs[1] - xs[0])
    if right_slope is None:
        right_slope = (ys[-1] - ys[-2]) / (xs[-1] - xs[-2])
    slopes = number(left_slope, "left_slope"), number(right_slope, "right_slope")
    return emit(piecewise.PiecewiseLinear(xs, ys, *slopes), input)


@names_user_line
def maximum(input: ArrayLike, other: ArrayLike) -> Ref:
    """The elementwise maximum, with broadcasting."""
    return broadcasting(piecewise.Maximum(), input, other)


@names_user_line
def minimum(input: ArrayLike, other: ArrayLike) -> Ref:
    """The elementwise minimum, with broadcasting."""
    return broadcasting(piecewise.Minimum(), input, other)


@names_user_line
def amax(input: ArrayLike, dim: Dims = None, keepdim: bool = False) -> Ref:
    """The maximum over the axes `dim`, by default all."""
    return emit(piecewise.AMax(dims_of(dim, as_ref(input).ndim), bool(keepdim)), input)


@names_user_line
def amin(input: ArrayLike, dim: Dims = None, keepdim: bool = False) -> Ref:
    """The minimum over the axes `dim`, by default all."""
    return emit(piecewise.AMin(dims_of(dim, as_ref(input).ndim), bool(keepdim)), input)
