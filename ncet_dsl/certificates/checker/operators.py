"""What each operator computes, in terms of weighted sums and ReLUs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack, kron

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.certificates.checker.forms import Forms
from ncet_dsl.certificates.checker.network import Network, negated, scattered
from ncet_dsl.certificates.checker.windows import convolution_matrix, pool_divisors, pool_members

if TYPE_CHECKING:
    from ncet_dsl.shapes.dims import Shape


@dataclass(frozen=True, eq=False)
class Value:
    """A value of the graph: flat forms if it depends on the inputs, and otherwise an array."""

    shape: "Shape"
    content: Any

    @property
    def is_constant(self) -> bool:
        return not isinstance(self.content, Forms)

    @property
    def forms(self) -> Forms:
        return Forms.constant(self.content) if self.is_constant else self.content

    @property
    def positions(self) -> IndexArray:
        return np.arange(prod(self.shape)).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Step:
    """One node that is being translated, with the shape of its result."""

    network: Network
    operator: Any
    shape: "Shape"

    def spread(self, value: Value, trailing: int = 0) -> Forms:
        """A value broadcast to the result's shape, after so many axes are added at its end."""
        positions = value.positions.reshape(value.shape + (1,) * trailing)
        return value.forms.take(np.broadcast_to(positions, self.shape))

    def filled(self, constant: Array | float) -> Forms:
        return Forms.constant(np.broadcast_to(constant, self.shape))

    def total(self, *terms: tuple[Any, Forms]) -> Forms:
        """The sum of forms, each times a sparse matrix or times weights that broadcast."""
        own = np.arange(prod(self.shape))
        matrices = [
            weights
            if isinstance(weights, csr_array)
            else scattered(np.broadcast_to(weights, self.shape).ravel(), own, len(own))
            for weights, _ in terms
        ]
        return Forms.stack([forms for _, forms in terms]).mapped(hstack(matrices, format="csr"))

    def excess(self, x: Forms, level: Array | float) -> Forms:
        """`max(x - level, 0)`."""
        return self.network.relu(self.total((1, x), (-1, self.filled(level))))


def _quotient(numerator: Any, denominator: Any) -> Array:
    """A derived weight. Without underflow its error is relative, and `RELATIVE_SLACK` covers it."""
    with np.errstate(all="raise"):
        return np.asarray(np.divide(numerator, denominator))


def _moved(step: Step, *operands: Value) -> Forms:
    """An operator that only moves elements is run on their numbers, which start at 1."""
    operator, fill = step.operator, 0.0
    if operator.kind == "pad":
        operator, fill = type(operator)(operator.padding, 0.0), operator.value
    starts = np.cumsum([1, *(prod(x.shape) for x in operands)])
    numbers = [x.positions[None] + start for x, start in zip(operands, starts, strict=False)]
    elements = Forms.stack([Forms.constant(fill), *(x.forms for x in operands)])
    return elements.take(operator.evaluate(*numbers))


def _scaled(step: Step, left: Value, right: Value) -> Forms:
    constant, x = (left, right) if left.is_constant else (right, left)
    return step.total((constant.content, step.spread(x)))


def _product(left: Value, right: Value) -> tuple[csr_array, Forms]:
    """`left @ right`, of which one is constant, as a term of a sum."""
    rows = np.atleast_2d(left.positions)[..., :, None, :]
    columns = right.positions[:, None] if len(right.shape) == 1 else right.positions
    pairs = np.broadcast_arrays(rows, columns.swapaxes(-1, -2)[..., None, :, :])
    first, second = (part.reshape(-1, rows.shape[-1]) for part in pairs)
    if left.is_constant:
        return scattered(left.content.ravel()[first], second, prod(right.shape)), right.forms
    return scattered(right.content.ravel()[second], first, prod(left.shape)), left.forms


def _linear(step: Step, x: Value, weight: Value, *bias: Value) -> Forms:
    product = _product(x, Value(weight.shape[::-1], weight.content.T))
    return step.total(product, *((1, step.spread(own)) for own in bias))


def _sparse_linear(step: Step, x: Value) -> Forms:
    axis = step.operator.dim % len(x.shape)
    before, after = eye_array(prod(x.shape[:axis])), eye_array(prod(x.shape[axis + 1 :]))
    return x.forms.mapped(csr_array(kron(before, kron(step.operator.matrix, after, "csr"), "csr")))


def _convolution(step: Step, x: Value, weight: Value, *bias: Value) -> Forms:
    if step.operator.kind == "conv":
        matrix = convolution_matrix(step.operator, weight.content, x.shape, step.shape)
    else:
        matrix = convolution_matrix(step.operator, weight.content, step.shape, x.shape).T.tocsr()
    rank = len(step.operator.stride)
    return step.total((matrix, x.forms), *((1, step.spread(own, rank)) for own in bias))


def _batch_norm(step: Step, x: Value, *statistics: Value) -> Forms:
    layout = (-1,) + (1,) * (len(x.shape) - 1 - step.operator.dim % len(x.shape))
    mean, variance, weight, bias = (own.content.reshape(layout) for own in statistics)
    scale = _quotient(weight, np.sqrt(variance + step.operator.eps))
    return step.total((scale, x.forms), (-scale, step.filled(mean)), (1, step.filled(bias)))


def _members(step: Step, x: Value) -> IndexArray:
    """For each element of a pool or a reduction, the positions that it reads, or -1."""
    if step.operator.kind.endswith("pool"):
        return pool_members(step.operator, x.shape, step.shape)
    dims = step.operator.dims
    return np.moveaxis(x.positions, dims, range(-len(dims), 0)).reshape(prod(step.shape), -1)


def _sum(step: Step, x: Value) -> Forms:
    members, kind = _members(step, x), step.operator.kind
    divisors = np.ones(len(members)) if kind == "sum" else (members >= 0).sum(axis=1)
    if kind == "avg_pool":
        divisors = pool_divisors(step.operator, x.shape, step.shape, divisors)
    return x.forms.mapped(scattered(_quotient(1.0, divisors)[:, None], members, prod(x.shape)))


def _larger(network: Network, a: Forms, b: Forms) -> Forms:
    flat = Step(network, None, (len(a),))
    return flat.total((1, a), (1, network.relu(flat.total((1, b), (-1, a)))))


def _largest(step: Step, x: Value) -> Forms:
    """A tournament, in which a member stands in for the padding and for a missing rival."""
    members, forms = _members(step, x), x.forms
    members = np.where(members < 0, members.max(axis=1, keepdims=True), members)
    while (count := members.shape[1]) > 1:
        half = (count + 1) // 2
        forms = _larger(step.network, forms.take(members[:, :half]), forms.take(members[:, -half:]))
        members = np.arange(len(forms)).reshape(-1, half)
    return forms.take(members)


def _maximum(step: Step, left: Value, right: Value) -> Forms:
    first, second = (right, left) if right.is_constant else (left, right)
    return _larger(step.network, step.spread(first), step.spread(second))


def _mirrored(rule: "Rule", step: Step, *operands: Value) -> Forms:
    """A minimum is minus the maximum of the negated operands."""
    opposites = (
        Value(x.shape, -x.content if x.is_constant else negated(x.forms)) for x in operands
    )
    return negated(rule(step, *opposites))


def _leaky(step: Step, x: Value, slope: Array | float) -> Forms:
    forms = step.spread(x)
    positive = step.network.relu(forms)
    return step.total((1, positive), (slope, forms), (-slope, positive))


def _clamp(step: Step, x: Value, low: Any, high: Any) -> Forms:
    """Either end may be None. If they are crossed, `high` wins."""
    forms, terms = step.spread(x), []
    if high is not None:
        terms.append((-1, step.excess(forms, high)))
    if low is None:
        return step.total((1, forms), *terms)
    low = low if high is None else np.minimum(low, high)
    return step.total((1, step.filled(low)), (1, step.excess(forms, low)), *terms)


def _hard_sigmoid(step: Step, x: Value) -> Forms:
    return step.total((_quotient(1, 6), _clamp(step, x, -3.0, 3.0)), (1, step.filled(0.5)))


def _curve(step: Step, x: Value) -> Forms:
    """The first piece, and at each knot the next slope in the place of the one before."""
    curve, knots = step.operator, step.operator.knots
    inner = _quotient(np.diff(curve.values), np.diff(knots))
    slopes = [curve.left_slope, *inner, curve.right_slope]
    terms = [(slopes[0], x.forms), (-slopes[0], step.filled(knots[0]))]
    for knot, before, after in zip(knots, slopes, slopes[1:], strict=False):
        excess = step.excess(x.forms, knot)
        terms += [(after, excess), (-before, excess)]
    return step.total((1, step.filled(curve.values[0])), *terms)


Rule: TypeAlias = Callable[..., Forms]

BENDING: dict[str, Rule] = {
    "relu": lambda step, x: step.network.relu(x.forms),
    "leaky_relu": lambda step, x: _leaky(step, x, step.operator.negative_slope),
    "prelu": lambda step, x, slope: _leaky(step, x, slope.content),
    "abs": lambda step, x: _leaky(step, x, -1.0),
    "clamp": lambda step, x: _clamp(step, x, step.operator.low, step.operator.high),
    "clamp_between": lambda step, x, low, high: _clamp(step, x, low.content, high.content),
    "hardsigmoid": _hard_sigmoid,
    "piecewise_linear": _curve,
    "maximum": _maximum,
    "minimum": partial(_mirrored, _maximum),
    "amin": partial(_mirrored, _largest),
    **dict.fromkeys(["amax", "max_pool", "adaptive_max_pool"], _largest),
}
RULES: dict[str, Rule] = {
    **BENDING,
    "add": lambda step, a, b: step.total((1, step.spread(a)), (1, step.spread(b))),
    "sub": lambda step, a, b: step.total((1, step.spread(a)), (-1, step.spread(b))),
    "neg": lambda step, x: negated(x.forms),
    "mul": _scaled,
    "div": lambda step, x, by: step.total((_quotient(1.0, by.content), step.spread(x))),
    "linear": _linear,
    "matmul": lambda step, left, right: step.total(_product(left, right)),
    "sparse_linear": _sparse_linear,
    "batch_norm": _batch_norm,
    **dict.fromkeys(["conv", "conv_transpose"], _convolution),
    **dict.fromkeys(["sum", "mean", "avg_pool", "adaptive_avg_pool"], _sum),
    **dict.fromkeys(["identity", "reshape"], lambda step, x: x.forms),
    **dict.fromkeys(["permute", "expand", "concat", "slice", "take", "pad", "where"], _moved),
}
"""By the operator's kind."""

NEEDS_A_CONSTANT = {
    **dict.fromkeys(["mul", "matmul"], (0, 1)),
    **dict.fromkeys(["div", "linear", "conv", "conv_transpose"], (1,)),
}
"""These are linear only if the operand at one of these positions depends on no input."""
