"""The pass that removes the units which cannot switch on a box."""

from dataclasses import astuple, replace
from functools import partial

import numpy as np

from ncet_dsl.arrays import IndexArray
from ncet_dsl.bounding.program.propagation import Propagation, slot_bounds
from ncet_dsl.dsl.emit import emit, get_const
from ncet_dsl.dsl.functions.piecewise import amax
from ncet_dsl.dsl.functions.rearrange import concat, reshape
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.graph.draft import Draft
from ncet_dsl.graph.edit.splicing import recompute
from ncet_dsl.graph.passes.affine_forms import as_layer, write_layer
from ncet_dsl.graph.passes.fusing import fuse_affine
from ncet_dsl.graph.stability import Units, units_of
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import InputBounds, flat_box, input_box
from ncet_dsl.ir.lowering import lower
from ncet_dsl.ir.node import Node
from ncet_dsl.ops import piecewise, pooling
from ncet_dsl.ops.rearrange import Take
from ncet_dsl.options import checked
from ncet_dsl.primitives.steps import Max, Piecewise

_CURVES = (
    piecewise.ReLU,
    piecewise.LeakyReLU,
    piecewise.PReLU,
    piecewise.Abs,
    piecewise.HardSigmoid,
    piecewise.Clamp,
    piecewise.ClampBetween,
    piecewise.PiecewiseLinear,
    piecewise.Maximum,
    piecewise.Minimum,
)
_POOLS = (piecewise.AMax, pooling.MaxPool, pooling.AdaptiveMaxPool)


@checked
def prune_stable(graph: Graph, bounds: InputBounds, *, method: Propagation = "crown") -> Graph:
    """A smaller graph that equals `graph` on a box, and refuses inputs and bounds outside it.

    Activations and max pools keep only the units that can switch; the others become copies,
    multiples or constants. Features and channels that are always zero leave the layers on both
    sides, which `fuse_affine` joins first.

    Args:
        graph: The graph.
        bounds: The box, which becomes the result's `domain`.
        method: How stability is proven: "ibp", "crown" or "alpha-crown".
    """
    box = input_box(graph, bounds)
    program = lower(graph)
    intervals = slot_bounds(program, *flat_box(box), method)
    draft = Draft(fuse_affine(graph))
    for node in graph.nodes:
        if draft.value_of(node.name) is not None or node.name not in draft.nodes:
            continue
        if node.name not in program.slots:  # it lies inside a normalisation
            continue
        step = program.steps[program.slots[node.name]]
        is_curve = isinstance(step, Piecewise) and isinstance(node.operator, _CURVES)
        is_pool = isinstance(node.operator, _POOLS) and _reads_operand(graph, node)
        if isinstance(step, Piecewise | Max) and (is_curve or is_pool):
            _prune(draft, node, step, units_of(step, *intervals[step.operands[0]]))
    draft.domain = box
    return draft.finish()


def _reads_operand(graph: Graph, node: Node) -> bool:
    """False for a pool of single elements, which lowers to no maximum of its own."""
    program = lower(graph)
    return program.origins[program.slots[node.name]].name == node.name


def _prune(draft: Draft, node: Node, step: Piecewise | Max, units: Units) -> None:
    if isinstance(step, Piecewise):
        node, units = _drop_channels(draft, node, units)
    if units.is_stable.any():
        groups = step.groups if isinstance(step, Max) else None
        function = partial(_by_kind_of_unit, node, units, groups)
        draft.bake(name for name in node.operands if draft.value_of(name) is not None)
        recompute(draft, node.name, function, node.operands, is_ours=True)


def _drop_channels(draft: Draft, node: Node, units: Units) -> tuple[Node, Units]:
    """Between layers, drop the channels that are always zero and put the stable ones last."""
    if len(node.operands) > 1 or not draft.has_one_use(node.operands[0]):
        return node, units
    producer = draft.nodes[node.operands[0]]
    around = [producer, *(draft.nodes[name] for name in draft.users[node.name])]
    layers = [found for n in around if (found := as_layer(draft, n)) and found.is_dense]
    ranks = {layer.rank for layer in layers}
    if len(layers) < len(around) or len(ranks) > 1 or draft.is_output(node.name):
        return node, units
    (before, *after), axis = layers, -1 - ranks.pop()
    positions = np.arange(len(units.source)).reshape(node.shape)
    channels = np.moveaxis(positions, axis, 0).reshape(len(before.weight), -1)
    kept = np.flatnonzero(~(units.is_constant & (units.shift == 0))[channels].all(axis=1))
    if len(kept) in (0, len(channels)):
        return node, units
    kept = kept[np.argsort(units.is_stable[channels[kept]].all(axis=1), kind="stable")]
    positions = positions.take(kept, axis)

    # The two values are no longer what their names stood for, so they get new ones.
    first, second = (
        replace(old, name=draft.fresh(f"{old.name}.kept"), shape=positions.shape)
        for old in (producer, node)
    )
    write_layer(draft, first, replace(before, weight=before.weight[kept], bias=before.bias[kept]))
    draft.put(second := replace(second, operands=(first.name,)))
    for consumer, layer in zip(around[1:], after, strict=True):
        write_layer(draft, consumer, replace(layer, x=second.name, weight=layer.weight[:, kept]))
    weights = [name for old in around for name in old.operands[1:]]
    draft.bake(weights)
    draft.drop_unused([node.name, *weights])
    selected = Units(*(values[positions.ravel()] for values in astuple(units)))
    return second, replace(selected, source=np.arange(positions.size))


def _by_kind_of_unit(node: Node, units: Units, groups: IndexArray | None, *operands: Ref) -> Ref:
    """The node's value, put together from its switching, its affine and its constant units."""
    x = next(operand for operand in operands if not operand.is_constant)
    flat = x if len(x.shape) == 1 else reshape(x, (-1,))
    positions = np.arange(flat.shape[0])
    if groups is None:
        positions = np.broadcast_to(positions.reshape(x.shape), node.shape).ravel()
    kinds = ~units.is_stable, units.is_stable & ~units.is_constant, units.is_constant
    switching, affine, constant = map(np.flatnonzero, kinds)

    parts = []
    if len(switching) and groups is not None:
        parts.append(amax(_pick(flat, groups[switching]), 1))
    elif len(switching):
        picked = (
            _pick(flat, positions[switching])
            if operand is x
            else np.broadcast_to(get_const(operand), node.shape).ravel()[switching]
            for operand in operands
        )
        parts.append(emit(node.operator, *picked))
    if len(affine):
        copied, slope = _pick(flat, positions[units.source[affine]]), units.slope[affine]
        scaled = copied if (slope == 1).all() else copied * slope
        parts.append(scaled + units.shift[affine] if units.shift[affine].any() else scaled)
    if len(constant):
        parts.append(as_ref(units.shift[constant]))
    order = np.argsort(np.concatenate([switching, affine, constant]))
    return _pick(concat(parts) if len(parts) > 1 else parts[0], order.reshape(node.shape))


def _pick(flat: Ref, positions: IndexArray) -> Ref:
    if not np.array_equal(positions.ravel(), np.arange(flat.shape[0])):
        return emit(Take(0, positions), flat)
    return flat if positions.ndim == 1 else reshape(flat, positions.shape)
