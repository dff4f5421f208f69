"""The exact encoding of maxima.

The maximum is each candidate plus a gap that is not negative. One binary for each candidate picks
the one whose gap is zero, and the other gaps are then no more than its lead over each. A candidate
that another always reaches is left out.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.tolerances import SHORTEST_BIG_M
from ncet_dsl.milp.encode.dominance import PairwiseDominance
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.steps import Max

if TYPE_CHECKING:
    from ncet_dsl.milp.encode.encoder import Encoder


@dataclass(frozen=True, eq=False)
class MaxBinaries:
    """The binaries of one maximum: `columns[i]` picks `members[i]` for element `groups[i]`."""

    groups: IndexArray
    members: IndexArray
    columns: IndexArray
    big_m: float
    """The widest gap, in the operand's units."""


def encode_max(encoder: "Encoder", slot: int, step: Max) -> Form:
    """Add the step's columns and rows, and give its form."""
    source = step.operands[0]
    group, position = np.nonzero(step.contenders(*encoder.bounds[source]))
    member = step.groups[group, position]
    rivals = PairwiseDominance.within_groups(encoder, source, group, member)
    kept = rivals.unbeaten(len(group))
    contested = kept & (np.bincount(group[kept], minlength=step.size)[group] > 1)
    decided = kept & ~contested
    parts = [encoder.settle(slot, group[decided], encoder.forms[source][member[decided]])]
    if contested.any():
        rivals = rivals.among(contested)
        parts.append(_select(encoder, source, group[contested], member[contested], rivals))
    order = np.concatenate([group[decided], np.unique(group[contested])])
    return Form.join(parts)[np.argsort(order)]


def _select(
    encoder: "Encoder",
    source: int,
    group: IndexArray,
    member: IndexArray,
    rivals: PairwiseDominance,
) -> Form:
    builder, slot = encoder.builder, encoder.builder.slot
    units, starts, owner = np.unique(group, return_index=True, return_inverse=True)
    operand, (lower, upper) = encoder.forms[source][member], encoder.bounds[slot]
    paired = np.bincount(rivals.own, minlength=len(group)) > 0
    reach = ~paired * (upper[group] - encoder.bounds[source][0][member]) * (1 + roundoff(0))
    np.maximum.at(reach, rivals.own, rivals.lead)
    width = np.maximum(upper[units] - lower[units], np.maximum.reduceat(reach, starts))
    scale = encoder.scales.of(slot, units, width, np.maximum.reduceat(operand.error, starts))
    each = scale[owner]
    big_m = np.maximum(reach / each, SHORTEST_BIG_M)

    def gaps(values: list[Array], columns: Array) -> Array:
        return np.asarray(np.minimum((values[slot][group] - values[source][member]) / each, big_m))

    def winners(values: list[Array], columns: Array) -> Array:
        best = np.lexsort((-values[source][member], owner))[starts]
        return np.bincount(best, minlength=len(group)).astype(np.float64)

    largest = encoder.value_columns(slot, units, scale)
    gap = Form.of_columns(builder.columns("gap", group, 0.0, big_m, gaps))
    picks = builder.binaries("pick", group, winners)
    builder.add("gap", group, (operand - largest[owner]).times(1 / each) + gap, equal=True)
    leads = np.maximum(rivals.lead / each[rivals.own], SHORTEST_BIG_M)
    room = Form.of_columns(picks[rivals.rival], leads).summed(rivals.own, len(group))
    room += Form.of_columns(picks, -big_m).plus(big_m).times(~paired)
    builder.add("if_picked", group, gap - room)
    builder.add("one", units, Form.of_columns(picks).summed(owner, len(units)).plus(-1), equal=True)
    encoder.selectors[slot] = MaxBinaries(group, member, picks, float(reach.max()))
    return largest
