"""Giving a graph's rearrangements the form in which people write them.

The PyTorch importer sees only where elements end up, so it records a chain of views, such as the
split into attention heads, as one table of indices.
"""

from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np

from ncet_dsl.arrays import IndexArray
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node, result_shape
from ncet_dsl.ir.operator import Operator
from ncet_dsl.ops.rearrange import Permute, Reshape, Slice, Take

_LONGEST_TABLE = 8


def with_plain_moves(graph: Graph) -> Graph:
    """An equal graph, with reshapes, slices and permutations in place of regular tables."""
    nodes: dict[str, Node] = {}
    same: dict[str, str] = {}
    outputs = {*graph.outputs.values()}
    for node in graph.nodes:
        node = replace(node, operands=tuple(same.get(name, name) for name in node.operands))
        if not isinstance(node.operator, Take | Reshape):
            nodes[node.name] = node
            continue
        x = nodes[node.operands[0]]
        *first, last = _steps(node.operator, x)
        for count, step in enumerate(first):
            x = _added(nodes, replace(node, name=f"{node.name}\n{count}"), step, x)
        result = _added(nodes, node, last, x, must_add=node.name in outputs)
        same[node.name] = result.name
    return replace(graph, nodes=tuple(nodes.values()))


def _added(
    nodes: dict[str, Node], like: Node, step: Operator, x: Node, *, must_add: bool = False
) -> Node:
    """The node for `step` on `x`. A reshape joins what came before it, where it can."""
    if isinstance(step, Reshape):
        x = nodes[x.operands[0]] if isinstance(x.operator, Reshape) else x
        if isinstance(picked := x.operator, Take) and not picked.indices.ndim:
            whole = nodes[x.operands[0]]
            kept = Slice(picked.dim, int(picked.indices) % whole.shape[picked.dim], 1)
            if kept.shape(whole.shape) == step.sizes:
                step, x = kept, whole
        elif x.shape == step.sizes and not must_add:
            return x
    shape = result_shape(step, [x.shape])
    nodes[like.name] = replace(like, operator=step, operands=(x.name,), shape=shape)
    return nodes[like.name]


def _steps(operator: Take | Reshape, x: Node) -> list[Operator]:
    if isinstance(operator, Reshape):
        return [Reshape(result_shape(operator, [x.shape]))]
    if x.shape[operator.dim] == operator.indices.size == 1:
        return [Reshape(result_shape(operator, [x.shape]))]
    is_table = len(x.shape) == 1 and operator.indices.size > _LONGEST_TABLE
    return (is_table and _as_view(operator.indices % x.shape[0], x.shape[0])) or [operator]


def _as_view(indices: IndexArray, size: int) -> list[Operator]:
    """The steps that pick these indices from a vector, if they are a strided view of it."""
    axes = _strided_axes(indices.ravel())
    order = sorted(range(len(axes)), key=lambda axis: -axes[axis][1])
    strides = [size, *(axes[axis][1] for axis in order)]
    if not axes or strides[-1] < 1 or any(a % b for a, b in pairwise(strides)):
        return []
    shape = (*(a // b for a, b in pairwise(strides)), strides[-1])
    starts = [int(start) for start in np.unravel_index(indices.flat[0], shape)]
    steps: list[Operator] = [Reshape(shape if shape[-1] > 1 else shape[:-1])]
    steps += [Take(len(axes), np.array(starts[-1]))] if shape[-1] > 1 else []
    for dim, axis in enumerate(order):
        if starts[dim] + axes[axis][0] > shape[dim]:
            return []
        steps += [Slice(dim, starts[dim], axes[axis][0])] * (axes[axis][0] < shape[dim])
    steps += [Permute(tuple(np.argsort(order).tolist()))] * (order != sorted(order))
    assert prod(count for count, _ in axes) == indices.size
    return [*steps, Reshape(indices.shape)]


def _strided_axes(indices: IndexArray) -> list[tuple[int, int]]:
    """The count and stride of each nested loop that gives the indices, from the outermost."""
    axes: list[tuple[int, int]] = []
    while len(indices) > 1:
        steps = np.diff(indices)
        count = int(np.append(steps != steps[0], True).argmax()) + 1
        if len(indices) % count or (np.diff(indices.reshape(-1, count)) != steps[0]).any():
            return []
        axes.insert(0, (count, int(steps[0])))
        indices = indices[::count]
    return axes
