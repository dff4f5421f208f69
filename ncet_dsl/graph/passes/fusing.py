"""Passes that join affine operators. The joined weights are literals, rounded to float64."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.graph.draft import Draft
from ncet_dsl.graph.passes.affine_forms import Layer, Scaling, as_layer, as_scaling, write_layer
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ops.affine import BatchNorm, Linear
from ncet_dsl.ops.arithmetic import Add, Mul
from ncet_dsl.ops.convolution import Conv
from ncet_dsl.options import checked
from ncet_dsl.shapes.dims import Shape


@checked
def fold_batch_norm(graph: Graph) -> Graph:
    """Fold each BatchNorm into the convolution or linear layer before it, or else after it."""
    return _fuse_pairs(graph, lambda *pair: any(isinstance(n.operator, BatchNorm) for n in pair))


@checked
def fuse_affine(graph: Graph) -> Graph:
    """Join consecutive layers, and constant shifts and scales, where that adds no weights."""
    return _fuse_pairs(graph, lambda *pair: True)


def _fuse_pairs(graph: Graph, is_wanted: Callable[[Node, Node], bool]) -> Graph:
    draft = Draft(graph)
    for node in graph.nodes:
        # A pair whose joined weights would underflow, or not be finite, is left as it was.
        with np.errstate(all="ignore", under="raise"), suppress(FloatingPointError):
            while graph.depends_on_input(node.name) and _fuse(draft, node.name, is_wanted):
                pass
    return draft.finish()


def _fuse(draft: Draft, name: str, is_wanted: Callable[[Node, Node], bool]) -> bool:
    """Join a node with the one before it, and say whether that could be done."""
    outer = draft.nodes[name]
    second = as_layer(draft, outer) or as_scaling(draft, outer)
    if second is None or not draft.has_one_use(second.x):
        return False
    inner = draft.nodes[second.x]
    first = as_layer(draft, inner) or as_scaling(draft, inner)
    if first is None or not is_wanted(inner, outer):
        return False
    if isinstance(first, Layer):
        is_done = _write(draft, outer, _after_layer(first, second, inner.shape))
    elif isinstance(second, Layer):
        is_done = _write(draft, outer, _before_layer(first, second, inner.shape))
    else:
        is_done = _write_scalings(draft, outer, first, second)
    if is_done:
        draft.bake({*inner.operands, *outer.operands} - {first.x, second.x})
        draft.drop_unused(outer.operands)
    return is_done


def _write(draft: Draft, node: Node, layer: Layer | None) -> bool:
    if layer is None or not (np.isfinite(layer.weight).all() and np.isfinite(layer.bias).all()):
        return False
    write_layer(draft, node, layer)
    return True


def _write_scalings(draft: Draft, node: Node, first: Scaling, second: Scaling) -> bool:
    scale, shift = second.scale * first.scale, second.scale * first.shift + second.shift
    is_shift = bool((scale == 1).all())
    operator, value = (Add(), shift) if is_shift else (Mul(), scale)
    if not (is_shift or not shift.any()) or not np.isfinite(value).all():
        return False
    constant = draft.literal(draft.fresh(f"{node.name}.constant"), value, node)
    draft.put(replace(node, operator=operator, operands=(first.x, constant)))
    return True


def _by_channel(scaling: Scaling, shape: Shape, rank: int) -> tuple[Array, Array] | None:
    """The scale and shift of each channel, unless they vary within a channel."""
    channels = shape[-1 - rank]
    scale, shift = (
        np.moveaxis(np.broadcast_to(values, shape), -1 - rank, 0).reshape(channels, -1)
        for values in (scaling.scale, scaling.shift)
    )
    is_even = (scale == scale[:, :1]).all() and (shift == shift[:, :1]).all()
    return (scale[:, 0], shift[:, 0]) if is_even else None


def _is_padded(layer: Layer) -> bool:
    """Whether the layer reads zeros from outside its operand, which a shift would not reach."""
    operator = layer.operator
    if isinstance(operator, Conv):
        return any(map(any, operator.padding))
    return not isinstance(operator, Linear)


def _before_layer(first: Scaling, layer: Layer, shape: Shape) -> Layer | None:
    if (channels := _by_channel(first, shape, layer.rank)) is None:
        return None
    scale, shift = channels
    bias = layer.bias
    if shift.any():
        if _is_padded(layer):
            return None
        bias = bias + (layer.weight * layer.along(1, shift)).reshape(len(bias), -1).sum(axis=1)
    return Layer(layer.operator, first.x, layer.weight * layer.along(1, scale), bias)


def _after_layer(layer: Layer, second: Layer | Scaling, shape: Shape) -> Layer | None:
    if isinstance(second, Scaling):
        if (channels := _by_channel(second, shape, layer.rank)) is None:
            return None
        scale, shift = channels
        weight, bias = layer.weight * layer.along(0, scale), layer.bias * scale + shift
        return replace(layer, weight=weight, bias=bias)
    if not (layer.is_dense and layer.rank == second.rank and _only_mixes_channels(second)):
        return None
    if len(second.weight) * layer.weight[0].size > layer.weight.size + second.weight.size:
        return None  # a bottleneck is smaller as two layers
    matrix = second.weight.reshape(second.weight.shape[:2])
    weight = (matrix @ layer.weight.reshape(len(layer.weight), -1)).reshape(
        -1, *layer.weight.shape[1:]
    )
    return replace(layer, weight=weight, bias=matrix @ layer.bias + second.bias)


def _only_mixes_channels(layer: Layer) -> bool:
    strides = () if isinstance(layer.operator, Linear) else layer.operator.stride
    is_pointwise = all(size == 1 for size in (*strides, *layer.weight.shape[2:]))
    return layer.is_dense and is_pointwise and not _is_padded(layer)
