"""CROWN-IBP (Zhang et al., 2020): one backward pass of linear bounds over interval bounds.

A value's coefficients have the shape `(batch, rows, *shape)`. Each row is a linear function whose
minimum is sought, and each operator hands its result's coefficients on to its operands.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.functional import vjp

from ncet_dsl.arrays import ArrayLike, as_array
from ncet_dsl.errors import ArgumentError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ops import piecewise
from ncet_dsl.ops.smooth import SmoothOperator
from ncet_dsl.ops.tensors import with_rank
from ncet_dsl.training.graph_module import Statistics
from ncet_dsl.training.intervals import Span, with_statistics

_KINDS = {
    "affine": "identity add sub neg sum mean reshape permute expand concat slice take pad where "
    "avg_pool adaptive_avg_pool batch_norm sparse_linear",
    "bilinear": "mul linear matmul conv conv_transpose",
    "convex": "maximum amax max_pool adaptive_max_pool",
    "concave": "minimum amin",
}
_GEOMETRY = {kind: geometry for geometry, kinds in _KINDS.items() for kind in kinds.split()}


class _Passed(NamedTuple):
    """A lower bound of a node's terms: `offset`, plus terms in the operands at some positions."""

    offset: Tensor
    coefficients: dict[int, Tensor]


def lower_bounds(
    graph: Graph, spans: Mapping[str, Span], statistics: Statistics, start: Mapping[str, Tensor]
) -> Tensor:
    """For each row, a lower bound of the sum of the coefficients `start` times their values."""
    if torch.is_inference_mode_enabled():
        raise ArgumentError("CROWN-IBP uses autograd itself: use torch.no_grad, not inference_mode")
    pending, offsets = dict(start), []
    for node in reversed(graph.nodes):
        if (coefficients := pending.pop(node.name, None)) is None:
            continue
        operands = with_statistics(
            [spans[name] for name in node.operands], statistics.get(node.name)
        )
        varying = [at for at, name in enumerate(node.operands) if graph.depends_on_input(name)]
        passed = _through(node, spans[node.name], operands, varying, coefficients)
        offsets.append(passed.offset)
        for position, part in passed.coefficients.items():
            name = node.operands[position]
            pending[name] = pending[name] + part if name in pending else part
    return torch.stack(offsets).sum(0)


def _through(
    node: Node, own: Span, operands: list[Span], varying: list[int], coefficients: Tensor
) -> _Passed:
    geometry = _GEOMETRY.get(node.operator.kind)
    if len(varying) == 1 and (bends := _bends(node, operands, varying[0])) is not None:
        return _through_curve(node, operands, varying[0], bends, coefficients)
    if node.operator.kind == "div" and varying == [0]:
        geometry = "affine"
    if geometry is None or not varying:  # an input, a constant, or what only intervals bound
        return _Passed(_least(coefficients, own), {})
    offset: Tensor | float = 0.0
    if geometry == "bilinear" and varying[:2] == [0, 1]:
        error = node.operator.evaluate(operands[0].radius, operands[1].radius)
        offset = -_dot(coefficients.abs(), error)
    elif geometry in ("convex", "concave"):
        # A tangent plane bounds one side, and the interval the other.
        tangential = (
            coefficients.clamp(min=0) if geometry == "convex" else coefficients.clamp(max=0)
        )
        offset, coefficients = _least(coefficients - tangential, own), tangential
    tangent = _through_tangent(node, operands, varying, coefficients)
    return _Passed(tangent.offset + offset, tangent.coefficients)


def _dot(coefficients: Tensor, value: Tensor) -> Tensor:
    rows = coefficients.reshape(*coefficients.shape[:2], -1)
    return (rows @ value.reshape(len(value), -1, 1))[..., 0]


def _least(coefficients: Tensor, span: Span) -> Tensor:
    return _dot(coefficients, span.centre) - _dot(coefficients.abs(), span.radius)


def _through_tangent(
    node: Node, operands: list[Span], varying: list[int], coefficients: Tensor
) -> _Passed:
    """Replace the operator by its tangent plane at the centres, which autograd transposes."""
    batch, rows = coefficients.shape[:2]
    centres = [span.centre for span in operands]

    def evaluate(*values: Tensor) -> Tensor:
        given = dict(enumerate(centres)) | dict(zip(varying, values, strict=True))
        result: Tensor = node.operator.evaluate(*given.values())
        return result

    points = tuple(centres[at].repeat_interleave(rows, 0) for at in varying)
    value, gradients = vjp(evaluate, points, coefficients.flatten(0, 1), torch.is_grad_enabled())
    parts = {at: g.unflatten(0, (batch, rows)) for at, g in zip(varying, gradients, strict=True)}
    offset = _dot(coefficients, value[::rows])
    return _Passed(offset - sum(_dot(part, centres[at]) for at, part in parts.items()), parts)


def _bends(node: Node, operands: list[Span], position: int) -> list[Tensor] | None:
    """Increasing points between which an elementwise curve is convex or concave, if it is one."""
    operator, x = node.operator, operands[position]
    others = [with_rank(span.lower, len(node.shape)) for span in operands if span is not x]
    points: Sequence[ArrayLike]
    if x.lower.shape[1:] != node.shape:
        return None
    if isinstance(operator, piecewise.Maximum | piecewise.Minimum):
        return others
    if isinstance(operator, piecewise.ClampBetween):
        return [others[0].minimum(others[1]), others[1]]
    if isinstance(operator, piecewise.PReLU):
        points = [0.0]
    elif isinstance(operator, piecewise.Activation):
        points = np.ravel(operator.curve().knots).tolist()
    elif isinstance(operator, SmoothOperator):
        lower, upper = (as_array(end, "a bound") for end in x)
        if not operator.curve().is_charted(lower, upper).all():
            return None
        points = operator.curve().inflections(lower)
    else:
        return None
    return [x.lower.new_tensor(point) for point in points]


def _through_curve(
    node: Node, operands: list[Span], position: int, bends: list[Tensor], coefficients: Tensor
) -> _Passed:
    def curve(x: Tensor) -> Tensor:
        values = [x if at == position else span.lower for at, span in enumerate(operands)]
        result: Tensor = node.operator.evaluate(*values)
        return result

    below, above = _lines(curve, operands[position], bends)
    rising, falling = coefficients.clamp(min=0), coefficients.clamp(max=0)
    offset = _dot(rising, below.intercept) + _dot(falling, above.intercept)
    return _Passed(
        offset, {position: rising * below.slope[:, None] + falling * above.slope[:, None]}
    )


class _Line(NamedTuple):
    slope: Tensor
    intercept: Tensor


def _tangent(curve: Callable[[Tensor], Tensor], x: Tensor) -> _Line:
    value, slope = vjp(curve, x, torch.ones_like(x), torch.is_grad_enabled())
    slope = slope.nan_to_num(0, 0, 0)  # at the edge of the domain, where the interval is a point
    return _Line(slope, value - slope * x)


def _lines(curve: Callable[[Tensor], Tensor], x: Span, bends: list[Tensor]) -> tuple[_Line, _Line]:
    """The lines below and above the curve, with the chord's slope or the middle's: the nearer.

    For a ReLU this is CROWN's usual choice.
    """
    points = [x.lower, *(x.nearest_to(bend) for bend in bends), x.upper]
    corners = [(point, curve(point)) for point in points]
    width = x.upper - x.lower
    chord = (corners[-1][1] - corners[0][1]) / torch.where(width > 0, width, 1)
    # Between two bends, the curve lies between its chord and any tangent.
    for left, right in pairwise(points):
        tangent = _tangent(curve, (left + right) / 2)
        corners += [(end, tangent.slope * end + tangent.intercept) for end in (left, right)]
    xs, ys = (torch.stack(values) for values in zip(*corners, strict=True))
    slopes = torch.stack([_tangent(curve, x.centre).slope, chord])
    heights = ys - slopes[:, None] * (xs - x.centre)  # at the centre, of lines through each corner
    lines = []
    for height, choice in (heights.amin(1).max(0), heights.amax(1).min(0)):
        slope = slopes.gather(0, choice[None])[0]
        lines.append(_Line(slope, height - slope * x.centre))
    return lines[0], lines[1]
