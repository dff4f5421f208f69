"""The exact encoding of maxima.

The maximum is each candidate plus a gap that is not negative. One binary for each candidate picks
the one whose gap is zero. A candidate that another always reaches is left out.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.milp.kinks import candidates
from ncet_dsl.milp.model import Form, rounding
from ncet_dsl.primitives.steps import Max

if TYPE_CHECKING:
    from ncet_dsl.milp.encoder import Encoder

_MOST_PAIR_ENTRIES = 8_000_000
_SHORTEST_GAP = 2.0**-13


@dataclass(frozen=True, eq=False)
class Selectors:
    """The binaries of one maximum: `columns[i]` picks `members[i]` for element `groups[i]`."""

    groups: IndexArray
    members: IndexArray
    columns: IndexArray
    big_m: float
    """The widest gap, in the operand's units."""


def encode_max(encoder: "Encoder", slot: int, step: Max) -> Form:
    """Add the step's columns and rows, and give its form."""
    source = step.operands[0]
    group, position = np.nonzero(candidates(step, encoder.bounds[source]))
    member = step.groups[group, position]
    kept, _ = _compare(encoder, source, group, member)
    group, member = group[kept], member[kept]
    contested = np.bincount(group, minlength=step.size)[group] > 1
    decided = group[~contested]
    parts = [encoder.settle(slot, decided, encoder.forms[source][member[~contested]])]
    if contested.any():
        parts.append(_select(encoder, source, group[contested], member[contested]))
    return Form.join(parts)[np.argsort(np.concatenate([decided, np.unique(group[contested])]))]


def _compare(
    encoder: "Encoder", source: int, group: IndexArray, member: IndexArray
) -> tuple[BoolArray, Array]:
    """Which candidates no rival dominates, and how far the maximum can be above each."""
    (lower, upper), operand = encoder.bounds[source], encoder.forms[source]
    counts = np.bincount(group)
    rivals = counts[group]
    if rivals @ (np.diff(operand.matrix.indptr)[member] + 1) > _MOST_PAIR_ENTRIES:
        gap = encoder.bounds[encoder.builder.slot][1][group] - lower[member]
        return np.ones(len(group), dtype=np.bool_), gap * (1 + rounding(0))
    own = np.repeat(np.arange(len(group)), rivals)
    rank = np.arange(len(own)) - np.repeat(np.cumsum(rivals) - rivals, rivals)
    rival = (np.cumsum(counts) - counts)[group[own]] + rank
    own, rival = own[own != rival], rival[own != rival]
    difference = operand[member[rival]] - operand[member[own]]
    difference = difference.plus(0.0, rounding(0) * encoder.builder.magnitude(difference))
    lead = np.minimum(
        difference.interval(encoder.builder.lower, encoder.builder.upper)[1],
        (upper[member[rival]] - lower[member[own]]) * (1 + rounding(0)),
    )
    kept, gap = np.ones(len(group), dtype=np.bool_), np.zeros(len(group))
    kept[rival[(lead < 0) | ((lead == 0) & (own < rival))]] = False
    np.maximum.at(gap, own, lead)
    return kept, gap


def _select(encoder: "Encoder", source: int, group: IndexArray, member: IndexArray) -> Form:
    builder, slot = encoder.builder, encoder.builder.slot
    units, starts, owner = np.unique(group, return_index=True, return_inverse=True)
    operand = encoder.forms[source][member]
    _, reach = _compare(encoder, source, group, member)
    lower, upper = encoder.bounds[slot]
    width = np.maximum(upper[units] - lower[units], np.maximum.reduceat(reach, starts))
    scale = encoder.scales.of(slot, units, width, np.maximum.reduceat(operand.error, starts))
    each = scale[owner]
    big_m = np.maximum(reach / each, _SHORTEST_GAP)

    def gaps(values: list[Array], columns: Array) -> Array:
        return np.asarray(np.minimum((values[slot][group] - values[source][member]) / each, big_m))

    def winners(values: list[Array], columns: Array) -> Array:
        best = np.lexsort((-values[source][member], owner))[starts]
        return np.bincount(best, minlength=len(group)).astype(np.float64)

    largest = encoder.value_columns(slot, units, scale)
    gap = Form.of_columns(builder.columns("gap", group, 0.0, big_m, gaps))
    picks = builder.binaries("pick", group, winners)
    builder.add("gap", group, (operand - largest[owner]).times(1 / each) + gap, equal=True)
    builder.add("if_picked", group, (gap + Form.of_columns(picks, big_m)).plus(-big_m))
    builder.add("one", units, Form.of_columns(picks).summed(owner, len(units)).plus(-1), equal=True)
    encoder.selectors[slot] = Selectors(group, member, picks, float(reach.max()))
    return largest
