"""Bounds on a batch of boxes, as tensors."""

from functools import partial
from math import prod
from typing import Any

import torch

from ncet_dsl.arrays import ArrayLike, as_array, is_torch
from ncet_dsl.bounding.relaxations.smooth import check_domain
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import InvalidBoundsError, ShapeError
from ncet_dsl.ir.execution import interpret
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import InputBounds, by_input
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Constant, Parameter
from ncet_dsl.ops.affine import Linear
from ncet_dsl.ops.arithmetic import Div
from ncet_dsl.ops.smooth import SmoothOperator
from ncet_dsl.primitives.program import Origin
from ncet_dsl.primitives.smooth import SmoothCurve
from ncet_dsl.primitives.smooth_curves import Reciprocal
from ncet_dsl.training import crown_ibp
from ncet_dsl.training.graph_module import GraphModule, Statistics, graph_of
from ncet_dsl.training.intervals import RULES, Span, with_statistics


def batch_bounds(
    module: GraphModule, input_bounds: InputBounds, C: ArrayLike, backward: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """The bounds of `C @ flattened outputs` by IBP, and by CROWN-IBP too if `backward`."""
    graph, given = graph_of(module), _input_spans(module, input_bounds)
    sample = next(iter(given.values())).lower
    outputs = [graph.node(name) for name in graph.outputs.values()]
    sizes = [prod(node.shape) for node in outputs]
    matrix = None if C is None else _matrix(C, sample, sum(sizes))
    head = None if matrix is None else _last_linear(graph)
    statistics = module._batch_statistics({name: span.centre for name, span in given.items()})
    wanted = [node.name for node in (graph.nodes if backward else outputs)]
    wanted += [] if head is None else head.operands
    spans = interpret(graph.nodes, given, partial(_bound_node, module, statistics, sample), wanted)
    if head is not None and matrix is not None:
        x, weight, *bias = (spans[name] for name in head.operands)
        merged = [matrix @ weight.lower, *((matrix @ b.lower[..., None])[..., 0] for b in bias)]
        lower, upper = _affine(x, *merged)
    else:
        lower, upper = (
            torch.cat([_flat(end, len(sample)) for end in ends], dim=1)
            for ends in zip(*(spans[node.name] for node in outputs), strict=True)
        )
        lower, upper = (lower, upper) if matrix is None else _affine(Span(lower, upper), matrix)
    if not backward or not lower.numel():
        return lower, upper
    rows = torch.eye(sum(sizes)).to(sample)[None] if matrix is None else matrix
    rows = torch.cat([rows, -rows], dim=1).expand(len(sample), -1, -1)
    start: dict[str, torch.Tensor] = {}
    for node, part in zip(outputs, rows.split(sizes, dim=2), strict=True):
        start[node.name] = part.reshape(*part.shape[:2], *node.shape) + start.get(node.name, 0)
    least, negated_most = crown_ibp.lower_bounds(graph, spans, statistics, start).chunk(2, dim=1)
    return lower.maximum(least), upper.minimum(-negated_most)


def _flat(value: torch.Tensor, batch: int) -> torch.Tensor:
    return value.reshape(len(value), prod(value.shape[1:])).expand(batch, -1)


def _input_spans(module: GraphModule, input_bounds: Any) -> dict[str, Span]:
    pairs = by_input(graph_of(module).input_names, input_bounds)
    for name, pair in pairs.items():
        if not (isinstance(pair, Bounds) or (isinstance(pair, tuple) and len(pair) == 2)):
            raise InvalidBoundsError(f"the bounds of input {name!r} must be a (lower, upper) tuple")
    lower, upper = (
        module._batches({name: tuple(pair)[side] for name, pair in pairs.items()})
        for side in (0, 1)
    )
    for name in pairs:
        low, high = lower[name], upper[name]
        if low.shape != high.shape or not ((high - low).isfinite() & (low <= high)).all():
            raise InvalidBoundsError(
                f"the bounds of input {name!r} must be finite batches of one size, lower <= upper"
            )
    return {name: Span(lower[name], upper[name].to(lower[name].dtype)) for name in pairs}


def _bound_node(
    module: GraphModule, statistics: Statistics, sample: torch.Tensor, node: Node, *operands: Span
) -> Span:
    operator = node.operator
    if isinstance(operator, Parameter):
        value = module._weight(node.name).to(sample.dtype)[None]
    elif isinstance(operator, Constant):
        value = sample.new_tensor(operator.value)[None]
    elif not graph_of(module).depends_on_input(node.name):
        value = operator.evaluate(*(span.lower for span in operands))
    else:
        if isinstance(operator, SmoothOperator):
            _check_domain(node, operator.curve(), operands[0])
        elif isinstance(operator, Div):
            _check_domain(node, Reciprocal(), operands[1])
        return RULES[operator.kind](operator, *with_statistics(operands, statistics.get(node.name)))
    return Span(value, value)


def _check_domain(node: Node, curve: SmoothCurve, span: Span) -> None:
    if curve.domain != "x real":
        ends = (as_array(end, "a bound").reshape(len(end), prod(end.shape[1:])) for end in span)
        check_domain(curve, Origin(node.name, node.operator.kind, node.source), *ends)


def _last_linear(graph: Graph) -> Node | None:
    """The only output, if it is a linear layer of a vector with weights that no input affects."""
    node, *others = map(graph.node, graph.outputs)
    plain = isinstance(node.operator, Linear) and len(node.shape) == 1 and not others
    varies = [graph.depends_on_input(name) for name in node.operands]
    return node if plain and varies[0] and not any(varies[1:]) else None


def _matrix(given: ArrayLike, sample: torch.Tensor, outputs: int) -> torch.Tensor:
    matrix: torch.Tensor = given if is_torch(given) else torch.tensor(as_array(given, "C"))
    if matrix.shape[-1:] != (outputs,) or matrix.shape[:-2] not in ((), (len(sample),)):
        raise ShapeError(
            f"C must have shape (rows, {outputs}) or ({len(sample)}, rows, {outputs}), "
            f"not {tuple(matrix.shape)}"
        )
    return matrix.to(sample).reshape(*(1,) * (3 - matrix.ndim), *matrix.shape)


def _affine(
    x: Span, matrix: torch.Tensor, offset: torch.Tensor | float = 0.0
) -> tuple[torch.Tensor, torch.Tensor]:
    centre = (matrix @ x.centre[..., None])[..., 0] + offset
    radius = (matrix.abs() @ x.radius[..., None])[..., 0]
    return centre - radius, centre + radius
