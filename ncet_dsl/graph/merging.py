"""Copying one graph into the draft of another."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import ArgumentError, GraphError, ShapeError
from ncet_dsl.graph.draft import Draft
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.operator import Parameter
from ncet_dsl.numerics.float_formats import coarsest

Clash: TypeAlias = Literal["rename", "error"]


def absorb(draft: Draft, other: Graph, feeds: Mapping[str, str], on_clash: Clash) -> None:
    """Add `other`, with the inputs in `feeds` taken from the draft and its outputs after ours."""
    if not isinstance(other, Graph) or on_clash not in ("rename", "error"):
        raise ArgumentError('expected a Graph, and "rename" or "error" for on_clash')
    names = dict(feeds)
    for name, value in feeds.items():
        _check_feed(draft, other, name, value)

    def free(name: str) -> str:
        return draft.claim(name) if on_clash == "error" else draft.fresh(name)

    store = other.parameters
    for name, weight in store.items():
        is_shared = name in draft.parameters and np.array_equal(draft.parameters[name], weight)
        names[name] = name if is_shared else free(name)
        is_fixed = name in store.fixed or (is_shared and name in draft.fixed)
        draft.store(names[name], weight, name in store.buffers, is_fixed)
    for node in other.nodes:
        if node.name in feeds:
            continue
        if not isinstance(node.operator, Parameter):
            is_shared = node.name in other.constants and _is_same_constant(
                draft, other, node.name, names
            )
            names[node.name] = node.name if is_shared else free(node.name)
        operands = tuple(names[operand] for operand in node.operands)
        draft.put(replace(node, name=names[node.name], operands=operands))
    for name in other.input_names:
        if name not in feeds:
            draft.inputs.append(names[name])
        if name in other.domain:
            _narrow_domain(draft, names[name], other.domain[name])
    for name, value in other.outputs.items():
        wanted = names[value] if name == value and name not in feeds else name
        is_own_name = wanted == names[value] and wanted not in draft.outputs
        draft.outputs[wanted if is_own_name else free(name)] = names[value]
    if draft.source_dtype == "float64":
        draft.source_dtype = other.source_dtype
    draft.called_dtype = coarsest(draft.called_dtype, other.called_dtype)


def _narrow_domain(draft: Draft, name: str, box: Bounds) -> None:
    low, high = draft.domain.get(name, box)
    draft.domain[name] = Bounds(np.maximum(low, box.lower), np.minimum(high, box.upper))
    if (draft.domain[name].width < 0).any():
        raise GraphError(f"the two graphs were pruned for boxes of {name!r} that do not meet")


def _is_same_constant(draft: Draft, other: Graph, name: str, names: Mapping[str, str]) -> bool:
    ours, theirs = draft.nodes.get(name), other.node(name)
    operands = tuple(names[operand] for operand in theirs.operands)
    return ours is not None and (ours.operator, ours.operands) == (theirs.operator, operands)


def _check_feed(draft: Draft, other: Graph, name: str, value: str) -> None:
    if name not in other.input_names:
        raise GraphError(f"{name!r} is not among the inputs {other.input_names}")
    wanted, given = other.node(name).shape, draft.node(value).shape
    if wanted != given:
        raise ShapeError(f"input {name!r} takes shape {wanted}, but {value!r} has {given}")
    if name in other.domain and value not in draft.inputs:
        raise GraphError(
            f"input {name!r} belongs to a graph that was pruned for a box, and nothing keeps "
            f"{value!r} inside it. Join the original graphs, and prune the result."
        )
