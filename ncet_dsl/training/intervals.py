"""Interval arithmetic on torch tensors, operator by operator, which autograd can follow.

It works on operators rather than primitives, as lowering folds the parameters into numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from math import pi, prod, sqrt
from typing import Any, NamedTuple

from ncet_dsl.ir.operator import Operator, Tensor
from ncet_dsl.ops.tensors import aligned, batched_axis, like, namespace


class Span(NamedTuple):
    """Batched lower and upper bounds. A value that is known has one tensor as both."""

    lower: Tensor
    upper: Tensor

    @property
    def is_point(self) -> bool:
        return self.lower is self.upper

    @property
    def centre(self) -> Tensor:
        return self.lower if self.is_point else (self.lower + self.upper) / 2

    @property
    def radius(self) -> Tensor:
        return (self.upper - self.lower) / 2

    def nearest_to(self, point: Tensor | float) -> Tensor:
        """The point of each interval that is nearest to `point`."""
        return self.lower.clamp(min=point).minimum(self.upper)


def with_statistics(operands: Sequence[Span], statistics: Sequence[Tensor] | None) -> list[Span]:
    """A node's operands, with a training BatchNorm's own mean and variance for the running ones."""
    if statistics is None:
        return list(operands)
    return [operands[0], *(Span(value, value) for value in statistics), *operands[3:]]


def _hull(values: list[Tensor]) -> Span:
    stacked = namespace(values[0]).stack(values)
    return Span(stacked.amin(0), stacked.amax(0))


def _increasing(operator: Operator, *operands: Span) -> Span:
    return Span(*(operator.evaluate(*ends) for ends in zip(*operands, strict=True)))


def _at_corners(operator: Operator, *operands: Span) -> Span:
    """For an operator that only rises, or only falls, with each operand of an element."""
    choices = [span[:1] if span.is_point else span for span in operands]
    return _hull([operator.evaluate(*corner) for corner in product(*choices)])


def _bilinear(operator: Operator, x: Span, weight: Span, *bias: Span) -> Span:
    """For a sum of products of the first two operands, plus a bias."""
    centre = operator.evaluate(x.centre, weight.centre, *(span.centre for span in bias))
    spreads = [span.radius for span in bias]
    radius = operator.evaluate(x.radius, weight.centre.abs() + weight.radius, *spreads)
    if not weight.is_point:
        radius = radius + operator.evaluate(x.centre.abs(), weight.radius)
    return Span(centre - radius, centre + radius)


def _sparse(operator: Any, x: Span) -> Span:
    centre = operator.evaluate(x.centre)
    radius = replace(operator, values=abs(operator.values)).evaluate(x.radius)
    return Span(centre - radius, centre + radius)


def _kinked(operator: Any, x: Span, *others: Span) -> Span:
    knots = getattr(operator, "knots", (0.0,))
    points = [*x, *map(x.nearest_to, knots)]
    return _hull([operator.evaluate(*corner) for corner in product(points, *others)])


def _turning(operator: Any, x: Span) -> Span:
    points = [*x, *map(x.nearest_to, operator.curve().turns)]
    return _hull([operator.evaluate(point) for point in points])


def _wave(operator: Any, x: Span) -> Span:
    phase = operator.curve().first_zero + 0.5
    first = (x.lower.detach() / pi - phase).ceil() + phase
    points = [*x, x.nearest_to(first * pi), x.nearest_to((first + 1) * pi)]
    return _hull([operator.evaluate(point) for point in points])


def _softmax(operator: Any, x: Span) -> Span:
    """An element is least at its own lower bound and the others' upper bounds."""
    axis, library = batched_axis(operator.dim), namespace(x.lower)
    mask = getattr(operator, "mask", None)
    kept = like(True if mask is None else mask.copy(), x.lower) != 0
    floor = library.finfo(x.lower.dtype).min / 4  # minus infinity would make gradients NaN
    lower, upper = (library.where(kept, end, floor).movedim(axis, -1) for end in x)
    own = library.eye(lower.shape[-1], dtype=library.bool, device=lower.device)
    ends = []
    for mine, others in ((lower, upper), (upper, lower)):
        rows = library.where(own, mine[..., None, :], others[..., None, :])
        values = rows.softmax(-1) if operator.kind == "softmax" else rows.log_softmax(-1)
        ends.append(values.diagonal(dim1=-2, dim2=-1).movedim(-1, axis))
    return Span(*ends)


def _layer_norm(operator: Any, x: Span, *affine: Span) -> Span:
    axes, width = tuple(range(-len(operator.normalized_shape), 0)), prod(operator.normalized_shape)
    centre = x.centre - x.centre.mean(axes, keepdim=True)
    reach = x.radius * (1 - 2 / width) + x.radius.mean(axes, keepdim=True)
    sizes = (centre.abs() - reach).relu(), centre.abs() + x.radius
    scales = [(size.square().mean(axes, keepdim=True) + operator.eps).rsqrt() for size in sizes]
    normal = _hull([end * scale for end in (centre - reach, centre + reach) for scale in scales])
    ends = [end.clamp(-sqrt(width - 1), sqrt(width - 1)) for end in normal]
    _, *constants = aligned(centre, *(span.lower for span in affine))
    for constant, combine in zip(constants, ("mul", "add"), strict=False):
        ends = [getattr(end, combine)(constant) for end in ends]
    return _hull(ends)


_KINDS: dict[Callable[..., Span], str] = {
    _increasing: "identity add sum mean relu hardsigmoid clamp clamp_between maximum minimum amax "
    "amin max_pool adaptive_max_pool adaptive_avg_pool reshape permute expand concat "
    "slice take pad where sign floor ceil round",
    _at_corners: "sub neg mul div batch_norm avg_pool compare kink_slope choose",
    _bilinear: "linear matmul conv conv_transpose",
    _sparse: "sparse_linear",
    _kinked: "leaky_relu prelu abs piecewise_linear",
    _turning: "sigmoid tanh erf exp log softplus sqrt square reciprocal pow gelu silu elu "
    "derivative",
    _wave: "sin cos",
    _softmax: "softmax log_softmax",
    _layer_norm: "layer_norm",
}
RULES = {kind: rule for rule, kinds in _KINDS.items() for kind in kinds.split()}
"""By operator kind, the function from an operator and its operands' spans to the result's."""
