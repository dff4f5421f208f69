"""Passes that join affine operators. The joined weights are literals, rounded to float64."""

from dataclasses import dataclass, replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.graph.draft import Draft
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Operator
from ncet_dsl.ops.affine import BatchNorm, Linear, MatMul
from ncet_dsl.ops.arithmetic import Add, Div, Mul, Neg, Sub
from ncet_dsl.ops.convolution import Conv, ConvTranspose


def _sole_operand(draft: Draft, node: Node, operand: str) -> Node | None:
    """The operand's node, if nothing else needs its value."""
    is_private = list(draft.users[operand]) == [node.name] and not draft.is_output(operand)
    return draft.nodes[operand] if is_private else None


def _constants(draft: Draft, names: tuple[str, ...]) -> list[Array] | None:
    values = [value for value in map(draft.value_of, names) if value is not None]
    return values if len(values) == len(names) else None


def _fuse(
    draft: Draft, inner: Node, outer: Node, operator: Operator, x: str, weight: Array, bias: Array
) -> None:
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        return
    draft.bake(name for name in (*inner.operands, *outer.operands) if name not in (x, inner.name))
    arrays = {"weight": weight, "bias": bias}
    names = [draft.literal(draft.fresh(f"{outer.name}.{k}"), v, outer) for k, v in arrays.items()]
    draft.put(replace(outer, operator=operator, operands=(x, *names)))
    draft.drop_unused(outer.operands)


def fold_batch_norm(graph: Graph) -> Graph:
    """Fold each BatchNorm into the convolution or linear layer before it."""
    draft = Draft(graph)
    for node in graph.nodes:
        if isinstance(node.operator, BatchNorm) and graph.depends_on_input(node.name):
            with np.errstate(all="ignore"):
                _fold_batch_norm(draft, node, node.operator)
    return draft.finish()


def _fold_batch_norm(draft: Draft, node: Node, norm: BatchNorm) -> None:
    layer = _sole_operand(draft, node, node.operands[0])
    if layer is None or not isinstance(operator := layer.operator, Linear | Conv | ConvTranspose):
        return
    channel_axis = len(node.shape) - 1 - (0 if isinstance(operator, Linear) else operator.rank)
    weights, statistics = _constants(draft, layer.operands[1:]), _constants(draft, node.operands[1:])
    if not weights or not statistics or norm.dim % len(node.shape) != channel_axis:
        return
    (weight, *bias), (mean, variance, gain, shift) = weights, statistics
    scale = gain / np.sqrt(variance + norm.eps)
    if isinstance(operator, ConvTranspose):
        grouped = weight.reshape(operator.groups, -1, weight.shape[1], weight[0, 0].size)
        scaled = grouped * scale.reshape(operator.groups, 1, -1, 1)
    else:
        scaled = weight.reshape(len(weight), -1) * scale[:, None]
    offset = (sum(bias) - mean) * scale + shift
    _fuse(draft, layer, node, operator, layer.operands[0], scaled.reshape(weight.shape), offset)


@dataclass(frozen=True)
class _RowMap:
    """`weight @ x + bias` along the last axis of `x`. A 1-D weight is a diagonal."""

    x: str
    weight: Array
    bias: Array


def _row_map(draft: Draft, node: Node) -> _RowMap | None:
    variables = [name for name in node.operands if draft.value_of(name) is None]
    if len(variables) != 1 or not node.shape:
        return None
    x, operator, zeros = variables[0], node.operator, np.zeros(node.shape[-1])
    values = _constants(draft, tuple(name for name in node.operands if name != x)) or [zeros]
    is_first = node.operands[0] == x
    if isinstance(operator, Linear) and is_first:
        return _RowMap(x, values[0], sum(values[1:], zeros))
    if isinstance(operator, MatMul) and is_first and values[0].ndim == 2:
        return _RowMap(x, values[0].T, zeros)
    along_rows = values[0].size in (1, *values[0].shape[-1:])
    if draft.nodes[x].shape != node.shape or not along_rows:
        return None
    constant, ones = values[0].ravel() + zeros, zeros + 1
    if isinstance(operator, Add):
        return _RowMap(x, ones, constant)
    if isinstance(operator, Sub | Neg):
        is_minuend = is_first and isinstance(operator, Sub)
        return _RowMap(x, ones, -constant) if is_minuend else _RowMap(x, -ones, constant)
    if isinstance(operator, Mul) or (isinstance(operator, Div) and is_first):
        return _RowMap(x, constant if isinstance(operator, Mul) else 1 / constant, zeros)
    return None


def fuse_affine(graph: Graph) -> Graph:
    """Join consecutive linear layers, and the constant shifts and scales around them."""
    draft = Draft(graph)
    for node in graph.nodes:
        with np.errstate(all="ignore"):
            _fuse_affine(draft, node)
    return draft.finish()


def _fuse_affine(draft: Draft, node: Node) -> None:
    second = _row_map(draft, node) if node.name in draft.nodes else None
    inner = second and _sole_operand(draft, node, second.x)
    first = inner and _row_map(draft, inner)
    if not (first and inner and second) or first.weight.ndim == second.weight.ndim == 1:
        return
    if second.weight.ndim == 1:
        weight, bias = second.weight[:, None] * first.weight, second.weight * first.bias
    elif first.weight.ndim == 1:
        weight, bias = second.weight * first.weight, second.weight @ first.bias
    elif len(second.weight) * first.weight.shape[1] <= first.weight.size + second.weight.size:
        weight, bias = second.weight @ first.weight, second.weight @ first.bias
    else:
        return  # a bottleneck is smaller as two layers
    _fuse(draft, inner, node, Linear(), first.x, weight, bias + second.bias)
