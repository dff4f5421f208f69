"""The exact encoding of maxima.

The maximum is each candidate plus a gap that is not negative. One binary for each candidate picks
the one whose gap is zero, and the other gaps are then no more than its lead over each. A candidate
that another always reaches is left out.
"""

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.tolerances import SHORTEST_BIG_M
from ncet_dsl.milp.encode.binaries import MaxBinaries
from ncet_dsl.milp.encode.dominance import PairwiseDominance
from ncet_dsl.milp.encode.partial import PartialEncoding
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.steps import Max


def encode_max(encoding: PartialEncoding, slot: int, step: Max) -> Form:
    """Add the step's columns and rows, and give its form."""
    source = step.operands[0]
    group, position = np.nonzero(step.contenders(*encoding.bounds[source]))
    member = step.groups[group, position]
    rivals = PairwiseDominance.within_groups(encoding, source, group, member)
    kept = rivals.unbeaten(len(group))
    contested = kept & (np.bincount(group[kept], minlength=step.size)[group] > 1)
    decided = kept & ~contested
    parts = [encoding.settle(slot, group[decided], encoding.forms[source][member[decided]])]
    if contested.any():
        rivals = rivals.among(contested)
        parts.append(_select(encoding, source, group[contested], member[contested], rivals))
    order = np.concatenate([group[decided], np.unique(group[contested])])
    return Form.join(parts)[np.argsort(order)]


def _select(
    encoding: PartialEncoding,
    source: int,
    group: IndexArray,
    member: IndexArray,
    rivals: PairwiseDominance,
) -> Form:
    builder, slot = encoding.builder, encoding.builder.slot
    units, starts, owner = np.unique(group, return_index=True, return_inverse=True)
    operand, (lower, upper) = encoding.forms[source][member], encoding.bounds[slot]
    paired = np.bincount(rivals.own, minlength=len(group)) > 0
    reach = ~paired * (upper[group] - encoding.bounds[source][0][member]) * (1 + roundoff(0))
    np.maximum.at(reach, rivals.own, rivals.lead)
    width = np.maximum(upper[units] - lower[units], np.maximum.reduceat(reach, starts))
    scale = encoding.scales.of(slot, units, width, np.maximum.reduceat(operand.error, starts))
    each = scale[owner]
    big_m = np.maximum(reach / each, SHORTEST_BIG_M)

    def gaps(values: list[Array], columns: Array) -> Array:
        return np.asarray(np.minimum((values[slot][group] - values[source][member]) / each, big_m))

    def winners(values: list[Array], columns: Array) -> Array:
        best = np.lexsort((-values[source][member], owner))[starts]
        return np.bincount(best, minlength=len(group)).astype(np.float64)

    largest = encoding.value_columns(slot, units, scale)
    gap = Form.of_columns(builder.columns("gap", group, 0.0, big_m, gaps))
    picks = builder.binaries("pick", group, winners)
    builder.add("gap", group, (operand - largest[owner]).times(1 / each) + gap, equal=True)
    leads = np.maximum(rivals.lead / each[rivals.own], SHORTEST_BIG_M)
    room = Form.of_columns(picks[rivals.rival], leads).summed(rivals.own, len(group))
    room += Form.of_columns(picks, -big_m).plus(big_m).times(~paired)
    builder.add("if_picked", group, gap - room)
    builder.add("one", units, Form.of_columns(picks).summed(owner, len(units)).plus(-1), equal=True)
    encoding.selectors[slot] = MaxBinaries(group, member, picks, float(reach.max()))
    return largest
