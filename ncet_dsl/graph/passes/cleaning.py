"""Passes that remove what is not needed."""

from collections.abc import Hashable
from dataclasses import replace
from math import prod

import numpy as np

from ncet_dsl.graph import edit
from ncet_dsl.graph.draft import Draft
from ncet_dsl.graph.query.patterns import COMMUTATIVE
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Input, Leaf, Parameter
from ncet_dsl.ops.rearrange import Concat, Expand, Identity, Pad, Permute, Reshape, Slice, Take
from ncet_dsl.options import checked

_MOVING = (Identity, Reshape, Permute, Slice, Take, Expand, Pad, Concat)


@checked
def drop_dead(graph: Graph) -> Graph:
    """Drop the nodes and parameters that no output needs."""
    return edit.drop_dead(graph)


@checked
def fold_constants(graph: Graph) -> Graph:
    """Replace what is computed from parameters alone by its value, which cannot be loaded anew."""
    draft = Draft(graph)
    folded = [
        node
        for node in graph.nodes
        if node.name in graph.constants
        and not isinstance(node.operator, Leaf)
        and np.isfinite(graph.constants[node.name]).all()
    ]
    draft.bake(node.name for node in folded)
    for node in folded:
        draft.literal(node.name, graph.constants[node.name], node)
    draft.drop_unused(operand for node in folded for operand in node.operands)
    return draft.finish()


@checked
def merge_common(graph: Graph) -> Graph:
    """Keep one of the nodes that apply the same operator to the same operands."""
    draft = Draft(graph)
    first: dict[Hashable, str] = {}
    for name in (n.name for n in graph.nodes if not isinstance(n.operator, Input | Parameter)):
        node = draft.nodes[name]
        operands = sorted(node.operands) if node.operator.kind in COMMUTATIVE else node.operands
        if (twin := first.setdefault((node.operator, *operands), name)) != name:
            draft.dissolve(name, twin)
    return draft.finish()


@checked
def cancel_rearrangements(graph: Graph) -> Graph:
    """Drop shape operators that do nothing, alone or in pairs, and join reshapes and permutes."""
    draft = Draft(graph)
    for name in (node.name for node in graph.nodes if _only_moves(node)):
        if name in draft.nodes:
            _cancel(draft, draft.nodes[name])
    return draft.finish()


def _only_moves(node: Node) -> bool:
    return isinstance(node.operator, _MOVING) and len(node.operands) == 1


def _cancel(draft: Draft, node: Node) -> None:
    inner = draft.nodes[node.operands[0]]
    for chain in ([node], [inner, node]) if _only_moves(inner) else ([node],):
        if _changes_nothing(draft.nodes[chain[0].operands[0]], chain):
            draft.dissolve(node.name, chain[0].operands[0])
            return
    first, second = inner.operator, node.operator
    if isinstance(first, Reshape) and isinstance(second, Reshape):
        draft.put(replace(node, operands=inner.operands))
    elif isinstance(first, Permute) and isinstance(second, Permute):
        joined = Permute(tuple(first.dims[axis] for axis in second.dims))
        draft.put(replace(node, operator=joined, operands=inner.operands))
    draft.drop_unused([inner.name])


def _changes_nothing(source: Node, chain: list[Node]) -> bool:
    if source.shape != chain[-1].shape:
        return False
    # Two probes, since a padding value could equal the number that it displaces in one.
    numbers = np.arange(2.0 * prod(source.shape)).reshape(2, *source.shape)
    moved = numbers
    for node in chain:
        moved = node.operator.evaluate(moved)
    return np.array_equal(moved, numbers)
