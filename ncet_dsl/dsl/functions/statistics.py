"""Running sums, spreads, norms and the smooth maximum."""

from math import inf, isnan, prod
from typing import Literal

import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.arguments import Dims, dims_of, number
from ncet_dsl.dsl.emit import names_user_line, shape_only
from ncet_dsl.dsl.functions import arithmetic, smooth
from ncet_dsl.dsl.functions.attention import log_softmax
from ncet_dsl.dsl.functions.interpolation import along
from ncet_dsl.dsl.functions.layout import permuted, reshaped
from ncet_dsl.dsl.functions.piecewise import amax, amin
from ncet_dsl.dsl.functions.rearrange import axis_in
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ExactnessContractError, ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import Shape, is_definite


def _axes(kind: str, x: Ref, dim: Dims) -> Shape:
    try:
        return rules.axes_of(dims_of(dim, x.ndim), x.ndim)
    except ShapeError as error:
        raise ShapeError(shape_problem(kind, [x.shape], error)) from None


@names_user_line
def cumsum(input: ArrayLike, dim: int, *, exclusive: bool = False, reverse: bool = False) -> Ref:
    """Running sums along `dim`: without each own element if `exclusive`, or from the end."""
    x = as_ref(input)
    axis = axis_in("cumsum", x, dim)
    if (result := shape_only(x.shape, x)) is not None:
        return result
    matrix = np.tri(x.shape[axis], k=-1 if exclusive else 0)
    return along(x, axis, matrix.T if reverse else matrix)


@names_user_line
def var(
    input: ArrayLike,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Ref:
    """The variance over the axes `dim`, by default all.

    The divisor is the count less `correction`, which by default is 1, or 0 if not `unbiased`.
    """
    x = as_ref(input)
    axes = _axes("var", x, dim)
    total = arithmetic.sum(smooth.square(x - arithmetic.mean(x, axes, True)), axes, keepdim)
    count = prod(x.shape[axis] for axis in axes)
    correction = int(unbiased) if correction is None else number(correction, "correction")
    if not is_definite(count):
        return total
    if not count > correction:
        reason = f"{count} elements are too few for a correction of {correction:g}"
        raise ShapeError(shape_problem("var", [x.shape], reason))
    return total / (count - correction)


@names_user_line
def std(
    input: ArrayLike,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Ref:
    """The square root of `var`."""
    return smooth.sqrt(var(input, dim, unbiased, keepdim, correction=correction))


@names_user_line
def norm(
    input: ArrayLike, p: float | Literal["fro"] | None = 2, dim: Dims = None, keepdim: bool = False
) -> Ref:
    """The vector `p`-norm over the axes `dim`, by default all.

    It has an exact MILP if `p` is 1 or infinite.
    """
    x = as_ref(input)
    axes, order = _axes("norm", x, dim), 2.0 if p is None or p == "fro" else number(p, "p")
    if isnan(order):
        raise ArgumentError("norm: p must be a number, not NaN")
    if order == 0:
        raise ExactnessContractError(
            "the count of nonzeros jumps, which has no faithful form. Use p=1."
        )
    if order == 2:
        return smooth.sqrt(arithmetic.sum(smooth.square(x), axes, keepdim))
    if abs(order) == inf:
        return (amax if order > 0 else amin)(abs(x), axes, keepdim)
    return smooth.pow(arithmetic.sum(smooth.pow(abs(x), order), axes, keepdim), 1 / order)


@names_user_line
def logsumexp(input: ArrayLike, dim: Dims, keepdim: bool = False) -> Ref:
    """`log(sum(exp(input)))` over the axes `dim`, without overflow."""
    x = as_ref(input)
    axes = _axes("logsumexp", x, dim)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    rows = permuted(x, [*kept, *sorted(axes)])
    rows = reshaped(rows, (*rows.shape[: len(kept)], prod(rows.shape[len(kept) :])))
    # Any element less its log-softmax is the result, and log-softmax is bounded as a whole.
    result = rows[..., 0] - log_softmax(rows)[..., 0]
    return reshaped(result, rules.reduce(x.shape, axes, bool(keepdim)))
