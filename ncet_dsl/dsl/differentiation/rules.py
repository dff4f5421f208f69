"""The derivative of any built-in operator. Pools, maxima and normalisations are here."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ncet_dsl.arrays import BoolArray, IndexArray
from ncet_dsl.dsl.differentiation import elementwise, linear
from ncet_dsl.dsl.differentiation.linearization import Linearization, Partial, Partials, reshaped
from ncet_dsl.dsl.emit import emit
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import UnsupportedOperatorError
from ncet_dsl.ir.operator import Operator
from ncet_dsl.ops import affine, arithmetic, piecewise, pooling, rearrange, rowwise
from ncet_dsl.shapes.dims import Shape


def partials(operator: Operator, operands: Sequence[Ref], y: Ref) -> Partials:
    """The derivative of an operator's result `y` in each of its operands."""
    for rule in (elementwise.partials, linear.partials):
        if (found := rule(operator, operands, y)) is not None:
            return found
    x = operands[0]
    match operator:
        case rowwise.Softmax(dim):
            return (_symmetric(lambda d: y * (d - _sum(y * d, dim))),)
        case rowwise.LogSoftmax(dim):
            shares = emit(rowwise.Softmax(dim), x)
            return (
                Partial(lambda d: d - _sum(shares * d, dim), lambda g: g - shares * _sum(g, dim)),
            )
        case rowwise.LayerNorm():
            return _layer_norm(operator, operands, y)
        case affine.BatchNorm():
            return _as_composition(partial(_batch_norm, operator), operands)
        case piecewise.AMax() | piecewise.AMin() | pooling.LargestPool():
            pick = piecewise.Minimum if isinstance(operator, piecewise.AMin) else piecewise.Maximum
            tournament = partial(_tournament, pick(), operator.members(x.shape), y.shape)
            return _as_composition(tournament, operands)
        case pooling.AveragePool():
            return _as_composition(partial(_average, operator, y.shape), operands)
    raise UnsupportedOperatorError(
        f"the operator {operator.kind!r} has no derivative. Write it as a function of the built-in "
        "operators."
    )


def _as_composition(function: Callable[..., Ref], operands: Sequence[Ref]) -> Partials:
    """Differentiates an equal function of simpler operators. One value may be two operands."""
    copies = [emit(rearrange.Identity(), operand) for operand in operands]
    result = function(*copies)
    found = [Linearization(result, copy, partials) for copy in copies]
    return [Partial(each.forward, each.backward) for each in found]


def _symmetric(apply: Callable[[Ref], Ref]) -> Partial:
    return Partial(apply, apply)


def _sum(ref: Ref, dim: int) -> Ref:
    return emit(arithmetic.Sum((dim,), keepdim=True), ref)


def _layer_norm(operator: rowwise.LayerNorm, operands: Sequence[Ref], y: Ref) -> Partials:
    x, *affine_part = operands
    axes = tuple(range(-len(operator.normalized_shape), 0))
    mean = partial(emit, arithmetic.Mean(axes, keepdim=True))
    normal = emit(operator, x) if affine_part else y
    scale = (mean((x - mean(x)) ** 2) + operator.eps) ** -0.5

    def through(change: Ref) -> Ref:
        return (change - mean(change) - normal * mean(normal * change)) * scale

    if not affine_part:
        return (_symmetric(through),)
    weight = affine_part[0]
    on_input = Partial(lambda d: through(d) * weight, lambda g: through(g * weight))
    return on_input, elementwise.scaling(normal), elementwise.UNCHANGED


def _batch_norm(operator: affine.BatchNorm, x: Ref, *statistics: Ref) -> Ref:
    layout = (x.shape[operator.dim], *(1,) * (x.ndim - 1 - operator.dim % x.ndim))
    mean, variance, weight, bias = (reshaped(ref, layout) for ref in statistics)
    return (x - mean) * (variance + operator.eps) ** -0.5 * weight + bias


def _average(operator: pooling.AveragePool, shape: Shape, x: Ref) -> Ref:
    sums = emit(arithmetic.Sum((1,)), linear.gathered(x, operator.members(x.shape)))
    return reshaped(sums, shape) / operator.divisors(x.shape)


def _tournament(pick: Operator, members: IndexArray, shape: Shape, x: Ref) -> Ref:
    """The extreme of each row of positions, by rounds of pairs. Padding, at -1, never plays."""
    members = np.take_along_axis(members, np.argsort(members < 0, axis=1, kind="stable"), axis=1)
    plays: BoolArray = members >= 0
    rows = linear.gathered(x, np.maximum(members, 0))
    while (width := rows.shape[1]) > 1:
        first, second = np.arange(0, width, 2), np.minimum(np.arange(1, width + 1, 2), width - 1)
        left, right = rows[:, first], rows[:, second]
        is_match, plays = plays[:, second] & (first < second), plays[:, first]
        rows = emit(pick, left, right)
        rows = rows if is_match.all() else emit(rearrange.Select(is_match), rows, left)
    return reshaped(rows, shape)
