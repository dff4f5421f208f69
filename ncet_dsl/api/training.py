"""Interval bounds that gradients flow through, for certified training."""

from functools import partial
from math import prod
from typing import Any

import torch

from ncet_dsl.api.support import check_support
from ncet_dsl.arrays import ArrayLike, as_array, is_torch
from ncet_dsl.bounding.relaxations.smooth import check_domain
from ncet_dsl.bounds import Bounds
from ncet_dsl.dsl.torch_intervals import RULES, Span
from ncet_dsl.dsl.torch_module import GraphModule
from ncet_dsl.errors import ArgumentError, InvalidBoundsError, ShapeError, UnsupportedOperatorError
from ncet_dsl.ir.execution import interpret
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import InputBounds, by_input
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Constant, Parameter
from ncet_dsl.ops.affine import Linear
from ncet_dsl.ops.arithmetic import Div
from ncet_dsl.ops.smooth import SmoothOperator
from ncet_dsl.options import checked
from ncet_dsl.primitives.program import Origin
from ncet_dsl.primitives.smooth import SmoothCurve
from ncet_dsl.primitives.smooth_curves import Reciprocal


@checked
def differentiable_bounds(
    module: torch.nn.Module, input_bounds: InputBounds, C: ArrayLike = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Interval bounds of `C @ flattened outputs`, with gradients for the weights and the box.

    They are computed in the tensors' own precision with no allowance for rounding, so they serve a
    loss and prove nothing. Certify the trained weights with `output_bounds` or `verify`.

    Args:
        module: What `graph.to_torch()` returned.
        input_bounds: A `(lower, upper)` pair of batches, a list of these in input order, or a
            mapping by input name.
        C: `(rows, outputs)`, or `(batch, rows, outputs)`. It is merged into a last linear layer,
            which is tighter than applying it to that layer's bounds. By default the identity.

    Returns:
        The lower and the upper bounds, each `(batch, rows)`.
    """
    if not isinstance(module, GraphModule):
        raise ArgumentError(
            "differentiable_bounds takes the module that graph.to_torch() returns, not a "
            f"{type(module).__name__}. Convert it: ni.from_torch(model, shape).to_torch()."
        )
    graph = module._graph
    if refused := check_support(graph, "training"):
        raise UnsupportedOperatorError("\n".join(map(str, refused)))
    given = _input_spans(module, input_bounds)
    sample = next(iter(given.values())).lower
    head = None if C is None else _last_linear(graph)
    wanted = list(graph.outputs.values() if head is None else head.operands)
    spans = interpret(graph.nodes, given, partial(_bound_node, module, sample), wanted)
    if head is not None:
        x, weight, *bias = (spans[name] for name in wanted)
        matrix = _matrix(C, sample, head.shape[0])
        merged = [matrix @ weight.lower, *((matrix @ b.lower[..., None])[..., 0] for b in bias)]
        return _affine(x, *merged)
    outputs = [[end.expand(len(sample), *end.shape[1:]) for end in spans[name]] for name in wanted]
    lower, upper = (
        torch.cat([end.reshape(len(end), prod(end.shape[1:])) for end in ends], dim=1)
        for ends in zip(*outputs, strict=True)
    )
    if C is None:
        return lower, upper
    return _affine(Span(lower, upper), _matrix(C, sample, lower.shape[1]))


def _input_spans(module: GraphModule, input_bounds: Any) -> dict[str, Span]:
    pairs = by_input(module._graph.input_names, input_bounds)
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


def _bound_node(module: GraphModule, sample: torch.Tensor, node: Node, *operands: Span) -> Span:
    operator = node.operator
    if isinstance(operator, Parameter):
        value = module._weight(node.name).to(sample.dtype)[None]
    elif isinstance(operator, Constant):
        value = sample.new_tensor(operator.value)[None]
    elif not module._graph.depends_on_input(node.name):
        value = operator.evaluate(*(span.lower for span in operands))
    else:
        if isinstance(operator, SmoothOperator):
            _check_domain(node, operator.curve(), operands[0])
        elif isinstance(operator, Div):
            _check_domain(node, Reciprocal(), operands[1])
        return RULES[operator.kind](operator, *operands)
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
