"""Lowering a normalisation that was found, in the place of the nodes that spell it out."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.normalizations.matching import Normalization
from ncet_dsl.ir.operator import check_finite
from ncet_dsl.primitives.maps import Diagonal, Sparse, rows_of
from ncet_dsl.primitives.rowwise import Rowwise

if TYPE_CHECKING:
    from ncet_dsl.ir.lowering import Lowering


def inner_nodes(graph: Graph, found: Mapping[str, Normalization]) -> set[str]:
    """The nodes that serve nothing but the normalisations, which do without them."""
    needed, spelling = {*graph.outputs.values(), *graph.input_names}, set[str]()
    for node in reversed(graph.nodes):
        is_kept = node.name in needed or node.name not in spelling
        if is_kept and node.name not in found:
            needed.update(node.operands)
        else:
            spelling.update(node.operands)
            needed.update(found[node.name].sources if is_kept else [])
    return spelling - needed


def lower_whole(target: "Lowering", match: Normalization, slots: Mapping[str, int]) -> int:
    """The slot of the normalisation's result, given the slots of the values that it reads."""
    source, positions, picks = (
        target.flat(slots[match.rows.name]),
        match.rows.positions,
        match.picks,
    )
    count, width = positions.shape
    if match.kind in ("share", "ratio"):  # each row gets its scale as a last element
        if match.norms:
            scales = target.gather(target.flat(slots[match.norms.name]), match.norms.positions)
        else:
            scales = target.affine([(source, Sparse(rows_of(np.ones(1), positions, source.size)))])
        positions = np.column_stack([positions, source.size + np.arange(count)])
        source = target.flat(target.join([source, target.flat(scales)]))
        picks, width = picks + picks // width, width + 1
    rows, guards = target.gather(source, positions), (match.eps, match.floor, match.offset)
    slot = target.add(Rowwise((rows,), count * width, width, match.kind, *guards))
    slot = target.gather(target.flat(slot), picks)
    for values, power in match.factors:
        check_finite(scale := np.broadcast_to(values**power, picks.shape), "a derived coefficient")
        slot = target.affine([(target.flat(slot), Diagonal(scale))])
    return target.affine([target.copied(slot)], match.shift)
